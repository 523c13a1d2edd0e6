// SPDX-License-Identifier: GPL-2.0

//! The adapter's objects behind a queue pair, and their callbacks.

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

/// What the adapter reports of a queue pair.
///
/// These may run in a hard interrupt, at the same time, and from within a change
/// of state. They must not sleep.
pub trait Events: Send + Sync + 'static {
    /// A send has completed since the send interrupt was enabled.
    fn sent(&self);

    /// A receive has completed since the receive interrupt was enabled.
    fn received(&self);

    /// The queue pair is in an error state: by itself or, with a shared queue, after a flush.
    fn qp_failed(&self);

    /// A completion queue has failed, and stays failed.
    fn cq_failed(&self);
}

/// The context of the objects' callbacks.
#[pin_data]
struct Handler {
    /// Revoked if the objects are leaked, so that they keep nothing else alive.
    #[pin]
    events: Revocable<KBox<dyn Events>>,
    broken: AtomicFlag,
    /// The queue pair has been in RTR, and has not yet taken its last buffer from
    /// a shared queue.
    takes_from_srq: AtomicFlag,
    /// By [`Side`]: an interrupt has been asked for, and has not come.
    armed: [AtomicFlag; 2],
}

impl Handler {
    /// # Safety
    ///
    /// `context` must be that of one of a `VerbsObjects`'s objects, in its callback.
    #[inline]
    unsafe fn of<'a>(context: *mut c_void) -> &'a Self {
        // SAFETY: The handler is freed only after the objects have been destroyed,
        // which waits for their callbacks.
        unsafe { &*context.cast() }
    }

    #[inline]
    fn report(&self, event: impl FnOnce(&dyn Events)) {
        self.events.try_access_with(|events| event(&**events));
    }

