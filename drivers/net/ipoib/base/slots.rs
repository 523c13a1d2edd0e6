// SPDX-License-Identifier: GPL-2.0

//! Sets of small numbers that any context can change without a lock or an allocation.

use kernel::{
    prelude::*,
    sync::atomic::{
        Acquire,
        Atomic,
        Full,
        Relaxed, //
    },
};

/// The index of a connection in its interface, or of an interface in its port.
pub(crate) type Slot = usize;

const BITS: usize = u64::BITS as usize;

/// An atomic bitmap of slots.
pub(crate) struct SlotSet {
    words: KVVec<Atomic<u64>>,
    /// How many words have ever been used. Low slots are handed out first, so
    /// that few of them make a short search.
    extent: Atomic<usize>,
}

impl SlotSet {
    /// Makes an empty set with room for at least the slots below `count`.
    pub(crate) fn new(count: usize) -> Result<Self> {
        let mut words = KVVec::with_capacity(count.div_ceil(BITS), GFP_KERNEL)?;
        for _ in 0..count.div_ceil(BITS) {
            words.push(Atomic::new(0), GFP_KERNEL)?;
        }
        Ok(Self {
            words,
            extent: Atomic::new(0),
        })
    }

    /// Inserts or removes `slot`, and returns whether it was in the set. Whoever removes a slot
    /// sees what was done before it was inserted.
    #[inline]
    fn set(&self, slot: Slot, present: bool) -> bool {
        let Some(word) = self.words.get(slot / BITS) else {
            return false;
        };
        let bit = 1 << (slot % BITS);
        let mut seen = word.load(Relaxed);
        loop {
            let new = if present { seen | bit } else { seen & !bit };
            match word.cmpxchg(seen, new, Full) {
                Ok(_) => return seen & bit != 0,
                Err(found) => seen = found,
            }
        }
    }

    /// Inserts `slot`, and returns whether it is new to the set.
    #[inline]
    pub(crate) fn insert(&self, slot: Slot) -> bool {
        let needed = slot / BITS + 1;
        let mut extent = self.extent.load(Relaxed);
        while extent < needed {
            extent = self
                .extent
                .cmpxchg(extent, needed, Full)
                .unwrap_or_else(|found| found);
        }
        !self.set(slot, true)
    }

    /// Removes `slot`, and returns whether it was in the set.
    pub(crate) fn remove(&self, slot: Slot) -> bool {
        self.set(slot, false)
    }

    pub(crate) fn contains(&self, slot: Slot) -> bool {
        (self.words.get(slot / BITS)).is_some_and(|it| it.load(Acquire) & (1 << (slot % BITS)) != 0)
    }

    /// The lowest slot in the set that is not below `from`.
    #[inline]
    pub(crate) fn first_from(&self, from: Slot) -> Option<Slot> {
        let used = self.words.get(from / BITS..self.extent.load(Relaxed))?;
        let mut mask = u64::MAX << (from % BITS);
        (from / BITS..).zip(used).find_map(|(index, word)| {
            let bits = word.load(Relaxed) & core::mem::replace(&mut mask, u64::MAX);
            (bits != 0).then(|| index * BITS + bits.trailing_zeros() as usize)
        })
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.first_from(0).is_none()
    }

    /// Removes the first slot from `cursor` on, and moves `cursor` past it, for round-robin service.
    #[inline]
    pub(crate) fn take(&self, cursor: &mut Slot) -> Option<Slot> {
        let slot = self.first_from(*cursor).or_else(|| self.first_from(0))?;
        self.remove(slot);
        *cursor = slot + 1;
        Some(slot)
    }

    /// Inserts the lowest slot that is not in the set.
    pub(crate) fn claim(&self) -> Option<Slot> {
        loop {
            let slot = (0..).zip(&self.words).find_map(|(index, word)| {
                let taken = word.load(Relaxed).trailing_ones() as usize;
                (taken < BITS).then_some(index * BITS + taken)
            })?;
            if self.insert(slot) {
                return Some(slot);
            }
        }
    }
}
