// SPDX-License-Identifier: GPL-2.0

//! What the stack leaves to the driver: checksums, segmentation and time stamps.
//!
//! C header: [`include/linux/skbuff.h`](srctree/include/linux/skbuff.h)

use super::{
    shared_info,
    SkBuff, //
};
use ffi_bindings as bindings;
use kernel::{
    error::to_result,
    prelude::*, //
};

/// The `csum_start` and `csum_offset` of a `struct sk_buff` with `CHECKSUM_PARTIAL`.
#[derive(Clone, Copy)]
pub struct PendingChecksum {
    /// The offset in the packet of the first byte that the checksum covers.
    pub start: usize,
    /// The offset of the checksum field from `start`.
    pub offset: usize,
}

/// How a GSO packet is to be segmented, from its `struct skb_shared_info`.
#[derive(Clone, Copy)]
pub struct Segmentation {
    /// `gso_size`: the payload of each segment but the last. Not zero.
    pub size: usize,
    /// Whether the packet is TCP, and asks for nothing but segmentation.
    pub is_plain_tcp: bool,
    /// Whether the payload may change while it is being sent, as with `sendfile`.
    pub is_volatile: bool,
}

/// # Safety
///
/// `skb` must be valid, and not be written meanwhile.
#[inline]
pub(crate) unsafe fn segmentation(skb: *const bindings::sk_buff) -> Option<Segmentation> {
    const PLAIN: c_int =
        bindings::SKB_GSO_TCPV4 | bindings::SKB_GSO_TCPV6 | bindings::SKB_GSO_DODGY;
    // SAFETY: By the safety requirements, `skb` is valid and not being written. Clones leave these
    // fields alone.
    unsafe {
        let info = shared_info(skb);
        let size = usize::from((*info).gso_size);
        (size != 0).then(|| Segmentation {
            size,
            is_plain_tcp: (*info).gso_type & !PLAIN as u32 == 0,
            is_volatile: u32::from((*info).flags) & bindings::SKBFL_SHARED_FRAG != 0,
        })
    }
}

impl SkBuff {
    /// Whether no frame that the packet makes is longer than `len`.
    #[inline]
    pub fn fits(&self, len: u32) -> bool {
        self.size() <= len
            || self.segmentation().is_some()
                // SAFETY: We own the packet. The stack has found the headers of one that it leaves
                // to a driver to segment, and the function only reads.
                && unsafe { bindings::skb_gso_validate_mac_len(self.as_raw(), len) }
    }

    /// Returns how the packet is to be segmented, if it is a GSO packet.
    #[inline]
    pub fn segmentation(&self) -> Option<Segmentation> {
        // SAFETY: We own the packet.
        unsafe { segmentation(self.as_raw()) }
    }

    /// The checksum that the stack has left to us, if any.
    #[inline]
    pub fn pending_checksum(&self) -> Option<PendingChecksum> {
        let skb = self.as_raw();
        // SAFETY: We own the packet. With a partial checksum, the union holds these two.
        unsafe {
            let headers = (*skb).__bindgen_anon_4.headers.as_ref();
            (u32::from(headers.ip_summed()) == bindings::CHECKSUM_PARTIAL).then(|| {
                let place = headers.__bindgen_anon_1.__bindgen_anon_1;
                let headroom = (*skb).data.addr().wrapping_sub((*skb).head.addr());
                PendingChecksum {
                    start: usize::from(place.csum_start).wrapping_sub(headroom),
                    offset: place.csum_offset.into(),
                }
            })
        }
    }

    /// Fills in the [pending checksum](Self::pending_checksum), in a copy if the bytes are shared.
    /// Refuses a GSO packet.
    #[inline]
    pub fn finish_checksum(&mut self) -> Result {
        let Some(pending) = self.pending_checksum() else {
            return Ok(());
        };
        let end = pending.start.saturating_add(pending.offset + 2);
        if end > self.linear().len() || self.segmentation().is_some() {
            return Err(EINVAL);
        }
        // SAFETY: We own the packet, and nothing borrows its bytes.
        to_result(unsafe { bindings::skb_checksum_help(self.as_raw()) })
    }

    /// The one's complement sum of the big-endian words in a range of the packet.
    #[inline]
    pub fn sum(&self, offset: usize, len: usize) -> Option<u16> {
        if offset.checked_add(len)? > self.size() as usize {
            return None;
        }
        // SAFETY: We own the packet, and the range lies within it.
        let sum =
            unsafe { bindings::skb_checksum(self.as_raw(), offset as c_int, len as c_int, 0) };
        let folded = sum.wrapping_add(sum.rotate_left(16)) >> 16;
        Some(u16::from_be(folded as u16))
    }

    /// Takes the software TX time stamp, if the packet's socket has asked for one.
    #[inline]
    pub fn stamp(&self) {
        // SAFETY: We own the packet. Clones leave the flags alone.
        unsafe {
            if (*shared_info(self.as_raw())).tx_flags != 0 {
                bindings::skb_tx_timestamp(self.as_raw());
            }
        }
    }
}
