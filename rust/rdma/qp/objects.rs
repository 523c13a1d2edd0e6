// SPDX-License-Identifier: GPL-2.0

//! The verbs objects behind a `QueuePair`, which are a QP and two CQs, and their callbacks.

use super::receive::RecvQueue;
use crate::{
    ipoib::trace, //
    pd::Domain,
};
use core::{
    mem::{
        self,
        ManuallyDrop, //
    },
    ptr,
};
use ffi_bindings as bindings;
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    revocable::Revocable,
    sync::atomic::{
        Acquire,
        Atomic,
        AtomicFlag,
        Relaxed,
        Release, //
    },
};
use net::dim::Moderation;

/// The completion and event handlers of a QP and its CQs: `comp_handler` of
/// [`struct ib_cq`](srctree/include/rdma/ib_verbs.h), and `event_handler` of that and of
/// [`struct ib_qp`](srctree/include/rdma/ib_verbs.h).
///
/// The methods may run in a hard interrupt, concurrently with each other, and from within a state
/// transition of the QP. They must not sleep.
pub trait Events: Send + Sync + 'static {
    /// A send has completed since the send CQ was armed.
    fn sent(&self);

    /// A receive has completed since the receive CQ was armed.
    fn received(&self);

    /// The QP is in an error state. Either it has failed by itself, or it uses an SRQ and has
    /// reported its last work request after being moved to ERR.
    fn qp_failed(&self);

    /// One of the QP's CQs has failed. A CQ does not recover.
    fn cq_failed(&self);
}

/// The context of the callbacks of the QP and both CQs.
#[pin_data]
struct Handler {
    /// Revoked if the objects are leaked, so that they keep nothing else alive.
    #[pin]
    events: Revocable<KBox<dyn Events>>,
    broken: AtomicFlag,
    /// Whether the QP may still take work requests from an SRQ: it has entered RTR, and has not
    /// reported its last one.
    takes_from_srq: AtomicFlag,
    /// For each [`Side`]: whether the CQ has been armed, and its interrupt has not yet come.
    armed: [AtomicFlag; 2],
}

impl Handler {
    /// # Safety
    ///
    /// `context` must be the context of the QP or a CQ of a `VerbsObjects`, and the result must be
    /// used only within that object's callback.
    #[inline]
    unsafe fn of<'a>(context: *mut c_void) -> &'a Self {
        // SAFETY: `context` points to a `Handler`, which is freed only after the QP and the CQs
        // have been destroyed. Destroying them waits for their callbacks.
        unsafe { &*context.cast() }
    }

    #[inline]
    fn report(&self, event: impl FnOnce(&dyn Events)) {
        self.events.try_access_with(|events| event(&**events));
    }

    #[inline]
    fn interrupted(&self, side: Side) {
        // Pairs with the load in `is_armed`. The mlx4 and mlx5 drivers count the completion event
        // just before this callback, and the adapter ignores a request to arm the CQ that carries
        // the earlier count.
        self.armed[side as usize].store(false, Release);
        self.report(|events| match side {
            Side::Send => events.sent(),
            Side::Receive => events.received(),
        });
    }

    fn report_broken(&self) {
        self.broken.store(true, Relaxed);
        self.report(|events| events.cq_failed());
    }
}

/// Selects the send CQ or the receive CQ.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Send,
    Receive,
}

/// Owns a `struct ib_qp` and its two `struct ib_cq`s.
///
/// # Invariants
///
/// Each pointer is null or an object of `domain`'s adapter whose context is
/// `handler`. None is null from the return of `new` until `destroy`.
pub(super) struct VerbsObjects {
    qp: *mut bindings::ib_qp,
    send_cq: *mut bindings::ib_cq,
    receive_cq: *mut bindings::ib_cq,
    handler: ManuallyDrop<Pin<KBox<Handler>>>,
    /// For each [`Side`]: the CQ's interrupt moderation, as the adapter was last told it.
    moderation: [Atomic<u32>; 2],
    leaked: bool,
    pub(super) domain: Domain,
}

