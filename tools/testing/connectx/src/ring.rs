// SPDX-License-Identifier: GPL-2.0

//! Where the entries of a work, completion or event queue are in guest memory.

use crate::{
    bytes::be64,
    firmware::{
        Outcome,
        Status, //
    },
    ifc::{
        wq,
        Field, //
    }, //
};

/// The sizes of a ring, as the logarithms that firmware commands give.
#[derive(Clone, Copy)]
pub(crate) struct RingLayout {
    /// The page size, in units of 4 KiB.
    pub(crate) log_page: u32,
    pub(crate) log_size: u32,
    pub(crate) log_stride: u32,
}

/// The pages of a queue in guest memory. They need not be contiguous, and no entry crosses one.
pub(crate) struct Ring {
    pages: Vec<u64>,
    start: u64,
    layout: RingLayout,
}

impl Ring {
    /// The longest entry: `max_wqe_sz_rq`.
    pub(crate) const MAX_STRIDE: usize = 512;

    /// `list` begins with the pages' addresses, and the ring `start` bytes into the first.
    pub(crate) fn new(list: &[u8], start: u64, layout: RingLayout) -> Outcome<Self> {
        if layout.log_size > 22 || layout.log_stride > Self::MAX_STRIDE.ilog2() {
            return Err(Status::BadParameter);
        }
        let mut ring = Self {
            pages: Vec::new(),
            start,
            layout,
        };
        let pages = (start + ring.bytes()).div_ceil(4096 << layout.log_page);
        let list = list.chunks_exact(8).take(pages as usize);
        ring.pages = list.map(|page| be64(page, 0) & !0xfff).collect();
        Ok(ring)
    }

    /// The ring of the `wq` structure that a command has at `at`.
    pub(crate) fn of_wq(input: &[u8], at: Field) -> Outcome<Self> {
        let layout = RingLayout {
            log_page: at.dot(wq::log_wq_pg_sz).get(input),
            log_size: at.dot(wq::log_wq_sz).get(input),
            log_stride: at.dot(wq::log_wq_stride).get(input),
        };
        Self::new(at.dot(wq::pas).of(input), 0, layout)
    }

    pub(crate) fn size(&self) -> u32 {
        1 << self.layout.log_size
    }

    pub(crate) fn stride(&self) -> usize {
        1 << self.layout.log_stride
    }

    pub(crate) fn bytes(&self) -> u64 {
        u64::from(self.size()) << self.layout.log_stride
    }

    pub(crate) fn address(&self, index: u32) -> u64 {
        let offset = self.start + (u64::from(index & (self.size() - 1)) << self.layout.log_stride);
        let log_page = self.layout.log_page + 12;
        let page = self.pages.get((offset >> log_page) as usize);
        page.copied()
            .unwrap_or(0)
            .wrapping_add(offset & ((1 << log_page) - 1))
    }

    /// The owner bit of the pass that `index` belongs to.
    pub(crate) fn owner(&self, index: u32) -> u8 {
        ((index >> self.layout.log_size) & 1) as u8
    }
}
