// SPDX-License-Identifier: GPL-2.0

//! Does the subnet manager's work, with directed-route SMPs.

use super::{
    lid_of,
    Rig,
    A,
    B, //
};
use crate::{
    bytes::{
        array,
        put, //
    },
    port,
    smp::{
        self,
        Mad, //
    },
    switch,
    wire::{
        Header,
        Packet, //
    }, //
};

impl Rig {
    /// Makes the ports active and programs the switch, as a subnet manager on A would.
    pub(crate) fn activate(&mut self) {
        for state in [port::ARMED, port::ACTIVE] {
            for slot in [A, B] {
                let mut info = [0; 64];
                info[port::STATE] = state;
                self.set_attribute(&[1], port::PORT_INFO, slot as u32 + 1, &info);
                put(&mut info, port::LID, &lid_of(slot).to_be_bytes());
                assert!(self
                    .hca(slot)
                    .port
                    .attribute(port::PORT_INFO, 0, true, &mut info));
            }
        }
        self.set_attribute(&[1], switch::UNICAST_TABLE, 0, &[0xff, 1, 2]);
        self.set_attribute(&[1], switch::MULTICAST_TABLE, 0, &[0, 0b110]);
    }

    /// A directed SMP that has left its first port.
    pub(crate) fn directed(path: &[u8], method: u8, id: u16, modifier: u32, data: &[u8]) -> Mad {
        let mut mad = array(&[1, smp::DIRECTED, 1, method, 0, 0, 1, path.len() as u8], 0);
        put(&mut mad, smp::ATTRIBUTE, &id.to_be_bytes());
        put(&mut mad, smp::MODIFIER, &modifier.to_be_bytes());
        put(&mut mad, smp::DATA, data);
        put(&mut mad, smp::INITIAL_PATH + 1, path);
        mad
    }

    pub(crate) fn send_mad(&mut self, slot: usize, header: Header, mad: &Mad) {
        self.fabric.transmit_mad(
            slot,
            Packet {
                header: &header,
                payload: mad,
            },
        );
        self.fabric.run();
    }

    pub(crate) fn set_attribute(&mut self, path: &[u8], id: u16, modifier: u32, data: &[u8]) {
        self.send_mad(
            A,
            Header::smp(0xffff, 0xffff),
            &Self::directed(path, smp::SET, id, modifier, data),
        );
    }
}
