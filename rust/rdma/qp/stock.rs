// SPDX-License-Identifier: GPL-2.0

//! The buffers of a receive queue: which the adapter has, and which wait to be posted.

use super::frame::{
    Buffer,
    HEADER_ROOM, //
};
use crate::{
    dma::Mapper,
    pd::Domain, //
};
use core::{
    mem,
    ptr, //
};
use ffi_bindings as bindings;
use kernel::{
    error::to_result,
    page::PAGE_SIZE,
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    },
};
use net::{
    page_pool::{
        HeadPool,
        PagePool,
        PoolPage, //
    },
    skb::MAX_FRAGMENTS,
};

/// What a pool keeps for reuse until it is trimmed.
pub(super) const MOST_IDLE_PAGES: usize = 8192;

/// The buffers that a receive queue is to have.
#[derive(Clone, Copy)]
pub struct Shape {
    /// The most that there can be.
    pub depth: u32,
    /// The largest message that can arrive.
    pub max_message: usize,
    /// Bytes at the start of each message that are kept apart from the rest.
    pub header_len: usize,
}

impl Shape {
    /// The largest message that buffers of `entries` scatter entries can take.
    pub(super) fn largest_message(header_len: usize, entries: usize) -> usize {
        header_len + entries.saturating_sub(1).min(MAX_FRAGMENTS) * PAGE_SIZE
    }
}

/// A shape that has been checked.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) depth: u32,
    pages: usize,
    route_len: usize,
    header_len: usize,
}

impl Layout {
    /// Each buffer starts with `route_len` bytes that are not the message's.
    pub(super) fn new(shape: &Shape, route_len: usize) -> Result<Self> {
        let pages = shape
            .max_message
            .saturating_sub(shape.header_len)
            .div_ceil(PAGE_SIZE);
        // Some adapters read an entry of no bytes as one of 2 GiB.
        let header_fits = (1..=HEADER_ROOM).contains(&shape.header_len.saturating_add(route_len));
        if !header_fits || !(1..=MAX_FRAGMENTS).contains(&pages) || shape.depth == 0 {
            return Err(EINVAL);
        }
        Ok(Self {
            depth: shape.depth,
            pages,
            route_len,
            header_len: shape.header_len,
        })
    }

    pub(super) fn limited_to(self, depth: u32) -> Self {
        let depth = depth.clamp(1, self.depth);
        Self { depth, ..self }
    }

    /// The scatter entries in each request.
    pub(super) fn entries(&self) -> u32 {
        1 + self.pages as u32
    }
}

struct Slot {
    request: bindings::ib_recv_wr,
    header: *const u8,
    posted: bool,
}

/// Dropping it frees the buffers, so the adapter must have none.
///
/// # Invariants
///
/// - Slot `i` has the `i`th `layout.pages` of `pages`, and the `i`th
///   `layout.entries()` of `entries`, which map its header area and those pages.
/// - `idle` lists the slots that are not posted, each once, and has room for all.
pub(super) struct Stock {
    slots: KVVec<Slot>,
    entries: KVVec<bindings::ib_sge>,
    pages: KVVec<PoolPage>,
    idle: KVVec<u32>,
    /// The header areas lie in these.
    header_pages: KVVec<PoolPage>,
    /// Dropped after the pages, as that ends their mappings.
    pool: PagePool,
    heads: HeadPool,
    mapper: Mapper,
    layout: Layout,
    /// The upper half of each ID, so that a completion left over from before a
    /// reset fits no buffer.
    generation: u32,
}

// SAFETY: The pointers lead only into memory that the stock owns, and to the
// adapter, which any thread may use.
unsafe impl Send for Stock {}

impl Stock {
    /// Allocates the buffers, on behalf of `owner`. Sleeps.
    pub(super) fn new(domain: &Domain, layout: Layout, owner: &net::Device) -> Result<Self> {
        const AREAS_IN_PAGE: usize = PAGE_SIZE / HEADER_ROOM;
        static GENERATION: Atomic<u32> = Atomic::new(0);

        let (adapter, depth) = (domain.device(), layout.depth as usize);
        // Enough to take back a TCP window's worth of packets without freeing any.
        let idle_pages = (depth * layout.pages.max(16)).clamp(256, MOST_IDLE_PAGES) as u32;
        let mut this = Self {
            slots: KVVec::with_capacity(depth, GFP_KERNEL)?,
            entries: KVVec::with_capacity(depth * layout.entries() as usize, GFP_KERNEL)?,
            pages: KVVec::with_capacity(depth * layout.pages, GFP_KERNEL)?,
            idle: KVVec::with_capacity(depth, GFP_KERNEL)?,
            header_pages: KVVec::with_capacity(depth.div_ceil(AREAS_IN_PAGE), GFP_KERNEL)?,
            pool: PagePool::new(owner, idle_pages, adapter.numa_node(), adapter.dma_device())?,
            heads: HeadPool::new(owner, adapter.numa_node())?,
            mapper: Mapper::new(domain),
            layout,
            generation: GENERATION.fetch_add(1, Relaxed),
        };
        for index in 0..layout.depth {
            let offset = index as usize % AREAS_IN_PAGE * HEADER_ROOM;
            if offset == 0 {
                let page = this.pool.alloc(true).ok_or(ENOMEM)?;
                this.header_pages.push(page, GFP_KERNEL)?;
            }
            this.add_buffer(offset)?;
            this.idle.push(index, GFP_KERNEL)?;
        }
        Ok(this)
    }

