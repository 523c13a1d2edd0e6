// SPDX-License-Identifier: GPL-2.0

//! Receive pages that come back for reuse when the stack has done with them.

use crate::Device;
use core::ptr::{
    self,
    NonNull, //
};
use ffi_bindings as bindings;
use kernel::{
    device::Device as BusDevice,
    error::from_err_ptr,
    page::{
        Page,
        PAGE_SIZE, //
    },
    prelude::*, //
};

const RECLAIM_ATTEMPTS: usize = 16;

/// A pool of single pages.
///
/// Dropping it sleeps, and ends the DMA mapping of all its pages. Those that the
/// stack still holds are freed as they come back, also after the module is gone.
///
/// # Invariants
///
/// `raw` is a live pool that is tied to no NAPI instance, so that only
/// allocation uses its lockless cache.
pub struct PagePool {
    raw: NonNull<bindings::page_pool>,
    _device: Device,
}

// SAFETY: By the invariant the pool needs one allocator at a time, on any thread.
unsafe impl Send for PagePool {}

impl PagePool {
    /// Makes a pool that keeps up to `size` idle pages of NUMA node `node`.
    /// With `dma`, each page stays mapped for that device to write to.
    /// Fails unless `device` is registered. Takes its instance lock.
    pub fn new(device: &Device, size: u32, node: c_int, dma: Option<&BusDevice>) -> Result<Self> {
        let mut params = bindings::page_pool_params::default();
        // SAFETY: The members of each union are the same structure, here zeroed.
        let (fast, slow) = unsafe {
            (
                &mut params.__bindgen_anon_1.fast,
                &mut params.__bindgen_anon_2.slow,
            )
        };
        fast.pool_size = size;
        fast.nid = node;
        slow.netdev = device.as_raw();
        if let Some(dma) = dma {
            fast.dev = ptr::from_ref(dma).cast_mut().cast();
            fast.dma_dir = bindings::dma_data_direction::DMA_FROM_DEVICE;
            fast.max_len = PAGE_SIZE as c_uint;
            slow.flags = bindings::PP_FLAG_DMA_MAP | bindings::PP_FLAG_DMA_SYNC_DEV;
        }
        // SAFETY: The pool takes its own reference to the DMA device. The handle
        // keeps the net device until the pool is destroyed, and one that lingers
        // is taken off the device by an unregistration that has yet to begin.
        let raw = device.while_registered(|| unsafe { bindings::page_pool_create(&params) })?;
        let raw = from_err_ptr(raw)?;
        Ok(Self {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            _device: device.clone(),
        })
    }

    /// Takes a page, ready for the device. Sleeps only if `may_sleep`.
    #[inline]
    pub fn alloc(&mut self, may_sleep: bool) -> Option<PoolPage> {
        match may_sleep {
            true => self.alloc_reclaiming(),
            false => self.alloc_with(bindings::GFP_ATOMIC | bindings::__GFP_NOWARN),
        }
    }

    /// The pool is never told that it may sleep, as it would do so with bottom
    /// halves off while it records a mapping. An allocation of our own reclaims.
    fn alloc_reclaiming(&mut self) -> Option<PoolPage> {
        for _ in 0..RECLAIM_ATTEMPTS {
            if let Some(page) = self.alloc_with(bindings::GFP_NOWAIT) {
                return Some(page);
            }
            Page::alloc_page(GFP_KERNEL).ok()?;
        }
        None
    }

    #[inline]
    fn alloc_with(&mut self, flags: bindings::gfp_t) -> Option<PoolPage> {
        // SAFETY: The pool is live, and `&mut self` makes us its only allocator.
        NonNull::new(unsafe { bindings::page_pool_alloc_pages(self.raw.as_ptr(), flags) })
            .map(PoolPage)
    }

    /// Frees up to `most` idle pages, and returns whether there may be more. The pool
    /// has no shrinker. Not for hard interrupts.
    pub fn trim(&mut self, most: usize) -> bool {
        for _ in 0..most {
            let Some(page) = self.take_idle() else {
                return false;
            };
            let raw = page.as_raw();
            // SAFETY: We own the page. The pool unmaps and lets go of one that comes
            // back with a second reference, which is then the last.
            unsafe {
                bindings::get_page(raw);
                drop(page);
                bindings::put_page(raw);
            }
        }
        true
    }

    /// Unlike an allocation, never makes up for pages of another NUMA node.
    fn take_idle(&mut self) -> Option<PoolPage> {
        let pool = self.raw.as_ptr();
        // SAFETY: The pool is live, and `&mut self` makes us the only user of its cache.
        if unsafe { (*pool).alloc.count } > 0 {
            return self.alloc(false);
        }
        // SAFETY: The ring has its own lock, and holds the only reference to each entry.
        // Those are pages, as the pool has no memory provider.
        NonNull::new(unsafe { bindings::page_pool_ring_consume(pool) }).map(PoolPage)
    }

    /// Leaks the pool and its mappings, for when a device may still use them.
    pub fn abandon(self) {
        let this = core::mem::ManuallyDrop::new(self);
        // SAFETY: `this` is not used again. The core takes a pool off its net
        // device when that is unregistered, so the handle can go.
        drop(unsafe { ptr::read(&this._device) });
    }
}

impl Drop for PagePool {
    fn drop(&mut self) {
        // SAFETY: The pool is ours. It lingers by itself until all pages are back.
        unsafe { bindings::page_pool_destroy(self.raw.as_ptr()) };
    }
}

/// A pool for the linear parts of received packets, several to a page.
///
/// They cost far less than the slab's, which are cleared each time, and one that
/// waits in a socket keeps only a single page in use. No device can reach them.
pub struct HeadPool(PagePool);

impl HeadPool {
    /// As [`PagePool::new`].
    pub fn new(device: &Device, node: c_int) -> Result<Self> {
        const IDLE_PAGES: u32 = 256;
        PagePool::new(device, IDLE_PAGES, node, None).map(Self)
    }

    /// As [`PagePool::trim`].
    pub fn trim(&mut self, most: usize) -> bool {
        self.0.trim(most)
    }

    #[inline]
    pub(crate) fn as_raw(&mut self) -> *mut bindings::page_pool {
        self.0.raw.as_ptr()
    }
}

/// A page of a [`PagePool`]. Dropping it, not in a hard interrupt, gives it back.
///
/// # Invariants
///
/// This holds the only reference to the page, which is in the kernel's mapping.
pub struct PoolPage(NonNull<bindings::page>);

// SAFETY: A page can be used and given back on any thread.
unsafe impl Send for PoolPage {}

impl PoolPage {
    /// The page.
    #[inline]
    pub fn as_raw(&self) -> *mut bindings::page {
        self.0.as_ptr()
    }

    /// Where the CPU finds the page's bytes.
    #[inline]
    pub fn address(&self) -> *mut u8 {
        // SAFETY: By the invariant the page is valid and mapped.
        unsafe { bindings::page_address(self.as_raw()) }.cast()
    }

    /// Where the device finds them, while the pool lives and if it maps.
    #[inline]
    pub fn dma_address(&self) -> u64 {
        // SAFETY: By the invariant this is a pool's page.
        unsafe { bindings::page_pool_get_dma_addr(self.as_raw()) }
    }
}

impl Drop for PoolPage {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: We own the page, and its pool lingers until it is back.
        unsafe { bindings::page_pool_put_full_page(self.as_raw()) };
    }
}
