// SPDX-License-Identifier: GPL-2.0

//! Staging: turning a packet into one send work request, or into one for each segment.

use super::{
    slot::{
        Mappings,
        SegmentedPacket, //
        Slot,
    },
    Producer, SendRing, Sender,
};
use crate::AddressHandle;
use core::ops::Range;
use ffi_bindings as bindings;
use kernel::prelude::*;
use net::SkBuff;

/// The destination of a UD send: the addressing fields of
/// [`struct ib_ud_wr`](srctree/include/rdma/ib_verbs.h).
pub struct Destination<'a> {
    /// The AH of the port or the multicast group.
    pub handle: &'a AddressHandle,
    /// The number of the destination QP.
    pub qpn: u32,
    /// The Q_Key that the destination QP expects.
    pub qkey: u32,
}

/// How a TCP packet is divided into segments: `hlen` and `mss` of
/// [`struct ib_ud_wr`](srctree/include/rdma/ib_verbs.h).
#[derive(Clone, Copy)]
pub struct Segments {
    /// The length of the headers that each segment starts with. They must be in the linear part.
    pub header_len: usize,
    /// The payload bytes of each segment but the last.
    pub size: usize,
}

impl Segments {
    /// The longest header that every adapter takes: mlx4 has 128 bytes for the header and its
    /// length.
    const MAX_HEADER_LEN: usize = 124;

    /// Where the payload of `skb` is, and how many segments it makes.
    #[inline]
    fn apply(&self, skb: &SkBuff, skip: usize) -> Result<(Range<usize>, usize)> {
        let payload = skip.saturating_add(self.header_len)..skb.size() as usize;
        let fits = (1..=Self::MAX_HEADER_LEN).contains(&self.header_len)
            && (1..=u16::MAX.into()).contains(&self.size)
            && payload.start <= skb.linear().len()
            && !payload.is_empty();
        fits.then(|| (payload.clone(), payload.len().div_ceil(self.size)))
            .ok_or(EINVAL)
    }
}

/// What the adapter is asked to do to a packet, through the flags and the opcode of its
/// [`struct ib_send_wr`](srctree/include/rdma/ib_verbs.h).
///
/// Anything but `None` needs a UD QP on an adapter that
/// [offloads sends](crate::Device::offloads_sends).
#[derive(Clone, Copy)]
pub enum Offload {
    /// The adapter sends the packet as it is.
    None,
    /// The adapter fills in the IPv4 header's checksum, and the TCP or UDP checksum.
    Checksum,
    /// The adapter divides a TCP packet into segments (TSO), and fills in the checksums of each.
    Segments(Segments),
}

impl SendRing {
    /// Maps `skb`, and describes it in the slot's work request.
    ///
    /// # Safety
    ///
    /// The slot must be free. On success the caller must store the packet in it, to stay until
    /// `Slot::unmap`.
    #[inline]
    unsafe fn map_packet(
        &self,
        slot: &mut Slot,
        skb: &mut SkBuff,
        mut skip: usize,
        offload: Offload,
    ) -> Result {
        if skb.fragments().len() >= self.max_sges {
            skb.linearize()?;
        }
        let request = &mut slot.request;
        (slot.packets, slot.bytes) = (1, skb.size().wrapping_sub(skip as u32));
        request.wr.opcode = bindings::ib_wr_opcode_IB_WR_SEND;
        request.wr.send_flags = match offload {
            Offload::None => 0,
            _ => bindings::ib_send_flags_IB_SEND_IP_CSUM as c_int,
        };
        if let Offload::Segments(segments) = offload {
            let (payload, count) = segments.apply(skb, skip)?;
            // The provider copies the header during the post.
            request.header = skb.linear().as_ptr().wrapping_add(skip).cast_mut().cast();
            request.hlen = segments.header_len as c_int;
            request.mss = segments.size as c_int;
            request.wr.opcode = bindings::ib_wr_opcode_IB_WR_LSO;
            slot.packets = count as u32;
            slot.bytes = (payload.len() + count * segments.header_len) as u32;
            skip = payload.start;
        }
        // SAFETY: The slot is free, so it has no mappings, and it keeps the packet until it is
        // unmapped.
        unsafe { slot.mappings.map(&self.mapper, skb, skip) }?;
        request.wr.sg_list = slot.mappings.mapped().as_ptr().cast_mut();
        request.wr.num_sge = slot.mappings.mapped().len() as c_int;
        Ok(())
    }

