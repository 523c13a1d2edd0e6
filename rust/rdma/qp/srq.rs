// SPDX-License-Identifier: GPL-2.0

//! A receive queue that many connections take their buffers from.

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

/// # Invariants
///
/// `raw` is a queue in `domain`, and only the buffers of `buffer_set` are posted to it.
#[pin_data(PinnedDrop)]
struct RawSrq {
    raw: *mut bindings::ib_srq,
    depth: u32,
    /// There until the drop.
    #[pin]
    buffer_set: BhLock<Option<BufferSet>>,
    #[pin]
    shutter: Shutter,
    domain: Domain,
}

// SAFETY: Verbs can be called from any thread, and from several at once.
unsafe impl Send for RawSrq {}
// SAFETY: As above, and the stock is locked.
unsafe impl Sync for RawSrq {}

#[pinned_drop]
impl PinnedDrop for RawSrq {
    fn drop(self: Pin<&mut Self>) {
        let _nothing_is_posted = self.shutter.shut();
        // SAFETY: The queue is valid. The core refuses while a queue pair uses it.
        let destroy = || unsafe { bindings::ib_destroy_srq_user(self.raw, ptr::null_mut()) } == 0;
        // A shared queue is never flushed: its buffers are free only once it is gone.
        if !self.domain.release("a shared receive queue", destroy) {
            let buffer_set = self.buffer_set.lock().take();
            BufferSet::abandon(buffer_set);
        }
    }
}

/// A shared receive queue. Each of its queue pairs keeps it, and dropping the
/// last of all these sleeps.
#[derive(Clone)]
pub struct Srq(Arc<RawSrq>);

impl Srq {
    /// Whether `device` has such queues.
    pub fn is_supported(device: &Device) -> bool {
        // SAFETY: The device is valid, and its operations are fixed at registration.
        unsafe { (*device.as_raw()).ops.create_srq }.is_some() && device.limits().max_srq > 0
    }

    /// Makes a queue on behalf of `owner`, and posts `buffers` to it. It can
    /// [grow](super::Receiver::grow) to its shape's depth, as far as the adapter allows. Sleeps.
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

        // The memory comes first, so that no failure leaves the queue without an owner.
        let created = try_pin_init!(RawSrq {
            depth,
            buffer_set <- new_bh_lock!(Some(buffer_set), "Srq::buffer_set"),
            shutter <- Shutter::new(),
            domain: domain.clone(),
            // SAFETY: The domain is valid, and outlives the queue.
            raw: from_err_ptr(unsafe { bindings::ib_create_srq(domain.as_raw(), &mut attributes) })?,
        });
        let this = Self(Arc::pin_init(created, GFP_KERNEL)?);
        this.0.shutter.shut().open().map_err(|_| EBUSY)?;
        this.post_idle()?;
        Ok(this)
    }

    /// Frees the pages that a burst has left over. Sleeps.
    pub fn trim(&self) {
        const BATCH: usize = 64;
        // Pages keep coming back while the queue is busy.
        for _ in 0..MAX_CACHED_BYTES / (BATCH * PAGE_SIZE) {
            if !(*self.lock())
                .as_mut()
                .is_some_and(|buffer_set| buffer_set.trim(BATCH))
            {
                break;
            }
        }
    }

    /// Whether both are one queue.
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
        // SAFETY: By the permit the queue exists, and it is destroyed before the
        // stock is freed.
        unsafe {
            buffer_set.post(|first, refused| bindings::ib_post_srq_recv(self.0.raw, first, refused))
        }
    }
}
