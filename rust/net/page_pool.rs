// SPDX-License-Identifier: GPL-2.0

//! Receive buffers that come back for reuse when the stack has done with them.
//!
//! C header: [`include/net/page_pool/helpers.h`](srctree/include/net/page_pool/helpers.h)

use crate::Device;
use core::ptr::{
    self,
    NonNull, //
};
use ffi_bindings as bindings;
use kernel::{
    device::Device as BusDevice,
    error::from_err_ptr,
    page::PAGE_SIZE,
    prelude::*, //
};

const RECLAIM_ATTEMPTS: usize = 16;

/// How hard an allocation tries, which decides its `gfp_t`. No variant invokes the OOM killer.
#[derive(Clone, Copy)]
pub enum Effort {
    /// The allocation does not sleep, and leaves the kernel's reserves alone.
    Optional,
    /// The allocation does not sleep, and may use the reserves.
    Atomic,
    /// The allocation sleeps while memory is reclaimed.
    Reclaiming,
}

/// A `struct page_pool` of buffers of one size: whole pages, or equal parts of them.
///
/// Dropping it sleeps, and ends the DMA mapping of all its pages. Pages that the
/// stack still holds are freed as they come back, also after the module is gone.
///
/// # Invariants
///
/// `raw` is a live pool that is tied to no NAPI instance, so that only
/// allocation uses its lockless cache. `buffer_size` is a power of two, and at most a page.
pub struct PagePool {
    raw: NonNull<bindings::page_pool>,
    buffer_size: u32,
    _device: Device,
}

// SAFETY: By the type invariants, the pool needs one allocator at a time, on any thread.
unsafe impl Send for PagePool {}

impl PagePool {
    /// The smallest buffer. It fills whole cache lines on any machine.
    pub const LEAST_BUFFER_SIZE: usize = 2048;

    /// Makes a pool that keeps up to `idle_bytes` for reuse, from NUMA node `node` if there is
    /// such a node. `buffer_size` is a power of two, from the smallest up to a page.
    ///
    /// With `dma`, each page stays mapped for that device to write to.
    /// The pool is listed as that of `device`, under its instance lock, and then fails unless that is
    /// registered. But if the core holds that lock around the device's operations, these may be waiting
    /// for the caller. The pool is then listed as the loopback device's, as one that outlives its own is.
    pub fn new(
        device: &Device,
        buffer_size: usize,
        idle_bytes: usize,
        node: c_int,
        dma: Option<&BusDevice>,
    ) -> Result<Self> {
        if !buffer_size.is_power_of_two()
            || !(Self::LEAST_BUFFER_SIZE..=PAGE_SIZE).contains(&buffer_size)
        {
            return Err(EINVAL);
        }
        let mut params = bindings::page_pool_params::default();
        // SAFETY: The members of each union are the same structure, here zeroed.
        let (fast, slow) = unsafe {
            (
                &mut params.__bindgen_anon_1.fast,
                &mut params.__bindgen_anon_2.slow,
            )
        };
        fast.pool_size = idle_bytes.div_ceil(PAGE_SIZE).try_into()?;
        // SAFETY: The shim takes any number. The page allocator would use the node unchecked.
        fast.nid = match unsafe { bindings::is_online_node(node) } {
            true => node,
            false => bindings::NUMA_NO_NODE,
        };
        // SAFETY: The handle keeps the device allocated. The shim has no requirements.
        let unlisted = unsafe {
            bindings::netdev_need_ops_lock(device.as_raw()).then(|| bindings::first_loopback_dev())
        };
        slow.netdev = unlisted.unwrap_or(device.as_raw());
        if let Some(dma) = dma {
            fast.dev = ptr::from_ref(dma).cast_mut().cast();
            fast.dma_dir = bindings::dma_data_direction::DMA_FROM_DEVICE;
            fast.max_len = PAGE_SIZE as c_uint;
            slow.flags = bindings::PP_FLAG_DMA_MAP | bindings::PP_FLAG_DMA_SYNC_DEV;
        }
        // SAFETY: The pool takes its own reference to the DMA device. The first loopback device is never
        // unregistered. The handle keeps any other until the pool is destroyed, and a pool that lingers
        // is taken off it by an unregistration that has yet to begin.
        let create = || unsafe { bindings::page_pool_create(&params) };
        let raw = match unlisted {
            Some(_) => create(),
            None => device.while_registered(create)?,
        };
        let raw = from_err_ptr(raw)?;
        Ok(Self {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            buffer_size: buffer_size as u32,
            _device: device.clone(),
        })
    }

    /// Takes a buffer, ready for the device.
    #[inline]
    pub fn alloc(&mut self, effort: Effort) -> Option<PoolBuffer> {
        match effort {
            Effort::Optional => self.alloc_with(bindings::GFP_NOWAIT),
            Effort::Atomic => self.alloc_with(bindings::GFP_ATOMIC | bindings::__GFP_NOWARN),
            Effort::Reclaiming => self.alloc_reclaiming(),
        }
    }

