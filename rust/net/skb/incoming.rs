// SPDX-License-Identifier: GPL-2.0

//! Building a received packet and handing it to the stack.

use super::shared_info;
use crate::{
    napi,
    page_pool::{
        HeadPool,
        PoolBuffer, //
    },
};
use core::{
    mem::{
        self,
        ManuallyDrop, //
    },
    ops::Range,
    ptr::{
        self,
        NonNull, //
    },
};
use ffi_bindings as bindings;
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

/// Whom a packet was sent to: the `pkt_type` of `struct sk_buff`.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum PacketType {
    /// `PACKET_HOST`: this host.
    Host = bindings::PACKET_HOST as u8,
    /// `PACKET_BROADCAST`: all hosts.
    Broadcast = bindings::PACKET_BROADCAST as u8,
    /// `PACKET_MULTICAST`: a multicast group.
    Multicast = bindings::PACKET_MULTICAST as u8,
}

/// A received `struct sk_buff` on its way to the stack, within one NAPI poll.
///
/// C header: [`include/linux/skbuff.h`](srctree/include/linux/skbuff.h)
///
/// # Invariants
///
/// This owns the packet and its buffers alone. Its link-layer header is in place, just ahead of
/// `data`, and its linear part and each fragment come from a pool.
pub struct Incoming<'a> {
    raw: NonNull<bindings::sk_buff>,
    poll: &'a napi::Context,
}

impl<'a> Incoming<'a> {
    /// Makes a packet that has `link_header`, which must have the device's header
    /// length, then `bytes`, and room for `spare` more to be pulled in.
    #[inline]
    pub fn new<const N: usize>(
        poll: &'a napi::Context,
        heads: &mut HeadPool,
        link_header: &[u8; N],
        bytes: &[u8],
        spare: usize,
    ) -> Option<Self> {
        const SHARED: usize = size_of::<bindings::skb_shared_info>().next_multiple_of(ALIGNMENT);
        const ALIGNMENT: usize = bindings::SKB_ALIGNMENT as usize;
        // The headroom, which equals `NET_SKB_PAD`.
        const PAD: usize = ALIGNMENT.next_multiple_of(32);
        // SAFETY: The instance is being polled, so it and its device are valid.
        let (device, header_len) = unsafe {
            let device = (*poll.napi).dev;
            (device, usize::from((*device).hard_header_len))
        };
        if poll.budget == 0 || N != header_len || bytes.len().max(spare).max(N) > PAGE_SIZE / 8 {
            return None;
        }
        let len = bytes.len() as u32;
        let mut size =
            ((PAD + N + bytes.len() + spare).next_multiple_of(ALIGNMENT) + SHARED) as u32;
        // SAFETY: The pool is borrowed, and gives at least `size` bytes, which fit a page.
        // A poll with a budget runs in softirq context. The packet is new and empty, with
        // room for both parts. The mark has the stack give its memory back to the pools.
        unsafe {
            let head = NonNull::new(bindings::page_pool_dev_alloc_va(heads.as_raw(), &mut size))?;
            let Some(raw) = NonNull::new(bindings::napi_build_skb(head.as_ptr(), size)) else {
                bindings::page_pool_free_va(heads.as_raw(), head.as_ptr());
                return None;
            };
            let (skb, start) = (raw.as_ptr(), head.as_ptr().cast::<u8>().add(PAD));
            bindings::skb_mark_for_recycle(skb);
            (*skb)
                .__bindgen_anon_1
                .__bindgen_anon_1
                .__bindgen_anon_1
                .dev = device.cast();
            (*skb).__bindgen_anon_4.headers.as_mut().mac_header = PAD as u16;
            start.cast::<[u8; N]>().write(*link_header);
            (*skb).data = start.add(N);
            (*skb).tail = (PAD + N) as u32 + len;
            (*skb).len = len;
            if len != 0 {
                ptr::copy_nonoverlapping(bytes.as_ptr(), (*skb).data, bytes.len());
            }
            Some(Self { raw, poll })
        }
    }

    /// Appends the bytes of `buffer` in `range`. The socket is charged for the whole buffer.
    ///
    /// # Safety
    ///
    /// The bytes in `range` must be within the buffer, initialized and visible to the CPU, and no
    /// device may write to the buffer any more. The packet must have room for a fragment.
    #[inline]
    pub unsafe fn append(&mut self, buffer: PoolBuffer, range: Range<usize>) {
        let (skb, page) = (self.raw.as_ptr(), buffer.page());
        let offset = buffer.offset().wrapping_add(range.start) as c_int;
        let len = range.end.wrapping_sub(range.start) as c_int;
        // SAFETY: We own the packet and the buffer, and by the safety requirements the range is
        // initialized and a fragment slot is free. The stack gives the buffer back to its pool.
        unsafe {
            let index = (*shared_info(skb)).nr_frags.into();
            bindings::skb_add_rx_frag(skb, index, page, offset, len, buffer.size() as c_uint);
        }
        mem::forget(buffer);
    }

    /// Says that the adapter has verified the checksums, unless the admin has
    /// turned that off.
    #[inline]
    pub fn trust_checksum(&mut self) {
        if self.poll.features() & bindings::NETIF_F_RXCSUM != 0 {
            // SAFETY: We own the packet.
            let headers = unsafe { (*self.raw.as_ptr()).__bindgen_anon_4.headers.as_mut() };
            headers.set_ip_summed(bindings::CHECKSUM_UNNECESSARY as u8);
        }
    }

    /// Gives the packet a hash of its link-layer source, by which GRO keeps senders apart. RPS
    /// takes it for no flow hash, and makes its own.
    #[inline]
    pub fn set_source_hash(&mut self, hash: u32) {
        // SAFETY: We own the packet.
        unsafe { (*self.raw.as_ptr()).__bindgen_anon_4.headers.as_mut() }.hash = hash;
    }

    /// Hands the packet to the stack, through GRO.
    #[inline]
    pub fn deliver(self, protocol: u16, packet_type: PacketType) {
        let this = ManuallyDrop::new(self);
        let skb = this.raw.as_ptr();
        // SAFETY: We own the packet, which is complete, and this is its poll.
        unsafe {
            let headers = (*skb).__bindgen_anon_4.headers.as_mut();
            headers.protocol = protocol.to_be();
            headers.set_pkt_type(packet_type as u8);
            bindings::napi_gro_receive(this.poll.napi, skb);
        }
    }
}

impl Drop for Incoming<'_> {
    fn drop(&mut self) {
        // SAFETY: We own the packet.
        unsafe { bindings::dev_kfree_skb_any(self.raw.as_ptr()) };
    }
}
