// SPDX-License-Identifier: GPL-2.0

//! A stand-in for mlx5: two adapters in one guest, with their ports active.

use crate::{
    bar,
    bytes::{
        array,
        be16,
        be32,
        put, //
    },
    cmdq,
    control::{
        Names,
        Session, //
    },
    cq::Cqe,
    eq::Event,
    fabric::Fabric,
    hca::{
        Hca,
        Time, //
    },
    ifc::*,
    port,
    queue::PATH,
    receive::END_OF_LIST,
    send,
    smp::{
        self,
        Mad, //
    },
    switch,
    wire::{
        Gid,
        Header,
        Packet, //
    }, //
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

/// A command that names an object.
pub(crate) fn command(opcode: u16, number: u32) -> Vec<u8> {
    let mut input = vec![0; 1024];
    put(&mut input, 0, &opcode.to_be_bytes());
    NUMBER.set(&mut input, number);
    input
}

pub(crate) struct Completion(pub [u8; 64]);

impl Completion {
    pub(crate) fn opcode(&self) -> u8 {
        self.0[63] >> 4
    }

    /// Zero for a success.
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

    /// Does the subnet manager's work from A.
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

    /// Passes a command of up to 1 KiB through the queue and two mailboxes each way.
    pub(crate) fn try_run(&mut self, slot: usize, input: &[u8]) -> Result<Vec<u8>, u8> {
        let at = self.hosts[slot].cmdq;
        let mailboxes = [4096, 5120, 6144, 7168].map(|offset| at + offset);
        for (index, &mailbox) in mailboxes.iter().enumerate() {
            self.write(
                mailbox,
                &array::<{ cmdq::BLOCK }>(input, cmdq::INLINE + index * cmdq::BLOCK),
            );
            self.write(mailbox + cmdq::BLOCK_NEXT, &(mailbox + 1024).to_be_bytes());
        }
        let mut entry = [0; 64];
        put(
            &mut entry,
            cmdq::IN_LEN,
            &(input.len() as u32).to_be_bytes(),
        );
        put(&mut entry, cmdq::IN_MAILBOX, &mailboxes[0].to_be_bytes());
        put(&mut entry, cmdq::IN_DATA, &input[..cmdq::INLINE]);
        put(&mut entry, cmdq::OUT_MAILBOX, &mailboxes[2].to_be_bytes());
        put(&mut entry, cmdq::OUT_LEN, &1040u32.to_be_bytes());
        entry[cmdq::STATUS_OWN] = 1;
        self.write(at, &entry);
        self.doorbell(slot, bar::CMDQ_DOORBELL as u32, &1u32.to_be_bytes());

        let inline = self.read(at + cmdq::OUT_DATA as u64, cmdq::INLINE);
        match inline[0] {
            0 => Ok([
                inline,
                self.read(mailboxes[2], cmdq::BLOCK),
                self.read(mailboxes[3], cmdq::BLOCK),
            ]
            .concat()),
            status => Err(status),
        }
    }

    #[track_caller]
    pub(crate) fn run(&mut self, slot: usize, input: &[u8]) -> Vec<u8> {
        self.try_run(slot, input).unwrap()
    }

    #[track_caller]
    pub(crate) fn create(&mut self, slot: usize, input: &[u8]) -> u32 {
        NUMBER.get(&self.run(slot, input))
    }

    /// Runs a command that needs nothing but the number of a QP.
    #[track_caller]
    pub(crate) fn on(&mut self, qp: Qp, opcode: u16) -> Vec<u8> {
        self.run(qp.slot, &command(opcode, qp.number))
    }

    pub(crate) fn cq(&mut self, slot: usize) -> Cq {
        let (ring, record) = (self.pages(1), self.pages(1));
        self.write(ring, &[0xff; 4096]);
        let mut input = command(op::CREATE_CQ, 0);
        fill!(
            create_cq_in::cq_context.of_mut(&mut input),
            cqc {
                log_cq_size: DEPTH.ilog2(),
                dbr_addr: record,
                c_eqn_or_apu_element: self.hosts[slot].eq
            }
        );
        create_cq_in::pas.put(&mut input, &ring.to_be_bytes());
        Cq {
            slot,
            number: self.create(slot, &input),
            ring,
            record,
        }
    }

    fn queues(&mut self, slot: usize) -> Qp {
        let (cq, receives, record) = (self.cq(slot), self.pages(1), self.pages(1));
        Qp {
            slot,
            number: 0,
            cq,
            receives,
            sends: receives,
            record,
        }
    }

    /// A QP in RESET.
    pub(crate) fn qp_on(&mut self, slot: usize, service: Service, srq: Option<Qp>) -> Qp {
        let qp = self.queues(slot);
        let mut input = command(op::CREATE_QP, 0);
        fill!(
            create_qp_in::qpc.of_mut(&mut input),
            qpc {
                st: service.0,
                ulp_stateless_offload_mode: service.1,
                pd: self.hosts[slot].pd,
                log_rq_size: DEPTH.ilog2(),
                log_rq_stride: 1,
                log_sq_size: DEPTH.ilog2(),
                cqn_snd: qp.cq.number,
                cqn_rcv: qp.cq.number,
                dbr_addr: qp.record,
                rq_type: srq.is_some(),
                srqn_rmpn_xrqn: srq.map_or(0, |srq| srq.number),
                block_lb_mc: 1,
            }
        );
        create_qp_in::pas.put(&mut input, &qp.receives.to_be_bytes());
        let sends = qp.receives
            + if srq.is_some() {
                0
            } else {
                u64::from(DEPTH) * 32
            };
        Qp {
            number: self.create(slot, &input),
            sends,
            ..qp
        }
    }

    pub(crate) fn qp(&mut self, slot: usize, service: Service) -> Qp {
        self.qp_on(slot, service, None)
    }

    /// Creates an SQ, RQ or SRQ, whose command has a `wq` at `at`, and the CQ's number at `cqn`.
    fn work_queue(
        &mut self,
        slot: usize,
        mut input: Vec<u8>,
        at: Field,
        cqn: Option<Field>,
        log_stride: u32,
    ) -> Qp {
        let queue = self.queues(slot);
        fill!(
            at.of_mut(&mut input),
            wq {
                pd: self.hosts[slot].pd,
                dbr_addr: queue.record,
                log_wq_sz: DEPTH.ilog2(),
                log_wq_stride: log_stride
            }
        );
        at.dot(wq::pas)
            .put(&mut input, &queue.receives.to_be_bytes());
        if let Some(cqn) = cqn {
            cqn.set(&mut input, queue.cq.number);
        }
        Qp {
            number: self.create(slot, &input),
            ..queue
        }
    }

    fn make_ready(&mut self, queue: Qp, opcode: u16) -> Qp {
        let mut input = command(opcode, queue.number);
        modify_sq_in::ctx.dot(sqc::state).set(&mut input, 1u8);
        self.run(queue.slot, &input);
        queue
    }

    pub(crate) fn sq(&mut self, underlay: Qp) -> Qp {
        let mut input = command(op::CREATE_TIS, 0);
        create_tis_in::ctx
            .dot(tisc::underlay_qpn)
            .set(&mut input, underlay.number);
        let tis = self.create(underlay.slot, &input);
        let (mut input, context) = (command(op::CREATE_SQ, 0), create_sq_in::ctx);
        context.dot(sqc::tis_num_0).set(&mut input, tis);
        let sq = self.work_queue(
            underlay.slot,
            input,
            context.dot(sqc::wq),
            Some(context.dot(sqc::cqn)),
            6,
        );
        self.make_ready(sq, op::MODIFY_SQ)
    }

    pub(crate) fn rq(&mut self, slot: usize) -> Qp {
        let context = create_rq_in::ctx;
        let rq = self.work_queue(
            slot,
            command(op::CREATE_RQ, 0),
            context.dot(rqc::wq),
            Some(context.dot(rqc::cqn)),
            5,
        );
        self.make_ready(rq, op::MODIFY_RQ)
    }

    pub(crate) fn srq(&mut self, slot: usize) -> Qp {
        self.work_queue(
            slot,
            command(op::CREATE_RMP, 0),
            create_rmp_in::ctx.dot(rmpc::wq),
            None,
            5,
        )
    }

    /// Takes a QP from RESET to RTS. An RC QP gets `peer`, and one retry of each kind.
    pub(crate) fn start(&mut self, qp: Qp, peer: Option<Qp>) {
        for opcode in [op::RST2INIT_QP, op::INIT2RTR_QP, op::RTR2RTS_QP] {
            let mut input = command(opcode, qp.number);
            let context = rst2init_qp_in::qpc.of_mut(&mut input);
            qpc::q_key.set(context, QKEY);
            if let Some(peer) = peer {
                fill!(
                    context,
                    qpc {
                        mtu: 4,
                        remote_qpn: peer.number,
                        retry_count: 1,
                        rnr_retry: 1,
                        min_rnr_nak: 1
                    }
                );
                fill!(
                    PATH.of_mut(context),
                    ads {
                        rlid: lid_of(peer.slot),
                        ack_timeout: 1
                    }
                );
            }
            self.run(qp.slot, &input);
        }
    }

    /// A QP in RTS.
    pub(crate) fn ready(&mut self, slot: usize, service: Service) -> Qp {
        let qp = self.qp(slot, service);
        self.start(qp, None);
        qp
    }

    /// Two RC QPs in RTS, of which B's may receive from an SRQ.
    pub(crate) fn connection(&mut self, srq: Option<Qp>) -> (Qp, Qp) {
        let (a, b) = (self.qp(A, RC), self.qp_on(B, RC, srq));
        self.start(a, Some(b));
        self.start(b, Some(a));
        (a, b)
    }

    pub(crate) fn attach(&mut self, qp: Qp) {
        let mut input = command(op::ATTACH_TO_MCG, qp.number);
        attach_to_mcg_in::multicast_gid.put(&mut input, &MGID);
        self.run(qp.slot, &input);
    }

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

    /// Returns the address of the buffer.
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

    /// The list goes through the even indexes, so that it differs from the order of a ring.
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

    /// `events` is how many completion events the driver has had from this CQ.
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

    pub(crate) fn feed(&mut self, bytes: &[u8]) -> String {
        let mut replies = Vec::new();
        self.session
            .feed(&mut self.fabric, &mut self.names, bytes, &mut replies);
        self.session.finish(&mut self.fabric, &mut replies);
        String::from_utf8(replies).unwrap()
    }

    pub(crate) fn try_ask(&mut self, line: &str) -> Result<String, String> {
        let answer = self.feed(format!("tag {line}\n").as_bytes());
        let report = answer
            .strip_prefix("tag ok\n")
            .and_then(|report| report.strip_suffix('\0'));
        report
            .map(|report| report.trim_end().into())
            .ok_or(answer.clone())
    }

    #[track_caller]
    pub(crate) fn ask(&mut self, line: &str) -> String {
        self.try_ask(line).unwrap()
    }

    #[track_caller]
    pub(crate) fn counter(&mut self, slot: usize, name: &str) -> u64 {
        self.ask(&format!("counter {slot} {name}")).parse().unwrap()
    }

    /// The checker's counts that are not zero.
    pub(crate) fn verdict(&mut self, slot: usize) -> String {
        let report = self.ask(&format!("report {slot} checker"));
        report
            .lines()
            .filter(|line| !line.ends_with(" 0"))
            .collect::<Vec<_>>()
            .join(", ")
    }
}

/// A `struct mlx5_av`. That of a multicast has a GRH for [`MGID`].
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
