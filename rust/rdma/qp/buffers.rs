// SPDX-License-Identifier: GPL-2.0

//! The buffers of a receive queue or an SRQ: which are posted, and which wait to be.

use super::frame::{
    Buffer,
    HEADER_AREA_LEN, //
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
        Effort,
        HeadPool,
        PagePool,
        PoolBuffer, //
    },
    skb::MAX_FRAGMENTS,
};

/// The most memory that a page pool keeps for reuse until it is trimmed.
pub(super) const MAX_CACHED_BYTES: usize = 32 << 20;

/// A queue grows only while more memory than this is available. Taking the last of it would
/// leave the next allocation, whoever makes it, to the OOM killer.
const MIN_AVAILABLE_BYTES: usize = 32 << 20;

/// The number and the size of the buffers of a receive queue or an SRQ.
///
/// It determines the receive limits in [`struct ib_qp_cap`](srctree/include/rdma/ib_verbs.h) or
/// [`struct ib_srq_attr`](srctree/include/rdma/ib_verbs.h).
#[derive(Clone, Copy)]
pub struct RecvLayout {
    /// The depth of the queue: the most buffers that it can have.
    pub depth: u32,
    /// The largest message that can arrive.
    pub max_message: usize,
    /// The bytes at the start of each message that are received apart from the payload.
    pub header_len: usize,
}

impl RecvLayout {
    /// The largest message that a work request of `sges` SGEs can receive.
    pub(super) fn largest_message(header_len: usize, sges: usize) -> usize {
        header_len + sges.saturating_sub(1).min(MAX_FRAGMENTS) * PAGE_SIZE
    }
}

/// A [`RecvLayout`] that has been validated, with the division of each buffer into SGEs.
#[derive(Clone, Copy)]
pub(super) struct CheckedLayout {
    pub(super) depth: u32,
    /// The number of chunks that hold a buffer's payload. Each has `chunk_size` bytes: a page,
    /// unless a smaller power of two holds the whole payload.
    chunks: usize,
    chunk_size: usize,
    grh_len: usize,
    header_len: usize,
}

impl CheckedLayout {
    /// Validates `layout`. Each buffer starts with `grh_len` bytes for a GRH, which is zero for RC.
    pub(super) fn new(layout: &RecvLayout, grh_len: usize) -> Result<Self> {
        let payload = layout.max_message.saturating_sub(layout.header_len);
        let chunk_size =
            (payload.clamp(PagePool::LEAST_BUFFER_SIZE, PAGE_SIZE)).next_power_of_two();
        let chunks = payload.div_ceil(chunk_size);
        // Some adapters read an SGE of length zero as one of 2 GiB.
        let header_fits =
            (1..=HEADER_AREA_LEN).contains(&layout.header_len.saturating_add(grh_len));
        if !header_fits || !(1..=MAX_FRAGMENTS).contains(&chunks) || layout.depth == 0 {
            return Err(EINVAL);
        }
        Ok(Self {
            depth: layout.depth,
            chunks,
            chunk_size,
            grh_len,
            header_len: layout.header_len,
        })
    }

    pub(super) fn limited_to(self, depth: u32) -> Self {
        let depth = depth.clamp(1, self.depth);
        Self { depth, ..self }
    }

    /// The number of SGEs in each work request: one for the header area, and one for each chunk.
    pub(super) fn sges(&self) -> u32 {
        1 + self.chunks as u32
    }
}

/// The work request of one buffer.
struct Slot {
    request: bindings::ib_recv_wr,
    header: *const u8,
    posted: bool,
}

/// The buffer counts of a receive queue or an SRQ.
#[derive(Clone, Copy, Default)]
pub struct Buffers {
    /// The number of buffers that are posted or idle.
    pub in_use: usize,
    /// The number of idle buffers, which wait for
    /// [`ReceivePermit::post`](super::ReceivePermit::post).
    pub idle: usize,
    /// The most buffers that the queue can [grow](super::Receiver::grow) to.
    pub most: usize,
}

