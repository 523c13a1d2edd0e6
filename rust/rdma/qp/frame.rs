// SPDX-License-Identifier: GPL-2.0

//! Receive buffers, and the messages that arrive in them.
//!
//! A buffer is a small header area, for a datagram's route header and the first
//! bytes of the message, and equal parts of up to a page for the rest. A 4 KiB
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

/// Every datagram is preceded by room for a global route header.
pub(super) const GRH_LEN: usize = 40;

/// The size of a header area.
pub(super) const HEADER_AREA_LEN: usize = 64;

/// Payloads up to this size are copied. That keeps the page posted, and a
/// socket is charged for a small buffer, not for a page.
const COPY_BREAK: usize = 256;

/// Room for the stack to pull IP and TCP headers into. For more, it makes a copy.
const PULL_ROOM: usize = 104;

/// A buffer that the adapter has given back.
///
/// # Invariants
///
/// `header_sge` maps the header area at `header`, whose first `grh_len` bytes
/// are for a route header. `sges[i]` maps `chunks[i]`, all of one size. There is at least
/// one part, and no more than a packet has fragments. `pool` and `mapper` are those
/// that the buffer was made with.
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

/// A message in its buffer. Dropping it leaves the buffer ready to be reposted.
///
/// # Invariants
///
/// The adapter has filled the header area and `len` bytes of the parts, and is
/// done with the buffer. The header area and the first part are synced for the
/// CPU; of that part, at `first`, `synced_len` bytes are still the buffer's.
pub struct Frame<'a> {
    buffer: Buffer<'a>,
    completion: &'a bindings::ib_wc,
    first: (*const u8, u64),
    len: usize,
    synced_len: usize,
}

impl<'a> Frame<'a> {
    /// Gives nothing if the message ends within its header, or outside the buffer.
    ///
    /// # Safety
    ///
    /// `completion` must be the successful one of `buffer`.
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
        // SAFETY: Both ranges are mapped, and the adapter is done with them.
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

    /// The queue pair that sent a datagram.
    #[inline]
    pub fn source_qpn(&self) -> u32 {
        self.completion.src_qp
    }

    /// The low 16 bits of the LID that a datagram came from: hfi1 reports no more of an
    /// extended LID. A connection does not say.
    #[inline]
    pub fn source_lid(&self) -> Option<u16> {
        (self.buffer.grh_len != 0).then_some(self.completion.slid as u16)
    }

    /// A datagram's global route header, if it had one.
    #[inline]
    pub fn grh(&self) -> Option<&[u8; GRH_LEN]> {
        let present = self.completion.wc_flags as u32 & bindings::ib_wc_flags_IB_WC_GRH != 0
            && self.buffer.grh_len == GRH_LEN;
        // SAFETY: The adapter has written it to the start of the header area.
        present.then(|| unsafe { &*self.buffer.header.cast() })
    }

    /// The first [`RecvLayout::header_len`](super::RecvLayout::header_len) bytes.
    #[inline]
    pub fn header(&self) -> &[u8] {
        let buffer = &self.buffer;
        let len = (buffer.header_sge.length as usize).wrapping_sub(buffer.grh_len);
        // SAFETY: The adapter has filled the rest of the header area.
        unsafe { slice::from_raw_parts(buffer.header.add(buffer.grh_len), len) }
    }

    /// The number of bytes after the header.
    #[inline]
    pub fn payload_len(&self) -> usize {
        self.len
    }

    /// The bytes after the header, as far as the first part holds them.
    #[inline]
    pub fn payload_start(&self) -> &[u8] {
        // SAFETY: The adapter has filled that much, and the part is still the buffer's.
        unsafe { slice::from_raw_parts(self.first.0, self.synced_len) }
    }

    /// Makes a packet of `link_header` and the payload. Its linear part has a short payload
    /// whole, and of any other the first `linear_len` bytes, up to about 100.
    ///
    /// A part leaves the buffer only once there is one to take its place. Short
    /// of memory the message is lost, but the queue never runs dry.
    #[inline]
    pub fn into_packet<'poll, const N: usize>(
        mut self,
        poll: &'poll napi::Context,
        link_header: &[u8; N],
        linear_len: usize,
    ) -> Option<Incoming<'poll>> {
        let is_copied = self.len <= COPY_BREAK;
        // SAFETY: As in `payload_start`. These bytes are no part of the pool of heads.
        let start = unsafe { slice::from_raw_parts(self.first.0, self.synced_len) };
        let mut copied = linear_len.min(PULL_ROOM);
        let (bytes, spare) = match is_copied {
            true => (start, 0),
            false => (start.get(..copied)?, PULL_ROOM - copied),
        };
        let mut packet = Incoming::new(poll, self.buffer.heads, link_header, bytes, spare)?;
        // No adapter says that it verifies a connection's messages.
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
            // SAFETY: The adapter filled `len` bytes of the part and is done with it. `new`
            // synced the first part, which has more than was copied. A new packet has room.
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
        // SAFETY: These are the ranges that `new` synced and the buffer still has.
        unsafe {
            mapper.sync_for_device(header.addr, header.length as usize);
            if self.synced_len != 0 {
                mapper.sync_for_device(self.first.1, self.synced_len);
            }
        }
    }
}
