// SPDX-License-Identifier: GPL-2.0

//! Gives Omni-Path ports multicast groups of MTU 10240, for which OpenSM has no MTU code.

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

/// The offset of the MTU in a MAD that holds an MCMemberRecord.
const MTU: usize = 94;

const MTU_4096: u8 = 5;
const MTU_10240: u8 = 7;

impl Subnet {
    /// Rewrites an Omni-Path port's MCMemberRecords: what is MTU 4096 to OpenSM is 10240 to the
    /// port.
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
