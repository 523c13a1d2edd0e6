// SPDX-License-Identifier: GPL-2.0

//! Letting a [lower](crate::lower) driver into a device.

use super::Unregistered;
use crate::{
    ethtool::Ethtool,
    lower::{
        self,
        Lower,
        Saved,
        Terms,
        TimeoutHandler, //
    },
    Operations, Rtnl,
};
use core::ptr;
use ffi_bindings as bindings;
use kernel::{
    prelude::*,
    sync::atomic::{
        atomic_store,
        Relaxed, //
    },
};

impl<T: Operations + Ethtool> Unregistered<'_, T> {
    /// Has `set_up` install a lower driver. The device must have been allocated with
    /// the room for that, and have its link if it is to have one.
    ///
    /// # Safety
    ///
    /// `terms` must be true. If `set_up` succeeds, it must have left a complete driver in
    /// the device that has no use for the first word of the private area.
    pub unsafe fn hand_over(
        &mut self,
        terms: Terms,
        set_up: impl FnOnce(*mut bindings::net_device) -> Result<TimeoutHandler>,
    ) -> Result<Lower> {
        let (dev, room) = (self.as_raw(), terms.room);
        let link = self.link_lower.as_ref().map(Lower::saved);
        let link_fits = self.holdings.link.is_none()
            || link.is_some_and(|link| link.terms.adapter == terms.adapter);
        // SAFETY: By the invariant only handles can get at the device, and they leave
        // these fields alone, but for reading the MTU. The holdings go before the device.
        unsafe {
            let queues = ((*dev).num_tx_queues, (*dev).num_rx_queues);
            let has_room =
                (*dev).priv_len >= room.private && queues == (room.tx_queues, room.rx_queues);
            if !has_room || !link_fits || self.is_spoilt || self.lower().is_some() {
                return Err(EINVAL);
            }
            let (mtu, ours) = ((*dev).mtu, ((*dev).netdev_ops, (*dev).ethtool_ops));
            ((*dev).real_num_tx_queues, (*dev).real_num_rx_queues) = queues;
            ((*dev).netdev_ops, (*dev).ethtool_ops) = (lower::BENEATH, ptr::null());
            let saved = Saved::new(dev, terms, link, set_up);
            let theirs = (*dev).ethtool_ops.as_ref();
            ((*dev).netdev_ops, (*dev).ethtool_ops) = ours;
            atomic_store(&raw mut (*dev).mtu, mtu, Relaxed);

            let mut saved = saved.inspect_err(|_| self.is_spoilt = true)?;
            (*dev).ethtool_ops = lower::wrap_ethtool::<T>(&mut saved, theirs);
            (*dev).netdev_ops = lower::Tables::<T>::DEVICE;
            (*dev).stat_ops = ptr::null();
            self.holdings.handles.lower.populate(saved);
        }
        room.remember();
        Lower::of(self.device()).ok_or(EINVAL)
    }

    pub(super) fn lower(&self) -> Option<&Saved> {
        self.holdings.handles.lower.as_ref()
    }

    /// Refuses a device with fewer receive queues than the link that it receives through.
    /// mlx5 would count a packet from one of the others in statistics that it never
    /// allocates. It gives a child at most 128, and keeps the parent's number meanwhile.
    pub(super) fn check_shared_queues(&self, _rtnl: &Rtnl) -> Result {
        let is_needed = self.lower().is_some_and(|it| it.terms.shares_queues);
        let Some(link) = self.holdings.link.as_ref().filter(|_| is_needed) else {
            return Ok(());
        };
        let (dev, link) = (self.as_raw(), link.as_raw());
        // SAFETY: The device is ours, and the link is held. mlx5 changes the number
        // of its queues only under RTNL.
        let suffices = unsafe { (*dev).real_num_rx_queues >= (*link).real_num_rx_queues };
        suffices.then_some(()).ok_or(ERANGE)
    }

    /// Some lower drivers take whatever has the link's index in the device's namespace
    /// for that link. Netlink's choice of namespace stands, or is refused with `EXDEV`.
    pub(super) fn keep_link_nearby(&self, rtnl: &Rtnl) -> Result {
        let is_needed = self.lower().is_some_and(|it| it.terms.needs_link_nearby);
        let Some(link) = self.holdings.link.as_ref().filter(|_| is_needed) else {
            return Ok(());
        };
        // SAFETY: The device is ours. The link is held, and while it is registered and
        // RTNL is held, its namespace lives.
        unsafe {
            if !crate::device::is_registered(link.as_raw(), rtnl) {
                return Err(ENODEV);
            }
            let wanted = bindings::dev_net(link.as_raw());
            if self.allocation.is_some() {
                bindings::dev_net_set(self.as_raw(), wanted);
            }
            (bindings::dev_net(self.as_raw()) == wanted)
                .then_some(())
                .ok_or(EXDEV)
        }
    }
}