    /// Maps the `payload` of `skb`, and builds and maps a header for each of its `segments`.
    ///
    /// # Safety
    ///
    /// On success the caller must store the packet and the result in a slot, to stay until
    /// `Slot::unmap`.
    #[inline]
    unsafe fn map_segments(
        &self,
        skb: &mut SkBuff,
        payload: Range<usize>,
        segments: Segments,
        mut finish: impl FnMut(&mut [u8], &SkBuff, Range<usize>) -> Option<()>,
    ) -> Result<KBox<SegmentedPacket>> {
        // The comparison is strict because each segment's header takes an SGE too.
        let fits = |skb: &SkBuff| most_pieces(skb, payload.start, segments.size) < self.max_sges;
        if !fits(skb) {
            skb.linearize()?;
            fits(skb).then_some(()).ok_or(EINVAL)?;
        }

        let flags = GFP_ATOMIC | __GFP_NOWARN;
        let template = skb
            .linear()
            .get(payload.start - segments.header_len..payload.start)
            .ok_or(EINVAL)?;
        let count = payload.len().div_ceil(segments.size);
        let mut headers = KVec::with_capacity(count * segments.header_len, flags)?;
        for start in payload.clone().step_by(segments.size) {
            let written = headers.len();
            headers.extend_from_slice(template, flags)?;
            let header = headers.get_mut(written..).ok_or(EINVAL)?;
            finish(header, skb, start..payload.end.min(start + segments.size)).ok_or(EINVAL)?;
        }
        let memory = KBox::new_uninit(flags)?;
        let mut mappings = Mappings::default();
        // SAFETY: `mappings` is new. The headers come from `kmalloc` and move into the result,
        // which a slot keeps with the packet until both are unmapped. On failure, nothing has been
        // posted.
        let header_sge = unsafe {
            mappings.map(&self.mapper, skb, payload.start)?;
            let Some(sge) = self.mapper.map_bytes(&headers) else {
                mappings.unmap(&self.mapper);
                return Err(ENOMEM);
            };
            sge
        };
        let segmented = SegmentedPacket {
            payload: mappings,
            header_sge,
            _headers: headers,
        };
        Ok(KBox::write(memory, segmented))
    }

    /// Fills in the destination, the ID and the `next` pointer of the slot's work request, which
    /// stages it.
    #[inline]
    fn link(&self, producer: &mut Producer, slot: &mut Slot, to: Option<&Destination<'_>>) {
        let request = &mut slot.request;
        if let Some(to) = to {
            if !producer
                .current_ah
                .as_ref()
                .is_some_and(|it| it.is(to.handle))
            {
                slot.previous_ah = producer.current_ah.replace(to.handle.clone());
            }
            request.ah = to.handle.as_raw();
            request.remote_qpn = to.qpn;
            request.remote_qkey = to.qkey;
        }
        request.wr.__bindgen_anon_1.wr_id = producer.staged;
        producer.staged = producer.staged.wrapping_add(1);
        producer.staged_bytes = producer.staged_bytes.wrapping_add(slot.bytes);
        request.wr.next = self.request(producer.staged);
    }
}

impl Sender {
    #[inline]
    fn check(&self, sends: usize, to: Option<&Destination<'_>>, offloaded: bool) -> Result {
        let ring = &self.0.send_ring;
        let suits = to.map_or(!ring.is_ud, |to| ring.is_ud && to.handle.is_in(ring.domain));
        if !suits || offloaded && !ring.offloads {
            Err(EINVAL)
        } else if self.room() < to.map_or(sends, |to| self.room_needed(sends, to.handle)) {
            Err(ENOSPC)
        } else {
            Ok(())
        }
    }

    /// Stages `skb`, less its first `skip` bytes, for the next post. `to` must be given on a UD QP,
    /// and must not be on an RC QP.
    ///
    /// On failure the packet is dropped. The error is `ENOSPC` without the
    /// [room needed](Self::room_needed), and `ENOMEM` if the packet cannot be mapped.
    #[inline]
    pub fn stage(
        &mut self,
        skb: SkBuff,
        skip: usize,
        to: Option<&Destination<'_>>,
        offload: Offload,
    ) -> Result {
        let ring = &self.0.send_ring;
        let (skb, (producer, slot)) = skb.prepare(|skb| {
            self.check(1, to, !matches!(offload, Offload::None))?;
            // SAFETY: A `Sender` is the ring's only producer, and `check` has found room for one
            // send.
            let (producer, slot) = unsafe { ring.next_slot() };
            // SAFETY: The slot is free, and nothing can fail before it gets the packet below.
            unsafe { ring.map_packet(slot, skb, skip, offload) }?;
            Ok((producer, slot))
        })?;
        slot.skb = Some(skb);
        slot.continues = false;
        ring.link(producer, slot, to);
        Ok(())
    }

