// SPDX-License-Identifier: GPL-2.0

//! The control protocol, the names of adapters, and the parsing of commands.

use super::rig::*;
use crate::{
    bytes::{
        be16,
        be32, //
    },
    cq::Cqe,
    ifc::*,
    port, //
};

fn unbind(rig: &mut Rig) {
    rig.run(A, &command(op::TEARDOWN_HCA, 0));
}

#[test]
fn a_request_can_come_in_pieces_or_be_cut_short() {
    let mut rig = Rig::new();
    assert_eq!(rig.feed(b"1 COUNTER 0 Ev"), "");
    assert_eq!(rig.feed(b"ents\n2 fatal 0"), "1 ok\n0\n\0");
    assert_eq!(
        rig.feed(b"\x003 frob 0\n"),
        "3 error: a ConnectX has no such command\n\0"
    );
    assert!(rig.hca(A).is_alive());
}

#[test]
fn refuses_an_endless_line() {
    let mut rig = Rig::new();
    let line = format!("clear 0{}", " ".repeat(20_000));
    assert!(rig.try_ask(&line).unwrap_err().contains("too long"));
    rig.ask("clear 0");
}

#[test]
fn add_limits_the_mtu_until_the_removal() {
    let mut rig = Rig::new();
    assert!(rig.try_ask("add left slot=0 mtu=2044").is_err());
    rig.ask("add left slot=0 mtu=2048");
    unbind(&mut rig);
    rig.hca(A).reset();
    assert_eq!(rig.hca(A).port.max_mtu(), 2048);
    assert_eq!(rig.hca(A).port.mtu(), 2048);
    rig.ask("remove left");
    assert_eq!(rig.hca(A).port.max_mtu(), port::MTU);
}

#[test]
fn add_sets_capabilities_and_leaves_the_cable_out() {
    let mut rig = Rig::new();
    rig.ask("hold 0 sends");
    rig.ask("ADD Left slot=0 ENHANCED=off offloads=csum");
    assert_eq!(rig.hca(A).port.state(), port::DOWN);
    let answer = rig.run(A, &command(op::QUERY_HCA_CAP, 0));
    for capability in [
        cmd_hca_cap::ipoib_enhanced_offloads,
        cmd_hca_cap::ipoib_basic_offloads,
    ] {
        assert!(!query_hca_cap_out::capability
            .dot(capability)
            .is_set(&answer));
    }
    let qp = rig.ready(A, UD);
    rig.send(qp, &to(qp), b"1");
    assert_eq!(rig.ask("counter Left drop_link_down"), "1");
}

#[test]
fn counts_stay_with_a_name_and_not_with_its_slot() {
    let mut rig = Rig::new();
    rig.ask("add a slot=0");
    assert!(rig.try_ask("remove a").unwrap_err().contains("still bound"));
    unbind(&mut rig);
    rig.ask("remove a");
    rig.ask("add b slot=0");
    assert_eq!(rig.ask("adapters"), "a b");
    assert_eq!(
        ["a", "b"].map(|name| rig.ask(&format!("report {name} slot"))),
        ["none", "0"]
    );
    assert_eq!(
        ["a", "b"].map(|name| rig.ask(&format!("counter {name} commands"))),
        ["1", "0"]
    );
    rig.ask("add a slot=1");
    assert_eq!(rig.ask("counter a commands"), "1");
    rig.ask("remove b");
    rig.ask("forget b");
    assert_eq!(rig.ask("adapters"), "a");
}

#[test]
fn a_refused_command_gives_its_reason_and_changes_nothing() {
    let mut rig = Rig::new();
    rig.ask("add a slot=1");
    for (line, reason) in [
        ("", "expected a command"),
        ("clear nobody", "no such adapter"),
        ("clear 2", "no such adapter"),
        ("add b", "expected slot"),
        ("add b slot=2", "no such slot"),
        ("add b slot=1", "slot is in use"),
        ("add a slot=0", "name is in use"),
        ("add 7 slot=0", "not a number"),
        ("add b slot=0 dma=real", "options"),
        ("forget a", "not been removed"),
        ("cable 0 2 out", "port 1"),
        ("fatal 0 now", "too many"),
        ("irq 0 1000001", "microseconds"),
        ("pkey 0 1 0=1 128=1", "INDEX=VALUE"),
        ("pkey 0 1 0=0x10000", "INDEX=VALUE"),
        ("lid 0 1 0xfff", "LID"),
        ("path_mtu 0 1 1000", "256"),
        ("event 0 1 sm_change", "never raises"),
        ("event 0 1 device_fatal", "use fatal"),
        ("inject 0 1 123", "hex"),
        ("inject 0 1 - sgid=12", "GID"),
        ("fail 0 post_send 1", "without a firmware command"),
        ("fail 0 any 0", "from 1"),
        ("guid 0 1 0=1", "index of 1 to 7"),
        ("counter 0 live_ah", "no such counter"),
    ] {
        let answer = rig.try_ask(line).unwrap_err();
        assert!(answer.contains(reason), "{line}: {answer}");
    }
    assert_eq!(rig.events(A), []);
    assert_eq!(rig.ask("adapters"), "a");
}

#[test]
fn injects_with_the_headers_that_are_asked_for() {
    let mut rig = Rig::new();
    let qp = rig.ready(A, UD);
    let buffer = rig.post_recv(qp, 100);
    rig.ask("inject 0 1 0800aBcD slid=7 qpn=0x42 dgid=ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff");
    let cqe = rig.poll(qp.cq)[0].0;
    assert_eq!(
        (be16(&cqe, Cqe::SLID), be32(&cqe, Cqe::SOURCE)),
        (7, 0x1000_0042)
    );
    assert_eq!(
        rig.read(buffer + 24, 20),
        [&MGID[..], &[8, 0, 0xab, 0xcd]].concat()
    );
}
