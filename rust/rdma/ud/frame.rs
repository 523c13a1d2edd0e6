// SPDX-License-Identifier: GPL-2.0

//! Receive buffers, and the datagrams that arrive in them.
//!
//! A buffer is a small header area, for the route header and the first bytes of
//! a datagram, and whole pages for the rest. A 4 KiB datagram thus fits a single
//! page, and its payload starts on a page boundary.

use crate::dma::Mapper;
use core::{
    mem,
    ptr,
    slice, //
};
use ffi_bindings as bindings;
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};
use net::{
    napi,
    page_pool::{
        PagePool,
        PoolPage, //
    },
    skb::Incoming,
};

/// Every datagram is preceded by room for a global route header.
pub(super) const ROUTE_HEADER_LEN: usize = 40;

/// The size of a header area.
pub(super) const HEADER_ROOM: usize = 64;

/// Pages in a buffer: enough for Omni-Path's datagrams of 10 KiB.
pub(super) const MOST_PAGES: usize = 3;

/// Payloads up to this size are copied. That keeps the page posted, and a
/// socket is charged for a small buffer, not for a page.
const COPY_BREAK: usize = 256;

/// Room for the stack to pull a paged packet's headers into.
const PULL_ROOM: usize = 192;

/// # Invariants
///
/// `entries[0]` maps the header area at `header`, and `entries[1 + i]` maps
/// `pages[i]`, for the first `request.num_sge - 1` pages, which are present.
pub(super) struct Buffer {
    pub(super) request: bindings::ib_recv_wr,
    pub(super) posted: bool,
    header: *const u8,
    pages: [Option<PoolPage>; MOST_PAGES],
    entries: [bindings::ib_sge; 1 + MOST_PAGES],
}

impl Buffer {
    /// Makes a buffer of `pages` pages around a header area.
    ///
    /// # Safety
    ///
    /// `header_entry` must map the bytes at `header`, which must outlive the
    /// buffer and belong to it alone. `pool` must be made for `mapper`'s adapter.
    pub(super) unsafe fn new(
        header: *const u8,
        header_entry: bindings::ib_sge,
        pages: usize,
        pool: &mut PagePool,
        mapper: &Mapper,
    ) -> Result<Self> {
        let mut this = Self {
            request: Default::default(),
            posted: false,
            header,
            pages: Default::default(),
            entries: [header_entry; _],
        };
        this.request.num_sge = 1;
        for (slot, entry) in this
            .pages
            .iter_mut()
            .zip(&mut this.entries[1..])
            .take(pages)
        {
            let page = slot.insert(pool.alloc(true).ok_or(ENOMEM)?);
            *entry = mapper.entry(mapper.page_address(page), PAGE_SIZE as u32);
            this.request.num_sge += 1;
        }
        Ok(this)
    }

    /// Readies the request to be posted as `id`, ahead of `next`.
    #[inline]
    pub(super) fn link(
        &mut self,
        id: u64,
        next: *mut bindings::ib_recv_wr,
    ) -> *mut bindings::ib_recv_wr {
        self.request.__bindgen_anon_1.wr_id = id;
        self.request.sg_list = self.entries.as_mut_ptr();
        self.request.next = next;
        &raw mut self.request
    }

    /// The bytes of a datagram that went into the pages, if `byte_len` bytes of
    /// the buffer were filled. Nothing if its header is incomplete.
    #[inline]
    pub(super) fn payload_len(&self, byte_len: u32) -> Option<usize> {
        let len = byte_len.checked_sub(self.entries[0].length)? as usize;
        let pages = (self.request.num_sge as usize).wrapping_sub(1);
        (len <= pages.wrapping_mul(PAGE_SIZE)).then_some(len)
    }
}

/// A datagram in its buffer. Dropping it leaves the buffer ready to be reposted.
///
/// # Invariants
///
/// The adapter has filled the header area and `len` bytes of the pages, and is
/// done with the buffer. The header area and the first page are synced for the
/// CPU; of that page, `borrowed` bytes are still the buffer's.
pub struct Frame<'a> {
    buffer: &'a mut Buffer,
    pool: &'a mut PagePool,
    mapper: &'a Mapper,
    completion: &'a bindings::ib_wc,
    payload: *const u8,
    len: usize,
    borrowed: usize,
}

