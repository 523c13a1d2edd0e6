// SPDX-License-Identifier: GPL-2.0

//! Letting a [lower](crate::lower) driver into a device.

use super::{
    ethtool,
    tables,
    Lower,
    LowerConfig,
    Saved,
    Tables,
    TimeoutHandler,
    UpperDriver, //
};
use crate::{
    device::is_registered,
    extension::Extension,
    AllocSize,
    DeviceRef,
    Rtnl,
    Unregistered, //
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

impl<T: UpperDriver> Unregistered<'_, T> {
    /// Has `set_up` install a lower driver. The device must have been allocated with the size that
    /// `config` names, and have its link if it is to have one.
    ///
    /// # Safety
    ///
    /// `config` must describe the lower driver truly. If `set_up` succeeds, it must have left a
    /// complete driver in the device that has no use for the first word of the private area.
    pub unsafe fn hand_over(
        &mut self,
        config: LowerConfig,
        set_up: impl FnOnce(*mut bindings::net_device) -> Result<TimeoutHandler>,
    ) -> Result<Lower> {
        let (dev, size) = (self.as_raw(), config.size);
        let link = self.extended_link.clone().and_then(Lower::of);
        let link = link.as_ref().map(Lower::saved);
        let link_fits = self.holdings.link.is_none()
            || link.is_some_and(|link| link.config.adapter == config.adapter);
        // SAFETY: By the type invariants, only handles can get at the device, and they leave these
        // fields alone, but for reading the MTU. The holdings go before the device.
        unsafe {
            let queues = ((*dev).num_tx_queues, (*dev).num_rx_queues);
            let has_room =
                (*dev).priv_len >= size.private && queues == (size.tx_queues, size.rx_queues);
            if !has_room || !link_fits || self.is_spoilt || self.holdings.extension().is_some() {
                return Err(EINVAL);
            }
            let (mtu, ours) = ((*dev).mtu, ((*dev).netdev_ops, (*dev).ethtool_ops));
            ((*dev).real_num_tx_queues, (*dev).real_num_rx_queues) = queues;
            ((*dev).netdev_ops, (*dev).ethtool_ops) = (tables::BENEATH, ptr::null());
            // The box comes first, so that nothing can fail once `set_up` has succeeded.
            let saved = KBox::<Saved>::new_uninit(GFP_KERNEL)
                .map_err(Error::from)
                .and_then(|memory| Ok(KBox::write(memory, Saved::new(dev, config, link, set_up)?)));
            let theirs = (*dev).ethtool_ops.as_ref();
            ((*dev).netdev_ops, (*dev).ethtool_ops) = ours;
            atomic_store(&raw mut (*dev).mtu, mtu, Relaxed);

            let mut saved = saved.inspect_err(|_| self.is_spoilt = true)?;
            (*dev).ethtool_ops = ethtool::wrap::<T>(&mut saved, theirs);
            (*dev).netdev_ops = Tables::<T>::DEVICE;
            self.sriov_ops = Tables::<T>::DEVICE_WITH_FUNCTIONS;
            (*dev).stat_ops = ptr::null();
            self.holdings.handles.extension.populate(saved);
        }
        size.remember();
        Lower::of(self.device()).ok_or(EINVAL)
    }
}

impl Extension for Saved {
    fn alloc_size(&self) -> AllocSize {
        self.config.size
    }

    unsafe fn check_link(&self, rtnl: &Rtnl, link: &DeviceRef, may_move: bool) -> Result {
        let (dev, link) = (self.dev, link.as_raw());

        // Some lower drivers take whatever has the link's ifindex in the device's namespace
        // for the link. A namespace that netlink chose stands, or is refused with `EXDEV`.
        if self.config.needs_link_nearby {
            // SAFETY: `dev` is unregistered, and only this thread configures it. `link` is
            // referenced, and its namespace lives while it is registered and RTNL is held.
            unsafe {
                if !is_registered(link, rtnl) {
                    return Err(ENODEV);
                }
                let wanted = bindings::dev_net(link);
                if may_move {
                    bindings::dev_net_set(dev, wanted);
                }
                if bindings::dev_net(dev) != wanted {
                    return Err(EXDEV);
                }
            }
        }

        // A device needs as many RX queues as the link that it receives through. mlx5 would
        // count a packet from any further queue in statistics that it never allocates. It gives
        // a child at most 128 queues, and keeps the parent's number while the child exists.
        // SAFETY: Both devices are allocated. mlx5 changes its number of queues only under RTNL.
        let has_enough = unsafe { (*dev).real_num_rx_queues >= (*link).real_num_rx_queues };
        (has_enough || !self.config.shares_queues)
            .then_some(())
            .ok_or(ERANGE)
    }
}
