// SPDX-License-Identifier: GPL-2.0

//! The switch, SMPs, the overrides of a port, and the messages of the SA and the CM.

use super::rig::*;
use crate::{
    bytes::{
        array,
        be16,
        be64,
        put, //
    },
    eq::Event,
    mad,
    port::{
        self,
        PortEvent, //
    },
    smp::{
        self,
        Mad, //
    },
    wire::{
        Header,
        GRH_LEN,
        GSI_QKEY,
        MAD_LEN, //
    }, //
};
use std::time::Duration;

fn port_events<const N: usize>(events: [PortEvent; N]) -> [(u8, u8); N] {
    events.map(|event| (Event::PortChange as u8, event as u8))
}

/// The MAD that a management QP receives because of `action`.
fn received(rig: &mut Rig, qp: Qp, action: impl FnOnce(&mut Rig)) -> Option<Mad> {
    let buffer = rig.post_recv(qp, GRH_LEN + MAD_LEN);
    action(rig);
    rig.poll(qp.cq)
        .pop()
        .map(|_| array(&rig.read(buffer + GRH_LEN as u64, MAD_LEN), 0))
}

fn get(rig: &mut Rig, smi: Qp, path: &[u8], id: u16) -> Option<Mad> {
    let request = Rig::directed(path, smp::GET, id, 0, &[]);
    received(rig, smi, |rig| {
        rig.send_mad(A, Header::smp(0xffff, 0xffff), &request)
    })
}

fn gmp(class: u8, method: u8, attribute: u16) -> Mad {
    let mut mad = array(&[1, class, 2, method], 0);
    put(&mut mad, smp::ATTRIBUTE, &attribute.to_be_bytes());
    mad
}

/// What B's QP1 receives when A's sends `mad`, after these commands.
fn pass(commands: &[&str], mad: Mad) -> (Rig, Option<Mad>) {
    let mut rig = Rig::new();
    let gsi = rig.ready(B, GSI);
    commands.iter().for_each(|command| _ = rig.ask(command));
    let header = Header {
        source_qp: 1,
        dest_qp: 1,
        qkey: GSI_QKEY,
        ..Header::smp(lid_of(A), lid_of(B))
    };
    let mad = received(&mut rig, gsi, |rig| rig.send_mad(A, header, &mad));
    (rig, mad)
}

#[test]
fn directed_smps_find_the_switch_and_the_far_adapter() {
    let mut rig = Rig::new();
    let smi = rig.ready(A, SMI);
    let switch = get(&mut rig, smi, &[1], smp::NODE_INFO).unwrap();
    assert_eq!(switch[smp::DATA + 2..][..2], [smp::Node::Switch as u8, 2]);
    let far = get(&mut rig, smi, &[1, 2], smp::NODE_INFO).unwrap();
    assert_eq!(
        (far[smp::METHOD], far[smp::HOP_POINTER]),
        (smp::GET_RESPONSE, 1)
    );
    assert_eq!(be64(&far, smp::DATA + 12), rig.hca(B).guid());
    assert_eq!(
        be16(&get(&mut rig, smi, &[1], 0xff).unwrap(), smp::STATUS),
        0x800c
    );
    assert_eq!(get(&mut rig, smi, &[1, 3], smp::NODE_INFO), None);
}

#[test]
fn a_pulled_cable_takes_the_port_down_and_sends_a_trap() {
    let mut rig = Rig::new();
    let smi = rig.ready(A, SMI);
    // The switch gets LID 3, and learns that the manager is on A.
    let mut info = [0; 64];
    put(&mut info, port::LID, &[0, 3, 0, lid_of(A) as u8]);
    rig.set_attribute(&[1], port::PORT_INFO, 0, &info);
    let trap = received(&mut rig, smi, |rig| _ = rig.ask("cable 1 1 out")).unwrap();
    assert_eq!(be16(&trap, smp::DATA + 4), 128);
    rig.ask("cable 1 1 in");
    assert_eq!(
        rig.events(B),
        port_events([PortEvent::Down, PortEvent::Initialized])
    );
}

