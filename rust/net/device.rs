// SPDX-License-Identifier: GPL-2.0

//! Network devices.
//!
//! C header: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h)

use crate::{
    extension::Extension,
    rtnl::RtnlGuard,
    Features,
    Rtnl, //
};
use core::{
    fmt,
    ptr::{
        self,
        NonNull, //
    },
    slice,
};
use ffi_bindings as bindings;
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{
            atomic_load,
            Relaxed, //
        },
        rcu, SetOnce,
    },
};
use support::loan::Loan;

/// What all handles to one device share.
///
/// # Invariants
///
/// The device is not freed before this is dropped.
pub(crate) struct RawDevice {
    pub(crate) raw: NonNull<bindings::net_device>,
    pub(crate) extension: SetOnce<KBox<dyn Extension>>,
}

// SAFETY: A `net_device` is shared between threads by design; each method of
// `Device` follows the locking rule of what it touches.
unsafe impl Send for RawDevice {}
// SAFETY: Shared access to a `net_device` goes through the methods of `Device`, each of which takes
// or requires the lock of the fields that it touches.
unsafe impl Sync for RawDevice {}

/// A borrowed network namespace: `struct net`.
///
/// C header: [`include/net/net_namespace.h`](srctree/include/net/net_namespace.h)
#[repr(transparent)]
pub struct Namespace(kernel::types::Opaque<bindings::net>);

impl Namespace {
    /// Borrows the namespace at `net`.
    ///
    /// # Safety
    ///
    /// `net` must stay a live namespace for `'a`.
    pub unsafe fn from_raw<'a>(net: *mut bindings::net) -> &'a Self {
        // SAFETY: `Self` is a transparent wrapper of `struct net`, and `net` is live for `'a`.
        unsafe { &*net.cast() }
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::net {
        self.0.get()
    }
}

/// The level of a log line: `netdev_info` or `netdev_warn`.
#[derive(Clone, Copy)]
pub enum Level {
    /// A change that is part of normal work.
    Info,
    /// Something that an admin should look at.
    Warning,
}

/// A link-layer address, padded with zeros to `MAX_ADDR_LEN`.
pub type Address = [u8; bindings::MAX_ADDR_LEN as usize];

/// A copy of the `name` of a `struct net_device`.
pub struct Name([u8; bindings::IFNAMSIZ as usize]);

impl Name {
    /// The name, which need not be UTF-8, without its terminator.
    pub fn as_bytes(&self) -> &[u8] {
        CStr::from_bytes_until_nul(&self.0).map_or(&[], CStr::to_bytes)
    }
}

/// A handle to a `struct net_device` of this driver, registered or not.
///
/// C header: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h)
///
/// The device is freed only once all its handles are gone. Unless a method says
/// otherwise it works in any context.
#[derive(Clone)]
pub struct Device(pub(crate) Loan<RawDevice>);

impl Device {
    /// Returns the `struct net_device`, which lives as long as the handle.
    #[inline]
    pub fn as_raw(&self) -> *mut bindings::net_device {
        self.0.raw.as_ptr()
    }

    /// Whether the device has been registered, and not yet unregistered.
    pub fn is_registered(&self, rtnl: &Rtnl) -> bool {
        // SAFETY: The handle keeps the device allocated.
        unsafe { is_registered(self.as_raw(), rtnl) }
    }

    /// Unregisters those of `devices` that are registered, with one set of grace periods.
    ///
    /// The guard proves that the caller is not in a callback from the core, in which a device could
    /// already be on the core's lists of those that it is closing or unregistering.
    pub fn unregister_many(rtnl: &RtnlGuard, devices: impl Iterator<Item = Self>) {
        let mut list = bindings::list_head::default();
        let list = &raw mut list;
        // SAFETY: The head stays in place until the last call has emptied it. Each device is
        // registered when it is added, and RTNL keeps it from being freed.
        unsafe {
            ((*list).next, (*list).prev) = (list, list);
            for device in devices.filter(|device| device.is_registered(rtnl)) {
                bindings::unregister_netdevice_queue(device.as_raw(), list);
            }
            bindings::unregister_netdevice_many(list);
        }
    }

    /// Returns the interface's name. Without RTNL, a concurrent rename can give a mixture of the
    /// old name and the new.
    pub fn name(&self) -> Name {
        // SAFETY: The handle keeps the device allocated. Any bytes make a `Name`, and the core's
        // own log lines read them without a lock too.
        Name(unsafe { ptr::read_volatile(&raw const (*self.as_raw()).name) })
    }

