// SPDX-License-Identifier: GPL-2.0

//! The InfiniBand connection manager (CM), which connects RC QPs.
//!
//! The CM's callbacks only record the event and wake a worker. The worker reads [`Id::status`] or
//! takes a [`Request`], and answers outside the callback.

mod listener;

pub use listener::{
    Listener,
    Request, //
};

use crate::{
    qp::{
        state,
        QueuePair, //
    },
    sa::PathRecord,
    Device,
};
use core::ptr;
use ffi_bindings as bindings;
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            AtomicFlag,
            Release, //
        },
        Arc,
        SetOnce, //
    },
};

/// How many bytes of the peer's private data are kept: all that a REQ can carry.
pub const PRIVATE_LEN: usize = bindings::ib_cm_data_size_IB_CM_REQ_PRIVATE_DATA_SIZE as usize;

/// The private data of a peer's REQ or REP. Unused bytes are zero.
pub type PrivateData = [u8; PRIVATE_LEN];

// A CM timeout is encoded as an exponent: `n` stands for 4.096 µs × 2^n.
const ONE_SECOND: u8 = 18;
const FOUR_SECONDS: u8 = 20;

/// How many times a CM message, or an unacknowledged RC packet, is retransmitted.
const RETRIES: u8 = 3;

/// The RNR retry count in our REP: how many times the peer retransmits a message for which we had
/// no receive posted. Seven would mean for ever.
const RNR_RETRIES_IN_REPLY: u8 = 6;

/// The RNR retry count in our REQ. `ib_ipoib` echoes it in its REP, which makes it the count of our
/// own QP, and it asks for a pause of 655 ms before each retry. With no retries, our QP fails at
/// once, and its packets go over a new connection.
const RNR_RETRIES_IN_REQUEST: u8 = 0;

/// The reason in a REJ that we send: a subset of
/// [`enum ib_cm_rej_reason`](srctree/include/rdma/ib_cm.h).
#[derive(Clone, Copy)]
pub enum Rejection {
    /// We cannot provide a QP for another connection (`IB_CM_REJ_NO_QP`).
    NoQp,
    /// The peer's message is not acceptable (`IB_CM_REJ_CONSUMER_DEFINED`).
    Consumer,
}

/// The state of a connection, as the [`struct ib_cm_event`](srctree/include/rdma/ib_cm.h)s so far
/// show it.
pub enum Status {
    /// No answer has come. The status stays so if the peer is silent: CM timeouts are not reported.
    Pending,
    /// The peer has answered our REQ with a REP, and waits for [`Id::confirm`].
    Replied(PrivateData),
    /// The peer has answered our REP with an RTU.
    Confirmed,
    /// The peer has rejected our REQ because nothing listens on its service ID.
    UnknownService,
    /// The peer has rejected or closed the connection.
    Ended,
}

/// The context of a CM ID: what `connection_handler` has recorded of its events.
struct RecordedEvents {
    reply: SetOnce<PrivateData>,
    confirmed: AtomicFlag,
    /// Set when the connection ends, to whether it was rejected for an unknown service ID.
    end: SetOnce<bool>,
    notify: SetOnce<KBox<dyn Fn() + Send + Sync>>,
}

impl RecordedEvents {
    fn new() -> Result<Arc<Self>> {
        let recorded = Self {
            reply: SetOnce::new(),
            confirmed: AtomicFlag::new(false),
            end: SetOnce::new(),
            notify: SetOnce::new(),
        };
        Ok(Arc::new(recorded, GFP_KERNEL)?)
    }
}

/// A CM ID: our side of one RC connection. Dropping it rejects or closes the connection, and sleeps
/// until its callback has returned.
///
/// Wraps [`struct ib_cm_id`](srctree/include/rdma/ib_cm.h).
///
/// # Invariants
///
/// `raw` is a live CM ID of `device`, which this value owns. Its handler is `connection_handler`,
/// and its context is `recorded`.
pub struct Id {
    raw: *mut bindings::ib_cm_id,
    recorded: Arc<RecordedEvents>,
    /// The packet sequence number (PSN) that we ask the peer to start with.
    psn: u32,
    /// Whether a REQ was attempted. The core warns of a second one, even if the first failed.
    has_sent_req: bool,
    /// Whether a REP or an RTU was attempted. From then on the peer can change the path, and with
    /// it the GID reference that `init_qp_attr` lends.
    has_answered: bool,
    device: Device,
}

// SAFETY: The core locks a CM ID itself, and lets any thread use and destroy it.
unsafe impl Send for Id {}

