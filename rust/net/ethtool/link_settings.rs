// SPDX-License-Identifier: GPL-2.0

//! The speed and other properties of a link.

use ffi_bindings as bindings;

/// The `duplex` of `struct ethtool_link_settings`.
#[derive(Clone, Copy, Default)]
#[repr(u8)]
pub enum Duplex {
    /// `DUPLEX_HALF`.
    Half = bindings::DUPLEX_HALF as u8,
    /// `DUPLEX_FULL`.
    Full = bindings::DUPLEX_FULL as u8,
    /// `DUPLEX_UNKNOWN`.
    #[default]
    Unknown = bindings::DUPLEX_UNKNOWN as u8,
}

/// The `port` of `struct ethtool_link_settings`: the physical connector.
#[derive(Clone, Copy, Default)]
#[repr(u8)]
pub enum Connector {
    /// `PORT_TP`, which is also what a C driver reports by leaving the field alone.
    #[default]
    TwistedPair = bindings::PORT_TP as u8,
    /// `PORT_FIBRE`.
    Fibre = bindings::PORT_FIBRE as u8,
    /// `PORT_DA`.
    DirectAttach = bindings::PORT_DA as u8,
    /// `PORT_NONE`.
    None = bindings::PORT_NONE as u8,
    /// `PORT_OTHER`.
    Other = bindings::PORT_OTHER as u8,
}

/// The basic fields of `struct ethtool_link_settings`. The default has an unknown speed and duplex.
///
/// C header: [`include/uapi/linux/ethtool.h`](srctree/include/uapi/linux/ethtool.h)
#[derive(Clone, Copy, Default)]
pub struct LinkSettings {
    /// The speed in Mb/s, if it is known.
    pub speed: Option<u32>,
    /// The duplex mode.
    pub duplex: Duplex,
    /// Whether autonegotiation is on.
    pub autoneg: bool,
    /// The physical connector.
    pub connector: Connector,
    /// The MDIO address of the PHY; 0 or 255 if there is none.
    pub phy_address: u8,
}

impl LinkSettings {
    pub(super) fn write_to(&self, raw: &mut bindings::ethtool_link_settings) {
        raw.speed = self.speed.unwrap_or(bindings::SPEED_UNKNOWN as u32);
        raw.duplex = self.duplex as u8;
        raw.autoneg = match self.autoneg {
            true => bindings::AUTONEG_ENABLE as u8,
            false => bindings::AUTONEG_DISABLE as u8,
        };
        raw.port = self.connector as u8;
        raw.phy_address = self.phy_address;
    }
}