    /// Segments `skb` in software, and stages one UD send for each segment, without copying the
    /// payload. Fails as [`stage`](Self::stage) does.
    ///
    /// `finish` is called for each segment in turn, to complete a copy of the header. It is also
    /// given the packet, and the range of the segment's payload in it.
    pub fn stage_segments(
        &mut self,
        skb: SkBuff,
        skip: usize,
        to: &Destination<'_>,
        segments: Segments,
        finish: impl FnMut(&mut [u8], &SkBuff, Range<usize>) -> Option<()>,
    ) -> Result {
        let ring = &self.0.send_ring;
        let (skb, (segmented, count)) = skb.prepare(|skb| {
            let (payload, count) = segments.apply(skb, skip)?;
            self.check(count, Some(to), false)?;
            // SAFETY: Nothing can fail before the last segment's slot gets the packet and the
            // result below.
            let segmented = unsafe { ring.map_segments(skb, payload, segments, finish) }?;
            Ok((segmented, count))
        })?;

        // Nothing fails from here on.
        let mut pieces = segmented.payload.mapped().iter().copied();
        let mut piece = bindings::ib_sge::default();
        let mut header = ring
            .mapper
            .sge(segmented.header_sge.addr, segments.header_len as u32);
        for index in 0..count {
            // SAFETY: A `Sender` is the ring's only producer, and `check` has found room for all
            // segments. The references end with this iteration.
            let (producer, slot) = unsafe { ring.next_slot() };
            let sges = slot.mappings.spare();
            let (used, len) = gather(sges, header, &mut piece, &mut pieces, segments.size as u32);
            header.addr = header.addr.wrapping_add(header.length.into());
            let request = &mut slot.request.wr;
            request.opcode = bindings::ib_wr_opcode_IB_WR_SEND;
            request.send_flags = 0;
            request.sg_list = sges.as_mut_ptr();
            request.num_sge = used;
            (slot.packets, slot.bytes, slot.continues) = (1, len, index != 0);
            ring.link(producer, slot, Some(to));
        }
        // SAFETY: The last segment's slot is staged and not posted, so it is the producer's.
        let last = unsafe { &mut *ring.slot(self.producer().staged.wrapping_sub(1)) };
        (last.skb, last.segmented) = (Some(skb), Some(segmented));
        Ok(())
    }
}

/// The most SGEs that the payload of any one segment needs, if segments have `size` bytes and the
/// first begins at byte `start` of `skb`.
fn most_pieces(skb: &SkBuff, start: usize, size: usize) -> usize {
    let linear = skb.linear().len().saturating_sub(start);
    let fragments = skb.fragments().map(|fragment| fragment.len as usize);
    // `filled` and `pieces` count the bytes and the SGEs of the segment that is being filled.
    let (mut filled, mut pieces, mut most) = (0, 0, 0);
    for len in Iterator::chain(core::iter::once(linear), fragments).filter(|&len| len != 0) {
        pieces += 1;
        most = most.max(pieces);
        filled += len;
        if filled >= size {
            filled = filled.checked_rem(size).unwrap_or(0);
            pieces = usize::from(filled != 0);
        }
    }
    most
}

/// Fills `sges` with `header` and the next `size` bytes of the payload, which are taken from what
/// is left of `piece`, and then from `pieces`. Returns the number of SGEs and of bytes used.
#[inline]
fn gather(
    sges: &mut [bindings::ib_sge],
    header: bindings::ib_sge,
    piece: &mut bindings::ib_sge,
    pieces: &mut impl Iterator<Item = bindings::ib_sge>,
    mut size: u32,
) -> (c_int, u32) {
    let payload = core::iter::from_fn(|| {
        if size == 0 {
            return None;
        }
        if piece.length == 0 {
            *piece = pieces.next()?;
        }
        let length = piece.length.min(size);
        let slice = bindings::ib_sge { length, ..*piece };
        piece.addr = piece.addr.wrapping_add(length.into());
        piece.length -= length;
        size -= length;
        Some(slice)
    });
    let (mut used, mut bytes) = (0 as c_int, 0u32);
    for (sge, slice) in sges
        .iter_mut()
        .zip(Iterator::chain(core::iter::once(header), payload))
    {
        *sge = slice;
        (used, bytes) = (used.wrapping_add(1), bytes.wrapping_add(slice.length));
    }
    (used, bytes)
}
