// SPDX-License-Identifier: GPL-2.0

//! The port machine. [`adapter`] and [`node`] hold the invariants, which every test checks.

mod adapter;
mod node;

use crate::{
    explore::{
        explore,
        System, //
    },
    seeded,
    time::{
        most_in_a_minute,
        most_jitter, //
    },
};
use adapter::{
    Commands,
    Damage,
    ADOPT,
    CREATE,
    JOIN,
    READ,
    START,
    STOP, //
};
use node::{
    Change,
    Event::{
        self,
        *, //
    },
    Node,
};
use proptest::{
    collection::vec,
    prelude::*, //
};
use proto::{
    port::{
        JoinStatus,
        LinkState,
        Phase, //
    },
    resolution::Failure,
    time::Time,
};
use std::collections::HashSet;

const GRANT: Event = Answer(JoinStatus::Member);
const REFUSAL: Event = Answer(JoinStatus::Failed(Failure::Refused));
const SILENCE: Event = Answer(JoinStatus::Failed(Failure::Unanswered));

fn joining() -> Node {
    Node::new().after(&[SetUp(true), Step(0)])
}

fn connected() -> Node {
    joining().after(&[GRANT, Step(0), Timer(0)])
}

/// Has carrier, but the SA has answered each of `count` new joins with `answer`.
fn rejoining(answer: Event, count: usize) -> Node {
    connected()
        .after(&[Reregister, Step(0)])
        .after(&[answer, Step(0), Timer(0)].repeat(count))
}

/// Opens a node for ten minutes. Returns when it asked the SA, which answers at once.
fn requests(answer: Event, failing: Commands) -> (Node, Vec<Time>) {
    let mut node = Node::new().after(&[SetUp(true)]);
    let mut times = Vec::new();
    while node.time < Time(600_000) {
        // The least that each wait can be.
        node.entropy = most_jitter(125 << times.len().saturating_sub(1).min(7));
        if node.step_when_due(failing).tried & JOIN != 0 {
            times.push(node.time);
            node.apply(answer);
        }
    }
    (node, times)
}

#[test]
fn every_order_of_6_events_from_creation() {
    let mut states = explore(Node::new(), 6);
    // Only a second refusal is reported, and that lies deeper.
    let refused = joining().after(&[REFUSAL, Step(0)]);
    assert_eq!(refused.adapter.link, LinkState::Joining);
    states.extend(explore(refused, 4));
    let links: HashSet<_> = states.iter().map(|node| node.adapter.link).collect();
    assert_eq!(links.len(), 13, "not every state was reached: {links:?}");
}

#[test]
fn every_order_of_5_events_from_carrier() {
    explore(connected(), 5);
}

#[test]
fn every_order_of_4_events_from_the_brink_of_giving_up() {
    explore(rejoining(REFUSAL, 2).after(&[Step(READ); 3]), 4);
}

#[test]
fn every_order_of_4_events_from_the_longest_back_off() {
    explore(rejoining(SILENCE, 9), 4);
    explore(
        joining()
            .after(&[Damage(Damage::QueuePair), Step(STOP)])
            .after(&[Timer(CREATE); 9]),
        4,
    );
}

#[test]
fn a_waiting_node_asks_12_times_in_its_first_minute_and_then_5() {
    for (answer, failing) in [(REFUSAL, 0), (SILENCE, 0), (GRANT, ADOPT)] {
        let (node, times) = requests(answer, failing);
        assert!(!node.adapter.has_carrier());
        assert_eq!(most_in_a_minute(&times), 12);
        assert_eq!(most_in_a_minute(&times[12..]), 5);
    }
}

#[test]
fn a_member_asks_once() {
    assert_eq!(requests(GRANT, 0).1.len(), 1);
}

#[test]
fn a_member_needs_no_timer() {
    assert_eq!(connected().retry, None);
}

