// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues (SRQs), from which many RC QPs take their receive buffers.
//!
//! The QPs of an SRQ share one receive CQ. With a CQ each, every QP would need room for the
//! completions of all the SRQ's buffers.

use super::{
    buffers::{
        BufferSet,
        CheckedLayout,
        RecvLayout,
        MAX_CACHED_BYTES, //
    },
    cq::Cq,
    events::{
        Events,
        Handler,
        Side, //
    },
};
use crate::{
    pd::Domain,
    Device, //
};
use core::{
    ops::Range,
    ptr, //
};
use ffi_bindings as bindings;
use kernel::{
    error::from_err_ptr,
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc, //
};
use support::{
    lock::{
        BhGuard,
        BhLock, //
    },
    new_bh_lock,
    shutter::Shutter,
};

/// What the lock of an SRQ protects. Its CQ is polled only under that lock, which keeps the
/// completions of each QP in order.
pub(super) struct SrqState {
    /// Always `Some`, except during the drop.
    pub(super) buffer_set: Option<BufferSet>,
    /// Room for a completion for each buffer.
    completions: KVVec<bindings::ib_wc>,
    /// The range of `completions` that one QP's drain has polled for the SRQ's other QPs.
    set_aside: Range<usize>,
}

impl SrqState {
    /// Takes as many completions as fit in `wcs`: first any that are set aside, and then from `cq`.
    #[inline]
    pub(super) fn poll<'a>(
        &mut self,
        cq: &Cq,
        wcs: &'a mut [bindings::ib_wc],
    ) -> &'a [bindings::ib_wc] {
        let earlier = wcs.len().min(self.set_aside.len());
        let (first, rest) = wcs.split_at_mut(earlier);
        for (wc, index) in first.iter_mut().zip(&mut self.set_aside) {
            *wc = self.completions[index];
        }
        let later = if rest.is_empty() {
            0
        } else {
            cq.poll(rest).len()
        };
        &wcs[..earlier + later]
    }
}

/// Owns a `struct ib_srq` and its buffers.
///
/// # Invariants
///
/// `raw` is a live SRQ in the PD `domain`, and only the buffers of `state` are posted to it.
#[pin_data(PinnedDrop)]
struct RawSrq {
    raw: *mut bindings::ib_srq,
    cq: Arc<Cq>,
    #[pin]
    state: BhLock<SrqState>,
    #[pin]
    shutter: Shutter,
    domain: Domain,
}

// SAFETY: An `ib_srq` belongs to no thread, and the buffers are `Send`. The QP pointers of the
// completions are only compared.
unsafe impl Send for RawSrq {}
// SAFETY: Several threads can call verbs on one `ib_srq` at once, and the buffers are behind a
// lock.
unsafe impl Sync for RawSrq {}

#[pinned_drop]
impl PinnedDrop for RawSrq {
    fn drop(self: Pin<&mut Self>) {
        let _nothing_is_posted = self.shutter.shut();
        // SAFETY: By the type invariant the SRQ is live, and nothing is being posted. The core
        // refuses to destroy an SRQ that a QP uses, and a failure leaves it live.
        let destroy = || unsafe { bindings::ib_destroy_srq_user(self.raw, ptr::null_mut()) } == 0;
        // An SRQ is never flushed, so its buffers may be freed only once it is destroyed.
        if !self.domain.release("a shared receive queue", destroy) {
            let buffer_set = self.state.lock().buffer_set.take();
            BufferSet::abandon(buffer_set);
        }
    }
}

/// A counted reference to an SRQ. Each QP that uses the SRQ holds one too, and dropping the last
/// reference sleeps.
///
/// Wraps [`struct ib_srq`](srctree/include/rdma/ib_verbs.h).
#[derive(Clone)]
pub struct Srq(Arc<RawSrq>);

impl Srq {
    /// Whether `device` supports SRQs.
    pub fn is_supported(device: &Device) -> bool {
        // SAFETY: `device` keeps the adapter live, and its operations do not change after
        // registration.
        unsafe { (*device.as_raw()).ops.create_srq }.is_some() && device.limits().max_srq > 0
    }

