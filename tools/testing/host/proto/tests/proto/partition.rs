// SPDX-License-Identifier: GPL-2.0

//! The copy of the P_Key table: what it finds, and how often it asks the adapter.

use crate::address::pkey;
use proto::{
    partition::{
        PkeyTable,
        PortSetup, //
    },
    port::Phase,
};

const ACTIVE: PortSetup = PortSetup {
    phase: Phase::Active,
    lid: 2,
    sm_lid: 1,
};

const BEFORE: [u16; 4] = [0xffff, 0x0001, 0x8001, 0x0002];
const AFTER: [u16; 4] = [0xffff, 0x8001, 0x8002, 0x8003];

type Table = PkeyTable<Vec<u16>>;

/// Returns the index, and the number of queries.
fn find(table: &mut Table, key: u16, setup: PortSetup, port: [u16; 4]) -> (Option<u16>, usize) {
    let mut queries = 0;
    let found = table.find(pkey(key), setup, |index| {
        queries += 1;
        Ok::<_, ()>(port[usize::from(index)])
    });
    (found.unwrap(), queries)
}

fn read() -> Table {
    let mut table = Table::new(vec![0; 4]);
    assert_eq!(find(&mut table, 0xffff, ACTIVE, BEFORE), (Some(0), 4));
    table
}

#[test]
fn a_full_members_key_is_preferred_and_an_idle_port_is_not_asked() {
    let mut table = read();
    for (key, index) in [(0x0001, Some(2)), (0x8002, Some(3)), (0x8003, None)] {
        assert_eq!(find(&mut table, key, ACTIVE, BEFORE), (index, 0));
    }
}

#[test]
fn a_doubt_costs_one_reading_for_all_children() {
    let mut table = read();
    table.mark_stale();
    assert_eq!(find(&mut table, 0x8003, ACTIVE, AFTER), (Some(3), 4));
    assert_eq!(find(&mut table, 0x8001, ACTIVE, AFTER), (Some(1), 0));
}

#[test]
fn a_port_that_was_set_up_anew_is_read_without_an_event() {
    let setup = PortSetup { lid: 3, ..ACTIVE };
    assert_eq!(find(&mut read(), 0x8003, setup, AFTER), (Some(3), 4));
}

#[test]
fn only_a_full_key_that_is_still_in_place_is_confirmed() {
    for (key, expected) in [
        (0xffff, (Some(0), 0)),
        (0x8001, (Some(1), 4)),
        (0x8002, (Some(2), 4)),
        (0x8003, (Some(3), 4)),
    ] {
        let mut table = read();
        table.confirm(pkey(key), |index| Ok::<_, ()>(AFTER[usize::from(index)]));
        assert_eq!(find(&mut table, key, ACTIVE, AFTER), expected);
    }
}

#[test]
fn a_reading_that_fails_halfway_is_not_used() {
    let (mut table, other) = (read(), PortSetup { lid: 3, ..ACTIVE });
    let query = |index| if index < 2 { Ok(0) } else { Err(()) };
    assert_eq!(table.find(pkey(0xffff), other, query), Err(()));
    assert_eq!(find(&mut table, 0xffff, ACTIVE, BEFORE), (Some(0), 4));
}

#[test]
fn an_update_says_whether_an_entry_has_changed() {
    let mut table = PkeyTable::new(vec![0; 2]);
    let mut update = |second: u16| {
        table.mark_stale();
        table.update(ACTIVE, |index| {
            Ok::<_, ()>([0xffff, second][usize::from(index)])
        })
    };
    assert_eq!([1, 1, 2].map(&mut update), [Ok(true), Ok(false), Ok(true)]);
}
