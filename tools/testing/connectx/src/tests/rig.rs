// SPDX-License-Identifier: GPL-2.0

//! A stand-in for mlx5: two adapters in one guest, with their ports active.

mod commands;
mod completions;
mod control;
mod queues;
mod subnet;
mod wqes;

pub(crate) use self::{
    commands::command,
    wqes::{
        av,
        to, //
    }, //
};

use crate::{
    bar,
    bytes::be32,
    control::{
        Names,
        Session, //
    },
    eq::Event,
    fabric::Fabric,
    hca::{
        Hca,
        Time, //
    },
    ifc::*,
    wire::Gid, //
};
use rustix::fs::{
    memfd_create,
    MemfdFlags, //
};
use std::{
    fs::File,
    time::Duration, //
};

pub(crate) const A: usize = 0;
pub(crate) const B: usize = 1;
pub(crate) const QKEY: u32 = 0xb1b;
pub(crate) const MLID: u16 = 0xc000;
pub(crate) const MGID: Gid = [0xff; 16];
pub(crate) const RAM: u64 = 8 << 20;
/// Every ring has this many entries, in one page.
pub(crate) const DEPTH: u32 = 16;
const EQ_DEPTH: u32 = 64;
const UAR: u32 = bar::FIRST_UAR << 12;

// The opcodes of CQEs.
pub(crate) const SENT: u8 = 0;
pub(crate) const RECEIVED: u8 = 2;

/// The values of `st` and `ulp_stateless_offload_mode`.
pub(crate) type Service = (u32, u32);
pub(crate) const RC: Service = (0, 0);
pub(crate) const UD: Service = (2, 0);
pub(crate) const UD_OFFLOADS: Service = (2, 1);
pub(crate) const UNDERLAY: Service = (2, 2);
pub(crate) const SMI: Service = (7, 0);
pub(crate) const GSI: Service = (8, 0);

pub(crate) fn lid_of(slot: usize) -> u16 {
    slot as u16 + 1
}

pub(crate) fn memory_file(len: u64) -> File {
    let file = File::from(memfd_create("ram", MemfdFlags::CLOEXEC).unwrap());
    file.set_len(len).unwrap();
    file
}

#[derive(Clone, Copy)]
pub(crate) struct Cq {
    pub(crate) slot: usize,
    pub(crate) number: u32,
    ring: u64,
    record: u64,
}

/// A QP, SQ or RQ, or an SRQ, with its own CQ.
#[derive(Clone, Copy)]
pub(crate) struct Qp {
    pub(crate) slot: usize,
    pub(crate) number: u32,
    pub(crate) cq: Cq,
    receives: u64,
    sends: u64,
    pub(crate) record: u64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Host {
    pub(crate) cmdq: u64,
    eq: u32,
    eq_ring: u64,
    eq_read: u32,
    pub(crate) pd: u32,
    pub(crate) lkey: u32,
}

pub(crate) struct Rig {
    pub(crate) fabric: Fabric,
    pub(crate) hosts: [Host; 2],
    pub(crate) names: Names,
    pub(crate) session: Session,
    free: u64,
    now: Time,
}

impl Rig {
    pub(crate) fn new() -> Self {
        let mut rig = Self {
            fabric: Fabric::new(2),
            hosts: Default::default(),
            names: Names::default(),
            session: Session::default(),
            free: 4096,
            now: Time::ZERO,
        };
        let ram = memory_file(RAM);
        for slot in [A, B] {
            rig.hca(slot).memory.map(0, RAM, &ram, 0, true).unwrap();
            rig.probe(slot);
        }
        rig.activate();
        for slot in [A, B] {
            rig.events(slot);
            rig.ask(&format!("clear {slot}"));
        }
        rig
    }

    pub(crate) fn probe(&mut self, slot: usize) {
        let (cmdq, eq_ring) = (self.pages(2), self.pages(1));
        self.hosts[slot] = Host {
            cmdq,
            eq_ring,
            ..Host::default()
        };
        self.hca(slot).write_bar(bar::CMDQ_HIGH as u32, &[0; 4]);
        self.hca(slot)
            .write_bar(bar::CMDQ_LOW as u32, &(cmdq as u32).to_be_bytes());
        self.run(slot, &command(op::INIT_HCA, 0));

        self.write(eq_ring, &[1; 4096]);
        let mut input = command(op::CREATE_EQ, 0);
        create_eq_in::eq_context_entry
            .dot(eqc::log_eq_size)
            .set(&mut input, EQ_DEPTH.ilog2());
        let events: u64 = !(1 << Event::Command as u8);
        create_eq_in::event_bitmask.put(&mut input, &events.to_be_bytes());
        create_eq_in::pas.put(&mut input, &eq_ring.to_be_bytes());
        self.hosts[slot].eq = self.create(slot, &input);

        let pd = self.create(slot, &command(op::ALLOC_PD, 0));
        let mut input = command(op::CREATE_MKEY, 0);
        create_mkey_in::memory_key_mkey_entry
            .dot(mkc::pd)
            .set(&mut input, pd);
        (self.hosts[slot].pd, self.hosts[slot].lkey) = (pd, self.create(slot, &input) << 8);
    }

    pub(crate) fn hca(&mut self, slot: usize) -> &mut Hca {
        &mut self.fabric.hcas[slot]
    }

    pub(crate) fn pages(&mut self, count: u64) -> u64 {
        self.free += count * 4096;
        self.free - count * 4096
    }

    pub(crate) fn write(&self, at: u64, bytes: &[u8]) {
        self.fabric.hcas[A].memory.write(at, bytes);
    }

    pub(crate) fn read(&self, at: u64, len: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.fabric.hcas[A].memory.append(at, len, &mut bytes);
        bytes
    }

    fn record(&self, at: u64) -> u32 {
        be32(&self.read(at, 4), 0)
    }

    pub(crate) fn doorbell(&mut self, slot: usize, at: u32, data: &[u8]) {
        self.hca(slot).write_bar(at, data);
        self.fabric.run();
    }

    /// Lets time pass, and runs the fabric only at the deadlines that it asks for.
    pub(crate) fn wait(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(deadline) = self.fabric.deadline().filter(|deadline| *deadline <= end) {
            self.fabric.set_time(deadline);
            self.fabric.run();
        }
        self.now = end;
        self.fabric.set_time(end);
    }
}
