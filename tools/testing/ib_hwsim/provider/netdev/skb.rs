// SPDX-License-Identifier: GPL-2.0

//! Packets on their way from and to the stack.

use super::Netdev;
use crate::provider::{
    bindings as c,
    Buffer, //
};
use core::{
    mem::ManuallyDrop,
    ptr::NonNull,
    slice, //
};
use kernel::prelude::*;

/// An owned `struct sk_buff`. Dropping it frees the packet, in any context.
///
/// # Invariants
///
/// It owns a reference to a valid packet.
struct Skb(NonNull<c::sk_buff>);

// SAFETY: A packet belongs to no thread.
unsafe impl Send for Skb {}

impl Skb {
    fn raw(&self) -> *mut c::sk_buff {
        self.0.as_ptr()
    }

    fn into_raw(self) -> *mut c::sk_buff {
        ManuallyDrop::new(self).raw()
    }

    fn len(&self) -> usize {
        // SAFETY: By the invariant, the packet is valid.
        unsafe { (*self.raw()).len as usize }
    }

    /// The linear part.
    fn head(&self) -> &[u8] {
        let raw = self.raw();
        // SAFETY: That many bytes follow `data`, and nobody writes to a packet that a driver holds.
        unsafe { slice::from_raw_parts((*raw).data, ((*raw).len - (*raw).data_len) as usize) }
    }
}

impl Drop for Skb {
    fn drop(&mut self) {
        // SAFETY: By the invariant, we own a reference to the packet, which this call releases.
        unsafe { c::dev_kfree_skb_any(self.raw()) };
    }
}

/// A packet that a client has given to `send`, from its IPoIB header on.
pub(crate) struct Outgoing(Skb);

impl Outgoing {
    /// # Safety
    ///
    /// The caller must give up a reference to the valid packet `raw`.
    pub(super) unsafe fn new(raw: NonNull<c::sk_buff>) -> Self {
        Self(Skb(raw))
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn queue(&self) -> usize {
        // SAFETY: The packet is valid.
        unsafe { (*self.0.raw()).queue_mapping.into() }
    }

    /// Whether it needs a checksum, or is to be cut into segments.
    pub(crate) fn wants_offload(&self) -> bool {
        // SAFETY: The packet is valid, and so has its shared part.
        unsafe { c::skb_csum_is_partial(self.0.raw()) || (*self.shared()).gso_size != 0 }
    }

    fn shared(&self) -> *const c::skb_shared_info {
        // SAFETY: The packet is valid.
        unsafe { c::skb_shinfo(self.0.raw()) }
    }

    /// Fills the front of `out` with its buffers, which last as long as the packet.
    pub(crate) fn gather<'a>(&self, out: &'a mut [Buffer]) -> Option<&'a [Buffer]> {
        let head = self.0.head();
        let shared = self.shared();
        // SAFETY: A valid packet has its `skb_shared_info`.
        let fragments = usize::from(unsafe { (*shared).nr_frags });
        let out = out.get_mut(..=fragments)?;
        let (first, rest) = out.split_first_mut()?;
        // SAFETY: `head` is the linear part of this packet, which the adapter holds.
        *first = unsafe { Buffer::of_packet(head.as_ptr().cast_mut(), head.len()) }?;
        for (index, buffer) in rest.iter_mut().enumerate() {
            // SAFETY: The packet has that fragment, whose address is null if it cannot be read.
            *buffer = unsafe {
                let fragment = (&raw const (*shared).frags)
                    .cast::<c::skb_frag_t>()
                    .add(index);
                let start = c::skb_frag_address_safe(fragment);
                Buffer::of_packet(start.cast(), (*fragment).len as usize)
            }?;
        }
        // The lengths differ if the packet has a `frag_list`, which is not gathered.
        (out.iter().map(Buffer::len).sum::<usize>() == self.len()).then_some(out)
    }

    /// Frees a packet that has left. For NAPI.
    pub(crate) fn finish(self, budget: usize) {
        // SAFETY: The packet is valid, and the call takes it over.
        unsafe { c::napi_consume_skb(self.0.into_raw(), budget as c_int) };
    }
}

#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum PacketType {
    Host = c::PACKET_HOST,
    Broadcast = c::PACKET_BROADCAST,
    Multicast = c::PACKET_MULTICAST,
}

/// A linear packet that is being built for the stack.
pub(crate) struct Incoming(Skb);

impl Incoming {
    /// `fill` must write each of the `len` bytes that will not be pulled unread. Any context.
    pub(crate) fn new(device: Netdev, len: usize, fill: impl FnOnce(Buffer)) -> Option<Self> {
        let size = len.try_into().ok()?;
        // SAFETY: The device is allocated.
        let skb = Skb(NonNull::new(unsafe {
            c::netdev_alloc_skb(device.raw(), size)
        })?);
        // SAFETY: The packet is ours, and has that much room.
        fill(unsafe { Buffer::of_packet(c::skb_put(skb.raw(), size).cast(), len) }?);
        Some(Self(skb))
    }

    pub(super) fn into_raw(self) -> *mut c::sk_buff {
        self.0.into_raw()
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        self.0.head()
    }

    /// Does nothing if there are fewer bytes.
    pub(crate) fn pull(&mut self, len: usize) {
        // SAFETY: The packet is ours, and the call checks the length.
        unsafe { c::skb_pull(self.0.raw(), len as u32) };
    }

    /// Sets the packet's `protocol`, given in wire order, and its `pkt_type`.
    pub(crate) fn classify(&mut self, protocol: [u8; 2], packet_type: PacketType) {
        // SAFETY: The packet is ours.
        unsafe {
            c::skb_classify(
                self.0.raw(),
                u16::from_ne_bytes(protocol),
                packet_type as u8,
            )
        };
    }

    fn headroom(&self) -> usize {
        // SAFETY: The packet is valid.
        unsafe { (*self.0.raw()).data.addr() - (*self.0.raw()).head.addr() }
    }

    /// Has the link-layer header begin `offset` bytes into the headroom, and zeroes the rest.
    pub(crate) fn misplace_link_header(&mut self, offset: usize) {
        let (raw, headroom) = (self.0.raw(), self.headroom());
        let offset = offset.min(headroom);
        // SAFETY: The packet is ours, and the bytes are within its headroom.
        unsafe {
            (*raw).head.add(offset).write_bytes(0, headroom - offset);
            (*raw).__bindgen_anon_4.headers.as_mut().mac_header = offset as u16;
        }
    }
}
