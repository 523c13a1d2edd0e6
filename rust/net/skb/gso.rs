// SPDX-License-Identifier: GPL-2.0

//! Cutting a GSO packet in software: into its segments, or into smaller GSO packets.
//!
//! C header: [`include/net/gso.h`](srctree/include/net/gso.h)

use super::{
    fifo::next,
    shared_info,
    Fifo,
    SkBuff, //
};
use core::ptr;
use ffi_bindings as bindings;
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*, //
};

/// The longest packet that the stack sends without BIG TCP.
const LEGACY_MAX_SIZE: u32 = 1 << 16;

/// The most payload in a part of a BIG TCP packet. The rest of 64 KiB is for the headers.
const PART_PAYLOAD: u16 = 65_216;

impl SkBuff {
    /// Whether the packet is longer than an IP header can say, as with BIG TCP.
    #[inline]
    pub fn is_big(&self) -> bool {
        self.size() > LEGACY_MAX_SIZE && self.segmentation().is_some()
    }

    /// Returns the segments of a GSO packet. They share its pages, and take its charge to its
    /// socket over. Their checksums may be [pending](Self::pending_checksum).
    pub fn segment(&mut self) -> Result<Fifo> {
        self.segmentation().ok_or(EINVAL)?;
        let features = bindings::NETIF_F_SG | bindings::NETIF_F_HIGHDMA | bindings::NETIF_F_HW_CSUM;
        // SAFETY: We own the packet, and nothing borrows its bytes. It is a GSO packet without a
        // fragment list, so the result is a list of new packets, and it stays ours.
        let first = unsafe { bindings::__skb_gso_segment(self.as_raw(), features, true) };
        let mut raw = from_err_ptr(first)?;
        let mut segments = Fifo::default();
        while !raw.is_null() {
            // SAFETY: The segment is ours, and once it is unlinked it is on no list. It has no
            // fragment list, as `features` allows none, and its dst is counted as the packet's was.
            unsafe {
                let following = next(raw).replace(ptr::null_mut());
                segments.push(Self::from_raw(raw));
                raw = following;
            }
        }
        (!segments.is_empty()).then_some(segments).ok_or(EINVAL)
    }

    /// Cuts a [big](Self::is_big) packet as [`segment`](Self::segment) does, but into TSO packets of
    /// at most 64 KiB. Together those make the very segments that this one would have made. A
    /// further call gives the same parts again.
    pub fn split_big(&mut self) -> Result<Fifo> {
        let how = self.segmentation().ok_or(EINVAL)?;
        let size = how.size as u16;
        let per_part = PART_PAYLOAD / size;
        if !how.is_plain_tcp || per_part < 2 {
            return self.segment();
        }
        // SAFETY: We own the packet, and nothing borrows its bytes. Once it is no clone, its shared
        // part is ours alone.
        let kind = unsafe {
            to_result(bindings::skb_unclone(self.as_raw()))?;
            let info = shared_info(self.as_raw());
            (*info).gso_size = per_part * size;
            (*info).gso_type
        };
        let segmented = self.segment();
        // SAFETY: We own the packet, and segmenting has made no clone of it.
        unsafe { (*shared_info(self.as_raw())).gso_size = size };

        let (mut long_segments, mut parts) = (segmented?, Fifo::default());
        let mut skipped_ids = 0u16;
        while let Some(part) = long_segments.pop() {
            // SAFETY: The part is a new TCP packet, so its headers and its shared part are ours
            // alone, and segmenting has put the headers in its linear part.
            unsafe {
                let (skb, info) = (part.as_raw(), shared_info(part.as_raw()));
                let payload =
                    (part.size()).saturating_sub(bindings::skb_tcp_all_headers(skb) as u32);
                if payload > size.into() {
                    ((*info).gso_size, (*info).gso_type) = (size, kind);
                    (*info).gso_segs = payload.div_ceil(size.into()) as u16;
                }
                // The stack has counted one IPv4 ID for each part. GRO expects one for each segment.
                if kind & bindings::SKB_GSO_TCPV4 as u32 != 0 {
                    let offset = (*skb).__bindgen_anon_4.headers.as_ref().network_header;
                    let header = (*skb).head.add(offset.into()).cast::<bindings::iphdr>();
                    let id = &raw mut (*header).id;
                    let counted = u16::from_be(id.read_unaligned());
                    id.write_unaligned(counted.wrapping_add(skipped_ids).to_be());
                    bindings::ip_send_check(header);
                }
            }
            skipped_ids = skipped_ids.wrapping_add(per_part - 1);
            parts.push(part);
        }
        Ok(parts)
    }

    /// Takes the charge to a socket back from `part`, one of the packet's
    /// [parts](Self::split_big), and frees that. TCP then still counts the packet as queued.
    pub fn take_back_socket(&mut self, part: Self) {
        // SAFETY: We own both packets. The three fields together are a packet's charge to its socket,
        // and the stack trades them in the same way when it segments.
        unsafe {
            let (whole, part) = (self.as_raw(), part.as_raw());
            ptr::swap(&raw mut (*whole).sk, &raw mut (*part).sk);
            ptr::swap(&raw mut (*whole).truesize, &raw mut (*part).truesize);
            ptr::swap(
                &raw mut (*whole).__bindgen_anon_3.__bindgen_anon_1.destructor,
                &raw mut (*part).__bindgen_anon_3.__bindgen_anon_1.destructor,
            );
        }
        part.consume(None);
    }
}