/// # Safety
///
/// Only the provider may call this, as the completion handler of a `VerbsObjects`'s send CQ.
unsafe extern "C" fn sent(_cq: *mut bindings::ib_cq, context: *mut c_void) {
    // SAFETY: The provider passes the context that `create_cq` gave the send CQ.
    unsafe { Handler::of(context) }.interrupted(Side::Send);
}

/// # Safety
///
/// Only the provider may call this, as the completion handler of a `VerbsObjects`'s receive CQ.
unsafe extern "C" fn received(_cq: *mut bindings::ib_cq, context: *mut c_void) {
    // SAFETY: The provider passes the context that `create_cq` gave the receive CQ.
    unsafe { Handler::of(context) }.interrupted(Side::Receive);
}

/// # Safety
///
/// Only the provider may call this, as the event handler of a `VerbsObjects`'s QP or CQ.
unsafe extern "C" fn failed(event: *mut bindings::ib_event, context: *mut c_void) {
    // SAFETY: The event is valid for the call, and the provider passes the context that the QP or
    // CQ was created with.
    let (event, handler) = unsafe { ((*event).event, Handler::of(context)) };
    match event {
        bindings::ib_event_type_IB_EVENT_CQ_ERR => handler.report_broken(),
        bindings::ib_event_type_IB_EVENT_QP_LAST_WQE_REACHED => {
            // Pairs with the load in `takes_from_srq`, which comes before the last poll of the CQ.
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

/// Tries to destroy `object`, and makes it null if that works.
fn release<T>(domain: &Domain, object: &mut *mut T, destroy: impl Fn(*mut T) -> c_int) -> bool {
    if object.is_null() || domain.release("a queue", || destroy(*object) == 0) {
        *object = ptr::null_mut();
    }
    object.is_null()
}

impl VerbsObjects {
    /// Creates two CQs and a QP in RESET: a UD QP if `ud_create_flags` is given, and else an RC QP.
    /// `sends` is the depth of the send queue, and the most SGEs in one of its work requests.
    pub(super) fn new(
        domain: &Domain,
        ud_create_flags: Option<u32>,
        sends: (u32, u32),
        recv_queue: &RecvQueue,
        vector: u32,
        events: KBox<dyn Events>,
    ) -> Result<Self> {
        let handler = pin_init!(Handler {
            events <- Revocable::new(events),
            broken: AtomicFlag::new(false),
            takes_from_srq: AtomicFlag::new(false),
            armed: [const { AtomicFlag::new(false) }; 2],
        });
        let handler = KBox::pin_init(handler, GFP_KERNEL)?;
        let mut this = Self {
            qp: ptr::null_mut(),
            send_cq: ptr::null_mut(),
            receive_cq: ptr::null_mut(),
            handler: ManuallyDrop::new(handler),
            moderation: [const { Atomic::new(0) }; 2],
            leaked: false,
            domain: domain.clone(),
        };
        this.receive_cq = this.create_cq(recv_queue.depth(), vector, Some(received))?;
        this.send_cq = this.create_cq(sends.0, vector, Some(sent))?;

        let (srq, max_recv_wr, max_recv_sge) = match recv_queue {
            RecvQueue::Own(layout, _) => (ptr::null_mut(), layout.depth, layout.sges()),
            RecvQueue::Srq(srq) => (srq.as_raw(), 0, 0),
        };
        let mut attributes = bindings::ib_qp_init_attr {
            event_handler: Some(failed),
            qp_context: this.context(),
            send_cq: this.send_cq,
            recv_cq: this.receive_cq,
            srq,
            cap: bindings::ib_qp_cap {
                max_send_wr: sends.0,
                max_recv_wr,
                max_send_sge: sends.1,
                max_recv_sge,
                ..Default::default()
            },
            sq_sig_type: bindings::ib_sig_type_IB_SIGNAL_REQ_WR,
            qp_type: match ud_create_flags {
                Some(_) => bindings::ib_qp_type_IB_QPT_UD,
                None => bindings::ib_qp_type_IB_QPT_RC,
            },
            create_flags: ud_create_flags.unwrap_or(0),
            ..Default::default()
        };
        // SAFETY: The PD, both CQs and any SRQ are live, and are destroyed after the QP. So is the
        // context.
        let create = |mut attributes: bindings::ib_qp_init_attr| unsafe {
            let qp =
                bindings::ib_create_qp_kernel(domain.as_raw(), &mut attributes, domain.owner());
            from_err_ptr(qp)
        };
        let steered = bindings::ib_qp_create_flags_IB_QP_CREATE_NETIF_QP as u32;
        this.qp = match create(attributes) {
            // mlx4 has only 256 QP numbers that flow rules can steer from.
            Err(ENOMEM) if attributes.create_flags & steered != 0 => {
                attributes.create_flags &= !steered;
                create(attributes)
            }
            created => created,
        }?;
        Ok(this)
    }

    fn context(&self) -> *mut c_void {
        ptr::from_ref::<Handler>(&self.handler).cast_mut().cast()
    }

    fn create_cq(
        &self,
        depth: u32,
        vector: u32,
        handler: bindings::ib_comp_handler,
    ) -> Result<*mut bindings::ib_cq> {
        let device = self.domain.device();
        let attributes = bindings::ib_cq_init_attr {
            cqe: depth,
            comp_vector: vector % device.completion_vectors(),
            flags: 0,
        };
        // SAFETY: The adapter is live, the handler that is the context outlives the CQ, and the
        // owner's name is static.
        from_err_ptr(unsafe {
            let (context, owner) = (self.context(), self.domain.owner());
            bindings::__ib_create_cq(
                device.as_raw(),
                handler,
                Some(failed),
                context,
                &attributes,
                owner,
            )
        })
    }

    #[inline]
    pub(super) fn qp(&self) -> *mut bindings::ib_qp {
        self.qp
    }

    #[inline]
    fn cq(&self, side: Side) -> *mut bindings::ib_cq {
        match side {
            Side::Send => self.send_cq,
            Side::Receive => self.receive_cq,
        }
    }

    /// Moves the QP to `state`, and sets the `attributes` that `mask` selects.
    ///
    /// # Safety
    ///
    /// No work request may be posted in a state that forbids it, and no two calls may overlap.
    pub(super) unsafe fn modify(
        &self,
        state: bindings::ib_qp_state,
        mask: bindings::ib_qp_attr_mask,
        mut attributes: bindings::ib_qp_attr,
    ) -> Result {
        if state == bindings::ib_qp_state_IB_QPS_RTR {
            self.handler.takes_from_srq.store(true, Relaxed);
        }
        attributes.qp_state = state;
        let mask = mask | bindings::ib_qp_attr_mask_IB_QP_STATE;
        // SAFETY: By the type invariants the QP is live. No other transition is under way, and the
        // provider checks that this one is legal.
        let status = unsafe { bindings::ib_modify_qp(self.qp, &mut attributes, mask as c_int) };
        // SAFETY: By the type invariants the QP is live, and its number never changes.
        trace::qp_state(unsafe { (*self.qp).qp_num }, state, status);
        let has_stopped_taking = match (state, status) {
            (bindings::ib_qp_state_IB_QPS_RESET, 0) => {
                // An interrupt that was lost would otherwise leave its CQ unarmed for good.
                (self.handler.armed.iter()).for_each(|armed| armed.store(false, Relaxed));
                true
            }
            // rdmavt flushes the receive that it is filling during this transition, under the lock
            // that its receive path holds. It raises no last-WQE event if a failed send has already
            // taken the QP to ERR.
            (bindings::ib_qp_state_IB_QPS_ERR, 0) => self.domain.device().has_software_verbs(),
            // A refused transition to RTR leaves the QP in INIT, where it has taken nothing from
            // the SRQ.
            (bindings::ib_qp_state_IB_QPS_RTR, _) => status != 0,
            _ => false,
        };
        if has_stopped_taking {
            self.handler.takes_from_srq.store(false, Relaxed);
        }
        to_result(status)
    }

    /// Whether a QP that uses an SRQ may still take work requests from it.
    pub(super) fn takes_from_srq(&self) -> bool {
        self.handler.takes_from_srq.load(Acquire)
    }

    /// Polls one CQ for as many completions as fit in `wcs`, and returns those that it got.
    #[inline]
    pub(super) fn poll<'a>(
        &self,
        side: Side,
        wcs: &'a mut [bindings::ib_wc],
    ) -> &'a [bindings::ib_wc] {
        // SAFETY: By the type invariants the CQ is live, and `wcs` has room for the number of
        // completions that is asked for.
        let count =
            unsafe { bindings::ib_poll_cq(self.cq(side), wcs.len() as c_int, wcs.as_mut_ptr()) };
        wcs.get(..self.checked(count)).unwrap_or_default()
    }

    /// Whether the CQ is armed: its next completion will raise an interrupt, or has just done so.
    #[inline]
    pub(super) fn is_armed(&self, side: Side) -> bool {
        // Pairs with the store in `Handler::interrupted`.
        self.handler.armed[side as usize].load(Acquire)
    }

    /// Sets a CQ's interrupt moderation. An adapter that has none counts as a success. Sleeps.
    pub(super) fn moderate(&self, side: Side, moderation: Moderation) -> Result {
        let Moderation { micros, frames } = moderation;
        let wanted = (u32::from(micros) << 16) | u32::from(frames);
        let current = &self.moderation[side as usize];
        if current.load(Relaxed) != wanted {
            // SAFETY: By the type invariants the CQ is live.
            match to_result(unsafe {
                bindings::rdma_set_cq_moderation(self.cq(side), frames, micros)
            }) {
                Ok(()) | Err(EOPNOTSUPP) => current.store(wanted, Relaxed),
                error => return error,
            }
        }
        Ok(())
    }

    /// Arms a CQ for one interrupt. Returns whether completions are waiting already.
    #[inline]
    pub(super) fn arm(&self, side: Side) -> bool {
        if self.is_armed(side) {
            return false;
        }
        // `ib_req_notify_cq` orders this store before the interrupt, with a doorbell or a lock.
        self.handler.armed[side as usize].store(true, Relaxed);
        let flags = bindings::ib_cq_notify_flags_IB_CQ_NEXT_COMP
            | bindings::ib_cq_notify_flags_IB_CQ_REPORT_MISSED_EVENTS;
        // SAFETY: By the type invariants the CQ is live.
        self.checked(unsafe { bindings::ib_req_notify_cq(self.cq(side), flags) }) > 0
    }

    /// Whether a CQ has failed, in which case flushed work requests are never reported.
    pub(super) fn is_broken(&self) -> bool {
        self.handler.broken.load(Relaxed)
    }

    /// Turns the result of polling or arming a CQ into a count. An error is reported as a failure
    /// of the CQ, which would otherwise stall in silence.
    #[inline]
    fn checked(&self, result: c_int) -> usize {
        result.try_into().unwrap_or_else(|_| {
            self.handler.report_broken();
            0
        })
    }

    /// Destroys the QP and the CQs, or leaks those that the adapter refuses to destroy. Returns
    /// whether the QP is gone, and so can no longer use any buffer.
    pub(super) fn destroy(&mut self) -> bool {
        // SAFETY: `release` passes only a live QP, and `&mut self` shows that nothing posts to it.
        // A failure leaves the QP live, so the call can be repeated.
        let destroy_qp = |qp| unsafe { bindings::ib_destroy_qp_user(qp, ptr::null_mut()) };
        // SAFETY: `release` passes only a live CQ, and only after the QP that used it was
        // destroyed. `&mut self` shows that nothing polls it. A failure leaves the CQ live, so the
        // call can be repeated.
        let destroy_cq = |cq| unsafe { bindings::ib_destroy_cq_user(cq, ptr::null_mut()) };

        let all_gone = !self.leaked
            && release(&self.domain, &mut self.qp, destroy_qp)
            && release(&self.domain, &mut self.send_cq, destroy_cq)
            && release(&self.domain, &mut self.receive_cq, destroy_cq);
        if !all_gone && !mem::replace(&mut self.leaked, true) {
            self.handler.events.revoke();
        }
        self.qp.is_null()
    }
}

impl Drop for VerbsObjects {
    fn drop(&mut self) {
        self.destroy();
        if !self.leaked {
            // SAFETY: The QP and the CQs are destroyed, so no callback can use the handler, and
            // nothing else drops it.
            unsafe { ManuallyDrop::drop(&mut self.handler) };
        }
    }
}
