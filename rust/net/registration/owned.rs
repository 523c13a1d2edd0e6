// SPDX-License-Identifier: GPL-2.0

//! A device that stays registered for as long as its driver keeps a value.

use super::{
    Private,
    Unregistered, //
};
use crate::{
    ethtool::Ethtool,
    Device,
    Operations,
    Rtnl, //
};
use kernel::prelude::*;
use support::loan::Lender;

/// A registered `struct net_device`, which is unregistered and freed when this is dropped.
///
/// Creating and dropping it take RTNL. It holds a [`Device`] handle, so anything else that
/// unregisters the device waits for it: a device that `ip link del` can delete needs
/// [`Unregistered::register`] instead.
///
/// C header: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h)
pub struct Registration(Option<Device>);

impl Registration {
    /// Registers `device`, which from now on owns `driver`.
    pub fn new<T: Operations + Ethtool>(device: Unregistered<'_, T>, driver: T) -> Result<Self> {
        let (dev, driver) = (device.as_raw(), Lender::new(driver)?);
        let rtnl = Rtnl::lock();
        device.register(&rtnl, driver)?;
        // SAFETY: `dev` has just been registered with a `T`, and its `priv_destructor` cannot run
        // before RTNL is released.
        Ok(Self(Some(unsafe { Private::<T>::of(dev) }.device())))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // This gives up the handle before releasing RTNL waits for all handles.
        Device::unregister_many(&Rtnl::lock(), self.0.take().into_iter());
    }
}
