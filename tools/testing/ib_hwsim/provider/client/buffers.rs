// SPDX-License-Identifier: GPL-2.0

//! The test client's memory: one page, mapped for the adapter and cut into slots.

use super::c;
use kernel::{
    page::{
        Page,
        PAGE_SIZE, //
    },
    prelude::*, //
};

pub(super) const SLOT_SIZE: usize = 128;
pub(super) const SLOTS: usize = PAGE_SIZE / SLOT_SIZE;

pub(super) type Slot = [u8; SLOT_SIZE];

/// # Invariants
///
/// `page` is mapped at `address` for `device`, which is valid.
pub(super) struct Buffers {
    device: *mut c::ib_device,
    page: Page,
    address: u64,
}

impl Buffers {
    /// # Safety
    ///
    /// `device` must outlive the result.
    pub(super) unsafe fn new(device: *mut c::ib_device) -> Result<Self> {
        let page = Page::alloc_page(GFP_KERNEL | __GFP_ZERO)?;
        // SAFETY: The device and the page are valid.
        let address = unsafe { c::ib_dma_map_page(device, page.as_ptr()) };
        if address == 0 {
            return Err(ENOMEM);
        }
        // INVARIANT: The page has just been mapped.
        Ok(Self {
            device,
            page,
            address,
        })
    }

    fn offset(slot: usize) -> usize {
        slot % SLOTS * SLOT_SIZE
    }

    pub(super) fn address(&self, slot: usize) -> u64 {
        self.address + Self::offset(slot) as u64
    }

    pub(super) fn fill(&self, slot: usize, byte: u8) -> Result {
        let bytes = [byte; SLOT_SIZE];
        // SAFETY: The slot is in the mapped page. Only DMA can touch it meanwhile.
        unsafe {
            self.page
                .write_raw(bytes.as_ptr(), Self::offset(slot), SLOT_SIZE)?;
            c::ib_dma_sync_for_device(self.device, self.address(slot), SLOT_SIZE);
        }
        Ok(())
    }

    pub(super) fn read(&self, slot: usize) -> Result<Slot> {
        let mut bytes = [0; SLOT_SIZE];
        // SAFETY: The slot is in the mapped page. Only DMA can touch it meanwhile.
        unsafe {
            c::ib_dma_sync_for_cpu(self.device, self.address(slot), SLOT_SIZE);
            self.page
                .read_raw(bytes.as_mut_ptr(), Self::offset(slot), SLOT_SIZE)?;
        }
        Ok(bytes)
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { c::ib_dma_unmap_page(self.device, self.address) };
    }
}