#[test]
fn the_manager_neither_sees_nor_undoes_an_override() {
    let mut rig = Rig::new();
    let smi = rig.ready(A, SMI);
    for command in ["pkey 1 1 0=0x8001", "lid 1 1 0x2000", "state 1 1 init"] {
        rig.ask(command);
    }
    assert_eq!(
        rig.events(B),
        port_events([PortEvent::Pkey, PortEvent::Lid, PortEvent::Initialized])
    );
    let info = get(&mut rig, smi, &[1, 2], port::PORT_INFO).unwrap();
    assert_eq!(be16(&info, smp::DATA + port::LID), lid_of(B));
    assert_eq!(info[smp::DATA + port::STATE] & 15, port::ACTIVE);
    rig.set_attribute(&[1, 2], port::PKEY_TABLE, 0, &[0x80, 0x02]);
    assert_eq!((rig.hca(B).port.pkey(0), rig.events(B)), (0x8001, vec![]));
    rig.ask("mute 1 pkey_change");
    rig.ask("pkey 1 1 sm");
    assert_eq!((rig.hca(B).port.pkey(0), rig.events(B)), (0x8002, vec![]));
}

#[test]
fn clients_reach_a_moved_port_only_at_its_new_lid() {
    let mut rig = Rig::new();
    let (a, b) = (rig.ready(A, UD), rig.ready(B, UD));
    rig.post_recv(b, 100);
    rig.ask("lid 1 1 0x2000");
    rig.send(a, &to(b), b"1");
    assert_eq!(rig.counter(A, "drop_no_route"), 1);
    rig.send(a, &av(0x2000, b.number, QKEY), b"2");
    assert_eq!(rig.syndromes(b), [0]);
    assert!(rig.try_ask("lid 0 1 0x2000").is_err());
}

#[test]
fn path_records_agree_with_the_overrides() {
    let mut reply = gmp(mad::SA, smp::GET_RESPONSE, mad::PATH_RECORD);
    put(&mut reply, mad::PATH_DLID, &lid_of(B).to_be_bytes());
    reply[mad::PATH_MTU] = 0x84;
    let reply = pass(&["lid 1 1 0x2000", "path_mtu 1 1 512"], reply)
        .1
        .unwrap();
    assert_eq!(
        (be16(&reply, mad::PATH_DLID), reply[mad::PATH_MTU]),
        (0x2000, 0x82)
    );
}

#[test]
fn loses_a_reply_of_the_sa_and_not_a_request() {
    let (mut rig, reply) = pass(
        &["lose_sa 1 1"],
        gmp(mad::SA, smp::GET_RESPONSE, mad::PATH_RECORD),
    );
    assert_eq!((reply, rig.counter(B, "sa_replies_lost")), (None, 1));
    let (mut rig, request) = pass(&["lose_sa 1 all"], gmp(mad::SA, smp::GET, mad::PATH_RECORD));
    assert_eq!(
        (request.is_some(), rig.counter(A, "sa_path_requests")),
        (true, 1)
    );
}

#[test]
fn an_old_sa_does_not_see_a_send_only_full_member() {
    let mut join = gmp(mad::SA, smp::SET, mad::MEMBER_RECORD);
    join[mad::JOIN_STATE] = 0x28;
    let (mut rig, join) = pass(&["old_sa 0 on"], join);
    assert_eq!(
        (join.unwrap()[mad::JOIN_STATE], rig.counter(A, "sa_joins")),
        (0x20, 1)
    );
}

#[test]
fn rewrites_a_req() {
    let mut req = gmp(mad::CM, 3, mad::REQ);
    req[mad::REQ_PRIVATE_DATA..].fill(9);
    let changed = pass(&["cm_service 0 1", "cm_private 0 abcd", "refuse 1 2"], req)
        .1
        .unwrap();
    assert_eq!(changed[mad::REQ_SERVICE_ID], 1);
    assert_eq!(changed[mad::REQ_PRIVATE_DATA..][..3], [0xab, 0xcd, 0]);
    assert_eq!(
        pass(&["cm_service 0 1", "refuse 1 1"], req).1.unwrap()[mad::REQ_SERVICE_ID],
        0xff
    );
}

#[test]
fn gives_up_on_an_alias_that_no_sa_grants() {
    let mut rig = Rig::new();
    assert_eq!(rig.feed(b"tag guid 0 1 1=0x42\n"), "");
    assert_eq!(
        rig.session.deadline(&rig.fabric),
        Some(Duration::from_secs(10))
    );
    rig.wait(Duration::from_secs(10));
    assert_eq!(rig.feed(b""), "tag error: the SA did not answer\n\0");
}
