// SPDX-License-Identifier: GPL-2.0

//! Listening for the REQs with which peers ask for RC connections.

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

/// The most REQs that can wait to be taken. Further ones are ignored, and their senders retry.
const BACKLOG: usize = 1024;

/// A peer's REQ for an RC connection. Dropping it rejects the REQ, and sleeps.
///
/// Made from [`struct ib_cm_req_event_param`](srctree/include/rdma/ib_cm.h).
pub struct Request {
    /// The new CM ID, with which to accept or reject the REQ.
    pub id: Id,
    /// The GID of the peer's port.
    pub source: Gid,
    /// The P_Key of the path that the peer proposes.
    pub pkey: u16,
    /// The private data of the REQ.
    pub private: PrivateData,
}

/// The context of a listening CM ID: the REQs that wait to be taken, and whom to wake for them.
#[pin_data]
struct Backlog {
    #[pin]
    requests: Mutex<KVVec<Request>>,
    waker: Waker,
    port: Port,
}

/// Listens on one service ID of one port. Dropping it rejects the REQs that wait, and sleeps.
///
/// Wraps a listening [`struct ib_cm_id`](srctree/include/rdma/ib_cm.h).
///
/// # Invariants
///
/// `raw` is a live CM ID that this value owns, and its context is `backlog`.
pub struct Listener {
    raw: *mut bindings::ib_cm_id,
    backlog: Arc<Backlog>,
}

// SAFETY: The core lets any thread destroy a CM ID, and the backlog has its own lock.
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
        // SAFETY: The adapter is live. The `Listener` keeps the context until it has destroyed the
        // CM ID.
        let raw = from_err_ptr(unsafe {
            bindings::ib_create_cm_id(port.device().as_raw(), Some(listen_handler), context)
        })?;
        let this = Self { raw, backlog };
        // SAFETY: The CM ID was just created, so it is live and in the idle state.
        to_result(unsafe { bindings::ib_cm_listen(raw, service.to_be()) })?;
        Ok(this)
    }

    /// Takes the oldest request. Sleeps.
    pub fn take(&self) -> Option<Request> {
        self.backlog.requests.lock().remove(0).ok()
    }
}

/// Adds a REQ to the backlog. On an error the core destroys the REQ's new CM ID, and sends a REJ
/// unless the error is `ENOMEM`.
///
/// # Safety
///
/// Only the core may call this, as the handler of a [`Listener`].
unsafe extern "C" fn listen_handler(
    id: *mut bindings::ib_cm_id,
    event: *const bindings::ib_cm_event,
) -> c_int {
    // SAFETY: The CM ID of a new REQ inherits the listener's context, a `Backlog`, and destroying
    // the listener waits for this callback. The event is valid for the call.
    let (backlog, event) = unsafe { (&*(*id).context.cast::<Backlog>(), &*event) };
    let take_over = || {
        if event.event != bindings::ib_cm_event_type_IB_CM_REQ_RECEIVED {
            return Err(EOPNOTSUPP);
        }
        // SAFETY: For `IB_CM_REQ_RECEIVED` the core fills in the union's `req_rcvd`. A REQ always
        // has a primary path, and `PRIVATE_LEN` bytes of private data.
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
        // SAFETY: The core delivers a CM ID's events one at a time, so nothing else reads its
        // handler or context now. This callback returns zero from here on, which makes the ID ours.
        // The ID is of the listener's adapter.
        let id = unsafe {
            (*id).cm_handler = Some(connection_handler);
            (*id).context = Arc::as_ptr(&recorded).cast_mut().cast();
            Id::from_raw(id, recorded, backlog.port.device())
        };
        let pkey = u16::from_be(pkey);
        // `reserve` has made room, so this cannot fail and drop the `Id`, which would wait for this
        // very callback.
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
        // SAFETY: By the type invariant the CM ID is live and ours. No callback runs after this, so
        // the backlog can then be dropped.
        unsafe { bindings::ib_destroy_cm_id(self.raw) };
    }
}
