// SPDX-License-Identifier: GPL-2.0

//! Polls and arms CQs, and reads the EQ.

use super::{
    Cq,
    Qp,
    Rig,
    DEPTH,
    EQ_DEPTH,
    RECEIVED,
    UAR, //
};
use crate::{
    bar,
    bytes::{
        array,
        be16,
        be32, //
    },
    cq::Cqe, //
};

pub(crate) struct Completion(pub [u8; 64]);

impl Completion {
    pub(crate) fn opcode(&self) -> u8 {
        self.0[63] >> 4
    }

    /// The CQE's syndrome, or zero for a success.
    pub(crate) fn syndrome(&self) -> u8 {
        if self.opcode() > RECEIVED {
            self.0[Cqe::SYNDROME]
        } else {
            0
        }
    }

    pub(crate) fn length(&self) -> usize {
        be32(&self.0, Cqe::LENGTH) as usize
    }
}

impl Rig {
    pub(crate) fn poll(&mut self, cq: Cq) -> Vec<Completion> {
        let mut completions = Vec::new();
        loop {
            let index = self.record(cq.record);
            let cqe = Completion(array(
                &self.read(cq.ring + u64::from(index % DEPTH) * 64, 64),
                0,
            ));
            if cqe.opcode() == 15 || u32::from(cqe.0[63] & 1) != index / DEPTH % 2 {
                return completions;
            }
            completions.push(cqe);
            self.write(cq.record, &(index + 1).to_be_bytes());
        }
    }

    pub(crate) fn syndromes(&mut self, qp: Qp) -> Vec<u8> {
        self.poll(qp.cq).iter().map(Completion::syndrome).collect()
    }

    /// Arms a CQ. `events` is how many completion events the driver has had from it.
    pub(crate) fn arm(&mut self, cq: Cq, events: u32) {
        let words = [(events << 28) | self.record(cq.record), cq.number];
        self.doorbell(
            cq.slot,
            UAR + bar::ARM_CQ as u32,
            &words.map(u32::to_be_bytes).concat(),
        );
    }

    /// Reads and arms the EQ. Returns the type and subtype of each event.
    pub(crate) fn events(&mut self, slot: usize) -> Vec<(u8, u8)> {
        let mut events = Vec::new();
        loop {
            let host = self.hosts[slot];
            let eqe = self.read(host.eq_ring + u64::from(host.eq_read % EQ_DEPTH) * 64, 64);
            if u32::from(eqe[63]) != host.eq_read / EQ_DEPTH % 2 {
                self.doorbell(
                    slot,
                    UAR + bar::ARM_EQ as u32,
                    &((host.eq << 24) | host.eq_read).to_be_bytes(),
                );
                return events;
            }
            events.push((be16(&eqe, 0) as u8, eqe[3]));
            self.hosts[slot].eq_read += 1;
        }
    }
}
