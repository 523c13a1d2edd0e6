// SPDX-License-Identifier: GPL-2.0

//! The command queue, QP states, events, and firmware that fails.

use super::rig::*;
use crate::{
    bar,
    bytes::be32,
    cmdq,
    cq::FIELD_SELECT,
    eq::Event,
    firmware::Status,
    ifc::*,
    queue::State, //
};
use std::time::Duration;

const COMPLETION: (u8, u8) = (Event::Completion as u8, 0);
const MICROSECOND: Duration = Duration::from_micros(1);

fn state(rig: &mut Rig, qp: Qp) -> u32 {
    query_qp_out::qpc
        .dot(qpc::state)
        .get(&rig.on(qp, op::QUERY_QP))
}

#[test]
fn a_field_leaves_its_neighbours_alone() {
    let (field, mut bytes) = (Field::new(5, 13), [0xff; 3]);
    field.set(&mut bytes, 0xe002u32);
    assert_eq!(bytes, [0xf8, 0x00, 0xbf]);
    assert_eq!(field.get(&bytes), 2);
    assert_eq!(field.get(&[0xff]), 0x1c00);
}

#[test]
fn answers_through_mailboxes_and_returns_the_entry() {
    let mut rig = Rig::new();
    let answer = rig.run(A, &command(op::QUERY_HCA_CAP, 0));
    assert!(query_hca_cap_out::capability
        .dot(cmd_hca_cap::ipoib_enhanced_offloads)
        .is_set(&answer));
    assert_eq!(
        rig.read(rig.hosts[A].cmdq + cmdq::STATUS_OWN as u64, 1),
        [0]
    );
}

#[test]
fn turns_away_an_entry_of_absurd_length() {
    let mut rig = Rig::new();
    let entry = rig.hosts[A].cmdq;
    rig.write(entry + cmdq::IN_LEN as u64, &[0xff; 4]);
    rig.doorbell(A, bar::CMDQ_DOORBELL as u32, &[0, 0, 0, 1]);
    assert_eq!(rig.read(entry + cmdq::STATUS_OWN as u64, 1), [7 << 1]);
}

#[test]
fn keeps_an_object_that_is_in_use() {
    let mut rig = Rig::new();
    let qp = rig.qp(A, UD);
    let destroy_cq = command(op::DESTROY_CQ, qp.cq.number);
    assert_eq!(
        rig.try_run(A, &destroy_cq),
        Err(Status::BadResourceState as u8)
    );
    rig.on(qp, op::DESTROY_QP);
    rig.run(A, &destroy_cq);
    assert_eq!(rig.try_run(A, &destroy_cq), Err(Status::BadResource as u8));
    assert_eq!(rig.verdict(A), "command_refused 2");
}

#[test]
fn takes_a_qp_through_its_states() {
    let mut rig = Rig::new();
    let qp = rig.qp(A, UD);
    for (opcode, expected) in [
        (op::RST2INIT_QP, State::Init),
        (op::INIT2RTR_QP, State::Rtr),
        (op::RTR2RTS_QP, State::Rts),
        (op::TO_ERR_QP, State::Err),
        (op::TO_RST_QP, State::Reset),
    ] {
        rig.on(qp, opcode);
        assert_eq!(state(&mut rig, qp), expected as u32);
    }
    assert_eq!(rig.counter(A, "qp_resets"), 1);
    assert_eq!(rig.verdict(A), "");
}

#[test]
fn an_arming_gives_one_event_and_a_stale_one_none() {
    let mut rig = Rig::new();
    let qp = rig.ready(A, UD);
    rig.arm(qp.cq, 0);
    assert_eq!(rig.events(A), []);
    rig.send(qp, &to(qp), b"1");
    rig.send(qp, &to(qp), b"2");
    assert_eq!(rig.events(A), [COMPLETION]);
    rig.arm(qp.cq, 0);
    assert_eq!(rig.events(A), []);
    // The CQ has entries that have not been polled.
    rig.arm(qp.cq, 1);
    assert_eq!(rig.events(A), [COMPLETION]);
}

