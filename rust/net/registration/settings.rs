// SPDX-License-Identifier: GPL-2.0

//! A device's limits and offloads.

use super::Unregistered;
use crate::{
    ethtool::Ethtool,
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

/// What a driver says of a device before registering it.
pub struct Settings {
    /// The MTU to begin with.
    pub mtu: u32,
    /// The highest MTU that the core lets through to the driver.
    pub max_mtu: u32,
    /// How long a queue may stay stopped.
    pub watchdog: Msecs,
    /// Which port of the adapter this is, counted from zero.
    pub port: u16,
    /// Whether packets may come in fragments.
    pub scatter_gather: bool,
    /// The most TCP segments that a packet may stand for, unless a lower driver cuts it.
    pub max_segments: u16,
    /// Whether the adapter verifies the checksums of what it receives.
    pub receive_checksums: bool,
    /// Whether the port can have virtual functions.
    pub has_functions: bool,
}

impl Settings {
    fn offloads(&self) -> bindings::netdev_features_t {
        let only_if = |wanted, features| if wanted { features } else { 0 };
        bindings::NETIF_F_TCP_UDP_CSUM
            | only_if(self.scatter_gather, bindings::NETIF_F_PLAIN_TSO)
            | only_if(self.receive_checksums, bindings::NETIF_F_RXCSUM)
    }
}

impl<T: Operations + Ethtool> Unregistered<'_, T> {
    /// Applies `settings`. A lower driver chooses which offloads to offer. mlx5 offers them
    /// whatever its adapter can do, so they start on only if that handles checksums.
    pub fn configure(&mut self, settings: &Settings) {
        let (dev, has_foreign_queues) = (self.as_raw(), self.holdings.extension().is_some());
        // SAFETY: By the invariant only handles can get at the device. They read
        // none of these fields but the MTU, which is written atomically.
        unsafe {
            atomic_store(&raw mut (*dev).mtu, settings.mtu, Relaxed);
            (*dev).max_mtu = settings.max_mtu;
            (*dev).watchdog_timeo = msecs_to_jiffies(settings.watchdog) as c_int;
            (*dev).dev_port = settings.port;
            (*dev).dev_id = settings.port;
            if settings.scatter_gather {
                (*dev).features |= bindings::NETIF_F_SG & !(*dev).hw_features;
            }
            if !has_foreign_queues {
                bindings::netif_set_tso_max_segs(dev, settings.max_segments.into());
                (*dev).hw_features = settings.offloads();
            }
            if !has_foreign_queues || settings.receive_checksums {
                (*dev).features |= (*dev).hw_features;
            }
            if settings.has_functions {
                (*dev).netdev_ops = self.sriov_ops;
            }
        }
    }
}
