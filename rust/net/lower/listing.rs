// SPDX-License-Identifier: GPL-2.0

//! Keeping a stacked device out of its link's receive path until it has been opened, and
//! initializing a device again after an open has failed.
//!
//! mlx5 receives for a child on the parent's queues, and finds the child in a table.
//! It counts the packet in statistics that the child's first `ndo_open` allocates, but
//! that open lets packets in before it has done so. They are dropped safely only if the
//! table lacks the child.
//!
//! The child's own `ndo_init` cannot enter it there again, since that looks the parent up in the
//! child's present namespace. The parent's does no more than to enter the device that it is given,
//! and is what the child's ends with. So the parent's `ndo_init` serves for parent and child.

use super::{
    DevicePointer,
    Saved, //
};
use crate::Rtnl;
use core::cell::Cell;
use ffi_bindings as bindings;
use kernel::prelude::*;

/// A device's entry in the table of a lower driver that
/// [has one](super::LowerConfig::shares_queues).
///
/// # Invariants
///
/// `ops` are the lower driver's for a device without a link. The cells are used only
/// under RTNL.
pub(super) struct Listing {
    ops: *const bindings::net_device_ops,
    /// A packet that the table led to the device would find no statistics.
    is_unprepared: Cell<bool>,
    is_listed: Cell<bool>,
}

impl Listing {
    /// `own` are the lower driver's operations for this device, which is stacked on `link`.
    pub(super) fn new(own: *const bindings::net_device_ops, link: Option<&Self>) -> Self {
        Self {
            ops: link.map_or(own, |link| link.ops),
            is_unprepared: Cell::new(link.is_some()),
            is_listed: Cell::new(true),
        }
    }

    /// # Safety
    ///
    /// `dev` must be the device of this entry, and be initialized and closed.
    unsafe fn remove(&self, dev: DevicePointer, _rtnl: &Rtnl) {
        // SAFETY: The table is static in the lower driver's module, which `config.keeper` keeps
        // loaded. As `shares_queues` is set, its `ndo_uninit` takes any closed device of the
        // adapter.
        unsafe { (*self.ops).ndo_uninit.map(|uninit| uninit(dev)) };
        self.is_listed.set(false);
    }

    /// # Safety
    ///
    /// `dev` must be the device of this entry, and be initialized and not listed.
    unsafe fn enter(&self, dev: DevicePointer, _rtnl: &Rtnl) {
        // SAFETY: The table is static in the lower driver's module, which `config.keeper` keeps
        // loaded. As `shares_queues` is set, its `ndo_init` takes any device of the adapter that
        // is not listed, and reports no failure.
        unsafe { (*self.ops).ndo_init.map(|init| init(dev)) };
        self.is_listed.set(true);
    }
}

impl Saved {
    /// Calls `open`, with the device unlisted if no open of it has succeeded yet. After a
    /// failure the device can be opened again.
    ///
    /// # Safety
    ///
    /// The lower driver must be initialized and closed, and `open` call its `ndo_open`.
    pub(super) unsafe fn guard_open(&self, rtnl: &Rtnl, open: impl FnOnce() -> Result) -> Result {
        let Some(listing) = &self.listing else {
            return open();
        };
        if listing.is_unprepared.get() && listing.is_listed.get() {
            // SAFETY: The entry is this device's, which by the safety requirements is initialized
            // and closed.
            unsafe { listing.remove(self.dev, rtnl) };
        }
        let result = open();
        match result {
            Ok(()) => listing.is_unprepared.set(false),
            // After a refused transition mlx5 leaves its QP in ERR, where every open fails. Only
            // its `ndo_uninit` resets that.
            // SAFETY: The entry is this device's, which is initialized and still closed.
            Err(_) => unsafe { listing.remove(self.dev, rtnl) },
        }
        // What a failed first open let in may still be in the link's queues.
        if !listing.is_unprepared.get() && !listing.is_listed.get() {
            // SAFETY: The entry is this device's, which is initialized and not listed.
            unsafe { listing.enter(self.dev, rtnl) };
        }
        result
    }
}
