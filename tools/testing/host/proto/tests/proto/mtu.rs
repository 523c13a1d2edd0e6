// SPDX-License-Identifier: GPL-2.0

//! The MTU, against the C driver's rules.

use proto::mtu::{
    for_shared_buffers,
    largest_through_verbs,
    Demand,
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

fn connected() -> Mtu {
    let mut mtu = joined();
    mtu.connect(65_524);
    mtu
}

#[test]
fn connected_mode_starts_at_what_a_connection_carries() {
    assert_eq!(connected().get(), 65_520);
    let mut mtu = joined();
    mtu.connect(4 + 15 * 4_096);
    assert_eq!(mtu.get(), 61_440);
    assert_eq!(mtu.choose(61_441), Err(OutOfRange));
}

#[test]
fn in_connected_mode_a_choice_out_of_range_changes_nothing() {
    for choice in [0, 71, 65_521, u32::MAX] {
        let mut mtu = connected();
        assert_eq!(mtu.choose(choice), Err(OutOfRange));
        assert_eq!(mtu, connected());
    }
}

#[test]
fn in_connected_mode_the_group_changes_no_choice() {
    for choice in [72, 2_044, 9_000, 65_520] {
        let mut mtu = connected();
        assert_eq!(mtu.choose(choice), Ok(()));
        for group in [1_024, 4_096] {
            mtu.follow_group(group);
            assert_eq!(mtu.get(), choice);
        }
    }
}

#[test]
fn back_in_datagram_mode_the_group_and_the_port_are_the_limits_again() {
    for (choice, at_first, later) in [(1_500, 1_500, 1_500), (65_520, 2_044, 4_092)] {
        let mut mtu = connected();
        assert_eq!(mtu.choose(choice), Ok(()));
        mtu.disconnect();
        assert_eq!(mtu.get(), at_first);
        assert_eq!(mtu.choose(4_093), Err(OutOfRange));
        mtu.follow_group(8_192);
        assert_eq!(mtu.get(), later);
    }
}

#[test]
fn a_choice_at_creation_is_brought_into_range() {
    let mut mtu = Mtu::new(4096);
    for (asked, kept) in [(1, 72), (1500, 1500), (9000, 4092)] {
        mtu.choose_nearest(asked);
        assert_eq!(mtu.get(), kept);
    }
}

#[test]
fn shared_buffers_follow_the_widest_group_both_ways() {
    let [narrow, wide] = [2_044, 4_092].map(Demand::Group);
    assert_eq!(for_shared_buffers(2_044, [narrow, wide]), 4_092);
    assert_eq!(for_shared_buffers(4_092, [narrow, Demand::None]), 2_044);
}

#[test]
fn shared_buffers_do_not_shrink_until_the_groups_are_known() {
    let [narrow, wide] = [2_044, 4_092].map(Demand::Group);
    assert_eq!(for_shared_buffers(4_092, [narrow, Demand::Pending]), 4_092);
    assert_eq!(for_shared_buffers(4_092, [Demand::None; 2]), 4_092);
    assert_eq!(for_shared_buffers(2_044, [narrow, Demand::Pending]), 2_044);
    assert_eq!(for_shared_buffers(2_044, [wide, Demand::Pending]), 4_092);
}

#[test]
fn a_joining_or_equally_wide_interface_keeps_the_buffers_as_they_are() {
    let demands = [
        Demand::None,
        Demand::Group(2_044),
        Demand::Pending,
        Demand::Group(4_092),
    ];
    assert_eq!(
        demands.map(|it| it.needs_all_of(4_092)),
        [false, false, true, true]
    );
}

#[test]
fn verbs_send_only_omni_paths_largest_size_short() {
    let sizes = [256, 2_048, 4_096, 8_192, 10_240];
    assert_eq!(
        sizes.map(largest_through_verbs),
        [256, 2_048, 4_096, 8_192, 8_192]
    );
}
