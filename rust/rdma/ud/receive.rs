// SPDX-License-Identifier: GPL-2.0

//! The receive ring: which buffers the adapter has, and which wait to be posted.

use super::{
    frame::{
        Buffer,
        Frame,
        HEADER_ROOM,
        MOST_PAGES,
        ROUTE_HEADER_LEN, //
    },
    hardware::{
        Hardware,
        Side, //
    },
    shared::{
        Interrupt,
        Shared,
        POLL_BATCH, //
    },
    Config,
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
    sync::Arc, //
};
use net::page_pool::{
    PagePool,
    PoolPage, //
};
use support::shutter::{
    Permit,
    Refused, //
};

/// How a receive ended.
pub enum Arrival<'a> {
    /// With a datagram.
    Frame(Frame<'a>),
    /// With one that ends within its header.
    Short,
    /// With an error, or the completion fits no posted buffer.
    Error,
    /// The queue pair is in ERR.
    Flushed,
}

/// The buffers of a queue pair that is in use.
///
/// # Invariants
///
/// `idle` lists the buffers that are not posted, and has room for all.
struct Stock {
    buffers: KVVec<Buffer>,
    idle: KVVec<u32>,
    /// The buffers' header areas lie in these.
    header_pages: KVVec<PoolPage>,
    /// Dropped last, as that ends the pages' mappings.
    pool: PagePool,
    /// The upper half of each ID, so that a completion left over from before a
    /// reset fits no buffer.
    generation: u32,
}

impl Stock {
    /// Takes back the buffer that `completion` is for.
    #[inline]
    fn claim(&mut self, completion: &bindings::ib_wc) -> Option<(&mut Buffer, &mut PagePool)> {
        // SAFETY: Every request here is posted with a number, not a pointer.
        let id = unsafe { completion.__bindgen_anon_1.wr_id };
        let index = id as u32;
        let buffer = self.buffers.get_mut(index as usize)?;
        if (id >> 32) as u32 != self.generation || !mem::take(&mut buffer.posted) {
            return None;
        }
        self.idle.push_within_capacity(index).ok()?;
        Some((buffer, &mut self.pool))
    }
}

pub(super) struct ReceiveRing {
    stock: Option<Stock>,
    completions: KVVec<bindings::ib_wc>,
    mapper: Mapper,
    depth: u32,
    header_len: u32,
    pages: usize,
    generation: u32,
}

impl ReceiveRing {
    pub(super) fn new(domain: &Domain, config: &Config<'_>) -> Result<Self> {
        let payload = config.max_datagram.saturating_sub(config.header_len);
        let pages = payload.div_ceil(PAGE_SIZE);
        let header_fits = config.header_len <= HEADER_ROOM - ROUTE_HEADER_LEN;
        if !header_fits || !(1..=MOST_PAGES).contains(&pages) {
            return Err(EINVAL);
        }
        Ok(Self {
            stock: None,
            completions: KVVec::from_elem(Default::default(), POLL_BATCH, GFP_KERNEL)?,
            mapper: Mapper::new(domain),
            depth: config.receive_depth,
            header_len: (ROUTE_HEADER_LEN + config.header_len) as u32,
            pages,
            generation: 0,
        })
    }

    /// The scatter entries in each request.
    pub(super) fn entries(&self) -> u32 {
        1 + self.pages as u32
    }

    fn stock(&mut self, pool: PagePool) -> Result<Stock> {
        const AREAS_IN_PAGE: usize = PAGE_SIZE / HEADER_ROOM;

        let depth = self.depth as usize;
        self.generation = self.generation.wrapping_add(1);
        let mut stock = Stock {
            buffers: KVVec::with_capacity(depth, GFP_KERNEL)?,
            idle: KVVec::with_capacity(depth, GFP_KERNEL)?,
            header_pages: KVVec::with_capacity(depth.div_ceil(AREAS_IN_PAGE), GFP_KERNEL)?,
            pool,
            generation: self.generation,
        };
        for index in 0..self.depth {
            let offset = index as usize % AREAS_IN_PAGE * HEADER_ROOM;
            if offset == 0 {
                let page = stock.pool.alloc(true).ok_or(ENOMEM)?;
                stock.header_pages.push(page, GFP_KERNEL)?;
            }
            let page = stock.header_pages.last().ok_or(ENOMEM)?;
            let entry = self.mapper.entry(
                self.mapper.page_address(page) + offset as u64,
                self.header_len,
            );
            let header = page.address().wrapping_add(offset);
            let pool = &mut stock.pool;
            // SAFETY: The area lies in a page that the stock keeps, and no other
            // buffer has this offset in it. `Receiver::stock` made the pool.
            let buffer = unsafe { Buffer::new(header, entry, self.pages, pool, &self.mapper) }?;
            stock.buffers.push(buffer, GFP_KERNEL)?;
            stock.idle.push(index, GFP_KERNEL)?;
        }
        Ok(stock)
    }

    /// Whether the adapter has no buffer.
    pub(super) fn is_empty(&self) -> bool {
        self.stock
            .as_ref()
            .is_none_or(|stock| stock.idle.len() == stock.buffers.len())
    }

    /// Takes back the buffers that have completed, whatever is in them.
    pub(super) fn discard_completions(&mut self, hardware: &Hardware) {
        // No more can be waiting, however many the adapter makes up.
        for _ in 0..=self.depth as usize / POLL_BATCH {
            let completions = hardware.poll(Side::Receive, &mut self.completions);
            for completion in completions {
                self.stock
                    .as_mut()
                    .and_then(|stock| stock.claim(completion));
            }
            if completions.len() < POLL_BATCH {
                break;
            }
        }
    }

