// SPDX-License-Identifier: GPL-2.0

//! One send, and what must stay until it has completed.

use crate::{
    dma::Mapper,
    AddressHandle, //
};
use ffi_bindings as bindings;
use kernel::prelude::*;
use net::{
    skb::MAX_FRAGMENTS,
    SkBuff, //
};

/// The most gather entries in a send.
pub(super) const MAX_ENTRIES: usize = MAX_FRAGMENTS + 1;

/// A packet's bytes, as the adapter reaches them.
///
/// # Invariants
///
/// The first `mapped` entries are live mappings, none of no bytes: of the linear
/// part first if `has_linear`, and then of fragments.
#[derive(Default)]
pub(super) struct Mappings {
    mapped: usize,
    has_linear: bool,
    entries: [bindings::ib_sge; MAX_ENTRIES],
}

impl Mappings {
    #[inline]
    pub(super) fn mapped(&self) -> &[bindings::ib_sge] {
        self.entries.get(..self.mapped).unwrap_or_default()
    }

    /// The entries that map nothing.
    #[inline]
    pub(super) fn spare(&mut self) -> &mut [bindings::ib_sge] {
        self.entries.get_mut(self.mapped..).unwrap_or_default()
    }

    /// Maps `skb` from byte `skip` of its linear part on. Nothing stays mapped on failure.
    ///
    /// # Safety
    ///
    /// Nothing may be mapped yet. The packet must stay until it is unmapped.
    #[inline]
    pub(super) unsafe fn map(&mut self, mapper: &Mapper, skb: &SkBuff, skip: usize) -> Result {
        let linear = skb.linear().get(skip..).ok_or(EINVAL)?;
        // Some adapters read an entry of no bytes as one of 2 GiB.
        self.has_linear = !linear.is_empty();
        if self.has_linear {
            // SAFETY: The caller keeps the packet.
            self.entries[0] = unsafe { mapper.map_bytes(linear) }.ok_or(ENOMEM)?;
            self.mapped = 1;
        }
        for fragment in skb.fragments().filter(|fragment| fragment.len != 0) {
            let mapped = self.spare().first_mut().and_then(|entry| {
                // SAFETY: As above.
                *entry = unsafe { mapper.map_fragment(&fragment) }?;
                Some(())
            });
            if mapped.is_none() {
                // SAFETY: These were mapped just now, and never posted.
                unsafe { self.unmap(mapper) };
                return Err(ENOMEM);
            }
            self.mapped = self.mapped.wrapping_add(1);
        }
        (self.mapped != 0).then_some(()).ok_or(EINVAL)
    }

    /// # Safety
    ///
    /// `mapper` must have made the mappings, and the adapter have done with them.
    #[inline]
    pub(super) unsafe fn unmap(&mut self, mapper: &Mapper) {
        let mut entries = self.mapped().iter();
        // SAFETY: By the invariant each is unmapped as it was mapped.
        unsafe {
            if let Some(linear) = self.has_linear.then(|| entries.next()).flatten() {
                mapper.unmap_bytes(linear);
            }
            entries.for_each(|entry| mapper.unmap_fragment(entry));
        }
        self.mapped = 0;
    }
}

/// What the datagrams that a packet was cut into share. The last of them has it.
///
/// # Invariants
///
/// `header_entry` maps `_headers`.
pub(super) struct Train {
    pub(super) payload: Mappings,
    pub(super) header_entry: bindings::ib_sge,
    pub(super) _headers: KVec<u8>,
}

/// # Invariants
///
/// `mappings` and `train` map nothing but `skb`, and are empty without one.
#[derive(Default)]
pub(super) struct Slot {
    pub(super) request: bindings::ib_ud_wr,
    pub(super) skb: Option<SkBuff>,
    pub(super) train: Option<KBox<Train>>,
    /// What the send puts on the wire.
    pub(super) packets: u32,
    pub(super) bytes: u32,
    /// The send before this one reads memory that this or a later one holds.
    pub(super) continues: bool,
    /// The handle that the sends before this one used, if it was another. Thus
    /// a run of sends to one place costs one reference.
    pub(super) retired: Option<AddressHandle>,
    pub(super) mappings: Mappings,
}

impl Slot {
    /// Unmaps the packet, and takes it out.
    ///
    /// # Safety
    ///
    /// `mapper` must be the ring's. The adapter must have done with this send and
    /// those that it continues, or never have had them.
    #[inline]
    pub(super) unsafe fn unload(&mut self, mapper: &Mapper) -> Option<SkBuff> {
        let skb = self.skb.take()?;
        // SAFETY: The caller vouches for it.
        unsafe {
            self.mappings.unmap(mapper);
            if let Some(mut train) = self.train.take() {
                train.payload.unmap(mapper);
                mapper.unmap_bytes(&train.header_entry);
            }
        }
        Some(skb)
    }

    /// Leaks the packet, still mapped.
    pub(super) fn abandon(&mut self) {
        self.mappings = Mappings::default();
        core::mem::forget(self.train.take());
        if let Some(skb) = self.skb.take() {
            skb.abandon();
        }
    }
}
