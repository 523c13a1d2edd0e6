// SPDX-License-Identifier: GPL-2.0

//! A device's limits and offloads.

use super::Unregistered;
use crate::{
    ethtool::Ethtool,
    Features,
    Operations, //
};
use ffi_bindings as bindings;
use kernel::{
    prelude::*,
    sync::atomic::{
        atomic_store,
        Relaxed, //
    },
    time::{
        msecs_to_jiffies,
        Msecs, //
    },
};

/// The fields of `struct net_device` that differ between the devices of one driver.
///
/// C header: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h)
pub struct Settings {
    /// The initial MTU.
    pub mtu: u32,
    /// The highest MTU that the core lets through to the driver.
    pub max_mtu: u32,
    /// `watchdog_timeo`: how long a TX queue may stay stopped.
    pub watchdog: Msecs,
    /// Which port of the adapter this is, counted from zero.
    pub dev_port: u16,
    /// Tells apart devices that share a link-layer address. Usually zero.
    pub dev_id: u16,
    /// Whether the device can have SR-IOV virtual functions: see [`Operations::functions`].
    pub has_functions: bool,
}

impl<T: Operations + Ethtool> Unregistered<'_, T> {
    /// Applies `settings`. If there is to be a lower driver, install it first.
    pub fn configure(&mut self, settings: &Settings) {
        let dev = self.as_raw();
        // SAFETY: By the type invariants, only handles share the device. They read none of these
        // fields but the MTU, which is written atomically.
        unsafe {
            atomic_store(&raw mut (*dev).mtu, settings.mtu, Relaxed);
            (*dev).max_mtu = settings.max_mtu;
            (*dev).watchdog_timeo = msecs_to_jiffies(settings.watchdog) as c_int;
            (*dev).dev_port = settings.dev_port;
            (*dev).dev_id = settings.dev_id;
            if settings.has_functions {
                (*dev).netdev_ops = self.sriov_ops;
            }
        }
    }

    /// Returns `hw_features`: the features that `ethtool -K` can toggle.
    pub fn hw_features(&self) -> Features {
        // SAFETY: By the type invariants, the device is allocated and only `self` writes the field.
        Features(unsafe { (*self.as_raw()).hw_features })
    }

    /// Sets `hw_features`, and the most segments that a TSO packet may have. Does nothing if a
    /// lower driver owns the queues, as that driver chooses both.
    pub fn set_hw_features(&mut self, features: Features, tso_max_segs: u16) {
        if self.holdings.extension().is_none() {
            // SAFETY: By the type invariants, only handles share the device, and they leave these
            // fields alone until it is registered.
            unsafe {
                bindings::netif_set_tso_max_segs(self.as_raw(), tso_max_segs.into());
                (*self.as_raw()).hw_features = features.0 & Features::KNOWN.0;
            }
        }
    }

    /// Lets an admin raise `gso_max_size` beyond 64 KiB (BIG TCP). The driver then has to
    /// [split](crate::SkBuff::split_big) such packets, unless its adapter is known to take them.
    pub fn allow_big_tcp(&mut self) {
        // SAFETY: By the type invariants, only handles share the device, and they leave this
        // field alone until it is registered.
        unsafe { bindings::netif_set_tso_max_size(self.as_raw(), bindings::GSO_MAX_SIZE) };
    }

    /// Turns on `features`. Apart from [`Features::SG`], one that is not in
    /// [`hw_features`](Self::hw_features) is ignored.
    pub fn enable_features(&mut self, features: Features) {
        let allowed = self.hw_features().with(Features::SG);
        // SAFETY: By the type invariants, only handles share the device, and they leave this
        // field alone until it is registered.
        unsafe { (*self.as_raw()).features |= features.0 & allowed.0 };
    }
}
