// SPDX-License-Identifier: GPL-2.0

//! Provokes each count of the checker. `bad_offload` is tested in `offload.rs`, and
//! `command_refused` in `firmware.rs`.

use super::rig::*;
use crate::{
    bytes::put,
    eq::Event,
    ifc::op,
    send::SEND, //
};

/// The verdict after `misuse` of a UD QP in RTS.
fn verdict_after(misuse: impl FnOnce(&mut Rig, Qp)) -> String {
    let mut rig = Rig::new();
    let qp = rig.ready(A, UD);
    misuse(&mut rig, qp);
    rig.verdict(A)
}

/// Resets a QP as mlx5_ib does.
fn reset(rig: &mut Rig, qp: Qp) {
    rig.on(qp, op::TO_RST_QP);
    rig.write(qp.record, &[0; 8]);
}

fn drain(rig: &mut Rig, qp: Qp) {
    rig.on(qp, op::TO_ERR_QP);
    rig.poll(qp.cq);
}

#[test]
fn a_drained_qp_can_be_reset_and_destroyed() {
    let verdict = verdict_after(|rig, qp| {
        rig.post_recv(qp, 100);
        drain(rig, qp);
        reset(rig, qp);
        rig.start(qp, None);
        rig.post_recv(qp, 100);
        drain(rig, qp);
        // On this path mlx5_ib does not zero the doorbell record.
        rig.on(qp, op::TO_RST_QP);
        rig.on(qp, op::DESTROY_QP);
    });
    assert_eq!(verdict, "");
}

#[test]
fn post_send_bad_state() {
    let verdict = verdict_after(|rig, qp| {
        for opcode in [op::TO_RST_QP, op::RST2INIT_QP, op::INIT2RTR_QP] {
            rig.on(qp, opcode);
            rig.send(qp, &to(qp), b"1");
        }
    });
    assert_eq!(verdict, "post_send_bad_state 3");
}

#[test]
fn post_recv_bad_state() {
    let seen_by_a_report = verdict_after(|rig, qp| {
        reset(rig, qp);
        rig.post_recv(qp, 100);
    });
    assert_eq!(seen_by_a_report, "post_recv_bad_state 1");
    let with_the_count_from_before = verdict_after(|rig, qp| {
        rig.post_recv(qp, 100);
        drain(rig, qp);
        reset(rig, qp);
        rig.post_recv(qp, 100);
        rig.start(qp, None);
    });
    assert_eq!(with_the_count_from_before, "post_recv_bad_state 1");
}

#[test]
fn illegal_transition() {
    let verdict = verdict_after(|rig, qp| {
        assert!(rig
            .try_run(A, &command(op::INIT2RTR_QP, qp.number))
            .is_err());
        // The driver cannot know of this error yet.
        rig.ask("qp 0 1 err");
        assert!(rig.try_run(A, &command(op::RTS2RTS_QP, qp.number)).is_err());
    });
    assert_eq!(verdict, "illegal_transition 1");
}

#[test]
fn reset_with_work() {
    let kinds_of_work: [fn(&mut Rig, Qp); 4] = [
        |rig, qp| _ = rig.post_recv(qp, 100),
        |rig, qp| rig.send(qp, &to(qp), b"completed, and not polled"),
        |rig, qp| {
            rig.ask("hold 0 sends");
            rig.send(qp, &to(qp), b"not sent");
        },
        |rig, qp| {
            rig.ask("hold 0 completions");
            rig.send(qp, &to(qp), b"not completed");
        },
    ];
    for work in kinds_of_work {
        let verdict = verdict_after(|rig, qp| {
            work(rig, qp);
            reset(rig, qp);
            rig.on(qp, op::DESTROY_QP);
        });
        assert_eq!(verdict, "reset_with_work 1");
    }
}

#[test]
fn a_qp_with_an_srq_has_to_wait_for_its_last_wqe() {
    for (hold, events, verdict) in [
        ("none", &[(Event::LastWqe as u8, 0)][..], ""),
        ("flushes", &[], "reset_with_work 1"),
    ] {
        let mut rig = Rig::new();
        let srq = rig.srq(B);
        let (_, qp) = rig.connection(Some(srq));
        rig.ask(&format!("hold 1 {hold}"));
        drain(&mut rig, qp);
        assert_eq!(rig.events(B), events);
        reset(&mut rig, qp);
        assert_eq!(rig.verdict(B), verdict);
    }
}

#[test]
fn destroy_with_work() {
    for commands in [&[op::DESTROY_QP][..], &[op::TO_RST_QP, op::DESTROY_QP]] {
        let verdict = verdict_after(|rig, qp| {
            rig.post_recv(qp, 100);
            commands.iter().for_each(|&opcode| _ = rig.on(qp, opcode));
        });
        assert_eq!(verdict, "destroy_with_work 1");
    }
}

#[test]
fn management_qps_need_no_drain() {
    let verdict = verdict_after(|rig, _| {
        let gsi = rig.ready(A, GSI);
        rig.post_recv(gsi, 300);
        reset(rig, gsi);
    });
    assert_eq!(verdict, "");
}

#[test]
fn destroy_while_attached() {
    let verdict = verdict_after(|rig, qp| {
        rig.attach(qp);
        rig.on(qp, op::DESTROY_QP);
    });
    assert_eq!(verdict, "destroy_while_attached 1");
}

#[test]
fn overruns() {
    assert_eq!(
        verdict_after(|rig, qp| rig.ring(qp, DEPTH + 1)),
        "send_queue_overrun 1"
    );
    let verdict = verdict_after(|rig, qp| (0..=DEPTH).for_each(|_| rig.send(qp, &to(qp), b"1")));
    assert_eq!(verdict, "cq_overrun 1");
    let verdict = verdict_after(|rig, _| (0..65).for_each(|_| _ = rig.ask("event 0 1 lid_change")));
    assert_eq!(verdict, "eq_overrun 1");
}

#[test]
fn bad_request_and_dma_fault() {
    for (at, bytes, expected) in [
        (0, [0; 4], "bad_request 1"),
        (4, [0xee; 4], "bad_request 1"),
        (8, [0xee; 4], "dma_fault 1"),
    ] {
        let verdict = verdict_after(|rig, qp| {
            // The length, the key or the address.
            let mut segment = rig.segment(A, b"1");
            put(&mut segment, at, &bytes);
            rig.post_wqe(qp, SEND, &[&to(qp)[..], &segment].concat());
        });
        assert_eq!(verdict, expected);
    }
    assert_eq!(
        verdict_after(|rig, qp| rig.post_wqe(qp, 0x08, &[])),
        "bad_request 1"
    );
    assert_eq!(
        verdict_after(|rig, qp| rig.send(qp, &to(qp), &[0; 4097])),
        "bad_request 1"
    );
}

#[test]
fn bad_doorbell() {
    let verdict = verdict_after(|rig, qp| {
        rig.on(qp, op::DESTROY_QP);
        rig.ring(qp, 0);
    });
    assert_eq!(verdict, "bad_doorbell 1");
}

#[test]
fn object_leaked() {
    // The QP and its CQ leak. The rig's PD is taken for the one that mlx5_ib has for UMR.
    assert_eq!(
        verdict_after(|rig, _| _ = rig.ask("audit 0")),
        "object_leaked 2"
    );
    // At teardown the PD, the key and the EQ count too.
    assert_eq!(
        verdict_after(|rig, _| _ = rig.run(A, &command(op::TEARDOWN_HCA, 0))),
        "object_leaked 5"
    );
}
