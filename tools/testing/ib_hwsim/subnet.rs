// SPDX-License-Identifier: GPL-2.0

//! The adapters, the switch and the cables between them.

mod offloaded;
mod omni_path;
mod overrides;
mod rc;

use crate::{
    collections::{
        filled,
        Table, //
    },
    faults::cm::is_cm_message,
    hca::{
        Hca,
        Outbound,
        QpFilter,
        Transmission, //
    },
    node::{
        port::Port,
        switch::{
            self,
            Switch, //
        }, //
    },
    provider::{
        Buffer,
        Event,
        MAX_SEND_SGE, //
    },
    stats::Counter,
    wire::{
        mad::{
            is_member_record,
            is_path_record_reply,
            SaMessage, //
        },
        offload::Offload,
        packet::{
            Header,
            Packet,
            FIRST_MULTICAST_LID,
            MAX_PAYLOAD,
            PERMISSIVE_LID, //
        },
        smp::Smp, //
    }, //
};
use kernel::prelude::*;

pub(crate) const MAX_ADAPTERS: usize = 64;

/// The base of all GUIDs, locally administered. The last two bytes number the node and the port.
const GUID_BASE: u64 = 0x0268_7773_696d_0000;

/// The work requests that one interrupt executes, counting each segment of an LSO. Two such batches
/// fit one NAPI poll.
const BATCH: usize = 32;

pub(crate) fn adapter_guid(index: u8) -> u64 {
    GUID_BASE | (u64::from(index) + 1) << 8
}

/// A cable, as seen from the switch.
#[derive(Clone, Copy)]
struct Cable {
    hca: u8,
    port: u8,
    connected: bool,
}

pub(crate) struct Subnet {
    hcas: Table<Hca>,
    switch: Switch,
    /// By the switch's port number.
    cables: [Option<Cable>; switch::PORTS as usize],
    /// Room for the one datagram whose checksums an adapter is filling in.
    outgoing: KVVec<u8>,
}

