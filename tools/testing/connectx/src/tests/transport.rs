// SPDX-License-Identifier: GPL-2.0

//! Sends and receives on UD and RC QPs, and the faults of queues.

use super::rig::*;
use crate::{
    bytes::{
        be16,
        be32, //
    },
    cq::{
        Cqe,
        Syndrome, //
    },
    eq::Event,
    ifc::op,
    wire::GRH_LEN, //
};
use std::time::Duration;

const FLUSHED: u8 = Syndrome::Flushed as u8;
const MILLISECOND: Duration = Duration::from_millis(1);

#[test]
fn carries_datagrams_round_the_rings() {
    let mut rig = Rig::new();
    let (a, b) = (rig.ready(A, UD), rig.ready(B, UD));
    for round in 0..3 * DEPTH {
        let buffer = rig.post_recv(b, 100);
        rig.send(a, &to(b), &round.to_be_bytes());
        let (sent, received) = (rig.poll(a.cq), rig.poll(b.cq));
        assert_eq!((sent.len(), sent[0].opcode()), (1, SENT));
        assert_eq!((received.len(), received[0].opcode()), (1, RECEIVED));
        assert_eq!(be16(&received[0].0, Cqe::SLID), lid_of(A));
        assert_eq!(be32(&received[0].0, Cqe::SOURCE), a.number);
        assert_eq!(be16(&received[0].0, Cqe::WQE_INDEX), round as u16);
        assert_eq!(
            rig.read(buffer, received[0].length())[GRH_LEN..],
            round.to_be_bytes()
        );
    }
    assert_eq!(
        ["send_wrs", "tx_packets"].map(|name| rig.counter(A, name)),
        [48; 2]
    );
    assert_eq!(
        ["recv_wrs", "rx_packets"].map(|name| rig.counter(B, name)),
        [48; 2]
    );
    assert_eq!(rig.verdict(A) + &rig.verdict(B), "");
}

#[test]
fn counts_each_drop_by_its_reason() {
    let mut rig = Rig::new();
    let (a, b) = (rig.ready(A, UD), rig.ready(B, UD));
    rig.post_recv(b, GRH_LEN + 299);
    for (fault, av, slot, counter) in [
        ("clear 0", av(9, b.number, QKEY), A, "drop_no_route"),
        ("clear 0", av(lid_of(B), 0x999, QKEY), B, "drop_no_qp"),
        ("clear 0", av(lid_of(B), b.number, 1), B, "drop_qkey"),
        ("clear 0", to(b), B, "drop_too_long"),
        ("clear 0", to(b), B, "drop_no_buffer"),
        ("pkey 1 1 0=0x8001", to(b), B, "drop_pkey"),
        ("path_mtu 1 1 256", to(b), A, "drop_too_long"),
        ("state 0 1 init", to(b), A, "drop_link_down"),
    ] {
        rig.ask(fault);
        rig.send(a, &av, &[0; 300]);
        assert_eq!(rig.counter(slot, counter), 1, "{counter}");
    }
    assert_eq!(rig.syndromes(b), [Syndrome::Length as u8]);
}

#[test]
fn a_multicast_reaches_each_attached_qp_but_its_sender() {
    let mut rig = Rig::new();
    let qps = [A, A, B, B].map(|slot| rig.ready(slot, UD));
    qps[..3].iter().for_each(|&qp| rig.attach(qp));
    let buffers = qps.map(|qp| rig.post_recv(qp, 100));
    rig.send(qps[0], &av(MLID, 0xff_ffff, QKEY), b"all");
    let received = qps.map(|qp| rig.poll(qp.cq).iter().any(|cqe| cqe.opcode() == RECEIVED));
    assert_eq!(received, [false, true, true, false]);
    assert_eq!(rig.read(buffers[2] + 24, 16), MGID);
}

#[test]
fn flushes_a_receive_that_is_posted_long_after_the_error() {
    let mut rig = Rig::new();
    let qp = rig.ready(A, UD);
    rig.post_recv(qp, 100);
    rig.ask("qp 0 1 err");
    assert_eq!(rig.events(A), [(Event::QpFatal as u8, 0)]);
    assert_eq!(rig.syndromes(qp), [FLUSHED]);
    rig.wait(1000 * MILLISECOND);
    rig.post_recv(qp, 100);
    rig.wait(20 * MILLISECOND);
    assert_eq!(rig.syndromes(qp), [FLUSHED]);
    rig.on(qp, op::TO_RST_QP);
    rig.wait(20 * MILLISECOND);
    assert_eq!(rig.fabric.deadline(), None);
}

