// SPDX-License-Identifier: GPL-2.0

//! Shows Omni-Path ports multicast groups of MTU 10240, for which OpenSM has no code.

use super::{
    overrides::MTU_MASK,
    Subnet, //
};
use crate::{
    provider::Mad,
    wire::{
        mad::is_reply,
        packet::Header, //
    }, //
};

/// The offset of the MTU in a MAD that holds a multicast member record.
const MTU: usize = 94;

const MTU_4096: u8 = 5;
const MTU_10240: u8 = 7;

impl Subnet {
    /// What OpenSM knows as a group of MTU 4096 has 10240 for an Omni-Path port.
    pub(super) fn translate_group_mtu(&self, header: &Header, mad: &mut Mad) {
        let (member, from, to) = if is_reply(mad) {
            (header.dlid, MTU_4096, MTU_10240)
        } else {
            (header.slid, MTU_10240, MTU_4096)
        };
        let port = self.find_port(|port| port.was_assigned(member) || port.has_lid(member));
        if port.is_some_and(|(_, port)| port.omni_path) && mad[MTU] & MTU_MASK == from {
            mad[MTU] = mad[MTU] & !MTU_MASK | to;
        }
    }
}
