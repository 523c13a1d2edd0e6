// SPDX-License-Identifier: GPL-2.0

//! Socket buffers: [`SkBuff`] to transmit, and [`Incoming`] to receive.
//!
//! C header: [`include/linux/skbuff.h`](srctree/include/linux/skbuff.h)

mod fifo;
mod gso;
mod incoming;
mod marker;
pub(crate) mod offload;
mod reason;
mod too_big;

pub use fifo::Fifo;
pub use incoming::{
    Incoming,
    PacketType, //
};
pub use marker::Marker;
pub use offload::{
    PendingChecksum,
    Segmentation, //
};
pub use reason::DropReason;
pub use too_big::TooBig;

use crate::napi;
use core::{
    mem::ManuallyDrop,
    ptr::NonNull,
    slice, //
};
use ffi_bindings as bindings;
use kernel::{
    error::to_result,
    prelude::*, //
};

/// A `struct sk_buff` that the stack gave a driver to send. Its bytes may be shared with clones, so
/// they are never written. Dropping it [discards](Self::discard) it as [`DropReason::NotReady`].
///
/// # Invariants
///
/// This owns the only reference to the `sk_buff`, which is on no list, has no fragment list, and
/// counts its reference to its dst, if it has one. The core drops a packet's dst before it queues the
/// packet, or else counts it.
pub struct SkBuff(NonNull<bindings::sk_buff>);

// SAFETY: A packet can be used and freed on any thread.
unsafe impl Send for SkBuff {}

/// The most fragments that a packet can have.
pub const MAX_FRAGMENTS: usize = bindings::MAX_SKB_FRAGS as usize;

/// A part of a packet that lies in a page: a copy of an `skb_frag_t`.
pub struct Fragment {
    /// The page, or the first of several.
    pub page: *mut bindings::page,
    /// Where the bytes start.
    pub offset: u32,
    /// The number of bytes.
    pub len: u32,
}

/// # Safety
///
/// `skb` must be valid.
#[inline]
unsafe fn shared_info(skb: *const bindings::sk_buff) -> *mut bindings::skb_shared_info {
    // On 32-bit machines `end` is a pointer.
    const_assert!(size_of::<usize>() == 8);
    // SAFETY: The shared part follows the linear buffer, whose size is `end`.
    unsafe { (*skb).head.add((*skb).end as usize) }.cast()
}

/// # Safety
///
/// `skb` must be valid, and its linear part stay as it is, throughout `'a`.
#[inline]
pub(crate) unsafe fn linear<'a>(skb: *const bindings::sk_buff) -> &'a [u8] {
    // SAFETY: `skb` is valid for `'a`, and its linear part has `len - data_len` bytes.
    unsafe {
        let len = (*skb).len.wrapping_sub((*skb).data_len);
        slice::from_raw_parts((*skb).data, len as usize)
    }
}

/// Linearizes a packet that GRO has chained (`rx-gro-list`), if a packet of the chain has no room
/// for a link-layer header of `len` bytes. `skb_segment_list()` copies the link-layer header into
/// each without a check, and panics where one came from a device with less headroom.
///
/// # Safety
///
/// The caller must own `skb`, whose network header is set, and nothing may borrow its bytes.
#[inline]
pub(crate) unsafe fn make_room_in_chain(skb: *mut bindings::sk_buff, len: usize) -> Result {
    // SAFETY: The caller owns the packet, which keeps those in its fragment list.
    unsafe {
        let info = shared_info(skb);
        let mut member = (*info).frag_list;
        if member.is_null() || (*info).gso_type & bindings::SKB_GSO_FRAGLIST as u32 == 0 {
            return Ok(());
        }
        let headers = (*skb).__bindgen_anon_4.headers.as_ref();
        let tunnel_len = match headers.encapsulation() {
            0 => 0,
            _ => (headers.inner_network_header).wrapping_sub(headers.network_header),
        };
        while !member.is_null() {
            let headroom = (*member).__bindgen_anon_4.headers.as_ref().network_header;
            if usize::from(headroom) < len + usize::from(tunnel_len) {
                return to_result(bindings::skb_linearize(skb));
            }
            member = (*member).__bindgen_anon_1.__bindgen_anon_1.next;
        }
    }
    Ok(())
}

impl SkBuff {
    /// # Safety
    ///
    /// The invariants must hold for `raw`.
    #[inline]
    pub(crate) unsafe fn from_raw(raw: *mut bindings::sk_buff) -> Self {
        // SAFETY: By the safety requirements, `raw` is a valid packet, and so not null.
        Self(unsafe { NonNull::new_unchecked(raw) })
    }

