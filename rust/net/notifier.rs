// SPDX-License-Identifier: GPL-2.0

//! Telling a driver of changes that the core makes to its devices without asking it.

use crate::{
    operations::Tables,
    registration::Private,
    Operations, //
};
use core::{
    marker::PhantomData,
    ptr, //
};
use ffi_bindings as bindings;
use kernel::{
    error::to_result,
    prelude::*,
    types::Opaque, //
};

/// A `struct notifier_block` on the netdevice chain, which calls [`Operations::changed`] for the
/// devices of `T`. Making and dropping it wait for namespaces that are being dismantled, so they
/// belong in module init and exit.
///
/// C header: [`include/linux/notifier.h`](srctree/include/linux/notifier.h)
///
/// # Invariants
///
/// The block is registered.
pub struct Notifier<T>(
    KBox<Opaque<bindings::notifier_block>>,
    PhantomData<fn() -> T>,
);

// SAFETY: Only the core touches the block, under its own locks.
unsafe impl<T> Send for Notifier<T> {}
// SAFETY: A `&Notifier` gives no access to the block.
unsafe impl<T> Sync for Notifier<T> {}

impl<T: Operations> Notifier<T> {
    /// Registers the notifier, for all namespaces. `T` must implement `open` and `changed`.
    pub fn new() -> Result<Self> {
        // `notify` recognizes the devices of `T` by their `ndo_open`.
        const { assert!(T::HAS_OPEN && T::HAS_CHANGED) };
        let block = bindings::notifier_block {
            notifier_call: Some(Self::notify),
            ..Default::default()
        };
        let block = KBox::new(Opaque::new(block), GFP_KERNEL)?;
        // SAFETY: The block stays in place until it is unregistered.
        to_result(unsafe { bindings::register_netdevice_notifier(block.get()) })?;
        Ok(Self(block, PhantomData))
    }

    /// # Safety
    ///
    /// Only the core may call this, as a notifier of net devices.
    unsafe extern "C" fn notify(
        _block: *mut bindings::notifier_block,
        event: c_ulong,
        info: *mut c_void,
    ) -> c_int {
        // A move to another namespace registers the device anew.
        if let bindings::netdev_cmd_NETDEV_CHANGENAME
        | bindings::netdev_cmd_NETDEV_CHANGEADDR
        | bindings::netdev_cmd_NETDEV_REGISTER = event as bindings::netdev_cmd
        {
            // SAFETY: These events come with a registered device, and RTNL keeps it so. Only the
            // tables of `T` have this `ndo_open`, so a device that has it is one of `T`.
            unsafe {
                let dev = (*info.cast::<bindings::netdev_notifier_info>()).dev;
                let entries = ((*(*dev).netdev_ops).ndo_open).zip(Tables::<T>::DEVICE.ndo_open);
                if entries.is_some_and(|(theirs, ours)| ptr::fn_addr_eq(theirs, ours)) {
                    Private::<T>::driver(dev).changed();
                }
            }
        }
        bindings::NOTIFY_DONE as c_int
    }
}

impl<T> Drop for Notifier<T> {
    fn drop(&mut self) {
        // SAFETY: By the type invariants, the block is registered. Unregistering it waits for calls
        // under way.
        unsafe { bindings::unregister_netdevice_notifier(self.0.get()) };
    }
}