#[test]
fn moderates_by_count_and_by_period() {
    let mut rig = Rig::new();
    let qp = rig.ready(A, UD);
    let mut input = command(op::MODIFY_CQ, qp.cq.number);
    FIELD_SELECT.set(&mut input, 3u8);
    fill!(
        modify_cq_in::cq_context.of_mut(&mut input),
        cqc {
            cq_period: 50,
            cq_max_count: 2
        }
    );
    rig.run(A, &input);
    assert!(rig
        .ask("report 0 cqs")
        .ends_with("depth 15 vector 0 serves both count 2 period 50"));

    rig.arm(qp.cq, 0);
    rig.send(qp, &to(qp), b"1");
    assert_eq!(rig.events(A), []);
    rig.send(qp, &to(qp), b"2");
    assert_eq!(rig.events(A), [COMPLETION]);

    rig.poll(qp.cq);
    rig.arm(qp.cq, 1);
    rig.send(qp, &to(qp), b"3");
    rig.wait(49 * MICROSECOND);
    assert_eq!(rig.events(A), []);
    rig.wait(MICROSECOND);
    assert_eq!(rig.events(A), [COMPLETION]);
    assert_eq!(rig.counter(A, "moderation_timeouts"), 1);
}

#[test]
fn irq_makes_a_batch() {
    let mut rig = Rig::new();
    let qp = rig.ready(A, UD);
    rig.ask("irq 0 500");
    rig.arm(qp.cq, 0);
    rig.send(qp, &to(qp), b"1");
    rig.wait(499 * MICROSECOND);
    rig.send(qp, &to(qp), b"2");
    assert_eq!(rig.syndromes(qp), []);
    rig.wait(MICROSECOND);
    assert_eq!(rig.events(A), [COMPLETION]);
    assert_eq!(rig.syndromes(qp), [0, 0]);
    assert_eq!(rig.fabric.deadline(), None);
}

#[test]
fn fails_the_nth_command_of_a_client() {
    let mut rig = Rig::new();
    let (gsi, qp) = (rig.qp(A, GSI), rig.qp(A, UD));
    for name in ["modify_qp", "2ERR_QP", "any"] {
        rig.ask(&format!("fail 0 {name} 2"));
        rig.on(gsi, op::TO_ERR_QP);
        rig.on(qp, op::TO_ERR_QP);
        assert_eq!(
            rig.try_run(A, &command(op::TO_ERR_QP, qp.number)),
            Err(Status::Limit as u8)
        );
        rig.on(qp, op::TO_ERR_QP);
    }
    rig.ask("fail 0 alloc_pd 1 always einval");
    for _ in 0..2 {
        assert_eq!(
            rig.try_run(A, &command(op::ALLOC_PD, 0)),
            Err(Status::BadParameter as u8)
        );
    }
    assert_eq!(rig.counter(A, "verbs_failed"), 5);
    assert_eq!(rig.verdict(A), "");
}

#[test]
fn only_a_crash_ends_with_a_new_command_queue() {
    let is_disabled = |rig: &mut Rig| {
        let register: Vec<_> = rig.hca(A).read_bar(bar::CMDQ_LOW as u32, 4).collect();
        be32(&register, 0) & 0x700 == 0x100
    };
    for (fault, stays) in [("crash", false), ("fatal", true)] {
        let mut rig = Rig::new();
        let qp = rig.ready(A, UD);
        rig.ask(&format!("{fault} 0"));
        assert!(is_disabled(&mut rig));
        rig.send(qp, &to(qp), b"1");
        assert_eq!(rig.syndromes(qp), []);
        _ = rig.try_run(A, &command(op::NOP, 0));
        assert_eq!(
            rig.read(rig.hosts[A].cmdq + cmdq::STATUS_OWN as u64, 1),
            [1]
        );
        rig.doorbell(A, bar::CMDQ_HIGH as u32, &[0; 4]);
        assert_eq!(is_disabled(&mut rig), stays);
        rig.ask("remove 0");
        assert!(!is_disabled(&mut rig));
        assert_eq!(rig.verdict(A), "");
    }
}
