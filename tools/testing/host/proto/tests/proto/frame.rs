// SPDX-License-Identifier: GPL-2.0

//! Frames, against RFC 4391 and what the C driver sends.

use crate::{
    address::{
        bytes,
        gid,
        group,
        pkey,
        PEER, //
    },
    parsers, seeded,
};
use proptest::{
    collection::vec,
    prelude::*,
    sample::select, //
};
use proto::{
    address::{
        LinkAddress,
        Qpn, //
    },
    frame::{
        self,
        announced_port,
        stack_header,
        suits_connection,
        Audience,
        EtherType,
        Unsendable, //
    },
};

const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;
const NONCE_OPTION: [u8; 8] = [14, 1, 1, 2, 3, 4, 5, 6];

fn peer() -> LinkAddress {
    LinkAddress::from_bytes(&bytes(PEER))
}

fn destination(address: LinkAddress, protocol: u16) -> Result<LinkAddress, Unsendable> {
    let header = stack_header(Some(&address.to_bytes()), EtherType(protocol));
    frame::destination(&header, pkey(6))
}

/// Sorts a datagram for the interface at [`PEER`].
fn audience(from: &str, source: u32, to: &str) -> Audience {
    let header = [&[0x60; 8][..], &gid(from).0, &gid(to).0].concat();
    frame::audience(header.first_chunk(), Qpn::new(source), &peer())
}

/// RFC 4391, section 9.2.
fn arp_request() -> Vec<u8> {
    let fixed = [0, 32, 0x08, 0x00, 20, 4, 0, 1];
    [
        &fixed[..],
        &bytes(PEER),
        &[192, 0, 2, 1],
        &[0; 20],
        &[192, 0, 2, 2],
    ]
    .concat()
}

/// RFC 4391, section 9.3.
fn address_option(kind: u8) -> Vec<u8> {
    [&[kind, 3, 0, 0][..], &bytes(PEER)].concat()
}

fn icmpv6(kind: u8, options: &[&[u8]]) -> Vec<u8> {
    let mut packet = vec![0; 64];
    (packet[0], packet[6], packet[7], packet[40]) = (0x60, 58, 255, kind);
    packet.extend(options.concat());
    packet
}

fn announcements() -> Vec<(EtherType, Vec<u8>)> {
    vec![
        (EtherType::ARP, arp_request()),
        (EtherType::IPV6, icmpv6(SOLICITATION, &[&address_option(1)])),
        (
            EtherType::IPV6,
            icmpv6(ADVERTISEMENT, &[&NONCE_OPTION, &address_option(2)]),
        ),
    ]
}

#[test]
fn the_stacks_header_is_destination_then_type_then_zeros() {
    let header = stack_header(Some(&bytes(PEER)), EtherType::IPV6);
    assert_eq!(header[..20], bytes(PEER));
    assert_eq!(header[20..], [0x86, 0xdd, 0, 0]);
}

fn from_stack(flags: u8, protocol: EtherType, packet: &[u8]) -> Vec<u8> {
    let mut frame = [&stack_header(Some(&bytes(PEER)), protocol), packet].concat();
    frame[0] = flags;
    frame
}

#[test]
fn only_a_peer_with_the_flag_is_connected_to() {
    for flags in 0..=u8::MAX {
        let frame = from_stack(flags, EtherType(0x0800), &[0x45; 20]);
        assert_eq!(suits_connection(&frame), flags >= 0x80);
    }
}

#[test]
fn address_resolution_never_goes_over_a_connection() {
    let reverse = (EtherType::RARP, arp_request());
    for (protocol, packet) in announcements().into_iter().chain([reverse]) {
        assert!(!suits_connection(&from_stack(0x80, protocol, &packet)));
        assert!(frame::resolves_address(&from_stack(0, protocol, &packet)));
    }
}

#[test]
fn other_ipv6_packets_do() {
    const ECHO_REQUEST: u8 = 128;

    let mut udp = icmpv6(SOLICITATION, &[]);
    udp[6] = 17;
    for packet in [icmpv6(ECHO_REQUEST, &[]), udp] {
        assert!(suits_connection(&from_stack(
            0x80,
            EtherType::IPV6,
            &packet
        )));
    }
}

#[test]
fn any_frame_cut_anywhere_is_steered() {
    for (protocol, packet) in announcements() {
        let frame = from_stack(0x80, protocol, &packet);
        (0..=frame.len()).for_each(|len| parsers::sent_frame(&frame[..len]));
    }
}

#[test]
fn reserved_bytes_are_ignored_on_receipt() {
    assert_eq!(
        EtherType::from_header(&[0x08, 0x06, 0xab, 0xcd]),
        EtherType::ARP
    );
}

#[test]
fn the_protocols_sent_are_those_of_the_c_driver() {
    let sent: Vec<_> = (0..=0xffff)
        .filter(|&it| destination(peer(), it) == Ok(peer()))
        .collect();
    assert_eq!(sent, [0x0800, 0x0806, 0x8035, 0x86dd, 0x88ca]);
}

#[test]
fn a_frame_without_a_destination_is_unsendable() {
    let header = stack_header(None, EtherType::IPV4);
    assert_eq!(
        frame::destination(&header, pkey(6)),
        Err(Unsendable::Destination)
    );
}

#[test]
fn nothing_is_sent_to_a_management_qp_or_to_no_port() {
    for (qpn, port) in [
        (0, "fe80::1"),
        (1, "fe80::1"),
        (0xff_ffff, "fe80::1"),
        (2, "fe80::"),
    ] {
        let address = LinkAddress {
            qpn: Qpn::new(qpn),
            gid: gid(port),
        };
        assert_eq!(destination(address, 0x0800), Err(Unsendable::Destination));
    }
}

