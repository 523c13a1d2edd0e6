// SPDX-License-Identifier: GPL-2.0

//! Receive buffers, and the messages that arrive in them.
//!
//! A buffer consists of a small header area, for the GRH of a UD message and the first bytes of the
//! message, and of equal chunks of up to a page for the rest. Each has its own SGE. A 4 KiB
//! datagram thus fits a single page.

use crate::dma::Mapper;
use core::{
    mem,
    slice, //
};
use ffi_bindings as bindings;
use net::{
    napi,
    page_pool::{
        Effort,
        HeadPool,
        PagePool,
        PoolBuffer, //
    },
    skb::Incoming,
};

/// A UD receive always starts with this many bytes for a GRH, whether the message has one or not.
pub(super) const GRH_LEN: usize = 40;

/// The size of a header area.
pub(super) const HEADER_AREA_LEN: usize = 64;

/// Payloads up to this size are copied. The page can then be reposted, and a socket is charged for
/// a small buffer, not for a page.
const COPY_BREAK: usize = 256;

/// Room in a packet's linear part for the stack to pull IP and TCP headers into. The stack
/// reallocates the linear part if it needs more.
const PULL_ROOM: usize = 104;

/// A receive buffer whose work request has completed.
///
/// # Invariants
///
/// - `header_sge` maps the header area at `header`, whose first `grh_len` bytes are for a GRH.
/// - `sges[i]` maps `chunks[i]`, and all chunks have one size. There is at least one chunk, and no
///   more than a packet has fragments.
/// - `pool` and `mapper` are the ones that the buffer was created with.
pub(super) struct Buffer<'a> {
    pub(super) header: *const u8,
    pub(super) header_sge: &'a bindings::ib_sge,
    pub(super) grh_len: usize,
    pub(super) chunks: &'a mut [PoolBuffer],
    pub(super) sges: &'a mut [bindings::ib_sge],
    pub(super) pool: &'a mut PagePool,
    pub(super) heads: &'a mut HeadPool,
    pub(super) mapper: &'a Mapper,
}

/// A received message in its buffer. Dropping it leaves the buffer ready to be reposted.
///
/// Wraps the [`struct ib_wc`](srctree/include/rdma/ib_verbs.h) of a successful receive.
///
/// # Invariants
///
/// The adapter has filled the header area and `len` bytes of the chunks, and has finished with the
/// buffer. `first` is the CPU and DMA address of the first chunk. The header area and `synced_len`
/// bytes at `first` are synced for the CPU. `synced_len` is zero once that chunk has left the
/// buffer.
pub struct Frame<'a> {
    buffer: Buffer<'a>,
    completion: &'a bindings::ib_wc,
    first: (*const u8, u64),
    len: usize,
    synced_len: usize,
}

impl<'a> Frame<'a> {
    /// Returns `None` if the completion's length ends within the header, or exceeds the buffer.
    ///
    /// # Safety
    ///
    /// `completion` must be the successful completion of the work request of `buffer`.
    #[inline]
    pub(super) unsafe fn new(buffer: Buffer<'a>, completion: &'a bindings::ib_wc) -> Option<Self> {
        let header = buffer.header_sge;
        let len = completion.byte_len.checked_sub(header.length)? as usize;
        let chunk = buffer.chunks.first()?;
        if len > buffer.chunks.len().wrapping_mul(chunk.size()) {
            return None;
        }
        let first = (chunk.address().cast_const(), buffer.sges.first()?.addr);
        let synced_len = len.min(chunk.size());
        // SAFETY: By the invariants of `Buffer` both ranges are mapped for the adapter to write,
        // and their work request has completed.
        unsafe {
            buffer
                .mapper
                .sync_for_cpu(header.addr, header.length as usize);
            if synced_len != 0 {
                buffer.mapper.sync_for_cpu(first.1, synced_len);
            }
        }
        Some(Self {
            buffer,
            completion,
            first,
            len,
            synced_len,
        })
    }

    /// The number of the QP that sent a UD message.
    #[inline]
    pub fn source_qpn(&self) -> u32 {
        self.completion.src_qp
    }

    /// The low 16 bits of a UD message's source LID: hfi1 reports no more of an extended LID.
    /// `None` for an RC message, whose completion has no source LID.
    #[inline]
    pub fn source_lid(&self) -> Option<u16> {
        (self.buffer.grh_len != 0).then_some(self.completion.slid as u16)
    }

