// SPDX-License-Identifier: GPL-2.0

//! The features of a device.
//!
//! C header: [`include/linux/netdev_features.h`](srctree/include/linux/netdev_features.h)

use ffi_bindings as bindings;

/// A set of `NETIF_F_*` bits: `netdev_features_t`.
///
/// Only features that [`SkBuff`](crate::SkBuff) can cope with have a constant. It has no
/// fragment list, for example, so a driver cannot ask for `NETIF_F_FRAGLIST`.
#[derive(Clone, Copy, Eq, PartialEq)]
pub struct Features(pub(crate) bindings::netdev_features_t);

impl Features {
    /// The empty set.
    pub const NONE: Self = Self(0);
    /// `NETIF_F_SG`: packets may have page fragments.
    pub const SG: Self = Self(bindings::NETIF_F_SG);
    /// `NETIF_F_HIGHDMA`: fragments may be in high memory.
    pub const HIGHDMA: Self = Self(bindings::NETIF_F_HIGHDMA);
    /// `NETIF_F_VLAN_CHALLENGED`: the device cannot carry VLANs.
    pub const VLAN_CHALLENGED: Self = Self(bindings::NETIF_F_VLAN_CHALLENGED);
    /// `NETIF_F_RXCSUM`: the device verifies the checksums of received packets.
    pub const RXCSUM: Self = Self(bindings::NETIF_F_RXCSUM);
    /// `NETIF_F_IP_CSUM` and `NETIF_F_IPV6_CSUM`: the driver fills in TCP and UDP checksums.
    pub const TCP_UDP_CSUM: Self = Self(bindings::NETIF_F_TCP_UDP_CSUM);
    /// `NETIF_F_TSO` and `NETIF_F_TSO6`: the driver segments TCP packets.
    pub const TSO: Self = Self(bindings::NETIF_F_PLAIN_TSO);

    /// Every feature that has a constant.
    pub(crate) const KNOWN: Self = Self::SG
        .with(Self::HIGHDMA)
        .with(Self::VLAN_CHALLENGED)
        .with(Self::RXCSUM)
        .with(Self::TCP_UDP_CSUM)
        .with(Self::TSO);

    /// Returns the union of the two sets.
    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Returns the features of `self` that are not in `other`.
    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}