    #[inline]
    pub(crate) fn into_raw(self) -> *mut bindings::sk_buff {
        ManuallyDrop::new(self).as_raw()
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> *mut bindings::sk_buff {
        self.0.as_ptr()
    }

    /// The number of bytes.
    #[inline]
    pub fn size(&self) -> u32 {
        // SAFETY: We own the packet.
        unsafe { (*self.as_raw()).len }
    }

    /// The transmit queue that the stack chose.
    pub fn queue(&self) -> usize {
        // SAFETY: We own the packet.
        unsafe { (*self.as_raw()).queue_mapping }.into()
    }

    /// Returns `truesize`: the memory that the packet takes up.
    pub fn true_size(&self) -> usize {
        // SAFETY: We own the packet.
        unsafe { (*self.as_raw()).truesize as usize }
    }

    /// Returns the linear part: the bytes ahead of the fragments.
    #[inline]
    pub fn linear(&self) -> &[u8] {
        // SAFETY: We own the packet, so its linear part stays while it is
        // borrowed. Clones copy it before they write.
        unsafe { linear(self.as_raw()) }
    }

    /// The parts after [`linear`](Self::linear).
    #[inline]
    pub fn fragments(&self) -> impl ExactSizeIterator<Item = Fragment> + '_ {
        // SAFETY: We own the packet, and clones copy the list before they change it.
        let fragments: &[bindings::skb_frag_t] = unsafe {
            let info = shared_info(self.as_raw());
            slice::from_raw_parts((&raw const (*info).frags).cast(), (*info).nr_frags.into())
        };
        fragments.iter().map(|fragment| Fragment {
            // SAFETY: The fragment is valid.
            page: unsafe { bindings::skb_frag_page(fragment) },
            offset: fragment.offset,
            len: fragment.len,
        })
    }

    /// The first `N` bytes, unless there are fewer or memory is short.
    #[inline]
    pub fn first_bytes<const N: usize>(&mut self) -> Option<&[u8; N]> {
        if self.linear().len() < N {
            // SAFETY: We own the packet, and nothing borrows its bytes.
            unsafe { bindings::pskb_may_pull(self.as_raw(), N as c_uint) };
        }
        self.linear().first_chunk()
    }

    /// Moves all fragments into the linear part.
    pub fn linearize(&mut self) -> Result {
        // SAFETY: We own the packet, and nothing borrows its bytes.
        to_result(unsafe { bindings::skb_linearize(self.as_raw()) })
    }

    /// Orphans a packet that has to wait, so that its socket is no longer charged for it and can
    /// send to other peers. Not for hard interrupts.
    ///
    /// A packet keeps a socket that has asked for its time stamp. It also keeps a TCP socket,
    /// which has no other peer, and seldom changes its transmit queue while it has a packet out.
    pub fn unblock_socket(&mut self) {
        let skb = self.as_raw();
        // SAFETY: We own the packet. Clones leave the flags alone.
        unsafe {
            if (*shared_info(skb)).tx_flags == 0 && !bindings::skb_has_tcp_socket(skb) {
                bindings::skb_orphan(skb);
            }
        }
    }

    /// Leaks the packet's memory, for when a device may still read it.
    pub fn abandon(self) {
        let skb = self.into_raw();
        // SAFETY: We own the packet, and each call accepts one that lacks the reference.
        unsafe {
            bindings::skb_dst_drop(skb);
            bindings::nf_reset_ct(skb);
            bindings::skb_orphan(skb);
        }
    }

    /// Gives the packet up to a lower driver's transmit queue `queue`, without its first
    /// `skip` bytes, or without its whole linear part if that is shorter.
    #[inline]
    pub fn into_raw_for(self, queue: usize, skip: usize) -> *mut bindings::sk_buff {
        let skip = skip.min(self.linear().len());
        let skb = self.into_raw();
        // SAFETY: We own the packet, and its linear part has `skip` bytes.
        unsafe {
            (*skb).data = (*skb).data.add(skip);
            (*skb).len = (*skb).len.wrapping_sub(skip as u32);
            (*skb).queue_mapping = queue as u16;
        }
        skb
    }

    /// Frees a packet that has been sent.
    #[inline]
    pub fn consume(self, poll: Option<&napi::Context>) {
        // SAFETY: We own the packet. A budget other than zero promises softirq
        // context, which a poll with that budget has.
        unsafe { bindings::napi_consume_skb(self.into_raw(), poll.map_or(0, |poll| poll.budget)) };
    }
}

impl Drop for SkBuff {
    fn drop(&mut self) {
        Self(self.0).discard(DropReason::NotReady);
    }
}
