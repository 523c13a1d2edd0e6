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
pub(super) const MAX_SGES: usize = MAX_FRAGMENTS + 1;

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
    sges: [bindings::ib_sge; MAX_SGES],
}

impl Mappings {
    #[inline]
    pub(super) fn mapped(&self) -> &[bindings::ib_sge] {
        self.sges.get(..self.mapped).unwrap_or_default()
    }

    /// The entries that map nothing.
    #[inline]
    pub(super) fn spare(&mut self) -> &mut [bindings::ib_sge] {
        self.sges.get_mut(self.mapped..).unwrap_or_default()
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
            self.sges[0] = unsafe { mapper.map_bytes(linear) }.ok_or(ENOMEM)?;
            self.mapped = 1;
        }
        for fragment in skb.fragments().filter(|fragment| fragment.len != 0) {
            let mapped = self.spare().first_mut().and_then(|sge| {
                // SAFETY: As above.
                *sge = unsafe { mapper.map_fragment(&fragment) }?;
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
        let mut sges = self.mapped().iter();
        // SAFETY: By the invariant each is unmapped as it was mapped.
        unsafe {
            if let Some(linear) = self.has_linear.then(|| sges.next()).flatten() {
                mapper.unmap_bytes(linear);
            }
            sges.for_each(|sge| mapper.unmap_fragment(sge));
        }
        self.mapped = 0;
    }
}

/// What the datagrams that a packet was cut into share. The last of them has it.
///
/// # Invariants
///
/// `header_sge` maps `_headers`.
pub(super) struct SegmentedPacket {
    pub(super) payload: Mappings,
    pub(super) header_sge: bindings::ib_sge,
    pub(super) _headers: KVec<u8>,
}

/// # Invariants
///
/// `mappings` and `segmented` map nothing but `skb`, and are empty without one.
#[derive(Default)]
pub(super) struct Slot {
    pub(super) request: bindings::ib_ud_wr,
    pub(super) skb: Option<SkBuff>,
    pub(super) segmented: Option<KBox<SegmentedPacket>>,
    /// What the send puts on the wire.
    pub(super) packets: u32,
    pub(super) bytes: u32,
    /// The send before this one reads memory that this or a later one holds.
    pub(super) continues: bool,
    /// The handle that the sends before this one used, if it was another. Thus
    /// a run of sends to one place costs one reference.
    pub(super) previous_ah: Option<AddressHandle>,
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
    pub(super) unsafe fn unmap(&mut self, mapper: &Mapper) -> Option<SkBuff> {
        let skb = self.skb.take()?;
        // SAFETY: The caller vouches for it.
        unsafe {
            self.mappings.unmap(mapper);
            if let Some(mut segmented) = self.segmented.take() {
                segmented.payload.unmap(mapper);
                mapper.unmap_bytes(&segmented.header_sge);
            }
        }
        Some(skb)
    }

    /// Leaks the packet, still mapped.
    pub(super) fn abandon(&mut self) {
        self.mappings = Mappings::default();
        core::mem::forget(self.segmented.take());
        if let Some(skb) = self.skb.take() {
            skb.abandon();
        }
    }
}
