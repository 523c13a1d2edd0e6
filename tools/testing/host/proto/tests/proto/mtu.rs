// SPDX-License-Identifier: GPL-2.0

//! The MTU, against the C driver's rules for datagram mode.

use proto::mtu::{
    Mtu,
    OutOfRange, //
};

/// A 4 KiB port in a 2 KiB group.
fn joined() -> Mtu {
    let mut mtu = Mtu::new(4_096);
    mtu.follow_group(2_048);
    mtu
}

#[test]
fn it_is_the_ports_until_the_group_is_known() {
    assert_eq!(Mtu::new(4_096).get(), 4_092);
    assert_eq!(joined().get(), 2_044);
}

#[test]
fn a_choice_out_of_range_changes_nothing() {
    for choice in [0, 71, 4_093, u32::MAX] {
        let mut mtu = joined();
        assert_eq!(mtu.choose(choice), Err(OutOfRange));
        assert_eq!(mtu, joined());
    }
}

#[test]
fn a_choice_is_capped_by_the_group_and_kept_for_a_larger_one() {
    for (choice, at_first, later) in [
        (72, 72, 72),
        (2_044, 2_044, 4_092),
        (3_000, 2_044, 3_000),
        (4_092, 2_044, 4_092),
    ] {
        let mut mtu = joined();
        assert_eq!(mtu.choose(choice), Ok(()));
        assert_eq!(mtu.get(), at_first);
        mtu.follow_group(8_192);
        assert_eq!(mtu.get(), later);
    }
}
