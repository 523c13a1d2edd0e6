// SPDX-License-Identifier: GPL-2.0

//! Showing memory to an adapter, whether it does DMA or takes CPU addresses.

use crate::pd::Domain;
use ffi_bindings::{
    self as bindings,
    dma_data_direction as Direction, //
};
use net::{
    page_pool::PoolBuffer,
    skb::Fragment, //
};

/// What it takes to fill in scatter/gather entries for one domain.
///
/// # Invariants
///
/// `device` is the adapter of `_domain`, which `lkey` belongs to.
#[derive(Clone)]
pub(crate) struct Mapper {
    device: *mut bindings::ib_device,
    lkey: u32,
    is_virtual: bool,
    _domain: Domain,
}

impl Mapper {
    pub(crate) fn new(domain: &Domain) -> Self {
        Self {
            device: domain.device().as_raw(),
            lkey: domain.local_dma_lkey(),
            is_virtual: domain.device().dma_device().is_none(),
            _domain: domain.clone(),
        }
    }

    #[inline]
    pub(crate) fn sge(&self, addr: u64, length: u32) -> bindings::ib_sge {
        bindings::ib_sge {
            addr,
            length,
            lkey: self.lkey,
        }
    }

    #[inline]
    fn checked(&self, addr: u64, length: u32) -> Option<bindings::ib_sge> {
        // SAFETY: The device is valid.
        let failed = unsafe { bindings::ib_dma_mapping_error(self.device, addr) } != 0;
        (!failed).then(|| self.sge(addr, length))
    }

    /// Maps `bytes` for the adapter to read.
    ///
    /// # Safety
    ///
    /// They must be a packet's linear part or from `kmalloc`, and stay until they are unmapped.
    #[inline]
    pub(crate) unsafe fn map_bytes(&self, bytes: &[u8]) -> Option<bindings::ib_sge> {
        let start = bytes.as_ptr().cast_mut().cast();
        // SAFETY: The device is valid, and such memory is fit for DMA.
        let addr = unsafe {
            bindings::ib_dma_map_single(self.device, start, bytes.len(), Direction::DMA_TO_DEVICE)
        };
        self.checked(addr, bytes.len() as u32)
    }

    /// Maps `fragment` for the adapter to read.
    ///
    /// # Safety
    ///
    /// It must be a packet's, and stay until it is unmapped.
    #[inline]
    pub(crate) unsafe fn map_fragment(&self, fragment: &Fragment) -> Option<bindings::ib_sge> {
        let (offset, len) = (fragment.offset as usize, fragment.len as usize);
        // SAFETY: As in `map_bytes`.
        let addr = unsafe {
            bindings::ib_dma_map_page(
                self.device,
                fragment.page,
                offset,
                len,
                Direction::DMA_TO_DEVICE,
            )
        };
        self.checked(addr, fragment.len)
    }

    /// Undoes [`map_bytes`](Self::map_bytes).
    ///
    /// # Safety
    ///
    /// `sge` must come from that, and the adapter must have done with it.
    #[inline]
    pub(crate) unsafe fn unmap_bytes(&self, sge: &bindings::ib_sge) {
        let (len, direction) = (sge.length as usize, Direction::DMA_TO_DEVICE);
        // SAFETY: It is unmapped as it was mapped.
        unsafe { bindings::ib_dma_unmap_single(self.device, sge.addr, len, direction) };
    }

    /// Undoes [`map_fragment`](Self::map_fragment).
    ///
    /// # Safety
    ///
    /// `sge` must come from that, and the adapter must have done with it.
    #[inline]
    pub(crate) unsafe fn unmap_fragment(&self, sge: &bindings::ib_sge) {
        let (len, direction) = (sge.length as usize, Direction::DMA_TO_DEVICE);
        // SAFETY: It is unmapped as it was mapped.
        unsafe { bindings::ib_dma_unmap_page(self.device, sge.addr, len, direction) };
    }

    /// Where the adapter finds a buffer of a pool that was made for its DMA device.
    #[inline]
    pub(crate) fn address_of(&self, buffer: &PoolBuffer) -> u64 {
        if !self.is_virtual {
            return buffer.dma_address();
        }
        // SAFETY: The device and page are valid. With virtual DMA this is a mere
        // conversion, which cannot fail and needs no undoing.
        unsafe {
            bindings::ib_dma_map_page(
                self.device,
                buffer.page(),
                buffer.offset(),
                buffer.size(),
                Direction::DMA_FROM_DEVICE,
            )
        }
    }

    /// Makes what the adapter wrote visible to the CPU.
    ///
    /// # Safety
    ///
    /// The range must be mapped for the adapter to write, and not be posted.
    #[inline]
    pub(crate) unsafe fn sync_for_cpu(&self, addr: u64, len: usize) {
        // SAFETY: The caller vouches for the range.
        unsafe {
            bindings::ib_dma_sync_single_for_cpu(self.device, addr, len, Direction::DMA_FROM_DEVICE)
        };
    }

    /// Gives a range that the CPU has read back to the adapter.
    ///
    /// # Safety
    ///
    /// As for [`sync_for_cpu`](Self::sync_for_cpu).
    #[inline]
    pub(crate) unsafe fn sync_for_device(&self, addr: u64, len: usize) {
        // SAFETY: The caller vouches for the range.
        unsafe {
            bindings::ib_dma_sync_single_for_device(
                self.device,
                addr,
                len,
                Direction::DMA_FROM_DEVICE,
            )
        };
    }
}
