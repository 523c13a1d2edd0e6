// SPDX-License-Identifier: GPL-2.0

//! Packets: those from the stack here, those for it in [`Incoming`].

mod fifo;
mod incoming;
pub(crate) mod offload;
mod reason;

pub use fifo::Fifo;
pub use incoming::{
    Incoming,
    PacketType, //
};
pub use offload::{
    PendingChecksum,
    Segmentation, //
};
pub use reason::DropReason;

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

/// A packet that the stack gave a driver to send. Its bytes may be shared with
/// clones, so they are never written. Dropping it [discards](Self::discard) it as
/// [`DropReason::NotReady`].
///
/// # Invariants
///
/// This owns the only reference to the `sk_buff`, which is on no list, has no
/// fragment list, and counts its reference to its route, if it has one.
pub struct SkBuff(NonNull<bindings::sk_buff>);

// SAFETY: A packet can be used and freed on any thread.
unsafe impl Send for SkBuff {}

/// The most fragments that a packet can have.
pub const MAX_FRAGMENTS: usize = bindings::MAX_SKB_FRAGS as usize;

/// A part of a packet that lies in a page.
pub struct Fragment {
    /// The page, or the first of several.
    pub page: *mut bindings::page,
    /// Where the bytes start.
    pub offset: u32,
    /// How many there are.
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
    // SAFETY: The caller vouches for the packet, whose length includes its fragments'.
    unsafe {
        let len = (*skb).len.wrapping_sub((*skb).data_len);
        slice::from_raw_parts((*skb).data, len as usize)
    }
}

impl SkBuff {
    /// # Safety
    ///
    /// The invariants must hold for `raw`.
    #[inline]
    pub(crate) unsafe fn from_raw(raw: *mut bindings::sk_buff) -> Self {
        // SAFETY: The caller passes a packet.
        Self(unsafe { NonNull::new_unchecked(raw) })
    }

    #[inline]
    pub(crate) fn into_raw(self) -> *mut bindings::sk_buff {
        ManuallyDrop::new(self).as_raw()
    }

    #[inline]
    fn as_raw(&self) -> *mut bindings::sk_buff {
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

    /// The memory that the packet takes up.
    pub fn true_size(&self) -> usize {
        // SAFETY: We own the packet.
        unsafe { (*self.as_raw()).truesize as usize }
    }

    /// The bytes ahead of the fragments.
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

    /// Lets go of the packet's socket, route and tracked connection, so that it
    /// can wait without holding any of them up. Not for hard interrupts.
    pub fn detach(&mut self) {
        // SAFETY: We own the packet, and each call takes one that lacks the thing.
        unsafe {
            bindings::skb_dst_drop(self.as_raw());
            bindings::nf_reset_ct(self.as_raw());
            bindings::skb_orphan(self.as_raw());
        }
    }

    /// Drops a packet that is too big, and tells its sender to keep to `mtu`. That
    /// may send on this very device, so no transmit lock may be held.
    pub fn bounce(self, poll: &napi::Context, mtu: u32) {
        if poll.budget != 0 {
            // SAFETY: A poll with a budget runs in softirq context.
            unsafe { self.tell_sender(mtu) };
        }
        self.discard(DropReason::TooBig);
    }

    /// The same for code that can sleep.
    pub fn bounce_from_task(self, mtu: u32) {
        kernel::task::might_sleep();
        // SAFETY: The calls are paired, and bottom halves are off in between.
        unsafe {
            bindings::local_bh_disable();
            self.tell_sender(mtu);
            bindings::local_bh_enable();
        }
        self.discard(DropReason::TooBig);
    }

    /// # Safety
    ///
    /// Bottom halves must be off, and interrupts on.
    unsafe fn tell_sender(&self, mtu: u32) {
        const IPV4_HEADER: u32 = 20;
        const IPV6_HEADER: u32 = 40;

        let (skb, _readers) = (self.as_raw(), kernel::sync::rcu::read_lock());
        // SAFETY: We own the packet, and by the invariant its route is valid. A
        // packet with a route comes from the IP layer, which has set its network
        // header. The caller vouches for the context.
        unsafe {
            if !bindings::skb_valid_dst(skb) {
                return;
            }
            bindings::skb_dst_update_pmtu_no_confirm(skb, mtu);
            match u16::from_be((*skb).__bindgen_anon_4.headers.as_ref().protocol).into() {
                bindings::ETH_P_IP if bindings::pskb_network_may_pull(skb, IPV4_HEADER) => {
                    let kind = bindings::ICMP_DEST_UNREACH as c_int;
                    let code = bindings::ICMP_FRAG_NEEDED as c_int;
                    bindings::icmp_ndo_send(skb, kind, code, mtu.to_be());
                }
                bindings::ETH_P_IPV6 if bindings::pskb_network_may_pull(skb, IPV6_HEADER) => {
                    bindings::icmpv6_ndo_send(skb, bindings::ICMPV6_PKT_TOOBIG as u8, 0, mtu);
                }
                _ => {}
            }
        }
    }

    /// Leaks the packet's memory, for when a device may still read it.
    pub fn abandon(mut self) {
        self.detach();
        self.into_raw();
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
