// SPDX-License-Identifier: GPL-2.0

//! The connection machine. [`link`] and [`end`] hold the invariants, which every test checks.

mod end;
mod link;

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
use end::{
    End,
    Event::{
        self,
        *, //
    },
    LONGEST_HOLD,
};
use proptest::{
    collection::vec,
    prelude::*, //
};
use proto::{
    connection::{
        Status,
        Steering, //
    },
    handshake::Service,
    time::{
        Millis,
        Time, //
    },
    turns::Attempt,
};

const ACCEPT: Event = Answer(Status::Accepted);
const CLOSE: Event = Answer(Status::Ended);
const UNKNOWN: Event = Answer(Status::UnknownService);

fn asking() -> End {
    End::new(true).after(&[Step])
}

/// Has one send posted.
fn established() -> End {
    asking().after(&[ACCEPT, Step])
}

/// Has just been refused for the `count`th time.
fn refused(count: usize) -> End {
    let mut end = End::new(true);
    for _ in 0..count {
        end.apply(Packet);
        assert!(end.run(17_000, |it| it.link.open.is_some()));
        end = end.after(&[CLOSE, Step]);
    }
    end
}

/// How long it takes, with no further event, until `condition` holds.
fn time_until(mut end: End, condition: fn(&End) -> bool) -> Millis {
    let start = end.link.time;
    assert!(end.run(1_000_000, |it| condition(it)));
    end.link.age(start)
}

fn sends_datagrams(end: &End) -> bool {
    end.link.steering == Steering::Datagram
}

/// Sends, and steps, every millisecond for ten minutes. Returns when requests went out.
fn requests(peer: fn(&End) -> &'static [Event]) -> Vec<Time> {
    let mut end = End::new(true);
    let (mut times, mut attempts) = (Vec::new(), 0);
    while end.link.time < Time(600_000) {
        end = end.after(&[Packet, Step]);
        while times.len() < end.link.requests as usize {
            times.push(end.link.time);
            attempts += usize::from(end.link.service == Service::Linux);
            // The least that each wait can be.
            end.entropy = most_jitter(125 << (attempts - 1).min(7));
            let answer = peer(&end);
            end = end.after(answer).after(&[Step]);
        }
        end.apply(Pass(1));
    }
    times
}

#[test]
fn every_order_of_8_events_from_the_first_packet() {
    let states = explore(End::new(true), 8);
    assert!(states.iter().any(|end| end.link.is_established()
        && end.link.service == Service::Rfc
        && end.link.posted.is_some_and(|it| it.unburdened)));
}

#[test]
fn every_order_of_7_events_from_a_working_connection() {
    explore(established().after(&[AcknowledgeOne]), 7);
}

#[test]
fn every_order_of_7_events_after_refusals() {
    explore(refused(2), 7);
    explore(refused(9), 7);
}

#[test]
fn every_order_of_8_events_at_the_incoming_end() {
    explore(End::new(false), 8);
}

#[test]
fn the_third_refusal_brings_datagrams_until_a_connection_is_made() {
    assert!(!sends_datagrams(&refused(2)));
    let mut end = refused(3).after(&[Packet]);
    assert!(sends_datagrams(&end));
    assert!(end.run(1_000, End::cooperate));
    assert!(!sends_datagrams(&end));
}

#[test]
fn packets_wait_12_s_for_a_silent_peer() {
    assert_eq!(time_until(asking(), sends_datagrams), 12_375);
}

#[test]
fn waiting_for_a_turn_is_no_reason_to_send_datagrams() {
    let mut end = End::new(true).after(&[Crowd(true)]);
    assert!(!end.run(1_000_000, |it| sends_datagrams(it)));
    assert!(end.after(&[Crowd(false), Step]).link.open.is_some());
}

#[test]
fn a_first_attempt_gives_way_after_half_a_second_and_the_next_does_not() {
    let is_closed = |end: &End| end.link.open.is_none();
    let end = asking().after(&[Crowd(true)]);
    assert_eq!(time_until(end.clone(), is_closed), 500);

    let end = end.after(&[Pass(1_000), Crowd(false), Step, Crowd(true)]);
    assert_eq!(
        (end.link.attempt, end.link.failures),
        (Attempt::Repeated, 0)
    );
    assert_eq!(time_until(end, is_closed), 4_000);
}

