// SPDX-License-Identifier: GPL-2.0

//! Module parameters, and the budgets of packets that wait.

use crate::parsers;
use proto::limits::{
    connection_buffers,
    max_nonsrq_conn_qp,
    may_hold,
    may_wait,
    recv_queue_size,
    send_queue_size, //
};

#[test]
fn sizes_are_adjusted_as_by_the_c_driver() {
    let requested = [1, 3, 128, 129, 8_192, 8_193];
    assert_eq!(
        requested.map(send_queue_size),
        [128, 128, 128, 256, 8_192, 8_192]
    );
    assert_eq!(
        requested.map(recv_queue_size),
        [2, 4, 128, 256, 8_192, 8_192]
    );
}

#[test]
fn any_request_gets_the_least_size_that_fits() {
    for requested in (-1..9_000).chain([i64::MIN, 1 << 32, i64::MAX]) {
        parsers::queue_size(&requested.to_le_bytes());
    }
}

#[test]
fn connections_without_a_shared_queue_are_capped_as_by_the_c_driver() {
    let requested = [i64::MIN, -1, 0, 1, 128, 4_096, 4_097, 1 << 32, i64::MAX];
    assert_eq!(
        requested.map(max_nonsrq_conn_qp),
        [0, 0, 0, 1, 128, 4_096, 4_096, 4_096, 4_096]
    );
}

const MIB: usize = 1 << 20;

#[test]
fn a_job_of_4000_nodes_gets_its_first_packets_held() {
    // An 8,000-byte packet can take 16 KiB and its `sk_buff`.
    let total = 4_000 * 17_000;
    assert!(may_hold(0, total));
    assert!(may_wait(0, total, false));
}

#[test]
fn floods_cannot_take_the_room_of_first_packets() {
    assert_eq!([2, 3].map(|own| may_hold(own, 8 * MIB)), [true, false]);
    assert_eq!([63, 64].map(|own| may_hold(own, 0)), [true, false]);
    assert_eq!(
        [0, 1].map(|own| may_wait(own, 64 * MIB, true)),
        [true, false]
    );
}

#[test]
fn even_first_packets_have_a_limit() {
    assert!(!may_hold(0, 128 * MIB));
    assert!(!may_wait(0, 128 * MIB, true));
}

#[test]
fn only_a_burst_calls_for_more_than_24_connection_buffers() {
    assert_eq!(
        [0, 6, 7, 64, usize::MAX].map(connection_buffers),
        [24, 24, 28, 256, usize::MAX]
    );
}