/// The buffers of one receive queue or SRQ. Dropping it frees them, so none may be posted then.
///
/// # Invariants
///
/// - Slot `i` has the `i`th `layout.chunks` of `chunks`, and the `i`th
///   `layout.sges()` of `sges`, which map its header area and those chunks.
/// - `idle` lists the slots that are neither posted nor retired, each once.
/// - No vector is ever reallocated.
pub(super) struct BufferSet {
    slots: KVVec<Slot>,
    sges: KVVec<bindings::ib_sge>,
    chunks: KVVec<PoolBuffer>,
    idle: KVVec<u32>,
    /// The pool buffers that the header areas lie in, several to each.
    headers: KVVec<PoolBuffer>,
    /// Declared after the buffers, and so dropped after them, as dropping the pool ends their
    /// mappings.
    pool: PagePool,
    heads: HeadPool,
    mapper: Mapper,
    layout: CheckedLayout,
    /// The number of slots beyond the layout's depth. Each message that arrives retires one.
    surplus: usize,
    /// The number of slots that are never posted again.
    retired: usize,
    /// The upper half of each work request ID, so that a completion left over from before a reset
    /// matches no buffer.
    generation: u32,
}

// SAFETY: The raw pointers lead only into memory that the set owns, and to the adapter and the page
// pools, which any thread may use.
unsafe impl Send for BufferSet {}

impl BufferSet {
    /// Allocates `buffers` buffers, whose page pool is listed as that of `owner`. A set with fewer
    /// than the layout's depth can grow. One with more retires the surplus as messages arrive.
    /// Sleeps.
    pub(super) fn new(
        domain: &Domain,
        layout: CheckedLayout,
        buffers: u32,
        owner: &net::Device,
    ) -> Result<Self> {
        const TCP_WINDOW_SHARE: usize = 64 << 10;
        static GENERATION: Atomic<u32> = Atomic::new(0);

        let (node, dma) = (domain.device().numa_node(), domain.device().dma_device());
        let slots = layout.depth.max(buffers) as usize;
        // Enough to take back a TCP window's worth of packets without freeing any.
        let cached_bytes =
            (layout.depth as usize * TCP_WINDOW_SHARE).clamp(1 << 20, MAX_CACHED_BYTES);
        let headers = (slots * HEADER_AREA_LEN).div_ceil(layout.chunk_size);
        let mut this = Self {
            slots: KVVec::with_capacity(slots, GFP_KERNEL)?,
            sges: KVVec::with_capacity(slots * layout.sges() as usize, GFP_KERNEL)?,
            chunks: KVVec::with_capacity(slots * layout.chunks, GFP_KERNEL)?,
            idle: KVVec::with_capacity(slots, GFP_KERNEL)?,
            headers: KVVec::with_capacity(headers, GFP_KERNEL)?,
            pool: PagePool::new(owner, layout.chunk_size, cached_bytes, node, dma)?,
            heads: HeadPool::new(owner, node)?,
            mapper: Mapper::new(domain),
            layout,
            surplus: slots - layout.depth as usize,
            retired: 0,
            generation: GENERATION.fetch_add(1, Relaxed),
        };
        for _ in 0..buffers {
            this.add_buffer(Effort::Reclaiming).ok_or(ENOMEM)?;
        }
        Ok(this)
    }

    /// Adds an idle buffer, or nothing if memory is short.
    fn add_buffer(&mut self, effort: Effort) -> Option<()> {
        let (layout, mapper, index) = (&self.layout, &self.mapper, self.slots.len());
        // An earlier call may have failed halfway.
        self.chunks.truncate(index * layout.chunks);
        self.sges.truncate(index * layout.sges() as usize);

        let position = index * HEADER_AREA_LEN;
        let (shared_by, offset) = (position / layout.chunk_size, position % layout.chunk_size);
        if shared_by == self.headers.len() {
            let headers = self.pool.alloc(effort)?;
            self.headers.push_within_capacity(headers).ok()?;
        }
        let headers = self.headers.get(shared_by)?;
        let area = mapper.address_of(headers) + offset as u64;
        let sge = mapper.sge(area, (layout.grh_len + layout.header_len) as u32);
        self.sges.push_within_capacity(sge).ok()?;
        for _ in 0..layout.chunks {
            let chunk = self.pool.alloc(effort)?;
            let sge = mapper.sge(mapper.address_of(&chunk), layout.chunk_size as u32);
            self.sges.push_within_capacity(sge).ok()?;
            self.chunks.push_within_capacity(chunk).ok()?;
        }
        let slot = Slot {
            request: Default::default(),
            header: headers.address().wrapping_add(offset),
            posted: false,
        };
        self.slots.push_within_capacity(slot).ok()?;
        self.idle.push_within_capacity(index as u32).ok()
    }

    /// Adds idle buffers until there are `wanted`, while memory is ample. Does not sleep.
    pub(super) fn grow(&mut self, wanted: usize) {
        // SAFETY: `si_mem_available` has no requirements: it only reads counters.
        let available = || unsafe { bindings::si_mem_available() };
        while self.slots.len() < wanted.min(self.layout.depth as usize)
            && available() as usize > MIN_AVAILABLE_BYTES / PAGE_SIZE
            && self.add_buffer(Effort::Optional).is_some()
        {}
    }