    /// Creates an SRQ, and posts `buffers` buffers to it, whose page pool is listed as that of
    /// `owner`. The SRQ can [grow](super::Receiver::grow) to the depth of `layout`, as far as the
    /// adapter allows. Its CQ is on the completion vector `vector`, and reports to `events`. Sleeps.
    pub fn new(
        domain: &Domain,
        layout: &RecvLayout,
        buffers: u32,
        owner: &net::Device,
        vector: u32,
        events: impl Events,
    ) -> Result<Self> {
        let depth = layout.depth.min(domain.device().limits().max_srq_wr);
        let layout = CheckedLayout::new(&RecvLayout { depth, ..*layout }, 0)?;
        let buffer_set = BufferSet::new(domain, layout, buffers.min(depth), owner)?;
        let state = SrqState {
            buffer_set: Some(buffer_set),
            completions: KVVec::from_elem(Default::default(), depth as usize, GFP_KERNEL)?,
            set_aside: 0..0,
        };
        let cq = Cq::new(domain, Side::Receive, depth, vector, &Handler::new(events)?)?;
        let mut attributes = bindings::ib_srq_init_attr::default();
        attributes.attr.max_wr = depth;
        attributes.attr.max_sge = layout.sges();

        // The SRQ is created last, inside its owner's allocation, so that no failure can leak it.
        let created = try_pin_init!(RawSrq {
            cq,
            state <- new_bh_lock!(state, "Srq::state"),
            shutter <- Shutter::new(),
            domain: domain.clone(),
            // SAFETY: The PD is live, and `domain` keeps it until the SRQ is destroyed.
            raw: from_err_ptr(unsafe { bindings::ib_create_srq(domain.as_raw(), &mut attributes) })?,
        });
        let this = Self(Arc::pin_init(created, GFP_KERNEL)?);
        this.0.shutter.shut().open().map_err(|_| EBUSY)?;
        this.post_idle()?;
        Ok(this)
    }

    /// Frees the pages that a burst has left in the page pools. Sleeps.
    pub fn trim(&self) {
        const BATCH: usize = 64;
        // Pages keep coming back while the SRQ is busy, so the loop needs a bound.
        for _ in 0..MAX_CACHED_BYTES / (BATCH * PAGE_SIZE) {
            if !(self.lock().buffer_set)
                .as_mut()
                .is_some_and(|buffer_set| buffer_set.trim(BATCH))
            {
                break;
            }
        }
    }

    /// Whether `self` and `other` refer to the same SRQ.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_srq {
        self.0.raw
    }

    pub(super) fn is_in(&self, domain: &Domain) -> bool {
        self.0.domain.as_raw() == domain.as_raw()
    }

    /// Whether the SRQ's CQ has failed, so that its QPs receive nothing.
    pub fn is_broken(&self) -> bool {
        self.0.cq.is_broken()
    }

    pub(super) fn cq(&self) -> &Arc<Cq> {
        &self.0.cq
    }

    #[inline]
    pub(super) fn lock(&self) -> BhGuard<'_, SrqState> {
        self.0.state.lock()
    }

    /// Empties the CQ, reposts the buffers that `qp` has completed without reading them, and sets
    /// the completions of other QPs aside for the next poll.
    pub(super) fn discard_completions_of(&self, qp: *mut bindings::ib_qp) {
        let mut guard = self.lock();
        let SrqState {
            buffer_set,
            completions,
            set_aside,
        } = &mut *guard;
        completions.copy_within(set_aside.clone(), 0);
        let (earlier, mut kept) = (set_aside.len(), 0);
        let polled = self.0.cq.poll(&mut completions[earlier..]).len();
        for index in 0..earlier + polled {
            if completions[index].qp != qp {
                completions[kept] = completions[index];
                kept += 1;
            } else if let Some(buffer_set) = buffer_set {
                buffer_set.claim(&completions[index]);
            }
        }
        *set_aside = 0..kept;
        if kept != 0 {
            // These may have come before the CQ was armed, and would then raise no interrupt.
            self.0.cq.handler.report(|events| events.received());
        }
        drop(guard);
        // Buffers that are refused stay idle until the next post.
        let _ = self.post_idle();
    }

    #[inline]
    pub(super) fn post_idle(&self) -> Result {
        let _permit = self.0.shutter.enter().map_err(|_| ESHUTDOWN)?;
        let mut guard = self.lock();
        let buffer_set = guard.buffer_set.as_mut().ok_or(ESHUTDOWN)?;
        // SAFETY: By the permit the SRQ is live. It is in the buffers' PD, and the buffers are
        // freed only after it has been destroyed.
        unsafe {
            buffer_set.post(|first, refused| bindings::ib_post_srq_recv(self.0.raw, first, refused))
        }
    }
}
