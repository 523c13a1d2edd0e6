// SPDX-License-Identifier: GPL-2.0

//! Setting up a connection, against RFC 4755 and what the C driver sends.

use crate::{
    parsers,
    seeded, //
};
use proptest::{
    collection::vec,
    prelude::*, //
};
use proto::{
    address::Qpn,
    handshake::{
        PrivateData,
        Service,
        MAX_MESSAGE, //
    },
};

/// What the C driver says from queue pair 0x012345.
const FROM_C: [u8; 8] = [0x00, 0x01, 0x23, 0x45, 0x00, 0x00, 0xff, 0xf4];

fn ours() -> PrivateData {
    PrivateData {
        qpn: Qpn::new(0x01_2345),
        max_message: MAX_MESSAGE,
    }
}

fn is_taken(qpn: u32, size: u32) -> bool {
    PrivateData::parse(&[qpn.to_be_bytes(), size.to_be_bytes()].concat()).is_some()
}

#[test]
fn the_service_ids_are_linuxs_and_the_rfcs() {
    assert_eq!(Service::Linux.id(ours().qpn), 0x1000_0000_0001_2345);
    assert_eq!(Service::Rfc.id(ours().qpn), 0x0100_0000_0001_2345);
}

#[test]
fn we_say_what_the_c_driver_says() {
    assert_eq!(ours().to_bytes(), FROM_C);
    assert_eq!(PrivateData::parse(&FROM_C), Some(ours()));
}

#[test]
fn the_reserved_byte_and_the_padding_are_ignored() {
    let mut private = [0xff; 92];
    private[1..8].copy_from_slice(&FROM_C[1..]);
    assert_eq!(PrivateData::parse(&private), Some(ours()));
}

#[test]
fn a_short_or_blank_greeting_is_refused() {
    for len in 0..FROM_C.len() {
        assert_eq!(PrivateData::parse(&FROM_C[..len]), None);
    }
    assert_eq!(PrivateData::parse(&[0; 92]), None);
}

#[test]
fn a_size_must_carry_ip_and_fit_infiniband() {
    for size in [0, 4, 71, (1 << 31) + 1, u32::MAX] {
        assert!(!is_taken(2, size), "{size}");
    }
    assert!(is_taken(2, 72) && is_taken(2, 1 << 31));
}

#[test]
fn the_queue_pair_must_be_an_interfaces() {
    let taken = [0, 1, 2, 0xff_fffe, 0xff_ffff].map(|qpn| is_taken(qpn, MAX_MESSAGE));
    assert_eq!(taken, [false, false, true, true, false]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_private_data_is_read_or_refused(private in vec(any::<u8>(), 0..16)) {
        parsers::private_data(&private);
    }
}
