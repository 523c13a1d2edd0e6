// SPDX-License-Identifier: GPL-2.0

//! Promising the lower driver a further packet only if one will come.
//!
//! A driver that has been promised more does not ring its doorbell. If the last packet
//! of a batch were then held or dropped, the others would stay in the ring. The stack
//! checks all packets of a batch before it sends the first, so such a gap can be seen
//! coming. Only a race hides it: a route that goes meanwhile, or a sender that passes the
//! qdisc by. The packets in the ring then leave with the queue's next one.
//!
//! The first packet needs no check: if it does not pass, nothing has been promised, and
//! nothing will be. If it does, so do those with its link header that are no longer.

use crate::{
    queue::Transmitting,
    skb::offload::Bounds, //
};
use ffi_bindings as bindings;
use kernel::sync::atomic::Atomic;
use support::once::Once;

/// The link header of a packet, in words, which are compared without a call.
type Header = [usize; 3];

#[inline]
fn header(linear: &[u8]) -> Option<Header> {
    let bytes: &[u8; size_of::<Header>()] = linear.first_chunk()?;
    Some(zerocopy::transmute!(*bytes))
}

/// What is known of one queue's batch. These are hints, and need no ordering.
pub(super) struct BatchWatch {
    /// The batch may have a gap.
    has_gap: Atomic<usize>,
    /// Any batch may be cut short.
    is_forbidden: Atomic<usize>,
    /// A packet with `header` and up to this length makes no gap. Zero between batches.
    known_len: Atomic<usize>,
    header: [Atomic<usize>; 3],
}

impl BatchWatch {
    pub(super) const fn new() -> Self {
        Self {
            has_gap: Atomic::new(0),
            is_forbidden: Atomic::new(0),
            known_len: Atomic::new(0),
            header: [const { Atomic::new(0) }; 3],
        }
    }

    pub(super) fn forbid(&self, is_forbidden: bool) {
        self.is_forbidden.write_once(is_forbidden.into());
    }

    #[inline]
    fn remember(&self, header: Header, len: usize) {
        (self.header.iter().zip(header)).for_each(|(known, word)| known.write_once(word));
        self.known_len.write_once(len);
    }

    /// Notes a packet of the next batch, which starts with `linear` and whose longest frame
    /// is within `len`. Returns whether it can do without a [check](Self::check).
    #[inline]
    pub(super) fn admits(&self, linear: &[u8], len: Bounds) -> bool {
        let (Some(header), known_len) = (header(linear), self.known_len.read_once()) else {
            return false;
        };
        if known_len == 0 {
            self.remember(header, len.least);
            return true;
        }
        let mut pairs = self.header.iter().zip(header);
        len.most <= known_len && pairs.all(|(known, word)| known.read_once() == word)
    }

    /// Notes a packet that was not [admitted](Self::admits).
    pub(super) fn check(&self, linear: &[u8], len: usize, will_pass: bool) {
        match header(linear).filter(|_| will_pass) {
            Some(header) => self.remember(header, len),
            None => self.has_gap.write_once(1),
        }
    }

    #[inline]
    fn end(&self) {
        self.has_gap.write_once(0);
        self.known_len.write_once(0);
    }

    /// For a packet that passes. Takes back the stack's promise of another, unless that
    /// is sure to pass too.
    #[inline(always)]
    pub(super) fn mind_gap(&self, context: &Transmitting) {
        if !context.more_to_come() {
            self.end();
        } else if self.has_gap.read_once() | self.is_forbidden.read_once() != 0
            || self.known_len.read_once() == 0
        {
            // SAFETY: Bottom halves are off, and the core sets this for each packet.
            unsafe { bindings::netdev_xmit_set_more(false) };
        }
    }

    /// Promises nothing in the next batch. A send from outside the stack has wiped what
    /// was known of it, if the stack was preparing it meanwhile.
    pub(super) fn distrust(&self) {
        self.has_gap.write_once(1);
    }

    /// For a packet that does not pass.
    #[inline]
    pub(super) fn note_gap(&self, context: &Transmitting) {
        match context.more_to_come() {
            true => self.has_gap.write_once(1),
            false => self.end(),
        }
    }
}
