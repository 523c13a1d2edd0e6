// SPDX-License-Identifier: GPL-2.0

//! The subnet management agent (SMA): the attributes that adapters and the switch both have.

use crate::{
    node::port::Port,
    provider::{
        GIDS,
        PKEYS, //
    },
    wire::smp::{
        padded,
        Data,
        Smp,
        SmpError, //
    }, //
};
use kernel::prelude::*;
use zerocopy::{
    big_endian::{
        U16,
        U64, //
    },
    transmute, //
};

const NODE_DESCRIPTION: u16 = 0x10;
const NODE_INFO: u16 = 0x11;
const GUID_INFO: u16 = 0x14;
const PORT_INFO: u16 = 0x15;
const PKEY_TABLE: u16 = 0x16;
const SL_TO_VL: u16 = 0x17;
const VL_ARBITRATION: u16 = 0x18;

#[derive(IntoBytes)]
#[repr(C)]
struct NodeInfo {
    versions: [u8; 2],
    kind: u8,
    port_count: u8,
    system_guid: U64,
    node_guid: U64,
    port_guid: U64,
    partition_capacity: U16,
    device_and_revision: [u8; 6],
    local_port: u8,
    vendor_and_padding: [u8; 27],
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NodeKind {
    Adapter = 1,
    Switch = 2,
}

/// An adapter or the switch, as its agent sees it.
pub(crate) struct Node<'a> {
    pub(crate) kind: NodeKind,
    pub(crate) guid: u64,
    pub(crate) description: &'a CStr,
    /// The ports, starting with port 1 for an adapter, and with port 0 for a switch.
    pub(crate) ports: &'a mut [Port],
}

impl Node<'_> {
    fn first_port(&self) -> usize {
        usize::from(self.kind == NodeKind::Adapter)
    }

    /// Port 0 stands for the one that holds the node's addresses: the switch's own, or the port of
    /// an adapter through which the request came.
    fn port(&mut self, number: u8, ingress: u8) -> Result<&mut Port, SmpError> {
        let number = if number == 0 && self.kind == NodeKind::Adapter {
            ingress
        } else {
            number
        };
        let index = usize::from(number).checked_sub(self.first_port());
        index
            .and_then(|index| self.ports.get_mut(index))
            .ok_or(SmpError::BadValue)
    }

    /// Carries out a Get or Set that came in through port `ingress`.
    pub(crate) fn answer(&mut self, smp: &Smp, ingress: u8) -> Result<Data, SmpError> {
        let (new, modifier) = (smp.value_to_set(), smp.modifier.get());
        match smp.attribute.get() {
            NODE_DESCRIPTION if new.is_none() => Ok(padded(self.description.to_bytes())),
            NODE_INFO if new.is_none() => Ok(transmute!(NodeInfo {
                versions: [1, 1],
                kind: self.kind as u8,
                port_count: (self.ports.len() + self.first_port() - 1) as u8,
                system_guid: self.guid.into(),
                node_guid: self.guid.into(),
                port_guid: self.port(0, ingress)?.guids[0].into(),
                partition_capacity: (PKEYS as u16).into(),
                device_and_revision: [0; 6],
                local_port: ingress,
                vendor_and_padding: [0; 27],
            })),
            PORT_INFO => {
                let port = self.port(modifier as u8, ingress)?;
                if let Some(new) = new {
                    port.set_info(new)?;
                }
                Ok(port.get_info(ingress))
            }
            // Both tables are one block long.
            GUID_INFO | PKEY_TABLE if modifier != 0 => Err(SmpError::BadValue),
            GUID_INFO => {
                let guids = &mut self.port(0, ingress)?.guids;
                if let Some(new) = new {
                    let mut new: [U64; GIDS] = transmute!(new);
                    new[0].set(guids[0]);
                    *guids = new.map(U64::get);
                }
                Ok(transmute!(guids.map(U64::new)))
            }
            PKEY_TABLE => {
                let pkeys = &mut self.port(0, ingress)?.sm_pkeys;
                if let Some(new) = new {
                    let new: [U16; PKEYS] = transmute!(new);
                    *pkeys = new.map(U16::get);
                }
                Ok(transmute!(pkeys.map(U16::new)))
            }
            // There is one data VL, so every SL maps to VL 0 and there is nothing to arbitrate.
            SL_TO_VL | VL_ARBITRATION => Ok([0; 64]),
            _ => Err(SmpError::Unsupported),
        }
    }
}