    /// Adds a buffer whose header area is at `offset` in the last header page.
    fn add_buffer(&mut self, offset: usize) -> Result {
        let (layout, mapper) = (&self.layout, &self.mapper);
        let page = self.header_pages.last().ok_or(ENOMEM)?;
        let area = mapper.page_address(page) + offset as u64;
        let slot = Slot {
            request: Default::default(),
            header: page.address().wrapping_add(offset),
            posted: false,
        };
        let header_len = (layout.route_len + layout.header_len) as u32;
        self.entries
            .push(mapper.entry(area, header_len), GFP_KERNEL)?;
        for _ in 0..layout.pages {
            let page = self.pool.alloc(true).ok_or(ENOMEM)?;
            let entry = mapper.entry(mapper.page_address(&page), PAGE_SIZE as u32);
            self.entries.push(entry, GFP_KERNEL)?;
            self.pages.push(page, GFP_KERNEL)?;
        }
        Ok(self.slots.push(slot, GFP_KERNEL)?)
    }

    pub(super) fn depth(&self) -> u32 {
        self.layout.depth
    }

    pub(super) fn trim(&mut self, most: usize) -> bool {
        self.pool.trim(most) || self.heads.trim(most)
    }

    #[inline]
    pub(super) fn idle(&self) -> usize {
        self.idle.len()
    }

    /// Whether the adapter has no buffer.
    pub(super) fn is_all_idle(&self) -> bool {
        self.idle.len() == self.slots.len()
    }

    /// Takes back the buffer that `completion` is for.
    #[inline]
    pub(super) fn claim(&mut self, completion: &bindings::ib_wc) -> Option<Buffer<'_>> {
        // SAFETY: Every request here is posted with a number, not a pointer.
        let id = unsafe { completion.__bindgen_anon_1.wr_id };
        let (index, pages) = (id as u32 as usize, self.layout.pages);
        let slot = self.slots.get_mut(index)?;
        if (id >> 32) as u32 != self.generation || !mem::take(&mut slot.posted) {
            return None;
        }
        self.idle.push_within_capacity(id as u32).ok()?;
        let first_page = index.wrapping_mul(pages);
        let entries = self.entries.get_mut(first_page.wrapping_add(index)..)?;
        let (header_entry, entries) = entries.split_first_mut()?;
        // INVARIANT: These are the parts of one slot, in a layout that was checked.
        Some(Buffer {
            header: slot.header,
            header_entry,
            route_len: self.layout.route_len,
            pages: self.pages.get_mut(first_page..)?.get_mut(..pages)?,
            entries: entries.get_mut(..pages)?,
            pool: &mut self.pool,
            heads: &mut self.heads,
            mapper: &self.mapper,
        })
    }

    /// Gives all idle buffers to `post` as one chain. Any that it refuses stay idle.
    ///
    /// # Safety
    ///
    /// `post` must be a verb that posts to a queue in the stock's domain. The stock
    /// must then stay until the buffers have completed, or that queue has let go of them.
    #[inline]
    pub(super) unsafe fn post(
        &mut self,
        post: impl FnOnce(*const bindings::ib_recv_wr, &mut *const bindings::ib_recv_wr) -> c_int,
    ) -> Result {
        let generation = u64::from(self.generation) << 32;
        let (slots, entries) = (self.slots.as_mut_ptr(), self.entries.as_mut_ptr());
        let stride = self.layout.entries();
        // SAFETY: `idle` lists valid indexes.
        let slot = |index: u32| unsafe { slots.add(index as usize) };

        // The chain starts with the last of `idle`.
        let mut first = ptr::null_mut();
        for &index in &self.idle {
            // SAFETY: The slot is idle, so it is ours.
            let slot = unsafe { &mut *slot(index) };
            slot.posted = true;
            slot.request.__bindgen_anon_1.wr_id = generation | u64::from(index);
            slot.request.sg_list =
                entries.wrapping_add((index as usize).wrapping_mul(stride as usize));
            slot.request.num_sge = stride as c_int;
            slot.request.next = mem::replace(&mut first, &raw mut slot.request);
        }
        if first.is_null() {
            return Ok(());
        }
        let mut refused = ptr::null();
        let status = post(first, &mut refused);
        if status == 0 {
            self.idle.clear();
            return Ok(());
        }
        // SAFETY: This only computes an address within a slot.
        let request = |index| unsafe { &raw const (*slot(index)).request };
        // A provider that names no request has taken none.
        let kept = self
            .idle
            .iter()
            .position(|&index| ptr::eq(request(index), refused));
        self.idle
            .truncate(kept.map_or(usize::MAX, |position| position + 1));
        for &index in &self.idle {
            // SAFETY: The adapter has not taken this one, so it is ours.
            unsafe { (*slot(index)).posted = false };
        }
        to_result(status).and(Err(EIO))
    }

    /// Leaks the buffers, still mapped.
    pub(super) fn abandon(this: Option<Self>) {
        if let Some(this) = this {
            this.pages.into_iter().for_each(mem::forget);
            this.header_pages.into_iter().for_each(mem::forget);
            this.pool.abandon();
        }
    }
}
