// SPDX-License-Identifier: GPL-2.0

//! Completion queues (CQs).

use super::events::{
    self,
    Handler,
    Side, //
};
use crate::pd::Domain;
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
            Atomic,
            AtomicFlag,
            Relaxed, //
        },
        Arc,
        UniqueArc, //
    },
};
use net::dim::Moderation;

/// Owns a `struct ib_cq`. Each QP that completes to it holds a reference. Dropping it sleeps.
///
/// # Invariants
///
/// `raw` is a live CQ of `domain`'s adapter, whose context is `handler`.
pub(super) struct Cq {
    raw: *mut bindings::ib_cq,
    side: Side,
    pub(super) handler: Arc<Handler>,
    /// The interrupt moderation, as the adapter was last told it.
    moderation: Atomic<u32>,
    domain: Domain,
}

// SAFETY: An `ib_cq` belongs to no thread.
unsafe impl Send for Cq {}
// SAFETY: Several threads can call verbs on one `ib_cq` at once, and the rest is atomic or constant.
unsafe impl Sync for Cq {}

impl Cq {
    /// Creates a CQ on the completion vector `vector`, modulo the number that the adapter has.
    #[inline(never)]
    pub(super) fn new(
        domain: &Domain,
        side: Side,
        depth: u32,
        vector: u32,
        handler: &Arc<Handler>,
    ) -> Result<Arc<Self>> {
        let memory = UniqueArc::new_uninit(GFP_KERNEL)?;
        let attributes = bindings::ib_cq_init_attr {
            cqe: depth,
            comp_vector: vector % domain.device().completion_vectors(),
            flags: 0,
        };
        let completed = match side {
            Side::Send => events::sent,
            Side::Receive => events::received,
        };
        // SAFETY: The adapter is live, and the owner's name is static. The `Cq` keeps the handler
        // that is the context.
        let raw = from_err_ptr(unsafe {
            bindings::__ib_create_cq(
                domain.device().as_raw(),
                Some(completed),
                Some(events::failed),
                handler.as_context(),
                &attributes,
                domain.owner(),
            )
        })?;
        let this = Self {
            raw,
            side,
            handler: handler.clone(),
            moderation: Atomic::new(0),
            domain: domain.clone(),
        };
        Ok(memory.write(this).into())
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_cq {
        self.raw
    }

    /// Polls for as many completions as fit in `wcs`, and returns those that it got.
    #[inline]
    pub(super) fn poll<'a>(&self, wcs: &'a mut [bindings::ib_wc]) -> &'a [bindings::ib_wc] {
        // SAFETY: By the type invariant the CQ is live, and `wcs` has room for the number of
        // completions that is asked for.
        let count = unsafe { bindings::ib_poll_cq(self.raw, wcs.len() as c_int, wcs.as_mut_ptr()) };
        wcs.get(..self.checked(count)).unwrap_or_default()
    }

    #[inline]
    fn armed(&self) -> &AtomicFlag {
        &self.handler.armed[self.side as usize]
    }

    /// Whether the next completion will raise an interrupt, or has just done so.
    #[inline]
    pub(super) fn is_armed(&self) -> bool {
        // Pairs with the store in `Handler::interrupted`.
        self.armed().load(Acquire)
    }

    /// Arms the CQ for one interrupt. Returns whether completions are waiting already.
    #[inline]
    pub(super) fn arm(&self) -> bool {
        if self.is_armed() {
            return false;
        }
        // `ib_req_notify_cq` orders this store before the interrupt, with a doorbell or a lock.
        self.armed().store(true, Relaxed);
        let flags = bindings::ib_cq_notify_flags_IB_CQ_NEXT_COMP
            | bindings::ib_cq_notify_flags_IB_CQ_REPORT_MISSED_EVENTS;
        // SAFETY: By the type invariant the CQ is live.
        self.checked(unsafe { bindings::ib_req_notify_cq(self.raw, flags) }) > 0
    }

    /// Sets the interrupt moderation. An adapter that has none counts as a success. Sleeps.
    pub(super) fn moderate(&self, Moderation { micros, frames }: Moderation) -> Result {
        let wanted = (u32::from(micros) << 16) | u32::from(frames);
        if self.moderation.load(Relaxed) != wanted {
            // SAFETY: By the type invariant the CQ is live.
            match to_result(unsafe { bindings::rdma_set_cq_moderation(self.raw, frames, micros) }) {
                Ok(()) | Err(EOPNOTSUPP) => self.moderation.store(wanted, Relaxed),
                error => return error,
            }
        }
        Ok(())
    }

    /// Whether this CQ or another of its handler has failed. Flushed work requests are then never
    /// reported.
    pub(super) fn is_broken(&self) -> bool {
        self.handler.broken.load(Relaxed)
    }

    /// Turns the result of polling or arming into a count. An error is reported as a failure of the
    /// CQ, which would otherwise stall in silence.
    #[inline]
    fn checked(&self, result: c_int) -> usize {
        result.try_into().unwrap_or_else(|_| {
            self.handler.report_broken();
            0
        })
    }
}

impl Drop for Cq {
    fn drop(&mut self) {
        // SAFETY: By the type invariant the CQ is live. No QP uses it, as each has a reference, and
        // `&mut self` shows that nothing polls it. A failure leaves it live, so the call can be
        // repeated.
        let destroy = || unsafe { bindings::ib_destroy_cq_user(self.raw, ptr::null_mut()) } == 0;
        if !self.domain.release("a queue", destroy) {
            Handler::leak(&self.handler);
        }
    }
}
