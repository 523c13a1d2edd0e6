// SPDX-License-Identifier: GPL-2.0

//! The test client's memory, mapped for the adapter and cut into slots.
//!
//! A slot has a head in one page and a body in another. The two pages are one block, so that the
//! heads' page has no reference count of its own, like most of a coherent allocation.

use super::c;
use core::array;
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

const ORDER: u32 = 1;
const SIZE: usize = PAGE_SIZE << ORDER;

/// The length of a slot's head: a GRH and four bytes more, so that a payload is split.
const HEAD: usize = 44;
const SLOT_SIZE: usize = 128;
pub(super) const SLOTS: usize = PAGE_SIZE / SLOT_SIZE;

pub(super) type Slot = [u8; SLOT_SIZE];

/// An offset and a length within the block.
pub(super) type Span = (usize, usize);

/// The head and the body of a slot.
pub(super) fn spans(slot: usize) -> [Span; 2] {
    let offset = slot % SLOTS * SLOT_SIZE;
    [(PAGE_SIZE + offset, HEAD), (offset, SLOT_SIZE - HEAD)]
}

/// # Invariants
///
/// `memory` is a block of `ORDER`, mapped at `address` for `device`, which is valid.
pub(super) struct Buffers {
    device: *mut c::ib_device,
    memory: *mut u8,
    pub(super) address: u64,
}

impl Buffers {
    /// # Safety
    ///
    /// `device` must outlive the result.
    pub(super) unsafe fn new(device: *mut c::ib_device) -> Result<Self> {
        // SAFETY: This function has no preconditions.
        let memory = unsafe { c::get_zeroed_pages(ORDER) };
        if memory.is_null() {
            return Err(ENOMEM);
        }
        // SAFETY: The device is valid, and the block has `SIZE` bytes.
        let address = unsafe { c::ib_dma_map(device, memory, SIZE) };
        if address == 0 {
            // SAFETY: The block is ours, and unused.
            unsafe { c::free_pages(memory.addr(), ORDER) };
            return Err(ENOMEM);
        }
        // INVARIANT: The block has just been mapped.
        Ok(Self {
            device,
            memory: memory.cast(),
            address,
        })
    }

    /// Writes bytes that count up from `first` to the start of every slot's body.
    pub(super) fn fill(&self, first: u8) {
        let bytes: [u8; 16] = array::from_fn(|index| first.wrapping_add(index as u8));
        for [_, (offset, _)] in (0..SLOTS).map(spans) {
            // SAFETY: A body is in the mapped block and longer than `bytes`. Only DMA can touch it
            // meanwhile.
            unsafe {
                self.memory
                    .add(offset)
                    .cast::<[u8; 16]>()
                    .write_volatile(bytes);
                c::ib_dma_sync_for_device(self.device, self.address + offset as u64, bytes.len());
            }
        }
    }

    pub(super) fn read(&self, slot: usize) -> Slot {
        let mut bytes = [0; SLOT_SIZE];
        let (head, body) = bytes.split_at_mut(HEAD);
        for (part, (offset, len)) in [head, body].into_iter().zip(spans(slot)) {
            // SAFETY: The span is in the mapped block and as long as `part`. Only DMA can touch it
            // meanwhile.
            unsafe {
                c::ib_dma_sync_for_cpu(self.device, self.address + offset as u64, len);
                self.memory.add(offset).copy_to(part.as_mut_ptr(), len);
            }
        }
        bytes
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        // SAFETY: By the invariant, `memory` is a block of `ORDER`, mapped at `address` for
        // `device`.
        unsafe {
            c::ib_dma_unmap(self.device, self.address, SIZE);
            c::free_pages(self.memory.addr(), ORDER);
        }
    }
}