impl Subnet {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            hcas: Table::new(MAX_ADAPTERS)?,
            switch: Switch::new(GUID_BASE)?,
            cables: Default::default(),
            outgoing: filled(MAX_PAYLOAD)?,
        })
    }

    pub(crate) fn hca(&mut self, index: u8) -> Result<&mut Hca> {
        self.hcas.get_mut(index.into()).ok_or(ENODEV)
    }

    pub(crate) fn find(&self, name: &str) -> Option<u8> {
        Some(
            self.hcas
                .iter()
                .find(|hca| hca.stats.is_named(name))?
                .identity
                .index,
        )
    }

    /// Adds an adapter, moving it out of `new` unless the switch is full. Its cables are still out.
    pub(crate) fn add(&mut self, new: &mut Option<KBox<Hca>>) -> Result {
        let hca = new.as_mut().ok_or(EINVAL)?;
        let index = hca.identity.index;
        let mut cables = self.cables;
        let mut free = (0..)
            .zip(&mut cables)
            .skip(1)
            .filter(|(_, cable)| cable.is_none());
        let infiniband = [1, 2].map(|port| hca.is_infiniband(port).then_some(port));
        for (port, switch_port) in infiniband.into_iter().zip(&mut hca.switch_ports) {
            if let Some(port) = port {
                let (number, cable) = free.next().ok_or(ENOSPC)?;
                *cable = Some(Cable {
                    hca: index,
                    port,
                    connected: false,
                });
                *switch_port = Some(number);
            }
        }
        self.cables = cables;
        self.hcas.insert(index.into(), new);
        Ok(())
    }

    pub(crate) fn remove(&mut self, index: u8) -> Option<KBox<Hca>> {
        self.set_cables(index, false);
        for cable in &mut self.cables {
            cable.take_if(|cable| cable.hca == index);
        }
        self.hcas.remove(index.into())
    }

    fn cable(&self, switch_port: u8) -> Option<Cable> {
        *self.cables.get(usize::from(switch_port))?
    }

    /// The adapter's port that is cabled to a port of the switch.
    fn hca_port_at(&self, switch_port: u8) -> Option<&Port> {
        let cable = self.cable(switch_port)?;
        self.hcas.get(cable.hca.into())?.port(cable.port)
    }

    pub(crate) fn set_cable(&mut self, index: u8, port: u8, connected: bool) -> Option<()> {
        let switch_port = self.hcas.get(index.into())?.switch_port(port)?;
        let cable = self.cables.get_mut(usize::from(switch_port))?.as_mut()?;
        if core::mem::replace(&mut cable.connected, connected) != connected {
            self.train(switch_port);
        }
        Some(())
    }

    pub(crate) fn set_cables(&mut self, index: u8, connected: bool) {
        for port in [1, 2] {
            self.set_cable(index, port, connected);
        }
    }

    /// Kills an adapter: its QPs flush, its links drop, and it refuses new work.
    pub(crate) fn kill(&mut self, index: u8) -> Result {
        let hca = self.hca(index)?;
        hca.faults.fatal = true;
        hca.raise(1, Event::DeviceFatal);
        hca.break_qps(QpFilter::All);
        self.set_cables(index, false);
        Ok(())
    }

    /// Takes a link down and, if nothing prevents it, up again as far as Init.
    fn train(&mut self, switch_port: u8) -> Option<()> {
        let cable = self.cable(switch_port)?;
        let (near, hca) = (
            self.switch.port_mut(switch_port)?,
            self.hcas.get_mut(cable.hca.into())?,
        );
        let disabled = near.is_disabled() || hca.port(cable.port)?.is_disabled();
        let up = cable.connected && !disabled && !hca.faults.fatal;
        let was_up = near.is_up();
        near.set_link(up);
        hca.change_port(cable.port, |port| port.set_link(up)).ok()?;
        if was_up || up {
            let (trap, sm_lid) = self.switch.note_link_change();
            self.send_from_switch(trap, sm_lid);
        }
        Some(())
    }

    /// Retrains the links that the subnet manager has just asked to have retrained.
    fn train_as_asked(&mut self) {
        for switch_port in 1..switch::PORTS {
            if [self.hca_port_at(switch_port), self.switch.port(switch_port)]
                .iter()
                .flatten()
                .any(|port| port.wants_training)
            {
                self.train(switch_port);
            }
        }
    }

    /// Turns an SMP for an adapter's subnet management agent into its reply.
    pub(crate) fn answer(&mut self, index: u8, smp: &mut Smp, port: u8) -> Result {
        self.hca(index)?.answer(smp, port);
        self.train_as_asked();
        Ok(())
    }

    /// Executes up to [`BATCH`] of an adapter's work requests, and delivers their packets.
    pub(crate) fn run(&mut self, index: u8) {
        if !self.hca(index).is_ok_and(|hca| hca.has_work()) {
            return;
        }
        let mut gather = [Buffer::default(); MAX_SEND_SGE];
        let mut done = 0;
        while done < BATCH {
            done += 1;
            let Some(hca) = self.hcas.get_mut(index.into()).filter(|hca| hca.has_work()) else {
                return;
            };
            let outbound = match hca.step(&mut gather) {
                Some(Transmission::Ud(outbound)) => outbound,
                Some(Transmission::Rc(qp)) => {
                    self.send_rc(index, qp, &mut gather);
                    continue;
                }
                None => continue,
            };
            if !outbound.packet.header.is_from_client() {
                count_sa_request(hca, &outbound.packet);
                self.transmit_mad(index, outbound);
            } else if outbound.offload == Offload::None {
                self.transmit_for_client(index, &outbound);
            } else {
                done += self.transmit_offloaded(index, &outbound) - 1;
            }
        }
    }

    #[inline(always)]
    fn transmit_for_client(&mut self, index: u8, outbound: &Outbound<'_>) {
        let outcome = self.transmit(index, outbound);
        if let Ok(hca) = self.hca(index) {
            hca.stats.count(outcome.err().unwrap_or(Counter::TxPackets));
        }
    }

    #[inline(never)]
    fn transmit_mad(&mut self, index: u8, outbound: Outbound<'_>) {
        let mut mad = outbound.packet.to_mad();
        if is_member_record(&mad) {
            self.translate_group_mtu(&outbound.packet.header, &mut mad);
        }
        if is_path_record_reply(&mad) {
            self.amend_path_record(&mut mad);
        } else if is_cm_message(&mad) {
            self.amend_cm_message(index, &outbound, &mut mad);
        } else if outbound.packet.sa_message() == Some(SaMessage::Join) {
            const JOIN_STATE: usize = 104;
            const SEND_ONLY_FULL: u8 = 8;
            // This leaves no join state at all, which the SA refuses, as an old one would.
            if self.hca(index).is_ok_and(|hca| hca.faults.old_sa) {
                mad[JOIN_STATE] &= !SEND_ONLY_FULL;
            }
        }
        let bytes = mad.get(..outbound.packet.len).unwrap_or(&mad);
        let packet = Packet::new(outbound.packet.header, bytes);
        // Drops are counted only for the packets of clients, and not for MADs.
        let _ = self.transmit(index, &Outbound { packet, ..outbound });
    }

    fn transmit(&mut self, index: u8, outbound: &Outbound<'_>) -> Result<(), Counter> {
        let (packet, header) = (&outbound.packet, &outbound.packet.header);
        let hca = self
            .hcas
            .get_mut(index.into())
            .ok_or(Counter::DropLinkDown)?;
        let port = hca
            .port(outbound.port)
            .filter(|port| port.carries(header.is_smp()))
            .ok_or(Counter::DropLinkDown)?;
        if !header.is_multicast() && !port.path_fits(packet.len) {
            return Err(Counter::DropTooLong);
        }
        if port.is_addressed_by(header) {
            hca.receive(outbound.port, packet, None);
            return Ok(());
        }
        if header.is_multicast() {
            hca.receive(outbound.port, packet, outbound.blocked_qp);
        }

        let ingress = hca
            .switch_port(outbound.port)
            .filter(|switch_port| self.is_open(*switch_port, header));
        let ingress = ingress.ok_or(Counter::DropLinkDown)?;
        if header.is_multicast() {
            let mut switch_ports = self.switch.multicast_routes(header.dlid) & !(1 << ingress);
            while switch_ports != 0 {
                let _ = self.forward(switch_ports.trailing_zeros() as u8, packet);
                switch_ports &= switch_ports - 1;
            }
            Ok(())
        } else if header.is_smp() && [PERMISSIVE_LID, self.switch.lid()].contains(&header.dlid) {
            self.manage_switch(packet, ingress);
            Ok(())
        } else {
            self.route(packet)
        }
    }

    fn is_open(&self, switch_port: u8, header: &Header) -> bool {
        self.switch
            .port(switch_port)
            .is_some_and(|port| port.carries(header.is_smp()))
    }

    fn switch_port_of(&self, lid: u16) -> Option<u8> {
        self.switch
            .unicast_route(lid)
            .or_else(|| self.moved_to(lid))
    }

    fn route(&mut self, packet: &Packet<'_>) -> Result<(), Counter> {
        let switch_port = self.switch_port_of(packet.header.dlid);
        self.forward(switch_port.ok_or(Counter::DropNoRoute)?, packet)
    }

    /// Sends a packet out of a port of the switch, to the adapter there if it takes it.
    fn forward(&mut self, switch_port: u8, packet: &Packet<'_>) -> Result<(), Counter> {
        let header = &packet.header;
        let cable = self
            .cable(switch_port)
            .filter(|_| self.is_open(switch_port, header));
        let cable = cable.ok_or(Counter::DropNoRoute)?;
        let hca = self
            .hcas
            .get_mut(cable.hca.into())
            .ok_or(Counter::DropNoRoute)?;
        let port = hca
            .port(cable.port)
            .filter(|port| port.carries(header.is_smp()));
        let port = port.ok_or(Counter::DropNoRoute)?;
        if header.dlid < FIRST_MULTICAST_LID {
            if !port.is_addressed_by(header) {
                return Err(Counter::DropNoRoute);
            }
            if !port.path_fits(packet.len) {
                return Err(Counter::DropTooLong);
            }
        }
        hca.receive(cable.port, packet, None);
        Ok(())
    }

    /// Handles an SMP that is directed through the switch, or addressed to it.
    #[inline(never)]
    fn manage_switch(&mut self, packet: &Packet<'_>, ingress: u8) {
        let mut smp = Smp::from_mad(packet.to_mad());
        if !smp.is_directed() {
            if self.switch.answer(&mut smp, ingress) {
                self.send_from_switch(smp, packet.header.slid);
            }
        } else if let Some(egress) = self.switch.route_directed(&mut smp, ingress) {
            let header = Header {
                slid: PERMISSIVE_LID,
                dlid: PERMISSIVE_LID,
                ..Default::default()
            };
            let _ = self.forward(egress, &Packet::new(header, &smp.to_mad()));
        }
        self.train_as_asked();
    }

    fn send_from_switch(&mut self, smp: Smp, dlid: u16) {
        let header = Header {
            slid: self.switch.lid(),
            dlid,
            ..Default::default()
        };
        let _ = self.route(&Packet::new(header, &smp.to_mad()));
    }
}

fn count_sa_request(hca: &Hca, packet: &Packet<'_>) {
    match packet.sa_message() {
        None | Some(SaMessage::Reply) => return,
        Some(SaMessage::PathQuery) => hca.stats.count(Counter::SaPathRequests),
        Some(SaMessage::Join) => hca.stats.count(Counter::SaJoins),
        Some(SaMessage::Leave) => hca.stats.count(Counter::SaLeaves),
        Some(SaMessage::OtherRequest) => (),
    }
    hca.stats.count(Counter::SaRequests);
}