/// # Safety
///
/// Only the core may call this, as the handler of an [`Id`].
unsafe extern "C" fn connection_handler(
    id: *mut bindings::ib_cm_id,
    event: *const bindings::ib_cm_event,
) -> c_int {
    // SAFETY: The core passes an event that is valid for the call.
    let event = unsafe { &*event };
    // The core reports a message's timeout without holding a reference to the CM ID, which may have
    // been destroyed by now. So the ID must not be dereferenced for such events.
    // SAFETY: This closure is called only for the events matched below, for which destroying the ID
    // waits for this callback. By the invariant of `Id` the context is a `RecordedEvents`, which is
    // freed after the ID.
    let recorded = || unsafe { &*(*id).context.cast::<RecordedEvents>() };
    match event.event {
        bindings::ib_cm_event_type_IB_CM_REP_RECEIVED => {
            // SAFETY: `private_data` points to the private data of a REP, which is longer than the
            // `PRIVATE_LEN` bytes of a REQ's.
            let private = unsafe { *event.private_data.cast() };
            recorded().reply.populate(private);
        }
        bindings::ib_cm_event_type_IB_CM_RTU_RECEIVED => recorded().confirmed.store(true, Release),
        bindings::ib_cm_event_type_IB_CM_REJ_RECEIVED => {
            // SAFETY: For `IB_CM_REJ_RECEIVED` the core fills in the union's `rej_rcvd`.
            let reason = unsafe { event.param.rej_rcvd.reason };
            let unknown = bindings::ib_cm_rej_reason_IB_CM_REJ_INVALID_SERVICE_ID;
            recorded().end.populate(reason == unknown);
        }
        // A DREP or the end of the time-wait state follows when the core itself closes a stale
        // connection.
        bindings::ib_cm_event_type_IB_CM_DREQ_RECEIVED
        | bindings::ib_cm_event_type_IB_CM_DREP_RECEIVED
        | bindings::ib_cm_event_type_IB_CM_TIMEWAIT_EXIT => {
            recorded().end.populate(false);
        }
        _ => return 0,
    }
    // Pairs with the barrier in `Id::watch`: either this callback sees `notify`, or the caller of
    // `watch` sees the event.
    kernel::sync::barrier::smp_mb(kernel::sync::atomic::Full);
    if let Some(notify) = recorded().notify.as_ref() {
        notify();
    }
    // A nonzero result would make the core destroy the CM ID, which `Id` owns.
    0
}

/// Converts private data to the pointer and length that the CM's functions take and copy.
fn private_data(bytes: &[u8]) -> Result<(*const c_void, u8)> {
    Ok((bytes.as_ptr().cast(), bytes.len().try_into()?))
}

impl Id {
    /// Creates a CM ID with which to [`request`](Self::request) a connection. Sleeps.
    pub fn new(device: &Device) -> Result<Self> {
        let recorded = RecordedEvents::new()?;
        let context = Arc::as_ptr(&recorded).cast_mut().cast();
        // SAFETY: The adapter is live. The `Id` keeps the context until it has destroyed the CM ID.
        let raw = from_err_ptr(unsafe {
            bindings::ib_create_cm_id(device.as_raw(), Some(connection_handler), context)
        })?;
        // SAFETY: `raw` was just created on `device`, with `connection_handler` and `recorded`, and
        // has no other owner.
        Ok(unsafe { Self::from_raw(raw, recorded, device) })
    }

    /// # Safety
    ///
    /// `raw` must be a live CM ID of `device` that the caller owns, with `connection_handler` as
    /// its handler and `recorded` as its context.
    unsafe fn from_raw(
        raw: *mut bindings::ib_cm_id,
        recorded: Arc<RecordedEvents>,
        device: &Device,
    ) -> Self {
        Self {
            raw,
            recorded,
            has_sent_req: false,
            has_answered: false,
            psn: support::random() & 0xff_ffff,
            device: device.clone(),
        }
    }

    /// Arranges for `notify` to be called after each later change of [`status`](Self::status).
    /// `notify` must not sleep. Fails with `EBUSY` if the ID is watched already.
    pub fn watch(&self, notify: impl Fn() + Send + Sync + 'static) -> Result {
        let watched = self
            .recorded
            .notify
            .populate(KBox::new(notify, GFP_KERNEL)?);
        // Pairs with the barrier in `connection_handler`.
        kernel::sync::barrier::smp_mb(kernel::sync::atomic::Full);
        watched.then_some(()).ok_or(EBUSY)
    }

    /// Returns the state of the connection.
    pub fn status(&self) -> Status {
        match (self.recorded.end.as_ref(), self.recorded.reply.as_ref()) {
            (Some(true), _) => Status::UnknownService,
            (Some(false), _) => Status::Ended,
            (None, Some(private)) => Status::Replied(*private),
            (None, None) if self.recorded.confirmed.load(Acquire) => Status::Confirmed,
            (None, None) => Status::Pending,
        }
    }