    #[inline]
    fn interrupted(&self, side: Side) {
        // Pairs with the load in `is_armed`. Mellanox drivers count the event just before this
        // call, and the adapter ignores an arming that carries the count from before.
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

#[derive(Clone, Copy)]
pub(super) enum Side {
    Send,
    Receive,
}

/// # Invariants
///
/// Each pointer is null or an object of `domain`'s adapter whose context is
/// `handler`. None is null from the return of `new` until `destroy`.
pub(super) struct VerbsObjects {
    qp: *mut bindings::ib_qp,
    send_cq: *mut bindings::ib_cq,
    receive_cq: *mut bindings::ib_cq,
    handler: ManuallyDrop<Pin<KBox<Handler>>>,
    /// By [`Side`]: what the adapter was last told.
    moderation: [Atomic<u32>; 2],
    leaked: bool,
    pub(super) domain: Domain,
}

/// # Safety
///
/// Only the provider may call this, as the handler of a `VerbsObjects`'s send queue.
unsafe extern "C" fn sent(_cq: *mut bindings::ib_cq, context: *mut c_void) {
    // SAFETY: The provider passes the context that the queue was made with.
    unsafe { Handler::of(context) }.interrupted(Side::Send);
}

/// # Safety
///
/// Only the provider may call this, as the handler of a `VerbsObjects`'s receive queue.
unsafe extern "C" fn received(_cq: *mut bindings::ib_cq, context: *mut c_void) {
    // SAFETY: As in `sent`.
    unsafe { Handler::of(context) }.interrupted(Side::Receive);
}

/// # Safety
///
/// Only the provider may call this, as the event handler of a `VerbsObjects`'s object.
unsafe extern "C" fn failed(event: *mut bindings::ib_event, context: *mut c_void) {
    // SAFETY: The provider lends the event, and passes the object's context.
    let (event, handler) = unsafe { ((*event).event, Handler::of(context)) };
    match event {
        bindings::ib_event_type_IB_EVENT_CQ_ERR => handler.report_broken(),
        bindings::ib_event_type_IB_EVENT_QP_LAST_WQE_REACHED => {
            // Pairs with the load in `takes_from_srq`, which comes before the last poll.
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
    /// Makes a queue pair in RESET. `sends` are the depth of its send queue, and
    /// the most gather entries in a request.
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
        // SAFETY: The domain and all queues are valid, and outlive the queue pair.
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
        // SAFETY: The device is valid, and the context outlives the queue.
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

    /// Moves the queue pair to `state`, setting what `mask` selects of `attributes`.
    ///
    /// # Safety
    ///
    /// Nothing may be posted in a state that forbids it, and no two calls overlap.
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
        // SAFETY: The queue pair is valid, and the provider checks the transition.
        let status = unsafe { bindings::ib_modify_qp(self.qp, &mut attributes, mask as c_int) };
        // SAFETY: The queue pair is valid, and its number fixed.
        trace::qp_state(unsafe { (*self.qp).qp_num }, state, status);
        let has_stopped_taking = match (state, status) {
            (bindings::ib_qp_state_IB_QPS_RESET, 0) => {
                // An interrupt that was lost would otherwise leave its CQ unarmed for good.
                (self.handler.armed.iter()).for_each(|armed| armed.store(false, Relaxed));
                true
            }
            // rdmavt flushes the buffer in hand during this move, under the lock that its
            // receives hold. It raises no event if a failed send took the QP to ERR before.
            (bindings::ib_qp_state_IB_QPS_ERR, 0) => self.domain.device().has_software_verbs(),
            // In INIT, where a refused move to RTR leaves it, the QP has taken nothing.
            (bindings::ib_qp_state_IB_QPS_RTR, _) => status != 0,
            _ => false,
        };
        if has_stopped_taking {
            self.handler.takes_from_srq.store(false, Relaxed);
        }
        to_result(status)
    }

    /// Whether a queue pair with a shared receive queue may still take from it.
    pub(super) fn takes_from_srq(&self) -> bool {
        self.handler.takes_from_srq.load(Acquire)
    }

    /// Takes completions off one queue, as many as fit `wcs`.
    #[inline]
    pub(super) fn poll<'a>(
        &self,
        side: Side,
        wcs: &'a mut [bindings::ib_wc],
    ) -> &'a [bindings::ib_wc] {
        // SAFETY: The queue is valid, and `wcs` has that many entries.
        let count =
            unsafe { bindings::ib_poll_cq(self.cq(side), wcs.len() as c_int, wcs.as_mut_ptr()) };
        wcs.get(..self.checked(count)).unwrap_or_default()
    }

    /// Whether the next completion will bring an interrupt, or has just done so.
    #[inline]
    pub(super) fn is_armed(&self, side: Side) -> bool {
        // Pairs with the store in `Handler::interrupted`.
        self.handler.armed[side as usize].load(Acquire)
    }

    /// Has the adapter hold interrupts back, if it can. Sleeps.
    pub(super) fn moderate(&self, side: Side, moderation: Moderation) -> Result {
        let Moderation { micros, frames } = moderation;
        let wanted = (u32::from(micros) << 16) | u32::from(frames);
        let current = &self.moderation[side as usize];
        if current.load(Relaxed) != wanted {
            // SAFETY: The queue is valid.
            match to_result(unsafe {
                bindings::rdma_set_cq_moderation(self.cq(side), frames, micros)
            }) {
                Ok(()) | Err(EOPNOTSUPP) => current.store(wanted, Relaxed),
                error => return error,
            }
        }
        Ok(())
    }

    /// Asks for one interrupt. Returns whether completions are waiting already.
    #[inline]
    pub(super) fn arm(&self, side: Side) -> bool {
        if self.is_armed(side) {
            return false;
        }
        // The verb orders this ahead of the interrupt, with a doorbell or a lock.
        self.handler.armed[side as usize].store(true, Relaxed);
        let flags = bindings::ib_cq_notify_flags_IB_CQ_NEXT_COMP
            | bindings::ib_cq_notify_flags_IB_CQ_REPORT_MISSED_EVENTS;
        // SAFETY: The queue is valid.
        self.checked(unsafe { bindings::ib_req_notify_cq(self.cq(side), flags) }) > 0
    }

    /// Whether a completion queue has failed, and so reports no flush.
    pub(super) fn is_broken(&self) -> bool {
        self.handler.broken.load(Relaxed)
    }

    /// A queue that can be neither polled nor armed would stall in silence.
    #[inline]
    fn checked(&self, result: c_int) -> usize {
        result.try_into().unwrap_or_else(|_| {
            self.handler.report_broken();
            0
        })
    }

    /// Destroys the objects, or leaks those that the adapter will not give up.
    /// Returns whether the queue pair, and so its use of buffers, has ended.
    pub(super) fn destroy(&mut self) -> bool {
        // SAFETY: The queue pair is valid, and nothing posts to it any more. A
        // failure leaves it as it was.
        let destroy_qp = |qp| unsafe { bindings::ib_destroy_qp_user(qp, ptr::null_mut()) };
        // SAFETY: As above, and the queue pair that used the queue is gone.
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
            // SAFETY: No object is left to call it, and this is its only drop.
            unsafe { ManuallyDrop::drop(&mut self.handler) };
        }
    }
}
