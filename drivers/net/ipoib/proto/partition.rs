// SPDX-License-Identifier: GPL-2.0

//! A copy of a port's P_Key table, and when to read that from the adapter again.
//!
//! The RDMA core's copy follows only the event for a changed table, which mlx5 drops
//! while it probes. Reading takes a firmware command for each entry, so all interfaces of
//! a port share this copy, and it is read only after some sign of a change.

use crate::{
    address::Pkey,
    port::Phase, //
};
use core::ops::DerefMut;

/// What a subnet manager that has set a port up anew is likely to have changed.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct PortSetup {
    /// The state of the link.
    pub phase: Phase,
    /// The port's LID.
    pub lid: u32,
    /// The subnet manager's LID.
    pub sm_lid: u32,
}

/// A copy of a P_Key table, in storage `S`. Each `query` asks the adapter for the entry at an
/// index.
pub struct PkeyTable<S> {
    entries: S,
    /// How the port was set up when all entries were read, unless they are stale.
    read_with: Option<PortSetup>,
}

impl<S: DerefMut<Target = [u16]>> PkeyTable<S> {
    /// Makes a stale copy in `entries`, which is as long as the port's table.
    pub fn new(entries: S) -> Self {
        Self {
            entries,
            read_with: None,
        }
    }

    /// Has the table read again when it is next searched.
    pub fn mark_stale(&mut self) {
        self.read_with = None;
    }

    /// Marks the table stale, unless one query shows that `pkey` is still at its best index.
    pub fn confirm<E>(&mut self, pkey: Pkey, query: impl FnOnce(u16) -> Result<u16, E>) {
        let full = pkey.full_member().get();
        let entry = self.position(full).and_then(|index| query(index).ok());
        if entry != Some(full) {
            self.mark_stale();
        }
    }

    /// Reads the table if it is stale, or the port has been set up anew. Returns whether an entry
    /// has changed.
    pub fn update<E>(
        &mut self,
        setup: PortSetup,
        mut query: impl FnMut(u16) -> Result<u16, E>,
    ) -> Result<bool, E> {
        let mut has_changed = false;
        if self.read_with != Some(setup) {
            self.mark_stale();
            for (index, entry) in (0..=u16::MAX).zip(self.entries.iter_mut()) {
                let value = query(index)?;
                has_changed |= core::mem::replace(entry, value) != value;
            }
            self.read_with = Some(setup);
        }
        Ok(has_changed)
    }

    /// The index of the partition of `pkey`: of its full member's key if the table has
    /// that, and else of its limited member's.
    pub fn find<E>(
        &mut self,
        pkey: Pkey,
        setup: PortSetup,
        query: impl FnMut(u16) -> Result<u16, E>,
    ) -> Result<Option<u16>, E> {
        self.update(setup, query)?;
        let keys = [pkey.full_member(), pkey.limited_member()];
        Ok(keys.into_iter().find_map(|key| self.position(key.get())))
    }

    fn position(&self, value: u16) -> Option<u16> {
        let index = self.entries.iter().position(|&entry| entry == value)?;
        index.try_into().ok()
    }
}