    /// Writes a line to the kernel log, behind the device's name.
    pub fn log(&self, level: Level, message: fmt::Arguments<'_>) {
        let print = match level {
            Level::Info => bindings::netdev_info,
            Level::Warning => bindings::netdev_warn,
        };
        let arguments = ptr::from_ref(&message).cast::<c_void>();
        // SAFETY: The device is valid, and `%pA` takes a pointer to `Arguments`.
        unsafe { print(self.as_raw(), c"%pA\n".as_char_ptr(), arguments) };
    }

    /// Runs `f` with the instance lock, if the core holds that around this device's operations. It
    /// does so for some devices that have a [lower](crate::lower) driver.
    pub fn with_ops_lock<R>(&self, rtnl: &Rtnl, f: impl FnOnce(&Rtnl) -> R) -> R {
        let dev = self.as_raw();
        // SAFETY: The handle keeps the device allocated. RTNL is held, and the proof does not
        // outlive the instance lock.
        unsafe {
            if rtnl.has_locked(dev) || !bindings::netdev_need_ops_lock(dev) {
                return f(rtnl);
            }
            bindings::netdev_lock(dev);
            let result = f(&Rtnl::assume_held_with(dev));
            bindings::netdev_unlock(dev);
            result
        }
    }

    /// Runs `f` with the instance lock, whether or not the device's operations need that.
    pub(crate) fn with_instance_lock<R>(&self, rtnl: &Rtnl, f: impl FnOnce() -> R) -> R {
        let dev = self.as_raw();
        // SAFETY: The handle keeps the device allocated, whose lock was made with it.
        unsafe {
            if rtnl.has_locked(dev) && bindings::netdev_need_ops_lock(dev) {
                return f();
            }
            bindings::netdev_lock(dev);
            let result = f();
            bindings::netdev_unlock(dev);
            result
        }
    }

    /// Sets the carrier on or off, if the device is registered.
    pub fn set_carrier(&self, rtnl: &Rtnl, on: bool) {
        if !self.is_registered(rtnl) {
            return;
        }
        let set = match on {
            true => bindings::netif_carrier_on,
            false => bindings::netif_carrier_off,
        };
        // SAFETY: The device is registered, so unregistration will wait for the linkwatch event.
        unsafe { set(self.as_raw()) };
    }

    /// Sets the carrier off without needing RTNL, if the device is registered.
    pub fn drop_carrier(&self) {
        // SAFETY: `unless_gone` has found the device registered, so unregistration has yet to wait
        // for the linkwatch event.
        self.unless_gone(|| unsafe { bindings::netif_carrier_off(self.as_raw()) });
    }

    /// Returns the MTU.
    pub fn mtu(&self) -> u32 {
        // SAFETY: The handle keeps the device allocated; the core writes this with `WRITE_ONCE`.
        unsafe { atomic_load(&raw mut (*self.as_raw()).mtu, Relaxed) }
    }

    /// Returns `txqueuelen`.
    #[inline]
    pub fn tx_queue_len(&self) -> u32 {
        // SAFETY: The handle keeps the device allocated; the core writes this with `WRITE_ONCE`.
        unsafe { atomic_load(&raw mut (*self.as_raw()).tx_queue_len, Relaxed) }
    }

    /// Changes the MTU as an admin would, through
    /// [`Operations::change_mtu`](crate::Operations::change_mtu) and the notifiers.
    pub fn request_mtu(&self, rtnl: &Rtnl, mtu: u32) -> Result {
        self.check_registered(rtnl)?;
        // SAFETY: The device is registered and RTNL is held.
        to_result(unsafe { bindings::dev_set_mtu(self.as_raw(), mtu.try_into()?) })
    }

    /// Returns how many TX queues the device was allocated with.
    pub fn max_queues(&self) -> usize {
        // SAFETY: The handle keeps the device allocated, whose queues are made with it.
        unsafe { (*self.as_raw()).num_tx_queues as usize }
    }

    /// Returns how many TX queues the stack chooses from.
    pub fn queues_in_use(&self) -> usize {
        // SAFETY: The handle keeps the device allocated. The core reads this without a lock too.
        unsafe { ptr::read_volatile(&raw const (*self.as_raw()).real_num_tx_queues) as usize }
    }

    pub(crate) fn max_receive_queues(&self) -> usize {
        // SAFETY: The handle keeps the device allocated, whose queues are made with it.
        unsafe { (*self.as_raw()).num_rx_queues as usize }
    }

    /// Whether another driver owns the queues, through an [`Extension`].
    #[inline]
    pub(crate) fn has_foreign_queues(&self) -> bool {
        self.0.extension.as_ref().is_some()
    }

