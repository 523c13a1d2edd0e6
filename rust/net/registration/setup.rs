// SPDX-License-Identifier: GPL-2.0

//! What a driver's devices start with: the `setup` callback of `alloc_netdev_mqs`.

use crate::{
    ethtool::{
        self,
        Ethtool, //
    },
    operations::Tables,
    queue_stats,
    Features,
    Operations, //
};
use core::ptr;
use ffi_bindings as bindings;

/// The `ARPHRD_*` type of InfiniBand.
pub const ARPHRD_INFINIBAND: u16 = bindings::ARPHRD_INFINIBAND as u16;

/// The link layer of a `struct net_device`.
///
/// C header: [`include/uapi/linux/if_arp.h`](srctree/include/uapi/linux/if_arp.h)
#[derive(Clone, Copy)]
pub enum LinkLayer {
    /// Ethernet, with the header, broadcast address and MTU of `ether_setup`, and a random address.
    Ethernet,
    /// A link layer whose header, if any, [`Operations::header`] builds.
    Other {
        /// `type`: an `ARPHRD_*` value.
        hardware_type: u16,
        /// `addr_len`: the length of a link-layer address.
        address_len: u8,
        /// `hard_header_len`: the length of the link-layer header.
        header_len: u16,
    },
}

impl LinkLayer {
    pub(crate) const fn address_len(self) -> u8 {
        match self {
            Self::Ethernet => bindings::ETH_ALEN as u8,
            Self::Other { address_len, .. } => address_len,
        }
    }

    pub(crate) const fn header_len(self) -> u16 {
        match self {
            Self::Ethernet => bindings::ETH_HLEN as u16,
            Self::Other { header_len, .. } => header_len,
        }
    }
}

/// The bits of `enum net_device_flags` that describe a link.
///
/// C header: [`include/uapi/linux/if.h`](srctree/include/uapi/linux/if.h)
#[derive(Clone, Copy)]
pub struct Flags(bindings::net_device_flags);

impl Flags {
    /// `IFF_BROADCAST`: the link has a broadcast address.
    pub const BROADCAST: Self = Self(bindings::net_device_flags_IFF_BROADCAST);
    /// `IFF_MULTICAST`: the link supports multicast.
    pub const MULTICAST: Self = Self(bindings::net_device_flags_IFF_MULTICAST);
    /// `IFF_NOARP`: the link needs no address resolution.
    pub const NOARP: Self = Self(bindings::net_device_flags_IFF_NOARP);

    /// Returns the union of the two sets.
    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The fields of `struct net_device` that are set at allocation, before those of a netlink
/// request. A new device also has no carrier.
///
/// C header: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h)
pub struct Setup {
    /// The type of the link, and the lengths of its addresses and header.
    pub link_layer: LinkLayer,
    /// The initial `flags`.
    pub flags: Flags,
    /// The `features` that are always on.
    pub features: Features,
    /// The initial `tx_queue_len`, in packets.
    pub tx_queue_len: u32,
}

/// # Safety
///
/// `dev` must be a device that `alloc_netdev_mqs` is setting up.
pub(super) unsafe extern "C" fn setup<T: Operations + Ethtool>(dev: *mut bindings::net_device) {
    const { assert!(T::SETUP.link_layer.address_len() as u32 <= bindings::MAX_ADDR_LEN) };
    // SAFETY: Nothing else knows the device yet, its address list exists, and the tables are
    // static.
    unsafe {
        match T::SETUP.link_layer {
            LinkLayer::Ethernet => {
                bindings::ether_setup_unshared(dev);
                bindings::eth_hw_addr_random(dev);
            }
            LinkLayer::Other {
                hardware_type,
                address_len,
                header_len,
            } => {
                (*dev).type_ = hardware_type;
                (*dev).addr_len = address_len;
                (*dev).hard_header_len = header_len;
            }
        }
        if let Some(header_ops) = Tables::<T>::HEADER {
            (*dev).header_ops = header_ops;
        }
        (*dev).netdev_ops = Tables::<T>::DEVICE;
        (*dev).ethtool_ops = ethtool::Table::<T>::OPS;
        (*dev).stat_ops = queue_stats::Table::<T>::OPS.map_or(ptr::null(), ptr::from_ref);
        (*dev).flags = T::SETUP.flags.0;
        (*dev).tx_queue_len = T::SETUP.tx_queue_len;
        (*dev).features = T::SETUP.features.0 & Features::KNOWN.0;
        bindings::netif_carrier_off(dev);
    }
}