    /// The GRH of a UD message, if it had one.
    #[inline]
    pub fn grh(&self) -> Option<&[u8; GRH_LEN]> {
        let present = self.completion.wc_flags as u32 & bindings::ib_wc_flags_IB_WC_GRH != 0
            && self.buffer.grh_len == GRH_LEN;
        // SAFETY: The completion has `IB_WC_GRH`, so the adapter has written `GRH_LEN` bytes to the
        // start of the header area, which is synced for the CPU.
        present.then(|| unsafe { &*self.buffer.header.cast() })
    }

    /// The first [`RecvLayout::header_len`](super::RecvLayout::header_len) bytes of the message.
    #[inline]
    pub fn header(&self) -> &[u8] {
        let buffer = &self.buffer;
        let len = (buffer.header_sge.length as usize).wrapping_sub(buffer.grh_len);
        // SAFETY: By the type invariants the adapter has filled the header area, of which these are
        // the `len` bytes after the GRH, and it is synced for the CPU.
        unsafe { slice::from_raw_parts(buffer.header.add(buffer.grh_len), len) }
    }

    /// The number of bytes after the header.
    #[inline]
    pub fn payload_len(&self) -> usize {
        self.len
    }

    /// The bytes after the header, as far as the first chunk, of at most a page, holds them.
    #[inline]
    pub fn payload_start(&self) -> &[u8] {
        // SAFETY: By the type invariants `synced_len` bytes at `first` are filled, synced for the
        // CPU, and still the buffer's.
        unsafe { slice::from_raw_parts(self.first.0, self.synced_len) }
    }

    /// Builds a packet of `link_header` and the payload. A short payload is copied whole into the
    /// packet's linear part. Of a longer one the first `linear_len` bytes, up to about 100, are
    /// copied, and the rest is attached as fragments.
    ///
    /// A chunk leaves the buffer only once a replacement has been allocated. When memory is short
    /// the message is therefore lost, but the receive queue keeps all its buffers.
    #[inline]
    pub fn into_packet<'poll, const N: usize>(
        mut self,
        poll: &'poll napi::Context,
        link_header: &[u8; N],
        linear_len: usize,
    ) -> Option<Incoming<'poll>> {
        let is_copied = self.len <= COPY_BREAK;
        // SAFETY: By the type invariants `synced_len` bytes at `first` are filled, synced for the
        // CPU, and still the buffer's. They are not in `heads`, the pool that is borrowed mutably
        // below.
        let start = unsafe { slice::from_raw_parts(self.first.0, self.synced_len) };
        let mut copied = linear_len.min(PULL_ROOM);
        let (bytes, spare) = match is_copied {
            true => (start, 0),
            false => (start.get(..copied)?, PULL_ROOM - copied),
        };
        let mut packet = Incoming::new(poll, self.buffer.heads, link_header, bytes, spare)?;
        // No adapter has a capability for verifying the checksums of RC messages, so the flag
        // counts only for UD.
        let is_verified = self.completion.wc_flags as u32 & bindings::ib_wc_flags_IB_WC_IP_CSUM_OK;
        if is_verified != 0 && self.buffer.grh_len != 0 {
            packet.trust_checksum();
        }
        if is_copied {
            return Some(packet);
        }
        let buffer = &mut self.buffer;
        let mut left = self.len;
        for (chunk, sge) in buffer.chunks.iter_mut().zip(&mut *buffer.sges) {
            let fresh = buffer.pool.alloc(Effort::Atomic)?;
            let len = left.min(chunk.size());
            let old = mem::replace(&mut sge.addr, buffer.mapper.address_of(&fresh));
            let filled = mem::replace(chunk, fresh);
            // SAFETY: The adapter has filled `len` bytes of the chunk and has finished with it.
            // `new` synced the first chunk, and each later one is synced here. The first chunk has
            // more bytes than were copied. The packet is new, so it has a fragment for every chunk.
            unsafe {
                if mem::take(&mut self.synced_len) == 0 {
                    buffer.mapper.sync_for_cpu(old, len);
                }
                packet.append(filled, mem::take(&mut copied)..len);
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
        let (header, mapper) = (self.buffer.header_sge, self.buffer.mapper);
        // SAFETY: These are the ranges that `new` synced for the CPU and that the buffer still has.
        // They are mapped, and cannot be reposted while the frame borrows them.
        unsafe {
            mapper.sync_for_device(header.addr, header.length as usize);
            if self.synced_len != 0 {
                mapper.sync_for_device(self.first.1, self.synced_len);
            }
        }
    }
}
