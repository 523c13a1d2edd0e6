// SPDX-License-Identifier: GPL-2.0

//! The callbacks of QPs and CQs, and what they record.

use ffi_bindings as bindings;
use kernel::{
    prelude::*,
    revocable::Revocable,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed,
            Release, //
        },
        Arc,
    },
};

/// The completion and event handlers of a QP and its CQs, or of an SRQ's CQ: `comp_handler` of
/// [`struct ib_cq`](srctree/include/rdma/ib_verbs.h), and `event_handler` of that and of
/// [`struct ib_qp`](srctree/include/rdma/ib_verbs.h).
///
/// The methods may run in a hard interrupt, concurrently with each other, and from within a state
/// transition of the QP. They must not sleep.
pub trait Events: Send + Sync + 'static {
    /// A send has completed since the send CQ was armed.
    fn sent(&self) {}

    /// A receive has completed since the receive CQ was armed. If a QP uses an SRQ, this is an event
    /// of the SRQ.
    fn received(&self);

    /// The QP is in an error state. Either it has failed by itself, or it uses an SRQ and has
    /// reported its last work request after being moved to ERR.
    fn qp_failed(&self) {}

    /// A CQ has failed. A CQ does not recover.
    fn cq_failed(&self);
}

/// Selects the send CQ or the receive CQ.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Send,
    Receive,
}

/// The context of the callbacks of a QP and its own CQs, or of an SRQ's CQ.
#[pin_data]
pub(super) struct Handler {
    /// Revoked if an object is leaked, so that it keeps nothing else alive.
    #[pin]
    events: Revocable<KBox<dyn Events>>,
    /// Whether a CQ has failed.
    pub(super) broken: AtomicFlag,
    /// Whether the QP may still take work requests from an SRQ.
    pub(super) takes_from_srq: AtomicFlag,
    /// For each [`Side`]: whether the CQ has been armed, and its interrupt has not yet come.
    pub(super) armed: [AtomicFlag; 2],
}

impl Handler {
    pub(super) fn new(events: impl Events) -> Result<Arc<Self>> {
        let events: KBox<dyn Events> = KBox::new(events, GFP_KERNEL)?;
        let this = pin_init!(Self {
            events <- Revocable::new(events),
            broken: AtomicFlag::new(false),
            takes_from_srq: AtomicFlag::new(false),
            armed: [const { AtomicFlag::new(false) }; 2],
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// The context for a QP or a CQ, whose owner must keep a reference until it has destroyed that.
    pub(super) fn as_context(&self) -> *mut c_void {
        core::ptr::from_ref(self).cast_mut().cast()
    }

    /// Keeps the handler for ever, for an object that could not be destroyed. Sleeps.
    pub(super) fn leak(this: &Arc<Self>) {
        this.events.revoke();
        core::mem::forget(this.clone());
    }

    /// # Safety
    ///
    /// `context` must be from [`as_context`](Self::as_context), and the result must be used only
    /// within a callback of the object that has that context.
    #[inline]
    unsafe fn of<'a>(context: *mut c_void) -> &'a Self {
        // SAFETY: `context` points to a `Handler`, which is freed only after the object has been
        // destroyed. Destroying it waits for its callbacks.
        unsafe { &*context.cast() }
    }

    #[inline]
    pub(super) fn report(&self, event: impl FnOnce(&dyn Events)) {
        self.events.try_access_with(|events| event(&**events));
    }

    #[inline]
    fn interrupted(&self, side: Side) {
        // Pairs with the load in `Cq::is_armed`. The mlx4 and mlx5 drivers count the completion event
        // just before this callback, and the adapter ignores a request to arm the CQ that carries
        // the earlier count.
        self.armed[side as usize].store(false, Release);
        self.report(|events| match side {
            Side::Send => events.sent(),
            Side::Receive => events.received(),
        });
    }

    pub(super) fn report_broken(&self) {
        self.broken.store(true, Relaxed);
        self.report(|events| events.cq_failed());
    }
}

/// # Safety
///
/// Only the provider may call this, as the completion handler of a send CQ that has a `Handler`.
pub(super) unsafe extern "C" fn sent(_cq: *mut bindings::ib_cq, context: *mut c_void) {
    // SAFETY: The provider passes the context that the CQ was created with.
    unsafe { Handler::of(context) }.interrupted(Side::Send);
}

/// # Safety
///
/// Only the provider may call this, as the completion handler of a receive CQ that has a `Handler`.
pub(super) unsafe extern "C" fn received(_cq: *mut bindings::ib_cq, context: *mut c_void) {
    // SAFETY: The provider passes the context that the CQ was created with.
    unsafe { Handler::of(context) }.interrupted(Side::Receive);
}

/// # Safety
///
/// Only the provider may call this, as the event handler of a QP or CQ that has a `Handler`.
pub(super) unsafe extern "C" fn failed(event: *mut bindings::ib_event, context: *mut c_void) {
    // SAFETY: The event is valid for the call, and the provider passes the context that the QP or
    // CQ was created with.
    let (event, handler) = unsafe { ((*event).event, Handler::of(context)) };
    match event {
        bindings::ib_event_type_IB_EVENT_CQ_ERR => handler.report_broken(),
        bindings::ib_event_type_IB_EVENT_QP_LAST_WQE_REACHED => {
            // Pairs with the load in `VerbsObjects::takes_from_srq`, which comes before the last poll of the CQ.
            handler.takes_from_srq.store(false, Release);
            handler.report(|events| events.qp_failed());
        }
        bindings::ib_event_type_IB_EVENT_QP_FATAL
        | bindings::ib_event_type_IB_EVENT_QP_REQ_ERR
        | bindings::ib_event_type_IB_EVENT_QP_ACCESS_ERR => {
            handler.report(|events| events.qp_failed());
        }
        _ => {}
    }
}
