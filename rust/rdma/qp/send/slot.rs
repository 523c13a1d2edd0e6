// SPDX-License-Identifier: GPL-2.0

//! A slot of the send ring: one work request, and what must stay alive until it has completed.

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

/// The most SGEs in a send: one for the linear part, and one for each fragment.
pub(super) const MAX_SGES: usize = MAX_FRAGMENTS + 1;

/// The DMA mappings of a packet, as SGEs.
///
/// # Invariants
///
/// The first `mapped` SGEs are live mappings, and none of them is empty. The first maps the linear
/// part if `has_linear`, and the others map fragments.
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

    /// The SGEs that hold no mapping.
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
        // Some adapters read an SGE of length zero as one of 2 GiB.
        self.has_linear = !linear.is_empty();
        if self.has_linear {
            // SAFETY: These bytes are in the packet's linear part, and the packet stays until it is
            // unmapped.
            self.sges[0] = unsafe { mapper.map_bytes(linear) }.ok_or(ENOMEM)?;
            self.mapped = 1;
        }
        for fragment in skb.fragments().filter(|fragment| fragment.len != 0) {
            let mapped = self.spare().first_mut().and_then(|sge| {
                // SAFETY: The fragment is the packet's, and the packet stays until it is unmapped.
                *sge = unsafe { mapper.map_fragment(&fragment) }?;
                Some(())
            });
            if mapped.is_none() {
                // SAFETY: `mapper` made these mappings just now, and they were never posted.
                unsafe { self.unmap(mapper) };
                return Err(ENOMEM);
            }
            self.mapped = self.mapped.wrapping_add(1);
        }
        (self.mapped != 0).then_some(()).ok_or(EINVAL)
    }

    /// # Safety
    ///
    /// `mapper` must have made the mappings, and the adapter must have finished with them.
    #[inline]
    pub(super) unsafe fn unmap(&mut self, mapper: &Mapper) {
        let mut sges = self.mapped().iter();
        // SAFETY: By the type invariant each SGE is a live mapping, of the kind that it is unmapped
        // as. `mapper` made them, and the adapter has finished with them.
        unsafe {
            if let Some(linear) = self.has_linear.then(|| sges.next()).flatten() {
                mapper.unmap_bytes(linear);
            }
            sges.for_each(|sge| mapper.unmap_fragment(sge));
        }
        self.mapped = 0;
    }
}

/// The mappings of a packet that was segmented in software, which the sends of all its segments
/// use. The slot of the last segment owns it.
///
/// # Invariants
///
/// `header_sge` maps `_headers`.
pub(super) struct SegmentedPacket {
    pub(super) payload: Mappings,
    pub(super) header_sge: bindings::ib_sge,
    pub(super) _headers: KVec<u8>,
}

/// One send.
///
/// # Invariants
///
/// `mappings` and `segmented` map nothing but `skb`, and are empty without one.
#[derive(Default)]
pub(super) struct Slot {
    pub(super) request: bindings::ib_ud_wr,
    pub(super) skb: Option<SkBuff>,
    pub(super) segmented: Option<KBox<SegmentedPacket>>,
    /// The number of packets, and below it of bytes, that the send puts on the wire.
    pub(super) packets: u32,
    pub(super) bytes: u32,
    /// Whether this is a later segment of the previous send's packet. The previous send then reads
    /// memory that this slot or a later one owns.
    pub(super) continues: bool,
    /// The AH that the sends before this one used, if this one uses another. A run of sends to one
    /// destination thus costs a single reference.
    pub(super) previous_ah: Option<AddressHandle>,
    pub(super) mappings: Mappings,
}

impl Slot {
    /// Unmaps the packet, and takes it out.
    ///
    /// # Safety
    ///
    /// `mapper` must be the ring's. The adapter must have finished with this send and with the
    /// earlier segments of its packet, or never have been given them.
    #[inline]
    pub(super) unsafe fn unmap(&mut self, mapper: &Mapper) -> Option<SkBuff> {
        let skb = self.skb.take()?;
        // SAFETY: The ring's mapper made these mappings, and the adapter uses none of the sends
        // that name them. `map_bytes` made `header_sge`.
        unsafe {
            self.mappings.unmap(mapper);
            if let Some(mut segmented) = self.segmented.take() {
                segmented.payload.unmap(mapper);
                mapper.unmap_bytes(&segmented.header_sge);
            }
        }
        Some(skb)
    }

    /// Leaks the packet, still mapped, as the adapter may yet read it.
    pub(super) fn abandon(&mut self) {
        self.mappings = Mappings::default();
        core::mem::forget(self.segmented.take());
        if let Some(skb) = self.skb.take() {
            skb.abandon();
        }
    }
}