    /// Frees the buffers.
    ///
    /// # Safety
    ///
    /// The adapter must have none: the ring is empty, or the queue pair is in
    /// RESET or gone.
    pub(super) unsafe fn release(&mut self) {
        self.stock = None;
    }

    /// Leaks the buffers, still mapped.
    pub(super) fn abandon(&mut self) {
        if let Some(stock) = self.stock.take() {
            stock.buffers.into_iter().for_each(mem::forget);
            stock.header_pages.into_iter().for_each(mem::forget);
            stock.pool.abandon();
        }
    }
}

/// The part of a queue pair that receives: the only user of its receive ring.
pub struct Receiver(pub(super) Arc<Shared>);

impl Receiver {
    #[inline]
    fn parts(&mut self) -> (&Shared, &mut ReceiveRing) {
        // SAFETY: Only the receiver uses the ring, and it is borrowed mutably.
        (&self.0, unsafe { &mut *self.0.receive_ring.get() })
    }

    /// Allocates a buffer for each entry of the queue, on behalf of `device`.
    /// They last until the next reset. Sleeps.
    pub fn stock(&mut self, rtnl: &net::Rtnl, device: &net::Device) -> Result {
        let (shared, ring) = self.parts();
        if ring.stock.is_none() {
            let adapter = shared.hardware.domain.device();
            // Enough to take back a socket's worth of packets without freeing any.
            let idle_pages = (ring.depth * ring.pages as u32).clamp(256, 8192);
            let pool = PagePool::new(
                rtnl,
                device,
                idle_pages,
                adapter.numa_node(),
                adapter.dma_device(),
            )?;
            ring.stock = Some(ring.stock(pool)?);
        }
        Ok(())
    }

    /// How many buffers wait for [`ReceivePermit::post`].
    #[inline]
    pub fn idle(&mut self) -> usize {
        self.parts()
            .1
            .stock
            .as_ref()
            .map_or(0, |stock| stock.idle.len())
    }

    /// Shows `handle` a batch of at most `most` completions. Returns how many
    /// there were, and whether there may be more.
    #[inline]
    pub fn poll(&mut self, most: usize, mut handle: impl FnMut(Arrival<'_>)) -> (usize, bool) {
        let (shared, ring) = self.parts();
        let most = most.min(POLL_BATCH);
        let (Some(stock), Some(room)) = (&mut ring.stock, ring.completions.get_mut(..most)) else {
            return (0, false);
        };
        let completions = shared.hardware.poll(Side::Receive, room);
        for completion in completions {
            let arrival = match (stock.claim(completion), completion.status) {
                (Some((buffer, pool)), bindings::ib_wc_status_IB_WC_SUCCESS) => {
                    match buffer.payload_len(completion.byte_len) {
                        // SAFETY: This is the buffer's completion, and the ring made it.
                        Some(len) => Arrival::Frame(unsafe {
                            Frame::new(buffer, pool, &ring.mapper, completion, len)
                        }),
                        None => Arrival::Short,
                    }
                }
                (Some(_), bindings::ib_wc_status_IB_WC_WR_FLUSH_ERR) => Arrival::Flushed,
                _ => Arrival::Error,
            };
            handle(arrival);
        }
        (completions.len(), completions.len() == most)
    }

    /// Passes the receive shutter, which is shut in RESET.
    #[inline]
    pub fn enter(&mut self) -> Result<ReceivePermit<'_>, Refused> {
        let (shared, ring) = self.parts();
        Ok(ReceivePermit {
            _permit: shared.receive_shutter.enter()?,
            qp: shared.hardware.qp(),
            ring,
        })
    }

    /// The interrupt that announces completions.
    pub fn interrupt(&self) -> Interrupt {
        Interrupt {
            shared: self.0.clone(),
            side: Side::Receive,
        }
    }
}

/// Leave to post one chain of receives. It borrows the [`Receiver`].
pub struct ReceivePermit<'a> {
    ring: &'a mut ReceiveRing,
    qp: *mut bindings::ib_qp,
    _permit: Permit<'a>,
}

impl ReceivePermit<'_> {
    /// Posts all idle buffers with one call. Any that are refused stay idle.
    #[inline]
    pub fn post(self) -> Result {
        let Some(stock) = &mut self.ring.stock else {
            return Ok(());
        };
        let generation = u64::from(stock.generation) << 32;
        let buffers = stock.buffers.as_mut_ptr();
        // SAFETY: `idle` lists valid indexes, each once.
        let buffer = |index: u32| unsafe { &mut *buffers.add(index as usize) };

        // The chain starts with the last of `idle`.
        let mut first = ptr::null_mut();
        for &index in &stock.idle {
            buffer(index).posted = true;
            first = buffer(index).link(generation | u64::from(index), first);
        }
        if first.is_null() {
            return Ok(());
        }
        let mut refused = ptr::null();
        // SAFETY: The chain's buffers are mapped, and stay until they complete.
        // By the permit the queue pair is not in RESET.
        let status = unsafe { bindings::ib_post_recv(self.qp, first, &mut refused) };
        if status == 0 {
            stock.idle.clear();
            return Ok(());
        }
        // A provider that names no request has taken none.
        let kept = (stock.idle.iter())
            .position(|&index| ptr::eq(&buffer(index).request, refused))
            .map_or(stock.idle.len(), |position| position + 1);
        stock.idle.truncate(kept);
        for &index in &stock.idle {
            buffer(index).posted = false;
        }
        to_result(status).and(Err(EIO))
    }
}