    /// The pool is never told that it may sleep, as it would do so with bottom
    /// halves off while it records a mapping. An allocation of our own reclaims.
    fn alloc_reclaiming(&mut self) -> Option<PoolBuffer> {
        for _ in 0..RECLAIM_ATTEMPTS {
            if let Some(buffer) = self.alloc_with(bindings::GFP_NOWAIT) {
                return Some(buffer);
            }
            // SAFETY: Allocating has no preconditions, and the new page has one reference.
            unsafe {
                let page = bindings::alloc_pages(bindings::GFP_WITHOUT_OOM_KILL, 0);
                bindings::put_page(NonNull::new(page)?.as_ptr());
            }
        }
        None
    }

    #[inline]
    fn alloc_with(&mut self, flags: bindings::gfp_t) -> Option<PoolBuffer> {
        let (pool, size, mut offset) = (self.raw.as_ptr(), self.buffer_size, 0);
        // SAFETY: The pool is live, and `&mut self` makes us its only allocator. By the type
        // invariants, a buffer fits a page.
        let page = NonNull::new(unsafe {
            match size as usize == PAGE_SIZE {
                true => bindings::page_pool_alloc_pages(pool, flags),
                false => bindings::page_pool_alloc_frag(pool, &mut offset, size, flags),
            }
        })?;
        Some(PoolBuffer { page, offset, size })
    }

    /// Frees up to `most` idle pages, and returns whether there may be more. The pool
    /// has no shrinker. Not for hard interrupts.
    pub fn trim(&mut self, most: usize) -> bool {
        for _ in 0..most {
            let Some(page) = self.take_idle() else {
                return false;
            };
            let raw = page.as_ptr();
            // SAFETY: We own the page. The pool unmaps and lets go of one that comes
            // back with a second reference, which is then the last.
            unsafe {
                bindings::get_page(raw);
                bindings::page_pool_put_full_page(raw);
                bindings::put_page(raw);
            }
        }
        true
    }

    /// Takes an idle page out of the pool. Unlike an allocation, this never replaces pages of
    /// another NUMA node with new ones.
    fn take_idle(&mut self) -> Option<NonNull<bindings::page>> {
        let pool = self.raw.as_ptr();
        // SAFETY: The pool is live, and `&mut self` makes us the only user of its cache.
        if unsafe { (*pool).alloc.count } > 0 {
            // SAFETY: The pool is live, and takes the page from that cache.
            return NonNull::new(unsafe { bindings::page_pool_alloc_pages(pool, 0) });
        }
        // SAFETY: The ring has its own lock, and holds the only reference to each entry. The
        // entries are pages, as the pool has no memory provider.
        NonNull::new(unsafe { bindings::page_pool_ring_consume(pool) })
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

/// A `struct page_pool` for the linear parts of received packets, several to a page.
///
/// Its buffers cost far less than slab objects, which are cleared each time, and a packet that
/// waits in a socket keeps only a single page in use. No device can reach these buffers.
pub struct HeadPool(PagePool);

impl HeadPool {
    /// Makes a pool on NUMA node `node`, if there is such a node. It is listed as a
    /// [`PagePool`] is.
    pub fn new(device: &Device, node: c_int) -> Result<Self> {
        const IDLE_BYTES: usize = 1 << 20;
        PagePool::new(device, PAGE_SIZE, IDLE_BYTES, node, None).map(Self)
    }

    /// Frees up to `most` idle pages, and returns whether there may be more. Not for hard
    /// interrupts.
    pub fn trim(&mut self, most: usize) -> bool {
        self.0.trim(most)
    }

    #[inline]
    pub(crate) fn as_raw(&mut self) -> *mut bindings::page_pool {
        self.0.raw.as_ptr()
    }
}

/// A buffer of a [`PagePool`]: all or part of a `struct page`. Dropping it, not in a hard
/// interrupt, gives it back.
///
/// # Invariants
///
/// This holds one of the pool's references to `page`, which is in the kernel's mapping, and
/// has the `size` bytes at `offset` to itself.
pub struct PoolBuffer {
    page: NonNull<bindings::page>,
    offset: u32,
    size: u32,
}

// SAFETY: A buffer can be used and given back on any thread.
unsafe impl Send for PoolBuffer {}

impl PoolBuffer {
    /// The page that the buffer is in.
    #[inline]
    pub fn page(&self) -> *mut bindings::page {
        self.page.as_ptr()
    }

    /// Where in that page the buffer starts.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset as usize
    }

    /// The number of bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.size as usize
    }

    /// Returns the kernel virtual address of the buffer.
    #[inline]
    pub fn address(&self) -> *mut u8 {
        // SAFETY: By the type invariants, the page is valid and mapped.
        let start = unsafe { bindings::page_address(self.page()) };
        start.cast::<u8>().wrapping_add(self.offset())
    }

    /// Returns the DMA address of the buffer. It is valid while the pool lives, if the pool was
    /// given a DMA device.
    #[inline]
    pub fn dma_address(&self) -> u64 {
        // SAFETY: By the type invariants, this is a pool's page.
        unsafe { bindings::page_pool_get_dma_addr(self.page()) }.wrapping_add(self.offset.into())
    }
}

impl Drop for PoolBuffer {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: By the type invariants, the reference is ours. The pool lingers until it is back.
        unsafe { bindings::page_pool_put_full_page(self.page()) };
    }
}