#[test]
fn another_scope_is_another_broadcast_group() {
    let mut node = connected().after(&[Port(Change::Scope)]);
    assert_ne!(node.step(0).tried & JOIN, 0);
    assert_eq!(node.adapter.link, LinkState::Joining);
}

#[test]
fn an_event_ends_the_back_off() {
    let (node, _) = requests(REFUSAL, 0);
    assert_eq!(node.after(&[Step(0), Notice]).recover(), 0);
}

#[test]
fn carrier_outlasts_an_absent_manager() {
    assert!(rejoining(SILENCE, 100).adapter.has_carrier());
}

#[test]
fn the_third_refusal_takes_the_carrier() {
    assert!(rejoining(REFUSAL, 2).adapter.has_carrier());
    assert_eq!(
        rejoining(REFUSAL, 3).adapter.link,
        LinkState::JoinFailed(Failure::Refused)
    );
}

#[test]
fn the_fourth_failed_reading_takes_the_carrier() {
    let node = connected().after(&[Timer(READ); 3]);
    assert!(node.adapter.has_carrier());
    assert_eq!(
        node.after(&[Timer(READ)]).adapter.link,
        LinkState::DeviceFailed
    );
}

#[test]
fn a_queue_fault_costs_a_reset_but_no_join() {
    let mut node = connected().after(&[Damage(Damage::QueuePair)]);
    assert_eq!(node.step(0).tried, READ | STOP | START);
    assert!(node.adapter.has_carrier());
}

#[test]
fn resizing_restarts_the_queues_at_once_and_costs_no_join() {
    let mut node = connected().after(&[Resize, Step(0), Resize]);
    assert_eq!(node.step(0).tried, READ | STOP | START);
    assert!(node.adapter.has_carrier());
}

#[test]
fn a_fault_that_keeps_coming_back_resets_50_times_a_second() {
    let fault = [Damage(Damage::QueuePair), Step(0)];
    let node = connected().after(&fault);
    let later = node
        .clone()
        .after(&[fault[0], fault[1], Timer(0)].repeat(50));
    assert_eq!(node.time.until(later.time), 1_000);
}

#[test]
fn queues_that_keep_breaking_are_rebuilt_twice_a_second() {
    let fault = [Damage(Damage::CompletionQueue), Step(0), Timer(0)];
    let node = connected().after(&fault[..2]);
    let later = node.clone().after(&fault.repeat(10));
    assert_eq!(node.time.until(later.time), 5_200);
}

#[test]
fn paths_are_doubted_when_the_manager_changes_and_not_otherwise() {
    for (event, doubted) in [
        (Reregister, true),
        (Port(Change::Manager), true),
        (Notice, false),
    ] {
        assert_eq!(connected().after(&[event]).step(0).doubted_paths, doubted);
    }
}

#[test]
fn the_cause_of_a_lost_carrier_is_named() {
    for (event, failing, cause) in [
        (Port(Change::Link(Phase::Down)), 0, LinkState::NoLink),
        (
            Port(Change::Link(Phase::Unmanaged)),
            0,
            LinkState::NoManager,
        ),
        (Port(Change::GuidPresence), 0, LinkState::NoGuid),
        (Port(Change::PkeyPresence), 0, LinkState::NoPartition),
        (Port(Change::ParentPresence), 0, LinkState::NoParent),
        (Port(Change::Lid), JOIN, LinkState::Joining),
        (Damage(Damage::QueuePair), START, LinkState::QueuesFailed),
        (DeviceFails, 0, LinkState::DeviceFailed),
    ] {
        assert_eq!(
            connected().after(&[event, Step(failing)]).adapter.link,
            cause
        );
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn long_random_histories_keep_the_invariants(
        choices in vec(any::<usize>(), 200),
        entropy: u32,
    ) {
        let mut node = connected();
        node.entropy = entropy;
        // A failed device would end most histories early.
        node.walk(&choices, |event| !matches!(event, DeviceFails));
    }
}
