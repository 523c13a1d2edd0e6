// SPDX-License-Identifier: GPL-2.0

//! Waiting for peers to ask for connections.

use super::{
    connection_handler,
    Id,
    PrivateData,
    RecordedEvents, //
};
use crate::{
    Gid,
    Port, //
};
use ffi_bindings as bindings;
use kernel::{
    error::{
        from_err_ptr,
        from_result,
        to_result, //
    },
    new_mutex,
    prelude::*,
    sync::{
        Arc,
        Mutex, //
    },
};
use support::work::Waker;

/// Requests that can wait. More are ignored, and their senders try again.
const BACKLOG: usize = 1024;

/// A peer's request for a reliable connection. Dropping it rejects it, and sleeps.
pub struct Request {
    /// The means to answer.
    pub id: Id,
    /// The port that asks.
    pub source: Gid,
    /// The partition of the path that the peer proposes.
    pub pkey: u16,
    /// What the peer says.
    pub private: PrivateData,
}

#[pin_data]
struct Backlog {
    #[pin]
    requests: Mutex<KVVec<Request>>,
    waker: Waker,
    port: Port,
}

/// Listens on a service of one port. Dropping it rejects the requests that wait,
/// and sleeps.
///
/// # Invariants
///
/// `raw` is ours to destroy, and its context is `backlog`.
pub struct Listener {
    raw: *mut bindings::ib_cm_id,
    backlog: Arc<Backlog>,
}

// SAFETY: An ID can be destroyed on any thread.
unsafe impl Send for Listener {}

impl Listener {
    /// Starts to listen, and wakes `waker` for each request. Sleeps. Fails with
    /// `EBUSY` if the adapter has a listener on `service`.
    pub fn new(port: &Port, service: u64, waker: &Waker) -> Result<Self> {
        let backlog = pin_init!(Backlog {
            requests <- new_mutex!(KVVec::new()),
            waker: waker.clone(),
            port: port.clone(),
        });
        let backlog = Arc::pin_init(backlog, GFP_KERNEL)?;
        let context = Arc::as_ptr(&backlog).cast_mut().cast();
        // SAFETY: The device is valid, and the context outlives the ID.
        let raw = from_err_ptr(unsafe {
            bindings::ib_create_cm_id(port.device().as_raw(), Some(listen_handler), context)
        })?;
        let this = Self { raw, backlog };
        // SAFETY: The ID is valid and idle.
        to_result(unsafe { bindings::ib_cm_listen(raw, service.to_be()) })?;
        Ok(this)
    }

    /// Takes the oldest request. Sleeps.
    pub fn take(&self) -> Option<Request> {
        self.backlog.requests.lock().remove(0).ok()
    }
}

/// The core destroys the new ID if this fails: with a rejection, but for `ENOMEM`.
///
/// # Safety
///
/// Only the core may call this, as the handler of a [`Listener`].
unsafe extern "C" fn listen_handler(
    id: *mut bindings::ib_cm_id,
    event: *const bindings::ib_cm_event,
) -> c_int {
    // SAFETY: A new ID has the listener's context, and destroying the listener
    // waits for this callback. The core lends the event.
    let (backlog, event) = unsafe { (&*(*id).context.cast::<Backlog>(), &*event) };
    let take_over = || {
        if event.event != bindings::ib_cm_event_type_IB_CM_REQ_RECEIVED {
            return Err(EOPNOTSUPP);
        }
        // SAFETY: This is the member that goes with the event. A request has a
        // primary path, and private data of this size.
        let (request, source, pkey, private) = unsafe {
            let request = &event.param.req_rcvd;
            let path = &*request.primary_path;
            (
                request,
                path.dgid.raw,
                path.pkey,
                *event.private_data.cast(),
            )
        };
        let is_reliable = request.qp_type == bindings::ib_qp_type_IB_QPT_RC;
        if !is_reliable || u32::from(request.port) != backlog.port.number() {
            return Err(EINVAL);
        }
        let recorded = RecordedEvents::new()?;
        let mut requests = backlog.requests.lock();
        if requests.len() >= BACKLOG {
            return Err(ENOMEM);
        }
        requests.reserve(1, GFP_KERNEL)?;
        // SAFETY: An ID's events come one at a time, so nothing reads these now.
        // With the zero that we return, the ID is ours.
        let id = unsafe {
            (*id).cm_handler = Some(connection_handler);
            (*id).context = Arc::as_ptr(&recorded).cast_mut().cast();
            Id::from_raw(id, recorded, backlog.port.device())
        };
        let pkey = u16::from_be(pkey);
        // There is room, so this does not drop the ID, which would wait for us.
        let _ = requests.push_within_capacity(Request {
            id,
            source,
            pkey,
            private,
        });
        backlog.waker.wake();
        Ok(0)
    };
    support::without_io(|| from_result(take_over))
}

impl Drop for Listener {
    fn drop(&mut self) {
        // SAFETY: The ID is ours. No request comes after this.
        unsafe { bindings::ib_destroy_cm_id(self.raw) };
    }
}
