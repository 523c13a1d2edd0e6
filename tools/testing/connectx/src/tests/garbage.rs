// SPDX-License-Identifier: GPL-2.0

//! Random input must not panic or hang the model. A failure prints its seed.

use super::{
    offload::{
        bytes,
        IPV4, //
    },
    rig::*,
    steering::interfaces,
    vfio::message, //
};
use crate::{
    bytes::{
        le32,
        put, //
    },
    hca::Hca,
    ifc::{
        op,
        NUMBER, //
    },
    send,
    smp,
    vfio::Connection,
    wire::Header, //
};
use std::time::Duration;

const SEEDS: u64 = 20;

const WORDS: &str =
    "add remove forget clear report counter guid audit cable irq event mute inject \
    qp rc cq hold deaf fail lose_sa old_sa refuse cm_service cm_private pkey lid state path_mtu \
    0 1 1 1 a slot=0 0=1 none sm in out on off err sqe sends completions flushes qps cqs \
    netdevs counters any always 0x2000 256 - 0800 qpn=1 sgid= 18446744073709551615 \u{e9}\u{e9}";

/// xorshift64.
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        self.0
    }

    fn below(&mut self, end: usize) -> usize {
        self.next() as usize % end
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Input that is nearly right gets further than noise does.
    fn spoil(&mut self, bytes: &mut [u8]) {
        for _ in 0..self.pick(&[1, 2, 8, 200]) {
            let noise = self.next() as u8;
            bytes[self.below(bytes.len())] = self.pick(&[0, 1, 0xff, noise]);
        }
    }
}

/// Calls `act` many times on adapters with queues of every kind, and then sees that they restart.
fn survives(act: impl Fn(&mut Rig, &mut Random, &[Qp])) {
    for seed in 1..=SEEDS {
        println!("seed {seed}");
        let (mut rig, mut random) = (Rig::new(), Random(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
        let (srq, (sq, underlay, rq)) = (rig.srq(B), interfaces(&mut rig));
        let (near, far) = rig.connection(Some(srq));
        let mut queues = vec![sq, underlay, rq, near, far];
        queues.extend(
            [
                (A, UD),
                (A, UD_OFFLOADS),
                (B, UD_OFFLOADS),
                (A, SMI),
                (B, GSI),
            ]
            .map(|(slot, service)| rig.ready(slot, service)),
        );
        rig.post_srq_recv(srq, 100);
        for _ in 0..100 {
            act(&mut rig, &mut random, &queues);
            rig.wait(Duration::from_millis(1));
        }
        for report in ["counters", "qps", "connections", "cqs", "netdevs"] {
            rig.ask(&format!("report 0 {report}"));
        }
        rig.hca(B).lift_faults();
        rig.probe(B);
        assert_eq!(rig.counter(B, "live_qp"), 0);
    }
}

#[test]
fn commands() {
    survives(|rig, random, queues| {
        let qp = random.pick(queues);
        let mut input = command(0, 0);
        random.spoil(&mut input);
        put(&mut input, 0, &random.pick(op::NAMES).0.to_be_bytes());
        NUMBER.set(
            &mut input,
            random.pick(&[qp.number, qp.cq.number, qp.number + 1, 1]),
        );
        input.truncate(random.pick(&[16, 40, 1024, 1024]));
        _ = rig.try_run(qp.slot, &input);
        rig.send(queues[5], &to(qp), b"1");
    });
}

#[test]
fn work_requests() {
    survives(|rig, random, queues| {
        let (from, target) = (random.pick(queues), random.pick(queues));
        rig.post_recv(target, 200);
        let mut frame = bytes(IPV4);
        random.spoil(&mut frame);
        frame.truncate(2 + random.below(60));
        let head = random.below(frame.len());
        if random.below(8) > 0 {
            rig.send_offloaded(
                from,
                &to(target),
                &frame,
                random.pick(&[0, head, 44.min(frame.len())]),
                random.pick(&[0, 0, 1, 4]),
            );
        } else {
            let mut body = [&to(target)[..], &[0; 100]].concat();
            random.spoil(&mut body);
            rig.post_wqe(from, random.pick(&[send::SEND, send::LSO, 1]), &body);
        }
        rig.poll(from.cq);
        _ = rig.try_run(from.slot, &command(op::SQERR2RTS_QP, from.number));
    });
}

#[test]
fn memory_and_doorbells() {
    survives(|rig, random, queues| {
        let qp = random.pick(queues);
        // A queue's ring is in the page before its doorbell record.
        let mut pages = rig.read(qp.record - 4096, 1024);
        random.spoil(&mut pages);
        rig.write(qp.record - 4096, &pages);
        rig.write(qp.record, &(random.below(20) as u32).to_be_bytes());
        rig.ring(qp, random.below(20) as u32);
        let at = random.pick(&[0x14, 0x18, 0x10020, 0x10040, 0x10048, 0x10800]);
        rig.doorbell(
            A,
            at,
            &random.next().to_be_bytes()[..random.pick(&[1, 4, 8])],
        );
    });
}

#[test]
fn management_packets() {
    survives(|rig, random, _| {
        let path = [1, random.below(4) as u8];
        let id = 0x10 + random.below(12) as u16;
        let mut mad = Rig::directed(
            &path[..=random.below(2)],
            smp::SET,
            id,
            random.below(5) as u32,
            &[],
        );
        let start = random.pick(&[0, smp::DATA]);
        random.spoil(&mut mad[start..]);
        let qp = random.pick(&[0, 0, 1]);
        let header = Header {
            source_qp: qp,
            dest_qp: qp,
            ..Header::smp(1, random.pick(&[0, 1, 2, MLID, 0xffff]))
        };
        rig.send_mad(A, header, &mad);
    });
}

#[test]
fn control_lines() {
    let words: Vec<_> = WORDS.split_whitespace().collect();
    survives(|rig, random, _| {
        for _ in 0..10 {
            let rest: Vec<_> = (0..random.below(4)).map(|_| random.pick(&words)).collect();
            let line = format!("tag {} 0 {}\n", random.pick(&words[..28]), rest.join(" "));
            rig.feed(line.as_bytes());
        }
    });
}

#[test]
fn vfio_messages() {
    let (mut hca, mut random, mut replies) = (Hca::new(0), Random(1), Vec::new());
    for _ in 0..5000 {
        let body: Vec<_> = (0..random.below(10))
            .map(|_| random.pick(&[0, 1, 2, 4, 7, 0x20, 4096, u32::MAX]))
            .collect();
        let message = message(random.below(15) as u16, 0, &body);
        replies.clear();
        Connection::default()
            .feed(
                &mut hca,
                &message,
                vec![memory_file(4096).into()],
                &mut replies,
            )
            .unwrap();
        assert_eq!(le32(&replies, 4) as usize, replies.len());
    }
}