#[test]
fn packets_wait_under_70_s_for_the_slowest_of_peers() {
    let mut end = established().after(&[AcknowledgeOne, Pass(10_000)]);
    while !sends_datagrams(&end) {
        assert!(end.link.open.is_some() || end.run(17_000, |it| it.link.open.is_some()));
        let answer = match end.link.service {
            Service::Linux => UNKNOWN,
            Service::Rfc => ACCEPT,
        };
        end = end.after(&[Pass(3_999), answer, Step]);
        assert!(!end.link.is_established() || end.run(11_000, |it| it.link.open.is_none()));
    }
    assert!((50_000..LONGEST_HOLD).contains(&end.link.age(Time(0))));
}

#[test]
fn a_flood_to_a_refusing_peer_asks_12_times_in_its_first_minute_and_then_5() {
    for times in [requests(|_| &[CLOSE]), requests(|_| &[ACCEPT, Step, CLOSE])] {
        assert_eq!(most_in_a_minute(&times), 12);
        assert_eq!(most_in_a_minute(&times[12..]), 5);
    }
}

#[test]
fn a_peer_that_knows_neither_service_is_asked_twice_as_often() {
    let times = requests(|_| &[UNKNOWN]);
    assert_eq!(most_in_a_minute(&times), 24);
    assert_eq!(most_in_a_minute(&times[24..]), 10);
}

#[test]
fn a_peer_that_closes_after_each_packet_is_asked_8_times_a_second() {
    let times = requests(|_| &[ACCEPT, Step, AcknowledgeOne, CLOSE]);
    assert_eq!(most_in_a_minute(&times), 8 * 60);
}

#[test]
fn a_connection_that_had_lasted_is_asked_for_again_at_once() {
    let end = established().after(&[AcknowledgeOne, Pass(125), CLOSE, Step]);
    assert!(end.link.status_is(Status::Pending));
}

#[test]
fn the_rfcs_service_is_asked_for_at_once_if_linuxs_is_unknown() {
    assert_eq!(asking().link.service, Service::Linux);
    let end = asking().after(&[UNKNOWN, Step]);
    assert_eq!((end.link.requests, end.link.service), (2, Service::Rfc));
    assert_eq!(end.link.failures, 0);
}

#[test]
fn a_stalled_send_lets_go_of_its_socket_in_625_ms_and_is_given_up_after_10_s() {
    let is_unburdened = |end: &End| end.link.posted.is_some_and(|it| it.unburdened);
    assert_eq!(time_until(established(), is_unburdened), 625);
    let is_closed = |end: &End| !end.link.is_established();
    assert_eq!(time_until(established(), is_closed), 10_125);
}

#[test]
fn a_slow_connection_stays() {
    let end = established().after(&[Pass(9_000), AcknowledgeOne].repeat(100));
    assert!(end.link.is_established() && end.link.requests == 1);
}

#[test]
fn an_idle_connection_goes_after_2_minutes_or_at_the_incoming_end_10() {
    let outgoing = established().after(&[AcknowledgeAll, Step]);
    assert_eq!(time_until(outgoing, End::is_forgotten), 120_000);
    let incoming = End::new(false).after(&[ACCEPT, Step]);
    assert_eq!(time_until(incoming, End::is_forgotten), 600_000);
}

#[test]
fn an_unconfirmed_reply_goes_after_20_s() {
    assert_eq!(time_until(End::new(false), End::is_forgotten), 20_000);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn long_random_histories_keep_the_invariants(
        choices in vec(any::<usize>(), 100),
        entropy: u32,
        outgoing in prop::bool::weighted(0.9),
    ) {
        let mut end = End::new(outgoing);
        end.entropy = entropy;
        // These would cut most histories short.
        end.walk(&choices, |event| !matches!(event, LeaveMode | Stop | Pass(120_000..)));
    }
}
