// SPDX-License-Identifier: GPL-2.0

//! Mapping memory for an adapter, whether it does DMA or takes CPU addresses (virtual DMA).

use crate::pd::Domain;
use ffi_bindings::{
    self as bindings,
    dma_data_direction as Direction, //
};
use net::{
    page_pool::PoolBuffer,
    skb::Fragment, //
};

/// Maps memory for the adapter of one PD, and describes it in scatter/gather elements (SGEs).
///
/// # Invariants
///
/// `device` is the adapter of the PD `_domain`, which keeps it live. `lkey` is that PD's local DMA
/// L_Key.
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
        // SAFETY: By the type invariant the adapter is live.
        let failed = unsafe { bindings::ib_dma_mapping_error(self.device, addr) } != 0;
        (!failed).then(|| self.sge(addr, length))
    }

    /// Maps `bytes` for the adapter to read.
    ///
    /// # Safety
    ///
    /// `bytes` must be a packet's linear part or come from `kmalloc`, and must stay allocated until
    /// they are unmapped.
    #[inline]
    pub(crate) unsafe fn map_bytes(&self, bytes: &[u8]) -> Option<bindings::ib_sge> {
        let start = bytes.as_ptr().cast_mut().cast();
        // SAFETY: By the type invariant the adapter is live. `bytes` is a packet's linear part or
        // comes from `kmalloc`, and both are fit for DMA.
        let addr = unsafe {
            bindings::ib_dma_map_single(self.device, start, bytes.len(), Direction::DMA_TO_DEVICE)
        };
        self.checked(addr, bytes.len() as u32)
    }

    /// Maps `fragment` for the adapter to read.
    ///
    /// # Safety
    ///
    /// `fragment` must belong to a packet that keeps it until it is unmapped.
    #[inline]
    pub(crate) unsafe fn map_fragment(&self, fragment: &Fragment) -> Option<bindings::ib_sge> {
        let (offset, len) = (fragment.offset as usize, fragment.len as usize);
        // SAFETY: By the type invariant the adapter is live. A packet's fragment is fit for DMA,
        // and its packet keeps the page until it is unmapped.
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
    /// `sge` must come from this mapper's `map_bytes`, and the adapter must have finished with it.
    #[inline]
    pub(crate) unsafe fn unmap_bytes(&self, sge: &bindings::ib_sge) {
        let (len, direction) = (sge.length as usize, Direction::DMA_TO_DEVICE);
        // SAFETY: `sge` is a mapping from `ib_dma_map_single`, with this adapter, length and
        // direction, and the adapter has finished with it.
        unsafe { bindings::ib_dma_unmap_single(self.device, sge.addr, len, direction) };
    }

    /// Undoes [`map_fragment`](Self::map_fragment).
    ///
    /// # Safety
    ///
    /// `sge` must come from this mapper's `map_fragment`, and the adapter must have finished with
    /// it.
    #[inline]
    pub(crate) unsafe fn unmap_fragment(&self, sge: &bindings::ib_sge) {
        let (len, direction) = (sge.length as usize, Direction::DMA_TO_DEVICE);
        // SAFETY: `sge` is a mapping from `ib_dma_map_page`, with this adapter, length and
        // direction, and the adapter has finished with it.
        unsafe { bindings::ib_dma_unmap_page(self.device, sge.addr, len, direction) };
    }

    /// The address at which the adapter reaches `buffer`, whose pool must have been created for the
    /// adapter's DMA device.
    #[inline]
    pub(crate) fn address_of(&self, buffer: &PoolBuffer) -> u64 {
        if !self.is_virtual {
            return buffer.dma_address();
        }
        // SAFETY: The adapter is live, and `buffer` holds its page. With virtual DMA this only
        // converts an address, so it cannot fail and needs no unmapping.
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
        // SAFETY: The adapter is live. The range is mapped with `DMA_FROM_DEVICE` and is not
        // posted, so the adapter is not writing to it.
        unsafe {
            bindings::ib_dma_sync_single_for_cpu(self.device, addr, len, Direction::DMA_FROM_DEVICE)
        };
    }

    /// Gives a range that the CPU has read back to the adapter.
    ///
    /// # Safety
    ///
    /// The range must be mapped for the adapter to write, and not be posted.
    #[inline]
    pub(crate) unsafe fn sync_for_device(&self, addr: u64, len: usize) {
        // SAFETY: The adapter is live. The range is mapped with `DMA_FROM_DEVICE` and is not
        // posted, so the CPU owns it and may hand it back.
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