    /// Has the stack use `count` queues in each direction, unless a lower driver owns them.
    pub fn set_queues(&self, rtnl: &Rtnl, count: usize) -> Result {
        self.check_registered(rtnl)?;
        if self.has_foreign_queues() {
            return Err(EOPNOTSUPP);
        }
        let count = count.try_into()?;
        // SAFETY: The device is registered and RTNL is held. The core checks the count.
        to_result(unsafe { bindings::netif_set_real_num_queues(self.as_raw(), count, count) })
    }

    /// Returns whether any of `features` is on.
    #[inline]
    pub fn has_any(&self, features: Features) -> bool {
        // SAFETY: The handle keeps the device allocated. The core reads this without a lock too.
        let active = unsafe { ptr::read_volatile(&raw const (*self.as_raw()).features) };
        active & features.0 != 0
    }

    /// Has the stack ask [`Operations::fix_features`](crate::Operations::fix_features) again.
    /// Notifiers run, and may call the driver.
    pub fn update_features(&self, rtnl: &Rtnl) {
        if self.is_registered(rtnl) {
            // SAFETY: The device is registered and RTNL and any instance lock that it needs are
            // held.
            self.with_ops_lock(rtnl, |_| unsafe {
                bindings::netdev_update_features(self.as_raw())
            });
        }
    }

    /// Opens or closes the device as an admin would.
    pub fn request_up(&self, rtnl: &Rtnl, up: bool) -> Result {
        self.check_registered(rtnl)?;
        // SAFETY: The handle keeps the device allocated, and RTNL protects its flags.
        let others = unsafe { (*self.as_raw()).flags } & !bindings::net_device_flags_IFF_UP;
        let flags = others
            | if up {
                bindings::net_device_flags_IFF_UP
            } else {
                0
            };
        // SAFETY: The device is registered and RTNL is held. The extack is optional.
        to_result(unsafe { bindings::dev_change_flags(self.as_raw(), flags, ptr::null_mut()) })
    }

    /// Returns the link-layer address.
    pub fn address(&self, _rtnl: &Rtnl) -> Address {
        // SAFETY: The handle keeps the device allocated, whose address has room for the longest,
        // and changes only under RTNL.
        unsafe { *(*self.as_raw()).dev_addr.cast() }
    }

    /// Returns whether the carrier is on.
    pub fn has_carrier(&self) -> bool {
        // SAFETY: The handle keeps the device allocated, whose state is read atomically.
        unsafe { bindings::netif_carrier_ok(self.as_raw()) }
    }

    /// Sets the link-layer address, which must have the device's length. The stack learns of it
    /// through [`announce_address`](Self::announce_address).
    pub fn set_address(&self, _rtnl: &Rtnl, address: &[u8]) -> Result {
        self.check_address(address)?;
        // SAFETY: RTNL is held, and `address` has as many bytes as the device's.
        unsafe { bindings::dev_addr_mod(self.as_raw(), 0, address.as_ptr().cast(), address.len()) };
        Ok(())
    }

    pub(crate) fn overwrite_address(&self, rtnl: &Rtnl, address: &Address) {
        // SAFETY: The handle keeps the device allocated, and `addr_len` is set before it is made.
        let len = usize::from(unsafe { (*self.as_raw()).addr_len });
        if *address != self.address(rtnl) {
            let _has_that_length = self.set_address(rtnl, &address[..len]);
        }
    }

    /// Returns the broadcast address. An admin can overwrite it, and the core asks no driver.
    pub fn broadcast(&self, _rtnl: &Rtnl) -> Address {
        // SAFETY: The handle keeps the device allocated, and the field changes only under RTNL.
        unsafe { (*self.as_raw()).broadcast }
    }

    /// Changes the broadcast address from `old` to `new`, which must both have the device's
    /// length. Notifiers run, and may call the driver.
    ///
    /// IP derives the link-layer addresses of its multicast groups from the broadcast address, both
    /// when it adds them and when it removes them. So it is made to remove them with `old`,
    /// whatever an admin has written since, and to add them with `new`.
    pub fn set_broadcast(&self, rtnl: &Rtnl, old: &[u8], new: &[u8]) -> Result {
        self.check_address(old).and(self.check_address(new))?;
        // SAFETY: The handle keeps the device allocated, and RTNL protects its flags.
        let is_up = unsafe { (*self.as_raw()).flags } & bindings::net_device_flags_IFF_UP != 0;
        for (address, event) in [
            (old, bindings::netdev_cmd_NETDEV_PRE_TYPE_CHANGE),
            (new, bindings::netdev_cmd_NETDEV_POST_TYPE_CHANGE),
        ] {
            // SAFETY: `addr_len` is at most the size of the field, and RTNL keeps
            // other writers out. Readers without it are C, which allows for a torn address.
            unsafe {
                let field = &raw mut (*self.as_raw()).broadcast;
                ptr::copy_nonoverlapping(address.as_ptr(), field.cast(), address.len());
            }
            if is_up {
                self.notify(rtnl, event);
            }
        }
        Ok(())
    }

