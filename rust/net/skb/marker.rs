// SPDX-License-Identifier: GPL-2.0

//! A packet that shows when a lower driver has done with it.

use core::ptr::NonNull;
use ffi_bindings as bindings;

/// A short `struct sk_buff` of zeros, to which this keeps a reference while a driver has another.
///
/// C header: [`include/linux/skbuff.h`](srctree/include/linux/skbuff.h)
///
/// # Invariants
///
/// This owns one reference to the `sk_buff`.
pub struct Marker(NonNull<bindings::sk_buff>);

// SAFETY: A packet's reference count is atomic, and it can be freed on any thread.
unsafe impl Send for Marker {}

impl Marker {
    /// Makes a packet of `len` bytes for transmit queue `queue`. Returns the driver's
    /// reference too. Does not sleep.
    pub fn new(len: u16, queue: usize) -> Option<(Self, *mut bindings::sk_buff)> {
        // SAFETY: The allocation has no preconditions, and nothing else knows the packet.
        unsafe {
            let skb = NonNull::new(bindings::alloc_zeroed_skb(len.into()))?;
            (*skb.as_ptr()).queue_mapping = queue as u16;
            Some((Self(skb), bindings::skb_get(skb.as_ptr())))
        }
    }

    /// Whether the driver has dropped its reference.
    pub fn is_back(&self) -> bool {
        // SAFETY: By the type invariants, the packet is valid.
        !unsafe { bindings::skb_shared(self.0.as_ptr()) }
    }
}

impl Drop for Marker {
    fn drop(&mut self) {
        // SAFETY: By the type invariants, this reference is ours. A budget of zero suits any
        // context.
        unsafe { bindings::napi_consume_skb(self.0.as_ptr(), 0) };
    }
}
