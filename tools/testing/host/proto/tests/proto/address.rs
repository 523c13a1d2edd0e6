// SPDX-License-Identifier: GPL-2.0

//! Addresses, against RFC 4391 and what the C driver shows.

use crate::{
    parsers,
    seeded, //
};
use proptest::prelude::*;
use proto::address::{
    Gid,
    LinkAddress,
    Pkey,
    Qpn,
    Scope, //
};
use std::net::Ipv6Addr;

/// A port's address as `ip link` prints it for the C driver, which sets the flag for RC.
pub(crate) const PEER: &str = "80:00:02:08:fe:80:00:00:00:00:00:00:00:02:c9:03:00:0a:0b:0c";

pub(crate) fn gid(text: &str) -> Gid {
    Gid(text.parse::<Ipv6Addr>().unwrap().octets())
}

pub(crate) fn pkey(value: u16) -> Pkey {
    Pkey::new(value).unwrap()
}

pub(crate) fn bytes(text: &str) -> [u8; LinkAddress::LEN] {
    let bytes = text
        .split(':')
        .map(|it| u8::from_str_radix(it, 16).unwrap());
    bytes.collect::<Vec<_>>().try_into().unwrap()
}

pub(crate) fn group(text: &str) -> LinkAddress {
    LinkAddress {
        qpn: Qpn::MULTICAST,
        gid: gid(text),
    }
}

#[test]
fn an_address_is_flags_then_qpn_then_gid() {
    let address = LinkAddress::from_bytes(&bytes(PEER));
    assert_eq!(address.qpn.get(), 0x208);
    assert_eq!(address.gid, gid("fe80::2:c903:a:b0c"));
    assert_eq!(address.gid.guid(), 0x0002_c903_000a_0b0c);
}

#[test]
fn the_default_broadcast_address_is_that_of_the_c_driver() {
    assert_eq!(
        LinkAddress::broadcast(Pkey::DEFAULT, Scope::LINK_LOCAL).to_bytes(),
        bytes("00:ff:ff:ff:ff:12:40:1b:ff:ff:00:00:00:00:00:00:ff:ff:ff:ff")
    );
}

#[test]
fn a_limited_member_uses_the_full_members_broadcast_group() {
    assert_eq!(
        Gid::broadcast(pkey(0x12), Scope::LINK_LOCAL),
        gid("ff12:401b:8012::ffff:ffff")
    );
}

#[test]
fn only_the_ipv4_all_ones_group_is_broadcast() {
    assert!(gid("ff12:401b:8012::ffff:ffff").is_broadcast());
    assert!(!gid("ff12:601b:8012::ffff:ffff").is_broadcast());
    assert!(!gid("ff12:401b:8012::fff:ffff").is_broadcast());
}

#[test]
fn exactly_two_keys_are_invalid() {
    let invalid: Vec<_> = (0..=0xffff).filter(|&it| Pkey::new(it).is_none()).collect();
    assert_eq!(invalid, [0, 0x8000]);
}

#[test]
fn management_and_multicast_numbers_are_no_peers() {
    let unicast = [0, 1, 2, 0xff_fffe, 0xff_ffff, 0x100_0001].map(|it| Qpn::new(it).is_unicast());
    assert_eq!(unicast, [false, false, true, true, false, false]);
}

#[test]
fn a_gid_prints_as_eight_groups_without_leading_zeros() {
    let printed = gid("fe80::2:c903:a:b0c").to_string();
    assert_eq!(printed, "fe80:0:0:0:2:c903:a:b0c");
}

/// The groups are 224.0.0.2 and ff02::2, as in RFC 4391, section 4.
#[test]
fn a_subscription_follows_the_interfaces_key() {
    for (listed, joined) in [
        ("ff12:401b:ffff::2", "ff12:401b:8006::2"),
        ("ff12:601b:ffff::2", "ff12:601b:8006::2"),
    ] {
        assert_eq!(
            group(listed).subscription(pkey(6), Scope::LINK_LOCAL),
            Some(gid(joined))
        );
    }
}

#[test]
fn broadcast_other_scopes_and_ports_are_no_subscriptions() {
    for address in [
        LinkAddress::broadcast(pkey(6), Scope::LINK_LOCAL),
        group("ff15:401b:ffff::2"),
        group("fe80::1"),
        LinkAddress {
            qpn: Qpn::new(0x208),
            ..group("ff12:401b:ffff::2")
        },
    ] {
        assert_eq!(
            address.subscription(Pkey::DEFAULT, Scope::LINK_LOCAL),
            None,
            "{address:?}"
        );
    }
}

#[test]
fn groups_take_the_scope_of_the_broadcast_address() {
    let site = Scope::of_broadcast(&group("ff15:401b:ffff::ffff:ffff")).unwrap();
    assert_eq!(
        Gid::broadcast(pkey(6), site),
        gid("ff15:401b:8006::ffff:ffff")
    );
    for listed in ["ff12:601b:ffff::1", "ff15:601b:ffff::1"] {
        assert_eq!(
            group(listed).subscription(pkey(6), site),
            Some(gid("ff15:601b:8006::1"))
        );
    }
    for listed in ["ff18:601b:ffff::1", "ff15:401b:ffff::ffff:ffff"] {
        assert_eq!(group(listed).subscription(pkey(6), site), None);
    }
}

#[test]
fn only_a_broadcast_address_with_a_usable_scope_has_one() {
    for other in [
        "ff15:401b:ffff::2",
        "ff11:401b:ffff::ffff:ffff",
        "ff1f:401b:ffff::ffff:ffff",
        "ff05:401b:ffff::ffff:ffff",
        "::",
    ] {
        assert_eq!(Scope::of_broadcast(&group(other)), None, "{other}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_address_is_read_faithfully(mut input: [u8; 22], is_group: bool) {
        if is_group {
            input[3..8].copy_from_slice(&[0xff, 0xff, 0xff, 0xff, 0x12]);
        }
        parsers::link_address(&input);
    }
}
