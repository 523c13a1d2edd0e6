// SPDX-License-Identifier: GPL-2.0

//! Counted references to devices, and finding the upper device that has an IP address.

use crate::Device;
use core::{
    mem::ManuallyDrop,
    net::IpAddr,
    ptr::{
        self,
        NonNull, //
    },
};
use ffi_bindings as bindings;
use kernel::prelude::*;

/// A counted reference to a `struct net_device` of any driver. Unregistering the device does not
/// finish while it exists.
///
/// C header: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h)
///
/// # Invariants
///
/// This owns a reference taken with `dev_hold`.
pub struct DeviceRef(NonNull<bindings::net_device>);

impl DeviceRef {
    /// # Safety
    ///
    /// `raw` must be registered, or have been found in this RCU read section.
    pub(crate) unsafe fn new(raw: NonNull<bindings::net_device>) -> Self {
        // SAFETY: Unregistration has not yet begun to wait for references.
        unsafe { bindings::dev_hold(raw.as_ptr()) };
        Self(raw)
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::net_device {
        self.0.as_ptr()
    }

    /// Gives the reference to C, which ends it with `dev_put`.
    pub fn into_raw(self) -> *mut bindings::net_device {
        ManuallyDrop::new(self).as_raw()
    }
}

impl Drop for DeviceRef {
    fn drop(&mut self) {
        // SAFETY: By the type invariants, we own a reference.
        unsafe { bindings::dev_put(self.as_raw()) };
    }
}

struct Search {
    address: IpAddr,
    found: Option<DeviceRef>,
}

impl Search {
    /// # Safety
    ///
    /// RCU must be read-locked, and `dev` must be registered or have been found in this read
    /// section.
    unsafe fn try_device(&mut self, dev: *mut bindings::net_device) -> bool {
        // SAFETY: `dev` is valid throughout this RCU read section. A `u128` has the 16 bytes of an
        // `in6_addr`, and at least its alignment.
        unsafe {
            let has_it = match self.address {
                IpAddr::V4(address) => bindings::dev_has_ipv4(dev, address.to_bits().to_be()),
                IpAddr::V6(address) => {
                    bindings::dev_has_ipv6(dev, ptr::from_ref(&address.to_bits().to_be()).cast())
                }
            };
            self.found = NonNull::new(dev)
                .filter(|_| has_it)
                .map(|dev| DeviceRef::new(dev));
            has_it
        }
    }

    /// # Safety
    ///
    /// Only the walk that `hold_owner_of` starts may call this.
    unsafe extern "C" fn visit(
        upper: *mut bindings::net_device,
        context: *mut bindings::netdev_nested_priv,
    ) -> c_int {
        // SAFETY: The walk runs under RCU, and `hold_owner_of` has put a `Search` in its data.
        unsafe { (*(*context).data.cast::<Self>()).try_device(upper) }.into()
    }
}

impl Device {
    /// Returns the device that carries this device's IP addresses: its master, unless that is an L3
    /// master (a VRF), or else the device itself. Returns `None` unless the device is registered.
    pub fn hold_master(&self) -> Option<DeviceRef> {
        let find = || {
            // SAFETY: This device is registered, and its master is found under RCU.
            unsafe {
                let master = NonNull::new(bindings::netdev_master_upper_dev_get_rcu(self.as_raw()));
                let master = master.filter(|it| !bindings::netif_is_l3_master(it.as_ptr()));
                DeviceRef::new(master.unwrap_or(self.0.raw))
            }
        };
        self.unless_gone(find)
    }

    /// Returns this device or one of its upper devices, whichever has `address`.
    pub fn hold_owner_of(&self, address: IpAddr) -> Option<DeviceRef> {
        let find = || {
            let mut search = Search {
                address,
                found: None,
            };
            // SAFETY: This device is registered, RCU is read-locked, and the search
            // outlives the walk.
            unsafe {
                if !search.try_device(self.as_raw()) {
                    let mut context = bindings::netdev_nested_priv {
                        data: (&raw mut search).cast(),
                        ..Default::default()
                    };
                    bindings::netdev_walk_all_upper_dev_rcu(
                        self.as_raw(),
                        Some(Search::visit),
                        &mut context,
                    );
                }
            }
            search.found
        };
        self.unless_gone(find)?
    }
}
