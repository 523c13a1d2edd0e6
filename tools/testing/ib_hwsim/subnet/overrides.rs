// SPDX-License-Identifier: GPL-2.0

//! Makes routes and path records agree with what has been overridden on a port.
//!
//! The subnet manager would undo a LID that it had not assigned, so it is never told.

use super::Subnet;
use crate::{
    node::{
        port::Port,
        switch, //
    },
    provider::Mad, //
};

/// Offsets in a reply that holds a path record.
const DLID: usize = 96;
const SLID: usize = 98;
const SL: usize = 109;
const MTU: usize = 110;

/// The rest of an MTU's byte is a selector.
pub(super) const MTU_MASK: u8 = 0x3f;
/// The rest of the SL's byte belongs to the QoS class.
const SL_MASK: u8 = 0x0f;

impl Subnet {
    pub(super) fn find_port(&self, wanted: impl Fn(&Port) -> bool) -> Option<(u8, &Port)> {
        (1..switch::PORTS)
            .filter_map(|switch_port| Some((switch_port, self.hca_port_at(switch_port)?)))
            .find(|(_, port)| wanted(port))
    }

    /// The switch port of the adapter port that the `lid` fault has moved to `lid`.
    pub(crate) fn moved_to(&self, lid: u16) -> Option<u8> {
        self.find_port(|port| port.overrides.lid.is_some() && port.has_lid(lid))
            .map(|(switch_port, _)| switch_port)
    }

    pub(super) fn amend_path_record(&self, mad: &mut Mad) {
        for end in [DLID, SLID] {
            let lid = u16::from_be_bytes([mad[end], mad[end + 1]]);
            let Some((_, port)) = self.find_port(|port| port.was_assigned(lid)) else {
                continue;
            };
            [mad[end], mad[end + 1]] = (port.lid() | lid & port.path_mask()).to_be_bytes();
            if let Some(sl) = port.overrides.path_sl {
                mad[SL] = mad[SL] & !SL_MASK | sl;
            }
            if let Some(bytes) = port.overrides.path_mtu {
                // 1 stands for 256 bytes.
                let code = (bytes >> 7).trailing_zeros() as u8;
                mad[MTU] = mad[MTU] & !MTU_MASK | code.min(mad[MTU] & MTU_MASK);
            }
        }
    }
}
