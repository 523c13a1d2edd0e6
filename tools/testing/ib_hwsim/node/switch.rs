// SPDX-License-Identifier: GPL-2.0

//! The switch: its forwarding tables and its management agent.

use crate::{
    collections::filled,
    node::{
        port::Port,
        sma::{
            Node,
            NodeKind, //
        }, //
    },
    provider::MULTICAST_LIDS,
    wire::{
        packet::FIRST_MULTICAST_LID,
        smp::{
            Data,
            Smp,
            SmpError, //
        }, //
    }, //
};
use kernel::prelude::*;
use zerocopy::{
    big_endian::U16,
    transmute,
    FromZeros, //
};

/// How many ports the switch has, with port 0. A multicast route has one bit of a `u32` for each.
pub(crate) const PORTS: u8 = 32;
pub(crate) const UNICAST_LIDS: usize = 4096;
const NO_PORT: u8 = 0xff;
const PORT_STATE_CHANGE: u8 = 0x04;

const SWITCH_INFO: u16 = 0x12;
const LINEAR_TABLE: u16 = 0x19;
const MULTICAST_TABLE: u16 = 0x1b;

#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
struct SwitchInfo {
    linear_capacity: U16,
    random_capacity: U16,
    multicast_capacity: U16,
    linear_top: U16,
    default_ports: [u8; 3],
    lifetime_and_change: u8,
    unused: [u8; 52],
}

pub(crate) struct Switch {
    guid: u64,
    info: SwitchInfo,
    ports: KVVec<Port>,
    /// The egress port of each unicast LID.
    linear: KVVec<u8>,
    /// The egress ports of each multicast LID.
    multicast: KVVec<u32>,
    traps_sent: u64,
}

impl Switch {
    pub(crate) fn new(guid: u64) -> Result<Self> {
        let mut ports = KVVec::new();
        ports.push(Port::new(guid).always_active(), GFP_KERNEL)?;
        ports.resize(PORTS.into(), Port::new(guid), GFP_KERNEL)?;
        Ok(Self {
            guid,
            info: SwitchInfo {
                linear_capacity: (UNICAST_LIDS as u16).into(),
                multicast_capacity: (MULTICAST_LIDS as u16).into(),
                ..SwitchInfo::new_zeroed()
            },
            ports,
            linear: KVVec::from_elem(NO_PORT, UNICAST_LIDS, GFP_KERNEL)?,
            multicast: filled(MULTICAST_LIDS)?,
            traps_sent: 0,
        })
    }

    pub(crate) fn port(&self, number: u8) -> Option<&Port> {
        self.ports.get(usize::from(number))
    }

    pub(crate) fn port_mut(&mut self, number: u8) -> Option<&mut Port> {
        self.ports.get_mut(usize::from(number))
    }

    pub(crate) fn lid(&self) -> u16 {
        self.port(0).map_or(0, Port::lid)
    }

    pub(crate) fn unicast_route(&self, lid: u16) -> Option<u8> {
        self.linear
            .get(usize::from(lid))
            .copied()
            .filter(|_| lid <= self.info.linear_top.get())
    }

    /// The egress ports of an MLID: bit n stands for port n.
    pub(crate) fn multicast_routes(&self, lid: u16) -> u32 {
        let index = usize::from(lid.wrapping_sub(FIRST_MULTICAST_LID));
        self.multicast.get(index).copied().unwrap_or(0)
    }

    /// Records that a link went up or down. Returns the trap to send, and to which LID.
    pub(crate) fn note_link_change(&mut self) -> (Smp, u16) {
        self.info.lifetime_and_change |= PORT_STATE_CHANGE;
        self.traps_sent = self.traps_sent.wrapping_add(1);
        (
            Smp::link_trap(self.lid(), self.traps_sent),
            self.port(0).map_or(0, Port::sm_lid),
        )
    }

    /// Takes a directed-route SMP one hop on, or answers it if it ends here. Returns its egress
    /// port.
    pub(crate) fn route_directed(&mut self, smp: &mut Smp, ingress: u8) -> Option<u8> {
        if smp.is_returning() {
            smp.hop_pointer = smp.hop_pointer.checked_sub(1).filter(|hop| *hop > 0)?;
            return smp.return_path.get(usize::from(smp.hop_pointer)).copied();
        }
        *smp.return_path.get_mut(usize::from(smp.hop_pointer))? = ingress;
        if smp.hop_pointer >= smp.hop_count {
            return self.answer(smp, ingress).then_some(ingress);
        }
        smp.hop_pointer += 1;
        smp.initial_path.get(usize::from(smp.hop_pointer)).copied()
    }

    /// Turns an SMP for the switch into its reply. Returns false if it gets none.
    pub(crate) fn answer(&mut self, smp: &mut Smp, ingress: u8) -> bool {
        if !smp.is_for_agent() {
            return false;
        }
        let (new, modifier) = (smp.value_to_set(), smp.modifier.get());
        let outcome = match smp.attribute.get() {
            SWITCH_INFO => Ok(self.access_info(new)),
            LINEAR_TABLE => self.access_linear(modifier, new),
            MULTICAST_TABLE => self.access_multicast(modifier, new),
            _ => Node {
                kind: NodeKind::Switch,
                guid: self.guid,
                description: c"ib_hwsim switch",
                ports: &mut self.ports,
            }
            .answer(smp, ingress),
        };
        smp.reply(outcome);
        true
    }

    fn access_info(&mut self, new: Option<Data>) -> Data {
        if let Some(new) = new {
            let new: SwitchInfo = transmute!(new);
            // Writing 1 clears PortStateChange.
            let change = self.info.lifetime_and_change & !new.lifetime_and_change;
            self.info.lifetime_and_change =
                new.lifetime_and_change & 0xf8 | change & PORT_STATE_CHANGE;
            self.info.linear_top = new.linear_top;
            self.info.default_ports = new.default_ports;
        }
        transmute!(self.info)
    }

    fn access_linear(&mut self, block: u32, new: Option<Data>) -> Result<Data, SmpError> {
        let block = block_of::<_, 64>(&mut self.linear, block)?;
        *block = new.unwrap_or(*block);
        Ok(*block)
    }

    /// Gets or sets a block of the multicast table: 32 MLIDs, each with a mask for 16 of the ports.
    fn access_multicast(&mut self, modifier: u32, new: Option<Data>) -> Result<Data, SmpError> {
        let shift = (modifier >> 28) * 16;
        if shift >= PORTS.into() {
            return Err(SmpError::BadValue);
        }
        let block = block_of::<_, 32>(&mut self.multicast, modifier & 0x1ff)?;
        if let Some(new) = new {
            let masks: [U16; 32] = transmute!(new);
            for (ports, mask) in block.iter_mut().zip(masks) {
                *ports = *ports & !(0xffff << shift) | u32::from(mask.get()) << shift;
            }
        }
        Ok(transmute!(
            block.map(|ports| U16::new((ports >> shift) as u16))
        ))
    }
}

fn block_of<T, const LEN: usize>(table: &mut [T], block: u32) -> Result<&mut [T; LEN], SmpError> {
    let block = table.chunks_exact_mut(LEN).nth(block as usize);
    block
        .and_then(|block| block.first_chunk_mut())
        .ok_or(SmpError::BadValue)
}