#[test]
fn multicast_goes_to_the_multicast_qp_in_our_own_partition() {
    let given = LinkAddress {
        qpn: Qpn::new(7),
        ..group("ff12:601b:ffff::1")
    };
    assert_eq!(destination(given, 0x86dd), Ok(group("ff12:601b:8006::1")));
}

#[test]
fn unicast_is_taken_with_or_without_a_route_header() {
    assert_eq!(frame::audience(None, Qpn::new(9), &peer()), Audience::Host);
    assert_eq!(audience("fe80::1", 9, "fe80::2:c903:a:b0c"), Audience::Host);
}

#[test]
fn the_route_header_tells_broadcast_from_multicast() {
    assert_eq!(
        audience("fe80::1", 9, "ff12:401b:ffff::ffff:ffff"),
        Audience::Broadcast
    );
    assert_eq!(
        audience("fe80::1", 9, "ff12:401b:ffff::1"),
        Audience::Multicast
    );
}

#[test]
fn an_echo_has_both_our_port_and_our_qp() {
    let (ours, to) = ("fe80::2:c903:a:b0c", "ff12:401b:ffff::1");
    assert_eq!(audience(ours, 0x208, to), Audience::Echo);
    assert_eq!(audience(ours, 0x209, to), Audience::Multicast);
    assert_eq!(audience("fe80::1", 0x208, to), Audience::Multicast);
}

#[test]
fn arp_and_discovery_announce_a_port_unless_cut_short() {
    for (protocol, packet) in announcements() {
        let gid_end = if protocol == EtherType::ARP {
            28
        } else {
            packet.len()
        };
        for len in 0..=packet.len() {
            let expected = (len >= gid_end).then_some(peer().gid);
            assert_eq!(announced_port(protocol, &packet[..len]), expected);
        }
    }
}

#[test]
fn other_packets_announce_nothing() {
    let changed = |mut packet: Vec<u8>, at: usize, value| {
        packet[at] = value;
        packet
    };
    let option = address_option(1);
    for (what, protocol, packet) in [
        ("IPv4", EtherType::IPV4, arp_request()),
        ("Ethernet ARP", EtherType::ARP, changed(arp_request(), 1, 1)),
        (
            "short addresses",
            EtherType::ARP,
            changed(arp_request(), 4, 6),
        ),
        (
            "UDP",
            EtherType::IPV6,
            changed(icmpv6(SOLICITATION, &[&option]), 6, 17),
        ),
        ("ping", EtherType::IPV6, icmpv6(128, &[&option])),
        (
            "no address",
            EtherType::IPV6,
            icmpv6(SOLICITATION, &[&NONCE_OPTION]),
        ),
        (
            "empty option",
            EtherType::IPV6,
            icmpv6(SOLICITATION, &[&[0; 8], &option]),
        ),
    ] {
        assert_eq!(announced_port(protocol, &packet), None, "{what}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_sent_header_is_sorted(mut input: [u8; 26], carried: bool, is_group: bool) {
        if carried {
            input[22..24].copy_from_slice(&[0x08, 0x00]);
        }
        if is_group {
            input[6] = 0xff;
        }
        parsers::sent_header(&input);
    }

    /// Few byte values, so that fields are often equal.
    #[test]
    fn any_route_header_is_sorted(input in vec(prop_oneof![9 => Just(0), 1 => Just(0xff)], 61)) {
        parsers::grh(&input);
    }

    #[test]
    fn a_damaged_announcement_gives_no_port_that_it_lacks(
        (protocol, mut packet) in select(announcements()),
        damage in vec(any::<(usize, u8)>(), 1..8),
    ) {
        for (at, value) in damage {
            let at = at % packet.len();
            packet[at] = value;
        }
        parsers::received_frame(&[&protocol.0.to_be_bytes()[..], &[0, 0], &packet].concat());
    }
}

#[test]
fn a_large_packets_headers_are_linear_unless_gro_will_move_them() {
    use proto::frame::{
        linear_len,
        EtherType, //
    };

    let ipv4 = |first, protocol| [first, 0, 0, 0, 0, 0, 0, 0, 64, protocol];
    let ipv6 = |protocol| [0x60, 0, 0, 0, 0, 0, protocol, 64, 0, 0];
    for (protocol, packet, with_gro, without) in [
        (EtherType::IPV4, ipv4(0x45, 6), 0, usize::MAX),
        (EtherType::IPV6, ipv6(6), 0, usize::MAX),
        (EtherType::IPV4, ipv4(0x45, 17), 28, 28),
        (EtherType::IPV4, ipv4(0x4f, 17), 68, 68),
        (EtherType::IPV6, ipv6(17), 48, 48),
        (EtherType::IPV4, ipv4(0x45, 1), usize::MAX, usize::MAX),
        (EtherType::TIPC, ipv4(0x45, 6), usize::MAX, usize::MAX),
    ] {
        let lengths = [true, false].map(|has_gro| linear_len(protocol, &packet, has_gro));
        assert_eq!(lengths, [with_gro, without], "{packet:?}");
    }
}

#[test]
fn senders_spread_over_gros_buckets_whatever_the_lmc() {
    const BUCKETS: usize = 8;

    for lmc in 0..=7 {
        let mut senders = [0; BUCKETS];
        for port in 1..=32 {
            senders[proto::frame::source_hash(port << lmc) as usize % BUCKETS] += 1;
        }
        // GRO holds eight flows in each bucket.
        assert!(senders.iter().all(|&it| it <= 8), "LMC {lmc}: {senders:?}");
    }
}