    /// Tells the stack that an address has changed. Notifiers run, and may call
    /// the driver.
    pub fn announce_address(&self, rtnl: &Rtnl) {
        self.notify(rtnl, bindings::netdev_cmd_NETDEV_CHANGEADDR);
    }

    fn notify(&self, rtnl: &Rtnl, event: bindings::netdev_cmd) {
        if self.is_registered(rtnl) {
            // SAFETY: The device is registered and RTNL is held. No event that is
            // sent here comes with more than the device.
            unsafe { bindings::call_netdevice_notifiers(event as c_ulong, self.as_raw()) };
        }
    }

    /// Has the stack send gratuitous ARP and unsolicited neighbour advertisements.
    pub fn notify_peers(&self, rtnl: &Rtnl) {
        if self.is_registered(rtnl) {
            // The one exported way to have a new carrier take effect now. Until it
            // has, the stack drops what is sent.
            // SAFETY: The device is registered and RTNL and any instance lock that it needs are
            // held.
            self.with_ops_lock(rtnl, |_| unsafe {
                bindings::ethtool_op_get_link(self.as_raw())
            });
            // SAFETY: The device is registered and RTNL is held.
            unsafe { bindings::__netdev_notify_peers(self.as_raw()) };
        }
    }

    /// Calls `visit` with each address in the multicast list, under a spinlock. Not for hard
    /// interrupts.
    pub fn for_each_multicast_address(&self, mut visit: impl FnMut(&[u8])) {
        let raw = self.as_raw();
        // SAFETY: The handle keeps the device allocated.
        if !unsafe { has_registered_state(raw) } {
            return;
        }
        // SAFETY: Registration has initialized the lock. It protects the list,
        // whose entries are linked through `list` and hold `addr_len` bytes.
        unsafe {
            bindings::netif_addr_lock_bh(raw);
            let head = &raw mut (*raw).mc.list;
            let mut link = (*head).next;
            while link != head {
                let entry = kernel::container_of!(link, bindings::netdev_hw_addr, list);
                let address = (&raw const (*entry).addr).cast();
                visit(slice::from_raw_parts(address, (*raw).addr_len.into()));
                link = (*link).next;
            }
            bindings::netif_addr_unlock_bh(raw);
        }
    }

    /// Runs `f` under the instance lock, which unregistration takes as it begins.
    pub(crate) fn while_registered<R>(&self, f: impl FnOnce() -> R) -> Result<R> {
        // SAFETY: The handle keeps the device allocated, whose lock was made with it.
        unsafe {
            bindings::netdev_lock(self.as_raw());
            let result = has_registered_state(self.as_raw()).then(f);
            bindings::netdev_unlock(self.as_raw());
            result.ok_or(ENODEV)
        }
    }

    /// Runs `f`, which must not sleep, under RCU if the device is registered.
    /// Unregistration changes the state and waits for RCU readers before it takes the
    /// qdiscs away, and before it waits for references and events.
    pub(crate) fn unless_gone<R>(&self, f: impl FnOnce() -> R) -> Option<R> {
        let _readers = rcu::read_lock();
        // SAFETY: The handle keeps the device allocated.
        unsafe { has_registered_state(self.as_raw()) }.then(f)
    }

    pub(crate) fn check_registered(&self, rtnl: &Rtnl) -> Result {
        self.is_registered(rtnl).then_some(()).ok_or(ENODEV)
    }

    fn check_address(&self, address: &[u8]) -> Result {
        // SAFETY: The handle keeps the device allocated, and `addr_len` is set before it is made.
        let len = usize::from(unsafe { (*self.as_raw()).addr_len });
        (address.len() == len).then_some(()).ok_or(EINVAL)
    }
}

/// # Safety
///
/// `raw` must be a valid device.
pub(crate) unsafe fn is_registered(raw: *mut bindings::net_device, _rtnl: &Rtnl) -> bool {
    // SAFETY: By the safety requirements, the device is valid.
    unsafe { has_registered_state(raw) }
}

/// Returns whether `reg_state` is `NETREG_REGISTERED`. That changes only under both RTNL and the
/// instance lock.
///
/// # Safety
///
/// `raw` must be a valid device.
unsafe fn has_registered_state(raw: *mut bindings::net_device) -> bool {
    // SAFETY: By the safety requirements, `raw` is valid; the core uses `WRITE_ONCE`.
    let state = unsafe { ptr::read_volatile(&raw const (*raw).reg_state) };
    u32::from(state) == bindings::netdev_reg_state_NETREG_REGISTERED
}
