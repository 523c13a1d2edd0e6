// SPDX-License-Identifier: GPL-2.0

//! The connection manager, which sets up reliable connections between queue pairs.
//!
//! Its callbacks only record what has happened, and wake a worker. That reads
//! [`Id::status`] or takes a [`Request`], and answers in its own time.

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

/// How much of the peer's private data is kept: all that a request can carry.
pub const PRIVATE_LEN: usize = bindings::ib_cm_data_size_IB_CM_REQ_PRIVATE_DATA_SIZE as usize;

/// What a peer says in a request or a reply. Unused bytes are zero.
pub type PrivateData = [u8; PRIVATE_LEN];

// Times are 4.096 µs shifted left by these.
const ONE_SECOND: u8 = 18;
const FOUR_SECONDS: u8 = 20;

/// How often a set-up message, or an unacknowledged packet, is sent again.
const RETRIES: u8 = 3;

/// How often a peer that has asked for the connection sends again what found no buffer
/// (RNR). Seven would mean for ever.
const RNR_RETRIES_IN_REPLY: u8 = 6;

/// The RNR retries in our request. `ib_ipoib` echoes them in its reply, which makes them
/// those of our own QP, and it asks for a pause of 655 ms before each. With none, our QP
/// fails at once, and its packets go over a new connection.
const RNR_RETRIES_IN_REQUEST: u8 = 0;

/// Why a request or a reply is rejected.
#[derive(Clone, Copy)]
pub enum Rejection {
    /// We have no room for another connection.
    NoQp,
    /// What the peer said is not acceptable.
    Consumer,
}

/// How far a connection has come.
pub enum Status {
    /// We wait for the peer. No message tells of a peer that stays silent.
    Pending,
    /// The peer has accepted our request, and waits for [`Id::confirm`].
    Replied(PrivateData),
    /// The peer has confirmed our reply.
    Confirmed,
    /// Nothing listens on the service that we asked for.
    UnknownService,
    /// The peer has rejected or closed the connection.
    Ended,
}

/// What an ID's callback has recorded.
struct RecordedEvents {
    reply: SetOnce<PrivateData>,
    confirmed: AtomicFlag,
    /// Set at the end: whether that was for an unknown service.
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

/// One end of a connection. Dropping it rejects or closes the connection, and
/// sleeps until its callback has returned.
///
/// # Invariants
///
/// `raw` is an ID of `device` that is ours to destroy. Its handler is
/// `connection_handler`, and its context `recorded`.
pub struct Id {
    raw: *mut bindings::ib_cm_id,
    recorded: Arc<RecordedEvents>,
    /// The sequence number that we ask the peer to start with.
    psn: u32,
    /// The core warns of a second request, even if the first failed.
    has_sent_req: bool,
    /// From now on the peer can change the path, and with it what `init_qp_attr` lends.
    has_answered: bool,
    device: Device,
}

// SAFETY: The core locks an ID, which can be used and destroyed on any thread.
unsafe impl Send for Id {}

/// # Safety
///
/// Only the core may call this, as the handler of an [`Id`].
unsafe extern "C" fn connection_handler(
    id: *mut bindings::ib_cm_id,
    event: *const bindings::ib_cm_event,
) -> c_int {
    // SAFETY: The core lends the event.
    let event = unsafe { &*event };
    // The core reports that a message timed out without a reference to the ID,
    // which may have been destroyed by now. So such events must not reach it.
    // SAFETY: For the events below, destroying the ID waits for this callback.
    let recorded = || unsafe { &*(*id).context.cast::<RecordedEvents>() };
    match event.event {
        bindings::ib_cm_event_type_IB_CM_REP_RECEIVED => {
            // SAFETY: A reply has more private data than a request.
            let private = unsafe { *event.private_data.cast() };
            recorded().reply.populate(private);
        }
        bindings::ib_cm_event_type_IB_CM_RTU_RECEIVED => recorded().confirmed.store(true, Release),
        bindings::ib_cm_event_type_IB_CM_REJ_RECEIVED => {
            // SAFETY: This is the member that goes with the event.
            let reason = unsafe { event.param.rej_rcvd.reason };
            let unknown = bindings::ib_cm_rej_reason_IB_CM_REJ_INVALID_SERVICE_ID;
            recorded().end.populate(reason == unknown);
        }
        // The last two follow when the core closes a connection that has gone stale.
        bindings::ib_cm_event_type_IB_CM_DREQ_RECEIVED
        | bindings::ib_cm_event_type_IB_CM_DREP_RECEIVED
        | bindings::ib_cm_event_type_IB_CM_TIMEWAIT_EXIT => {
            recorded().end.populate(false);
        }
        _ => return 0,
    }
    // Pairs with the barrier in `Id::watch`: either this sees the function, or
    // the caller of that sees the event.
    kernel::sync::barrier::smp_mb(kernel::sync::atomic::Full);
    if let Some(notify) = recorded().notify.as_ref() {
        notify();
    }
    // Anything else would have the core destroy the ID.
    0
}

/// The arguments that name private data, which the core copies.
fn private_data(bytes: &[u8]) -> Result<(*const c_void, u8)> {
    Ok((bytes.as_ptr().cast(), bytes.len().try_into()?))
}

impl Id {
    /// Makes an ID to [`request`](Self::request) a connection with. Sleeps.
    pub fn new(device: &Device) -> Result<Self> {
        let recorded = RecordedEvents::new()?;
        let context = Arc::as_ptr(&recorded).cast_mut().cast();
        // SAFETY: The device is valid, and the context outlives the ID.
        let raw = from_err_ptr(unsafe {
            bindings::ib_create_cm_id(device.as_raw(), Some(connection_handler), context)
        })?;
        // SAFETY: It was made just so.
        Ok(unsafe { Self::from_raw(raw, recorded, device) })
    }

