// SPDX-License-Identifier: GPL-2.0

//! Packets on their way from and to the stack.

use super::Netdev;
use crate::provider::{
    bindings as c,
    Buffer,
    LsoRequest, //
};
use core::{
    mem::ManuallyDrop,
    ptr::NonNull,
    slice, //
};
use kernel::prelude::*;

/// Dropping it frees the packet, in any context.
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
        // SAFETY: By the invariant.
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
        // SAFETY: By the invariant.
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

    pub(crate) fn wants_checksum(&self) -> bool {
        // SAFETY: The packet is valid.
        unsafe { c::skb_csum_is_partial(self.0.raw()) }
    }

    fn shared(&self) -> *const c::skb_shared_info {
        // SAFETY: The packet is valid.
        unsafe { c::skb_shinfo(self.0.raw()) }
    }

    /// `None` unless it is to be cut into segments. Headers that cannot be found read as empty.
    pub(crate) fn lso(&self) -> Option<LsoRequest<'_>> {
        // SAFETY: A valid packet has this part.
        let mss = usize::from(unsafe { (*self.shared()).gso_size });
        (mss != 0).then(|| {
            // SAFETY: The packet is valid, and the shim reads only its linear part.
            let len = unsafe { c::skb_tcp_all_headers(self.0.raw()) };
            let headers = self.0.head().get(..len as usize).unwrap_or_default();
            LsoRequest { headers, mss }
        })
    }

    /// Fills the front of `out` with all but the first `skip` bytes, which must be linear. The
    /// buffers last as long as the packet.
    pub(crate) fn gather<'a>(&self, skip: usize, out: &'a mut [Buffer]) -> Option<&'a [Buffer]> {
        let head = self.0.head().get(skip..)?;
        let shared = self.shared();
        // SAFETY: A valid packet has this part.
        let fragments = usize::from(unsafe { (*shared).nr_frags });
        let out = out.get_mut(..=fragments)?;
        let (first, rest) = out.split_first_mut()?;
        // SAFETY: The linear part of a packet that has been sent.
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
        // A list of further packets would be missing.
        (skip + out.iter().map(Buffer::len).sum::<usize>() == self.len()).then_some(out)
    }

    /// Takes the software time stamp, and promises one of the adapter if that is asked for.
    pub(crate) fn start_stamps(&self) {
        // SAFETY: The packet is valid.
        unsafe { c::skb_tx_timestamps(self.0.raw()) };
    }

    /// Frees a packet that has left. For NAPI.
    pub(crate) fn finish(self, stamp: bool, budget: usize) {
        // SAFETY: The packet is valid, and the last call takes it over.
        unsafe {
            if stamp {
                c::skb_tstamp_tx_now(self.0.raw());
            }
            c::napi_consume_skb(self.0.into_raw(), budget as c_int);
        }
    }
}

#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum Audience {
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

    /// `protocol` is in wire order.
    pub(crate) fn classify(&mut self, protocol: [u8; 2], audience: Audience) {
        // SAFETY: The packet is ours.
        unsafe { c::skb_classify(self.0.raw(), u16::from_ne_bytes(protocol), audience as u8) };
    }

    fn headroom(&self) -> usize {
        // SAFETY: The packet is valid.
        unsafe { (*self.0.raw()).data.addr() - (*self.0.raw()).head.addr() }
    }

    /// Begins the link-layer header with `len` zeros before the data, if there is room.
    pub(crate) fn prefix_link_header(&mut self, len: usize) {
        let (raw, Some(offset)) = (self.0.raw(), self.headroom().checked_sub(len)) else {
            return;
        };
        // SAFETY: The packet is ours, and the bytes are within its headroom.
        unsafe {
            (*raw).head.add(offset).write_bytes(0, len);
            (*raw).__bindgen_anon_4.headers.as_mut().mac_header = offset as u16;
        }
    }

    /// Has the link-layer header begin `offset` bytes into the headroom, and zeroes the rest.
    pub(crate) fn misplace_link_header(&mut self, offset: usize) {
        self.prefix_link_header(self.headroom().saturating_sub(offset));
    }

    /// `sum` covers all that follows the link-layer header.
    pub(crate) fn set_complete_checksum(&mut self, sum: u32) {
        // SAFETY: The packet is ours.
        unsafe { c::skb_set_csum_complete(self.0.raw(), sum) };
    }

    pub(crate) fn set_hash(&mut self, hash: u32, has_ports: bool) {
        // SAFETY: The packet is ours.
        unsafe { c::skb_set_hash(self.0.raw(), hash, has_ports) };
    }

    pub(crate) fn set_queue(&mut self, queue: usize) {
        // SAFETY: The packet is ours.
        unsafe { c::skb_record_rx_queue(self.0.raw(), queue as u16) };
    }

    pub(crate) fn stamp(&mut self) {
        // SAFETY: The packet is ours.
        unsafe { c::skb_hwtstamp_now(self.0.raw()) };
    }
}
