// SPDX-License-Identifier: GPL-2.0

//! A queue of packets that needs no memory of its own.

use super::SkBuff;
use core::{
    mem,
    ptr, //
};
use ffi_bindings as bindings;

/// A list of `struct sk_buff`, in the order they were added. Unlike `struct sk_buff_head`, it can
/// be moved and has no lock.
///
/// C header: [`include/linux/skbuff.h`](srctree/include/linux/skbuff.h)
///
/// # Invariants
///
/// This owns `len` packets, linked through `next` from `first` to `last`. Both
/// are null if there are none. Each was an [`SkBuff`].
pub struct Fifo {
    first: *mut bindings::sk_buff,
    last: *mut bindings::sk_buff,
    len: usize,
    true_size: usize,
}

// SAFETY: A `Fifo` owns only packets, which are `Send`.
unsafe impl Send for Fifo {}

/// # Safety
///
/// `skb` must be valid.
#[inline]
pub(super) unsafe fn next(skb: *mut bindings::sk_buff) -> *mut *mut bindings::sk_buff {
    // SAFETY: By the safety requirements, `skb` is valid.
    unsafe { &raw mut (*skb).__bindgen_anon_1.__bindgen_anon_1.next }
}

impl Fifo {
    /// The number of packets.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no packets.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The memory that the packets take up.
    pub fn true_size(&self) -> usize {
        self.true_size
    }

    /// The transmit queue that the stack chose for the newest packet.
    pub fn last_queue(&self) -> Option<usize> {
        // SAFETY: By the type invariants, `last` is null or a packet of ours.
        unsafe { self.last.as_ref() }.map(|skb| skb.queue_mapping.into())
    }

    /// Adds a packet at the end.
    pub fn push(&mut self, skb: SkBuff) {
        let true_size = skb.true_size();
        let raw = skb.into_raw();
        // SAFETY: We own the packet, and it is on no other list.
        unsafe { *next(raw) = ptr::null_mut() };
        self.append(Self {
            first: raw,
            last: raw,
            len: 1,
            true_size,
        });
    }

    /// Adds a packet ahead of all others.
    pub fn push_front(&mut self, skb: SkBuff) {
        let others = mem::take(self);
        self.push(skb);
        self.append(others);
    }

    /// Takes out the packets that are `wanted`, and keeps the order of all.
    pub fn extract(&mut self, wanted: impl Fn(&SkBuff) -> bool) -> Self {
        let (mut packets, mut taken) = (mem::take(self), Self::default());
        while let Some(skb) = packets.pop() {
            match wanted(&skb) {
                true => taken.push(skb),
                false => self.push(skb),
            }
        }
        taken
    }

    /// Adds all of `other` at the end.
    pub fn append(&mut self, other: Self) {
        if other.is_empty() {
            return;
        }
        let other = mem::ManuallyDrop::new(other);
        if self.is_empty() {
            self.first = other.first;
        } else {
            // SAFETY: By the type invariants, `last` is a packet of ours.
            unsafe { *next(self.last) = other.first };
        }
        self.last = other.last;
        self.len += other.len;
        self.true_size += other.true_size;
    }

    /// Calls [`SkBuff::unblock_socket`] on each packet.
    pub fn unblock_sockets(&mut self) {
        let mut packets = mem::take(self);
        while let Some(mut skb) = packets.pop() {
            skb.unblock_socket();
            self.push(skb);
        }
    }

    /// Takes the oldest packet.
    pub fn pop(&mut self) -> Option<SkBuff> {
        self.len = self.len.checked_sub(1)?;
        let raw = self.first;
        // SAFETY: By the type invariants, `first` is a packet of ours. Once unlinked it is as it
        // was when it was added.
        let skb = unsafe {
            self.first = next(raw).replace(ptr::null_mut());
            SkBuff::from_raw(raw)
        };
        if self.first.is_null() {
            self.last = ptr::null_mut();
        }
        self.true_size = self.true_size.saturating_sub(skb.true_size());
        Some(skb)
    }
}

impl Default for Fifo {
    fn default() -> Self {
        Self {
            first: ptr::null_mut(),
            last: ptr::null_mut(),
            len: 0,
            true_size: 0,
        }
    }
}

impl Drop for Fifo {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}