impl<'a> Frame<'a> {
    /// # Safety
    ///
    /// `completion` must be the successful one of `buffer`, with a payload of
    /// `len` bytes, and `pool` and `mapper` those that it was made with.
    #[inline]
    pub(super) unsafe fn new(
        buffer: &'a mut Buffer,
        pool: &'a mut PagePool,
        mapper: &'a Mapper,
        completion: &'a bindings::ib_wc,
        len: usize,
    ) -> Self {
        let [header, first, ..] = &buffer.entries;
        let borrowed = len.min(PAGE_SIZE);
        // SAFETY: Both ranges are mapped, and the adapter is done with them.
        unsafe {
            mapper.sync_for_cpu(header.addr, header.length as usize);
            if borrowed != 0 {
                mapper.sync_for_cpu(first.addr, borrowed);
            }
        }
        Self {
            payload: buffer.pages[0]
                .as_ref()
                .map_or(ptr::dangling(), |page| page.address()),
            buffer,
            pool,
            mapper,
            completion,
            len,
            borrowed,
        }
    }

    /// The queue pair that sent the datagram.
    #[inline]
    pub fn source_qpn(&self) -> u32 {
        self.completion.src_qp
    }

    /// The LID that it came from.
    #[inline]
    pub fn source_lid(&self) -> u32 {
        self.completion.slid
    }

    /// Its global route header, if it had one.
    #[inline]
    pub fn route_header(&self) -> Option<&[u8; ROUTE_HEADER_LEN]> {
        let present = self.completion.wc_flags as u32 & bindings::ib_wc_flags_IB_WC_GRH != 0;
        // SAFETY: The adapter has written it to the start of the header area.
        present.then(|| unsafe { &*self.buffer.header.cast() })
    }

    /// Its first [`Config::header_len`](super::Config::header_len) bytes.
    #[inline]
    pub fn header(&self) -> &[u8] {
        let len = (self.buffer.entries[0].length as usize).wrapping_sub(ROUTE_HEADER_LEN);
        // SAFETY: The adapter has filled the rest of the header area.
        unsafe { slice::from_raw_parts(self.buffer.header.add(ROUTE_HEADER_LEN), len) }
    }

    /// The number of bytes after the header.
    #[inline]
    pub fn payload_len(&self) -> usize {
        self.len
    }

    /// The bytes after the header, as far as the first page holds them.
    #[inline]
    pub fn payload_start(&self) -> &[u8] {
        // SAFETY: The adapter has filled that much, and the page is still the buffer's.
        unsafe { slice::from_raw_parts(self.payload, self.borrowed) }
    }

    /// Makes a packet of `link_header` and the payload.
    ///
    /// A page leaves the buffer only once there is one to take its place. Short
    /// of memory the datagram is lost, but the queue never runs dry.
    #[inline]
    pub fn into_packet<'poll, const N: usize>(
        mut self,
        poll: &'poll napi::Context,
        link_header: &[u8; N],
    ) -> Option<Incoming<'poll>> {
        if self.len <= COPY_BREAK {
            return Incoming::new(poll, link_header, self.payload_start(), 0);
        }
        let mut packet = Incoming::new(poll, link_header, &[], PULL_ROOM)?;
        let mut left = self.len;
        for (slot, entry) in self
            .buffer
            .pages
            .iter_mut()
            .zip(&mut self.buffer.entries[1..])
        {
            let fresh = self.pool.alloc(false)?;
            let len = left.min(PAGE_SIZE);
            let old = mem::replace(&mut entry.addr, self.mapper.page_address(&fresh));
            let filled = slot.replace(fresh)?;
            // SAFETY: The adapter filled `len` bytes of the page and is done with
            // it. `new` synced the first page. A new packet has room for all.
            unsafe {
                if mem::take(&mut self.borrowed) == 0 {
                    self.mapper.sync_for_cpu(old, len);
                }
                packet.append_page(filled, len);
            }
            left -= len;
            if left == 0 {
                break;
            }
        }
        Some(packet)
    }
}

impl Drop for Frame<'_> {
    #[inline]
    fn drop(&mut self) {
        let [header, first, ..] = &self.buffer.entries;
        // SAFETY: These are the ranges that `new` synced and the buffer still has.
        unsafe {
            self.mapper
                .sync_for_device(header.addr, header.length as usize);
            if self.borrowed != 0 {
                self.mapper.sync_for_device(first.addr, self.borrowed);
            }
        }
    }
}
