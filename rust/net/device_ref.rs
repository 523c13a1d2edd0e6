// SPDX-License-Identifier: GPL-2.0

//! Finding the device that an address belongs to, among those stacked on a driver's.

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

/// A counted reference to a device of any driver, which delays the end of its
/// unregistration.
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
        // SAFETY: By the invariant we own a reference.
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
    /// As for [`DeviceRef::new`], and RCU must be read-locked.
    unsafe fn try_device(&mut self, dev: *mut bindings::net_device) -> bool {
        // SAFETY: The caller vouches for the device. `in6_addr` is 16 bytes, which
        // need no more alignment than these have.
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
        // SAFETY: The walk runs under RCU, and its data is a search.
        unsafe { (*(*context).data.cast::<Self>()).try_device(upper) }.into()
    }
}

impl Device {
    /// The device that has this one's IP addresses: its master, unless that only
    /// routes, or else itself. Nothing unless it is registered.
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

    /// This device or one above it, whichever has `address`.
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