#[test]
fn a_qp_in_sqe_receives_and_can_send_again() {
    let mut rig = Rig::new();
    let qp = rig.ready(A, UD);
    rig.ask("qp 0 1 sqe");
    rig.send(qp, &to(qp), b"1");
    rig.send(qp, &to(qp), b"2");
    rig.post_recv(qp, 100);
    rig.ask("inject 0 1 01");
    rig.on(qp, op::SQERR2RTS_QP);
    rig.send(qp, &to(qp), b"3");
    assert_eq!(
        rig.syndromes(qp),
        [Syndrome::Operation as u8, FLUSHED, 0, 0]
    );
    assert_eq!(rig.verdict(A), "");
}

#[test]
fn holds_work_until_it_is_released() {
    for (what, state, syndrome) in [
        ("sends", "RTS", 0),
        ("completions", "RTS", 0),
        ("flushes", "ERR", FLUSHED),
    ] {
        let mut rig = Rig::new();
        let qp = rig.ready(A, UD);
        rig.ask(&format!("hold 0 {what}"));
        if state == "ERR" {
            rig.on(qp, op::TO_ERR_QP);
        }
        rig.send(qp, &to(qp), b"1");
        assert_eq!(rig.syndromes(qp), []);
        assert_eq!(
            rig.ask("report 0 qps"),
            format!(
                "qpn {:#08x} port 1 state {state} sends 1 recvs 0",
                qp.number
            )
        );
        assert_eq!(rig.counter(A, "tx_packets"), (what == "completions").into());
        rig.ask("hold 0 none");
        assert_eq!(rig.syndromes(qp), [syndrome]);
    }
}

#[test]
fn a_failed_cq_takes_no_flushes() {
    let mut rig = Rig::new();
    let qp = rig.ready(A, UD);
    rig.post_recv(qp, 100);
    rig.ask("cq 0");
    assert_eq!(
        rig.events(A),
        [(Event::CqError as u8, 0), (Event::QpFatal as u8, 0)]
    );
    assert_eq!(rig.syndromes(qp), []);
    rig.on(qp, op::TO_RST_QP);
    assert_eq!(rig.verdict(A), "");
}

#[test]
fn messages_follow_the_list_of_an_srq() {
    let mut rig = Rig::new();
    let srq = rig.srq(B);
    let (a, b) = rig.connection(Some(srq));
    let buffers = [0; 3].map(|_| rig.post_srq_recv(srq, 6000));
    rig.send(a, &[], &[1; 5000]);
    rig.send(a, &[], &[2; 6000]);
    assert_eq!(rig.syndromes(a), [0, 0]);
    let indexes: Vec<_> = rig
        .poll(b.cq)
        .iter()
        .map(|cqe| be16(&cqe.0, Cqe::WQE_INDEX))
        .collect();
    assert_eq!(indexes, [0, 2]);
    assert_eq!(rig.read(buffers[1], 6000), [2; 6000]);
    assert_eq!(
        ["srq_wrs", "live_srq_wrs", "rc_received"].map(|name| rig.counter(B, name)),
        [3, 1, 2]
    );
}

#[test]
fn a_message_fails_when_its_tries_run_out() {
    for (fault, counter, syndrome) in [
        ("clear 1", "rc_not_ready", Syndrome::RnrRetries),
        ("rc 1 err", "rc_unanswered", Syndrome::Retries),
    ] {
        let mut rig = Rig::new();
        let (a, _) = rig.connection(None);
        rig.ask(fault);
        rig.send(a, &[], b"1");
        rig.send(a, &[], b"2");
        assert_eq!(rig.syndromes(a), []);
        rig.wait(20 * MILLISECOND);
        assert_eq!(rig.syndromes(a), [syndrome as u8, FLUSHED]);
        assert_eq!(rig.counter(A, counter), 2);
    }
}

#[test]
fn a_deaf_peer_uses_up_no_tries() {
    let mut rig = Rig::new();
    let (a, b) = rig.connection(None);
    rig.post_recv(b, 100);
    rig.ask("deaf 1 on");
    rig.send(a, &[], b"1");
    rig.wait(1000 * MILLISECOND);
    assert_eq!(rig.syndromes(a), []);
    rig.ask("deaf 1 off");
    rig.wait(10 * MILLISECOND);
    assert_eq!(rig.syndromes(a), [0]);
}

#[test]
fn a_message_that_is_too_long_fails_both_qps() {
    let mut rig = Rig::new();
    let (a, b) = rig.connection(None);
    rig.post_recv(b, 1);
    rig.send(a, &[], b"12");
    assert_eq!(rig.syndromes(a), [Syndrome::RemoteInvalid as u8]);
    assert_eq!(rig.syndromes(b), [Syndrome::Length as u8]);
    assert!(rig.ask("report 1 connections").ends_with(&format!(
        "ERR sends 0 recvs 0 peer {:#08x} lid 0x1",
        a.number
    )));
}
