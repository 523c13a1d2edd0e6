// SPDX-License-Identifier: GPL-2.0

//! Segments are judged as a receiver would: each by itself, and all as one stream.

use crate::{
    parsers,
    seeded, //
};
use proptest::{
    collection::vec,
    prelude::*, //
};
use proto::tso::{
    suits_adapter,
    TsoPacket,
    MAX_SEGMENTS, //
};

/// A message with TCP right after the IP header. Whatever is free comes from `noise`.
fn message(is_ipv4: bool, option_words: usize, noise: &[u8], payload: &[u8]) -> Vec<u8> {
    let tcp = if is_ipv4 { 24 } else { 44 };
    let mut message = noise[..tcp + 20 + 4 * option_words].to_vec();
    if is_ipv4 {
        message[..5].copy_from_slice(&[0x08, 0, 0, 0, 0x45]);
        (message[10], message[11], message[13]) = (0x40, 0, 6);
    } else {
        message[..5].copy_from_slice(&[0x86, 0xdd, 0, 0, 0x60]);
        message[10] = 6;
    }
    message[tcp + 12] = (5 + option_words as u8) << 4;
    message[tcp + 13] &= !0x20;
    [&message, payload].concat()
}

fn plain(payload: usize) -> Vec<u8> {
    message(true, 0, &[0; 44], &vec![0; payload])
}

fn parse(message: &[u8], size: usize) -> Option<TsoPacket> {
    TsoPacket::parse(message, message.len(), size)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn segments_carry_the_stream(
        is_ipv4: bool,
        option_words in 0..=10usize,
        noise in vec(prop_oneof![any::<u8>(), Just(0xff)], 104),
        payload in vec(any::<u8>(), 1..640),
        size in 10..700u16,
    ) {
        let message = message(is_ipv4, option_words, &noise, &payload);
        prop_assert!(parse(&message, size.into()).is_some());
        parsers::burst(&[&size.to_be_bytes()[..], &message].concat());
    }

    #[test]
    fn any_bytes_are_survived(ether_type in prop_oneof![Just([8, 0]), Just([0x86, 0xdd])], rest in vec(any::<u8>(), 0..200)) {
        parsers::burst(&[&[0, 7], &ether_type[..], &rest].concat());
    }
}

#[test]
fn the_number_of_segments_is_bounded() {
    let segments = |payload| parse(&plain(payload), 10).map(|it| it.segments);
    assert_eq!(segments(0), None);
    assert_eq!((segments(10), segments(11)), (Some(1), Some(2)));
    assert_eq!(segments(10 * MAX_SEGMENTS), Some(MAX_SEGMENTS));
    assert_eq!(segments(10 * MAX_SEGMENTS + 1), None);
    assert_eq!(parse(&plain(10), 0), None);
    assert_eq!(parse(&plain(10), 65_500), None);
}

#[test]
fn only_plain_tcp_is_cut() {
    for (why, at, byte) in [
        ("ARP", 1, 0x06),
        ("IP options", 4, 0x46),
        ("more fragments", 10, 0x20),
        ("a later fragment", 11, 0x01),
        ("UDP", 13, 17),
        ("a short TCP header", 36, 0x40),
        ("an urgent pointer", 37, 0x20),
    ] {
        let mut message = plain(100);
        message[at] = byte;
        assert_eq!(parse(&message, 10), None, "{why}");
    }
    assert_eq!(TsoPacket::parse(&plain(100)[..43], 144, 10), None);
}

#[test]
fn the_adapter_sums_only_what_it_finds_by_itself() {
    let mut packet = plain(10);
    assert!(suits_adapter(&packet, 24, 16));
    assert!(!suits_adapter(&packet, 24, 6));
    // As in a tunnel.
    assert!(!suits_adapter(&packet, 74, 16));
    packet[13] = 17;
    assert!(suits_adapter(&packet, 24, 6));
    packet[10] = 0x20;
    assert!(!suits_adapter(&packet, 24, 6));
    assert!(!suits_adapter(&message(false, 0, &[0; 64], &[]), 44, 16));
}
