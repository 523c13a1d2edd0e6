// SPDX-License-Identifier: GPL-2.0

//! Promising the lower driver a further packet only if one will come.
//!
//! A driver that has been promised more does not ring its doorbell. If the last packet
//! of a batch were then held or dropped, the others would stay in the ring. The stack
//! checks all packets of a batch before it sends the first, and works on one batch of a
//! queue at a time. So such a gap can be seen coming.

use crate::queue::Transmitting;
use core::cell::UnsafeCell;
use ffi_bindings as bindings;

/// How many packets without a successor it takes for a queue to count as unbatched.
const WATCH: u64 = 64;

/// The link header of a packet, as far as it is compared.
type Header = [u64; 3];

/// A word that is read and written once, as by `READ_ONCE`. The `kernel` crate's atomics
/// cost a call each, and these are all hints.
#[derive(Default)]
struct Word(UnsafeCell<u64>);

// SAFETY: In the kernel's memory model, volatile accesses of an aligned word are atomic.
unsafe impl Sync for Word {}

impl Word {
    #[inline]
    fn get(&self) -> u64 {
        // SAFETY: The word is valid, and only ever accessed like this.
        unsafe { self.0.get().read_volatile() }
    }

    #[inline]
    fn set(&self, value: u64) {
        // SAFETY: As in `get`.
        unsafe { self.0.get().write_volatile(value) };
    }
}

/// What is known of one queue's batch.
#[derive(Default)]
pub(super) struct BatchWatch {
    /// What is left of [`WATCH`]. Packets are checked only while some is.
    watch: Word,
    /// The batch may have a gap.
    has_gap: Word,
    /// Any batch may be cut short.
    is_forbidden: Word,
    /// In this batch, a packet with `header` and of this length will pass.
    passing_len: Word,
    header: [Word; 3],
}

impl BatchWatch {
    pub(super) fn forbid(&self, is_forbidden: bool) {
        self.is_forbidden.set(is_forbidden.into());
    }

    /// Looks at a packet of the next batch, whose link header is in `linear`. `len` is its
    /// length, unless it stands for several.
    #[inline]
    pub(super) fn check(
        &self,
        linear: &[u8],
        len: Option<usize>,
        will_pass: impl FnOnce() -> bool,
    ) {
        if self.watch.get() == 0 {
            return;
        }
        let Some(header) = linear.first_chunk::<{ size_of::<Header>() }>() else {
            return self.has_gap.set(1);
        };
        let (header, len): (Header, _) = (
            zerocopy::transmute!(*header),
            len.unwrap_or(usize::MAX) as u64,
        );
        let pairs = || self.header.iter().zip(header);
        if len <= self.passing_len.get() && pairs().all(|(known, word)| known.get() == word) {
            return;
        }
        if will_pass() {
            pairs().for_each(|(known, word)| known.set(word));
            self.passing_len.set(len);
        } else {
            self.has_gap.set(1);
        }
    }

    /// Takes back the stack's promise of another packet, unless that is sure to pass.
    #[inline]
    pub(super) fn mind_gap(&self, context: &Transmitting) {
        let watch = self.watch.get();
        if !context.more_to_come() {
            self.watch.set(watch.saturating_sub(1));
            self.has_gap.set(0);
            return self.passing_len.set(0);
        }
        self.watch.set(WATCH);
        if watch == 0 {
            self.has_gap.set(1);
        }
        if self.has_gap.get() | self.is_forbidden.get() != 0 {
            // SAFETY: Bottom halves are off, and the core sets this for each packet.
            unsafe { bindings::netdev_xmit_set_more(false) };
        }
    }
}