    /// Sends a REQ along `path`, which asks the listener on the service ID `service` to connect to
    /// `qp`. Sleeps.
    pub fn request(
        &mut self,
        path: &PathRecord,
        service: u64,
        qp: &QueuePair<state::Init>,
        private: &[u8],
    ) -> Result {
        if core::mem::replace(&mut self.has_sent_req, true) {
            return Err(EINVAL);
        }
        let mut path = path.0;
        let (private_data, private_data_len) = private_data(private)?;
        let mut parameters = bindings::ib_cm_req_param {
            primary_path: &raw mut path,
            service_id: service.to_be(),
            qp_num: qp.number(),
            qp_type: bindings::ib_qp_type_IB_QPT_RC,
            starting_psn: self.psn,
            private_data,
            private_data_len,
            remote_cm_response_timeout: ONE_SECOND,
            local_cm_response_timeout: FOUR_SECONDS,
            max_cm_retries: RETRIES,
            retry_count: RETRIES,
            rnr_retry_count: RNR_RETRIES_IN_REQUEST,
            srq: qp.has_srq().into(),
            ..Default::default()
        };
        // SAFETY: By the type invariant the CM ID is live, and the core checks its state. The path
        // record and the private data are valid for the call, which copies them.
        to_result(unsafe { bindings::ib_send_cm_req(self.raw, &mut parameters) })
    }

    /// Sends a REP, which accepts the peer's REQ and names `qp`.
    pub fn reply(&mut self, qp: &QueuePair<state::ReadyToSend>, private: &[u8]) -> Result {
        let (private_data, private_data_len) = private_data(private)?;
        let mut parameters = bindings::ib_cm_rep_param {
            qp_num: qp.number(),
            starting_psn: self.psn,
            private_data,
            private_data_len,
            rnr_retry_count: RNR_RETRIES_IN_REPLY,
            srq: qp.has_srq().into(),
            ..Default::default()
        };
        self.has_answered = true;
        // SAFETY: By the type invariant the CM ID is live, and the core checks its state. The
        // parameters and the private data are valid for the call, which copies them.
        to_result(unsafe { bindings::ib_send_cm_rep(self.raw, &mut parameters) })
    }

    /// Sends an RTU, which accepts the peer's REP.
    pub fn confirm(&mut self, private: &[u8]) -> Result {
        let (data, len) = private_data(private)?;
        self.has_answered = true;
        // SAFETY: By the type invariant the CM ID is live, and the core checks its state. `data`
        // has `len` bytes, which the call copies.
        to_result(unsafe { bindings::ib_send_cm_rtu(self.raw, data, len) })
    }

    /// Sends a REJ in answer to the peer's REQ or REP. Sleeps.
    pub fn reject(self, reason: Rejection, private: &[u8]) {
        let reason = match reason {
            Rejection::NoQp => bindings::ib_cm_rej_reason_IB_CM_REJ_NO_QP,
            Rejection::Consumer => bindings::ib_cm_rej_reason_IB_CM_REJ_CONSUMER_DEFINED,
        };
        if let Ok((data, len)) = private_data(private) {
            // SAFETY: By the type invariant the CM ID is live, and the core checks its state.
            // `data` has `len` bytes, which the call copies. If the call fails, dropping `self`
            // still rejects, without this reason.
            unsafe { bindings::ib_send_cm_rej(self.raw, reason, ptr::null_mut(), 0, data, len) };
        }
    }

    /// Returns the mask and the attributes that the CM has negotiated for a QP's transition to
    /// `state`. The attributes borrow a reference to the source GID from this CM ID.
    pub(crate) fn init_qp_attr(
        &self,
        state: bindings::ib_qp_state,
    ) -> Result<(bindings::ib_qp_attr_mask, bindings::ib_qp_attr)> {
        if self.has_answered {
            return Err(EISCONN);
        }
        let mut mask = 0;
        let mut attributes = bindings::ib_qp_attr {
            qp_state: state,
            ..Default::default()
        };
        // SAFETY: By the type invariant the CM ID is live, and the core checks its state. Both
        // outputs are valid for writes.
        to_result(unsafe { bindings::ib_cm_init_qp_attr(self.raw, &mut attributes, &mut mask) })?;
        // The core learns our receive PSN only from our REP, which has yet to be sent.
        attributes.rq_psn = self.psn;
        // IP needs neither RDMA reads nor atomics, whatever the peer asks for.
        attributes.max_dest_rd_atomic = 0;
        attributes.max_rd_atomic = 0;
        Ok((mask as bindings::ib_qp_attr_mask, attributes))
    }

    pub(crate) fn is_of(&self, device: &Device) -> bool {
        self.device.as_raw() == device.as_raw()
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: The CM ID is live and ours: the core destroys one only if its handler returns
        // nonzero, which `connection_handler` never does.
        unsafe { bindings::ib_destroy_cm_id(self.raw) };
    }
}
