// SPDX-License-Identifier: GPL-2.0

//! Enhanced mode: from an SQ through an underlay, and through flow tables to an RQ.

use super::{
    offload::{
        bytes,
        IPV4, //
    },
    rig::*, //
};
use crate::{
    bytes::{
        be16,
        be32,
        put, //
    },
    cq::Cqe,
    ifc::*,
    offload::{
        self,
        TCP,
        UDP, //
    },
    send::SEND,
    steering::{
        TO_TABLE,
        TO_TIR, //
    }, //
};

/// The key of Microsoft's RSS verification suite, and its hash for the addresses and ports of
/// [`IPV4`].
const KEY: &str =
    "6d5a56da255b0ec24167253d43a38fb0d0ca2bcbae7b30b477cb2da38030f20c6a42b73bbeac01fa";
const HASH: u32 = 0x51cc_c178;

fn table(rig: &mut Rig, miss: Option<u32>) -> u32 {
    let mut input = command(op::CREATE_FLOW_TABLE, 0);
    let context = create_flow_table_in::flow_table_context.of_mut(&mut input);
    fill!(
        context,
        flow_table_context {
            table_miss_action: miss.is_some(),
            table_miss_id: miss.unwrap_or(0)
        }
    );
    rig.create(B, &input)
}

fn rule(rig: &mut Rig, table: u32, protocol: u8, (kind, number): (u32, u32)) {
    let mut input = command(op::CREATE_FLOW_GROUP, 0);
    create_flow_group_in::match_criteria
        .dot(fte_match_set_lyr_2_4::ip_protocol)
        .set(&mut input, 0xffu8);
    let group = rig.create(B, &input);
    let mut input = command(op::SET_FLOW_TABLE_ENTRY, 0);
    fill!(
        &mut input,
        set_fte_in {
            table_id: table,
            flow_index: protocol
        }
    );
    let context = set_fte_in::flow_context.of_mut(&mut input);
    fill!(
        context,
        flow_context {
            group_id: group,
            destination_list_size: 1
        }
    );
    flow_context::match_value
        .dot(fte_match_set_lyr_2_4::ip_protocol)
        .set(context, protocol);
    fill!(
        flow_context::destination.of_mut(context),
        dest_format_struct {
            destination_type: kind,
            destination_id: number
        }
    );
    rig.run(B, &input);
}

fn set_root(rig: &mut Rig, underlay: Qp, table: u32) {
    let mut input = command(op::SET_FLOW_TABLE_ROOT, 0);
    fill!(
        &mut input,
        set_flow_table_root_in {
            table_id: table,
            underlay_qpn: underlay.number
        }
    );
    rig.run(B, &input);
}

/// A TIR that hashes addresses and ports over these RQs.
fn tir(rig: &mut Rig, rqs: &[Qp]) -> u32 {
    let mut input = command(op::CREATE_RQT, 0);
    let context = create_rqt_in::rqt_context.of_mut(&mut input);
    rqtc::rqt_actual_size.set(context, rqs.len() as u32);
    let entries: Vec<_> = rqs.iter().flat_map(|rq| rq.number.to_be_bytes()).collect();
    put(context, rqtc::BYTES, &entries);
    let rqt = rig.create(B, &input);
    let mut input = command(op::CREATE_TIR, 0);
    let context = create_tir_in::ctx.of_mut(&mut input);
    fill!(
        context,
        tirc {
            disp_type: 1,
            indirect_table: rqt
        }
    );
    tirc::rx_hash_toeplitz_key.put(context, &bytes(KEY));
    tirc::rx_hash_field_selector_outer
        .dot(rx_hash_field_select::selected_fields)
        .set(context, 0xfu8);
    rig.create(B, &input)
}

/// Returns an SQ on A, an underlay on B, and the RQ that [`IPV4`] hashes to.
pub(crate) fn interfaces(rig: &mut Rig) -> (Qp, Qp, Qp) {
    let (sender, underlay) = (rig.ready(A, UNDERLAY), rig.ready(B, UNDERLAY));
    let rqs = [0; 5].map(|_| rig.rq(B));
    let (tir, last) = (tir(rig, &rqs), table(rig, None));
    rule(rig, last, TCP, (TO_TIR, tir));
    let root = table(rig, Some(last));
    rule(rig, root, UDP, (TO_TABLE, root));
    set_root(rig, underlay, root);
    (rig.sq(sender), underlay, rqs[HASH as usize % rqs.len()])
}

#[test]
fn a_frame_reaches_the_rq_of_its_hash() {
    let mut rig = Rig::new();
    let (sq, underlay, rq) = interfaces(&mut rig);
    let frame = bytes(IPV4);
    rig.post_recv(rq, 200);
    rig.send_offloaded(sq, &to(underlay), &frame, 0, 0);
    let cqe = rig.poll(rq.cq)[0].0;
    assert_eq!(be32(&cqe, Cqe::HASH), HASH);
    assert_eq!(be32(&cqe, Cqe::QPN), underlay.number);
    assert_eq!(be16(&cqe, Cqe::CHECKSUM), offload::sum(&frame[4..], 0));
    assert!(rig
        .ask("report 0 netdevs")
        .starts_with(&format!("qpn {:#08x} ", be32(&cqe, Cqe::SOURCE))));
    assert_eq!(
        (
            rig.counter(A, "netdev_sends"),
            rig.counter(B, "netdev_receives")
        ),
        (1, 1)
    );
}

#[test]
fn drops_a_frame_that_loops_or_matches_no_rule() {
    let mut rig = Rig::new();
    let (sq, underlay, _) = interfaces(&mut rig);
    for protocol in [UDP, 1] {
        let mut frame = bytes(IPV4);
        frame[13] = protocol;
        rig.send_offloaded(sq, &to(underlay), &frame, 0, 0);
    }
    assert_eq!(rig.counter(B, "drop_steering"), 2);
}

#[test]
fn an_underlay_in_error_drops_what_its_sq_sends() {
    let mut rig = Rig::new();
    let (sq, underlay, _) = interfaces(&mut rig);
    rig.ask("qp 0 1 underlay");
    rig.send_offloaded(sq, &to(underlay), &bytes(IPV4), 0, 0);
    assert_eq!(rig.syndromes(sq), [0]);
    assert_eq!(rig.counter(A, "tx_packets"), 0);
}

#[test]
fn sees_a_send_that_waits_for_its_doorbell() {
    let mut rig = Rig::new();
    let (sq, underlay, _) = interfaces(&mut rig);
    let counter = rig.write_wqe(sq, SEND, &[&to(underlay)[..], &[0; 32]].concat());
    assert_eq!(rig.counter(A, "live_unrung"), 1);
    rig.ring(sq, counter);
    assert_eq!(rig.counter(A, "live_unrung"), 0);
}
