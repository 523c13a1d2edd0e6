// SPDX-License-Identifier: GPL-2.0

//! Writes send and receive WQEs, and rings their doorbells.

use super::{
    lid_of,
    Qp,
    Rig,
    DEPTH,
    MGID,
    MLID,
    QKEY,
    UAR, //
};
use crate::{
    bar,
    bytes::{
        array,
        put, //
    },
    receive::END_OF_LIST,
    send, //
};

impl Rig {
    /// A data segment for a new buffer that holds `bytes`.
    pub(crate) fn segment(&mut self, slot: usize, bytes: &[u8]) -> Vec<u8> {
        let at = self.pages(bytes.len().div_ceil(4096) as u64);
        self.write(at, bytes);
        [
            &(bytes.len() as u32).to_be_bytes()[..],
            &self.hosts[slot].lkey.to_be_bytes(),
            &at.to_be_bytes(),
        ]
        .concat()
    }

    /// Posts a receive of `len` bytes, and returns the address of its buffer.
    pub(crate) fn post_recv(&mut self, qp: Qp, len: usize) -> u64 {
        let (index, buffer, segment) = (
            self.record(qp.record),
            self.free,
            self.segment(qp.slot, &vec![0; len]),
        );
        let wqe = [&segment[..], &[0; 4], &END_OF_LIST.to_be_bytes()].concat();
        self.write(qp.receives + u64::from(index % DEPTH) * 32, &wqe);
        self.write(qp.record, &(index + 1).to_be_bytes());
        buffer
    }

    /// Posts a receive to an SRQ, and returns the address of its buffer. The list of WQEs goes
    /// through the even indexes, so that it differs from the order of a ring.
    pub(crate) fn post_srq_recv(&mut self, srq: Qp, len: usize) -> u64 {
        let (index, buffer, segment) = (
            self.record(srq.record),
            self.free,
            self.segment(srq.slot, &vec![0; len]),
        );
        let link = array::<16>(&(2 * index + 2).to_be_bytes(), 0);
        self.write(
            srq.receives + u64::from(index) * 64,
            &[&link[..], &segment].concat(),
        );
        self.write(srq.record, &(index + 1).to_be_bytes());
        buffer
    }

    /// Writes a signalled WQE. Returns the send counter that would cover it.
    pub(crate) fn write_wqe(&mut self, qp: Qp, opcode: u8, body: &[u8]) -> u32 {
        let index = self.record(qp.record + 4);
        let units = 1 + body.len().div_ceil(16) as u32;
        let control = [
            (index << 8) | u32::from(opcode),
            (qp.number << 8) | units,
            8,
            0,
        ];
        let wqe = [&control.map(u32::to_be_bytes).concat(), body].concat();
        for (block, bytes) in (index..).zip(wqe.chunks(64)) {
            self.write(qp.sends + u64::from(block % DEPTH) * 64, bytes);
        }
        index + units.div_ceil(4)
    }

    pub(crate) fn ring(&mut self, qp: Qp, counter: u32) {
        self.write(qp.record + 4, &counter.to_be_bytes());
        self.doorbell(
            qp.slot,
            UAR + bar::BLUEFLAME as u32,
            &u64::from(qp.number << 8).to_be_bytes(),
        );
    }

    pub(crate) fn post_wqe(&mut self, qp: Qp, opcode: u8, body: &[u8]) {
        let counter = self.write_wqe(qp, opcode, body);
        self.ring(qp, counter);
    }

    /// Sends on a QP without offloads. `av` is empty for RC.
    pub(crate) fn send(&mut self, qp: Qp, av: &[u8], payload: &[u8]) {
        let segment = self.segment(qp.slot, payload);
        self.post_wqe(qp, send::SEND, &[av, &segment].concat());
    }

    /// Sends with checksums, and as an LSO unless `mss` is zero. `head` bytes go inline.
    pub(crate) fn send_offloaded(
        &mut self,
        qp: Qp,
        av: &[u8],
        frame: &[u8],
        head: usize,
        mss: u16,
    ) {
        let mut body = av.to_vec();
        body.resize(send::ETH_SEGMENT - 16, 0);
        body.extend(
            [
                &[0, 0, 0, 0, 0xc0, 0],
                &mss.to_be_bytes()[..],
                &[0; 4],
                &(head as u16).to_be_bytes(),
                &frame[..head],
            ]
            .concat(),
        );
        body.resize(body.len().next_multiple_of(16), 0);
        body.extend(self.segment(qp.slot, &frame[head..]));
        self.post_wqe(qp, if mss == 0 { send::SEND } else { send::LSO }, &body);
    }
}

/// A `struct mlx5_av`. For a multicast it has a GRH for [`MGID`].
pub(crate) fn av(lid: u16, qpn: u32, qkey: u32) -> [u8; 48] {
    let mut av = array(&qkey.to_be_bytes(), 0);
    put(&mut av, 8, &qpn.to_be_bytes());
    put(&mut av, 14, &lid.to_be_bytes());
    if lid == MLID {
        av[28] = 0x40;
        put(&mut av, 32, &MGID);
    }
    av
}

pub(crate) fn to(qp: Qp) -> [u8; 48] {
    av(lid_of(qp.slot), qp.number, QKEY)
}
