// SPDX-License-Identifier: GPL-2.0

//! The verbs objects behind a `QueuePair`, which are a QP and its two CQs.

use super::{
    cq::Cq,
    events::{
        failed,
        Events,
        Handler,
        Side, //
    },
    receive::RecvQueue,
};
use crate::{
    ipoib::trace, //
    pd::Domain,
};
use core::{
    mem,
    ptr, //
};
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
            Relaxed, //
        },
        Arc,
    },
};

/// Owns a `struct ib_qp`, and refers to its CQs.
///
/// # Invariants
///
/// From the return of `new` until `destroy`, `qp` is a live QP of `domain` that completes to the two
/// CQs, and whose context is `handler`. Otherwise it is null.
pub(super) struct VerbsObjects {
    qp: *mut bindings::ib_qp,
    pub(super) send_cq: Arc<Cq>,
    /// The SRQ's, if the QP uses one.
    pub(super) receive_cq: Arc<Cq>,
    handler: Arc<Handler>,
    leaked: bool,
    pub(super) domain: Domain,
}

impl VerbsObjects {
    /// Creates a QP in RESET with its CQs: a UD QP if `ud_create_flags` is given, and else an RC QP.
    /// `sends` is the depth of the send queue, and the most SGEs in one of its work requests.
    #[inline(never)]
    pub(super) fn new(
        domain: &Domain,
        ud_create_flags: Option<u32>,
        sends: (u32, u32),
        recv_queue: &RecvQueue,
        vector: u32,
        events: impl Events,
    ) -> Result<Self> {
        let handler = Handler::new(events)?;
        let mut this = Self {
            qp: ptr::null_mut(),
            receive_cq: match recv_queue {
                RecvQueue::Own(it, _) => {
                    Cq::new(domain, Side::Receive, it.depth, vector, &handler)?
                }
                RecvQueue::Srq(srq) => srq.cq().clone(),
            },
            send_cq: Cq::new(domain, Side::Send, sends.0, vector, &handler)?,
            handler,
            leaked: false,
            domain: domain.clone(),
        };

        let (srq, max_recv_wr, max_recv_sge) = match recv_queue {
            RecvQueue::Own(layout, _) => (ptr::null_mut(), layout.depth, layout.sges()),
            RecvQueue::Srq(srq) => (srq.as_raw(), 0, 0),
        };
        let mut attributes = bindings::ib_qp_init_attr {
            event_handler: Some(failed),
            qp_context: this.handler.as_context(),
            send_cq: this.send_cq.as_raw(),
            recv_cq: this.receive_cq.as_raw(),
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

    #[inline]
    pub(super) fn qp(&self) -> *mut bindings::ib_qp {
        self.qp
    }

    #[inline]
    pub(super) fn cq(&self, side: Side) -> &Cq {
        match side {
            Side::Send => &self.send_cq,
            Side::Receive => &self.receive_cq,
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
                for handler in [&self.handler, &self.receive_cq.handler] {
                    (handler.armed.iter()).for_each(|armed| armed.store(false, Relaxed));
                }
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

    /// Whether a CQ has failed, in which case flushed work requests are never reported.
    pub(super) fn is_broken(&self) -> bool {
        self.send_cq.is_broken() || self.receive_cq.is_broken()
    }

    /// Destroys the QP, or leaks it with its CQs if the adapter refuses. Returns whether the QP is
    /// gone, and so can no longer use any buffer.
    pub(super) fn destroy(&mut self) -> bool {
        // SAFETY: The QP is live when this is called, and `&mut self` shows that nothing posts to
        // it. A failure leaves it live, so the call can be repeated.
        let destroy = || unsafe { bindings::ib_destroy_qp_user(self.qp, ptr::null_mut()) } == 0;
        if self.qp.is_null() || self.leaked {
            return !self.leaked;
        }
        self.leaked = !self.domain.release("a queue", destroy);
        if self.leaked {
            mem::forget([self.send_cq.clone(), self.receive_cq.clone()]);
            Handler::leak(&self.handler);
            // An SRQ's CQ is leaked with the QP, and must not keep its user alive either.
            // Counting it as failed has the SRQ replaced.
            self.receive_cq.handler.report_broken();
            Handler::leak(&self.receive_cq.handler);
        } else {
            self.qp = ptr::null_mut();
        }
        !self.leaked
    }
}

impl Drop for VerbsObjects {
    fn drop(&mut self) {
        self.destroy();
    }
}
