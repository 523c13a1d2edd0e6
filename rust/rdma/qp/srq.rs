// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues (SRQs), from which many RC QPs take their receive buffers.

use super::buffers::{
    BufferSet,
    CheckedLayout,
    RecvLayout,
    MAX_CACHED_BYTES, //
};
use crate::{
    pd::Domain,
    Device, //
};
use core::ptr;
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

/// Owns a `struct ib_srq` and its buffers.
///
/// # Invariants
///
/// `raw` is a live SRQ in the PD `domain`, and only the buffers of `buffer_set` are posted to it.
#[pin_data(PinnedDrop)]
struct RawSrq {
    raw: *mut bindings::ib_srq,
    depth: u32,
    /// Always `Some`, except during the drop.
    #[pin]
    buffer_set: BhLock<Option<BufferSet>>,
    #[pin]
    shutter: Shutter,
    domain: Domain,
}

// SAFETY: An `ib_srq` belongs to no thread, and the buffers are `Send`.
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
            let buffer_set = self.buffer_set.lock().take();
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
    /// adapter allows. Sleeps.
    pub fn new(
        domain: &Domain,
        layout: &RecvLayout,
        buffers: u32,
        owner: &net::Device,
    ) -> Result<Self> {
        let depth = layout.depth.min(domain.device().limits().max_srq_wr);
        let layout = CheckedLayout::new(&RecvLayout { depth, ..*layout }, 0)?;
        let buffer_set = BufferSet::new(domain, layout, buffers.min(depth), owner)?;
        let mut attributes = bindings::ib_srq_init_attr::default();
        attributes.attr.max_wr = depth;
        attributes.attr.max_sge = layout.sges();

        // The SRQ is created last, inside its owner's allocation, so that no failure can leak it.
        let created = try_pin_init!(RawSrq {
            depth,
            buffer_set <- new_bh_lock!(Some(buffer_set), "Srq::buffer_set"),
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
            if !(*self.lock())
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

    pub(super) fn depth(&self) -> u32 {
        self.0.depth
    }

    #[inline]
    pub(super) fn lock(&self) -> BhGuard<'_, Option<BufferSet>> {
        self.0.buffer_set.lock()
    }

    #[inline]
    pub(super) fn post_idle(&self) -> Result {
        let _permit = self.0.shutter.enter().map_err(|_| ESHUTDOWN)?;
        let mut guard = self.lock();
        let buffer_set = (*guard).as_mut().ok_or(ESHUTDOWN)?;
        // SAFETY: By the permit the SRQ is live. It is in the buffers' PD, and the buffers are
        // freed only after it has been destroyed.
        unsafe {
            buffer_set.post(|first, refused| bindings::ib_post_srq_recv(self.0.raw, first, refused))
        }
    }
}