    #[inline]
    pub(super) fn buffers(&self) -> Buffers {
        Buffers {
            in_use: self.slots.len().wrapping_sub(self.retired),
            idle: self.idle.len(),
            most: self.layout.depth as usize,
        }
    }

    pub(super) fn trim(&mut self, most: usize) -> bool {
        self.pool.trim(most) || self.heads.trim(most)
    }

    /// How many buffers are posted.
    pub(super) fn posted(&self) -> usize {
        self.buffers().in_use - self.idle.len()
    }

    /// Takes back the posted buffer that the work request ID of `completion` names, if there is
    /// one.
    #[inline]
    pub(super) fn claim(&mut self, completion: &bindings::ib_wc) -> Option<Buffer<'_>> {
        // SAFETY: Every receive is posted with the union's `wr_id`, not with `wr_cqe`.
        let id = unsafe { completion.__bindgen_anon_1.wr_id };
        let (index, chunks) = (id as u32 as usize, self.layout.chunks);
        let slot = self.slots.get_mut(index)?;
        if (id >> 32) as u32 != self.generation || !mem::take(&mut slot.posted) {
            return None;
        }
        if self.surplus != 0 && completion.status == bindings::ib_wc_status_IB_WC_SUCCESS {
            (self.surplus, self.retired) = (self.surplus - 1, self.retired + 1);
        } else {
            self.idle.push_within_capacity(id as u32).ok()?;
        }
        let first_chunk = index.wrapping_mul(chunks);
        let sges = self.sges.get_mut(first_chunk.wrapping_add(index)..)?;
        let (header_sge, sges) = sges.split_first_mut()?;
        // INVARIANT: These are the header area, chunks and SGEs of one slot, in a validated layout.
        Some(Buffer {
            header: slot.header,
            header_sge,
            grh_len: self.layout.grh_len,
            chunks: self.chunks.get_mut(first_chunk..)?.get_mut(..chunks)?,
            sges: sges.get_mut(..chunks)?,
            pool: &mut self.pool,
            heads: &mut self.heads,
            mapper: &self.mapper,
        })
    }

    /// Gives all idle buffers to `post` as one chain. Any that it refuses stay idle.
    ///
    /// # Safety
    ///
    /// `post` must be a verb that posts to a receive queue or an SRQ in the set's PD. The set must
    /// then stay alive until the buffers have completed, or that queue has been reset or destroyed.
    #[inline]
    pub(super) unsafe fn post(
        &mut self,
        post: impl FnOnce(*const bindings::ib_recv_wr, &mut *const bindings::ib_recv_wr) -> c_int,
    ) -> Result {
        let generation = u64::from(self.generation) << 32;
        let (slots, sges) = (self.slots.as_mut_ptr(), self.sges.as_mut_ptr());
        let stride = self.layout.sges();
        // SAFETY: The closure is called only with members of `idle`, which by the type invariants
        // are indexes of slots.
        let slot = |index: u32| unsafe { slots.add(index as usize) };

        // The chain starts with the last of `idle`.
        let mut first = ptr::null_mut();
        for &index in &self.idle {
            // SAFETY: The slot is idle, so the adapter does not use it, and `idle` lists it only
            // once.
            let slot = unsafe { &mut *slot(index) };
            slot.posted = true;
            slot.request.__bindgen_anon_1.wr_id = generation | u64::from(index);
            slot.request.sg_list =
                sges.wrapping_add((index as usize).wrapping_mul(stride as usize));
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
        // SAFETY: `index` comes from `idle`, so the slot exists, and this only computes the address
        // of a field.
        let request = |index| unsafe { &raw const (*slot(index)).request };
        // A provider that does not set `bad_wr` has taken no work request.
        let kept = self
            .idle
            .iter()
            .position(|&index| ptr::eq(request(index), refused));
        self.idle
            .truncate(kept.map_or(usize::MAX, |position| position + 1));
        for &index in &self.idle {
            // SAFETY: `idle` now lists only slots that the provider did not take, so nothing else
            // uses this one.
            unsafe { (*slot(index)).posted = false };
        }
        to_result(status).and(Err(EIO))
    }

    /// Leaks the buffers, still mapped, as the adapter may yet write to them.
    pub(super) fn abandon(this: Option<Self>) {
        if let Some(this) = this {
            this.chunks.into_iter().for_each(mem::forget);
            this.headers.into_iter().for_each(mem::forget);
            this.pool.abandon();
        }
    }
}