    /// # Safety
    ///
    /// The invariants must hold for the arguments.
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

    /// Has `notify`, which must not sleep, called after each later change of status.
    pub fn watch(&self, notify: impl Fn() + Send + Sync + 'static) -> Result {
        let watched = self
            .recorded
            .notify
            .populate(KBox::new(notify, GFP_KERNEL)?);
        // Pairs with the barrier in `connection_handler`.
        kernel::sync::barrier::smp_mb(kernel::sync::atomic::Full);
        watched.then_some(()).ok_or(EBUSY)
    }

    /// How far the connection has come.
    pub fn status(&self) -> Status {
        match (self.recorded.end.as_ref(), self.recorded.reply.as_ref()) {
            (Some(true), _) => Status::UnknownService,
            (Some(false), _) => Status::Ended,
            (None, Some(private)) => Status::Replied(*private),
            (None, None) if self.recorded.confirmed.load(Acquire) => Status::Confirmed,
            (None, None) => Status::Pending,
        }
    }

    /// Asks `service`, at the far end of `path`, to connect to `qp`. Sleeps.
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
        // SAFETY: The ID is valid, and the core checks its state and copies the rest.
        to_result(unsafe { bindings::ib_send_cm_req(self.raw, &mut parameters) })
    }

    /// Accepts the peer's request, for `qp`.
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
        // SAFETY: As in `request`.
        to_result(unsafe { bindings::ib_send_cm_rep(self.raw, &mut parameters) })
    }

    /// Accepts the peer's reply.
    pub fn confirm(&mut self, private: &[u8]) -> Result {
        let (data, len) = private_data(private)?;
        self.has_answered = true;
        // SAFETY: As in `request`.
        to_result(unsafe { bindings::ib_send_cm_rtu(self.raw, data, len) })
    }

    /// Rejects the peer's request or reply. Sleeps.
    pub fn reject(self, reason: Rejection, private: &[u8]) {
        let reason = match reason {
            Rejection::NoQp => bindings::ib_cm_rej_reason_IB_CM_REJ_NO_QP,
            Rejection::Consumer => bindings::ib_cm_rej_reason_IB_CM_REJ_CONSUMER_DEFINED,
        };
        if let Ok((data, len)) = private_data(private) {
            // SAFETY: As in `request`. If this fails, the drop rejects without a reason.
            unsafe { bindings::ib_send_cm_rej(self.raw, reason, ptr::null_mut(), 0, data, len) };
        }
    }

    /// What the two ends have agreed on, for a queue pair's move to `state`.
    /// The result borrows a GID's reference from this ID.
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
        // SAFETY: The ID is valid, and the core checks its state.
        to_result(unsafe { bindings::ib_cm_init_qp_attr(self.raw, &mut attributes, &mut mask) })?;
        // The core learns this only from our reply, which has yet to be sent.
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
        // SAFETY: The ID is ours, as `connection_handler` always returns zero.
        unsafe { bindings::ib_destroy_cm_id(self.raw) };
    }
}
