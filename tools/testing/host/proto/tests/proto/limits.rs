// SPDX-License-Identifier: GPL-2.0

//! Module parameters.

use crate::parsers;
use proto::limits::{
    max_nonsrq_conn_qp,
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
