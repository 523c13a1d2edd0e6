// SPDX-License-Identifier: GPL-2.0

//! The one hook through which another driver comes to own the queues of a device.

use crate::{
    AllocSize,
    DeviceRef,
    Rtnl, //
};
use kernel::prelude::*;

/// The state of another driver that shares a `struct net_device` and owns its queues.
///
/// It is dropped after the last handle to the device, and before the device is freed.
pub(crate) trait Extension: Send + Sync {
    /// Returns the size that a device needs in order to be stacked on this one.
    fn alloc_size(&self) -> AllocSize;

    /// Checks that the device can be registered on top of `link`. If `may_move`, nobody has
    /// asked for a particular namespace, and the device may be put in another.
    ///
    /// # Safety
    ///
    /// The device must not be registered yet, and no other thread may be configuring it.
    unsafe fn check_link(&self, rtnl: &Rtnl, link: &DeviceRef, may_move: bool) -> Result;
}
