// SPDX-License-Identifier: GPL-2.0

//! When the subnet administrator is asked about one destination.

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
use proptest::{
    collection::vec,
    prelude::*, //
};
use proto::{
    resolution::{
        Expiry,
        Failure,
        Resolution,
        Task, //
    },
    time::{
        Millis,
        Now,
        Time, //
    },
};
use std::mem::take;

const IDLE: Millis = 60_000;

#[derive(Clone, Copy, Debug)]
enum Event {
    /// A packet that needs an answer.
    Demand,
    /// A packet that goes out with the answer there is.
    Use,
    Subscribe,
    Hurry,
    Answer(Result<(), Failure>),
    /// A request has timed out at an SA that answers others.
    Overload,
    /// The SA falls silent, or answers again.
    Silence(bool),
    Pass(Millis),
    /// The table's worker runs: at once, or when the entry is due.
    Work,
    WorkWhenDue,
}

/// An entry of a table, and what an onlooker knows about it.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
struct Entry {
    resolution: Resolution,
    time: Time,
    entropy: u32,
    used: bool,
    subscribed: bool,
    asking: bool,
    is_sa_silent: bool,
    /// Something needs a request that has not gone out.
    owed: bool,
    /// Refusals since the last answer, if there was one.
    refusals: Option<u8>,
    /// The earliest that the next request may go.
    quiet_until: Time,
}

impl Entry {
    fn after(mut self, events: &[Event]) -> Self {
        events.iter().for_each(|&event| self.apply(event));
        self
    }

    fn work(&mut self) -> Task {
        let due = self.resolution.due().is_some_and(|due| due <= self.time);
        let used = due && !self.owed && take(&mut self.used);
        let expiry = match self.is_sa_silent {
            true => Expiry::Keep,
            false => Expiry::Forget,
        };
        let task = self.resolution.next(self.time, used, IDLE, expiry);
        match task {
            Task::Ask => {
                assert!(!self.asking, "asked twice at once");
                assert!(self.owed, "asked for no reason");
                assert!(self.time >= self.quiet_until, "asked too soon");
                (self.asking, self.owed) = (true, false);
            }
            Task::Forget => {
                assert!(!(self.asking || self.owed || self.subscribed || used));
                assert!(
                    self.refusals.is_none() || !self.is_sa_silent,
                    "lost an answer for good"
                );
                *self = Self {
                    time: self.time,
                    entropy: self.entropy,
                    ..Self::default()
                };
            }
            Task::Probe => unreachable!("the expiry was decided"),
            Task::Wait | Task::MarkStale => {
                assert!(self.resolution.due().is_none_or(|due| due > self.time))
            }
        }
        task
    }

    fn work_when_due(&mut self) -> Task {
        self.time = self.time.max(self.resolution.due().expect("never due"));
        self.work()
    }

    fn answer(&mut self, outcome: Result<(), Failure>) {
        self.conclude(outcome, outcome == Err(Failure::Local));
    }

    fn conclude(&mut self, outcome: Result<(), Failure>, is_transient: bool) {
        self.asking = false;
        let Err(failure) = outcome else {
            self.resolution.succeeded(self.time, IDLE);
            (self.refusals, self.quiet_until) = (Some(0), self.time.after(250));
            return;
        };
        let now = Now {
            time: self.time,
            entropy: self.entropy,
        };
        let held = self.resolution.failed(failure, is_transient, now);
        assert!(!held || self.resolution.may_hold(self.time));
        self.owed |= held || self.subscribed;
        self.quiet_until = self.time.after(125 - most_jitter(125));
        if failure == Failure::Refused {
            self.refusals = self.refusals.map(|it| it + 1).filter(|&it| it < 3);
        }
    }

    /// Returns when requests went out in ten minutes, with `events` every millisecond.
    fn requests(mut self, events: &[Event], outcome: Result<(), Failure>) -> Vec<Time> {
        let mut times = Vec::new();
        while self.time < Time(600_000) {
            self = self.after(events);
            if self.work() == Task::Ask {
                self.entropy = most_jitter(125 << times.len().min(7));
                times.push(self.time);
                self.answer(outcome);
            }
            self.apply(Event::Pass(1));
        }
        times
    }
}

impl System for Entry {
    type Event = Event;

    fn events(&self) -> Vec<Event> {
        use Event::*;

        let mut events = vec![Demand, Subscribe, Hurry, Pass(100), Pass(5_000), Work];
        events.extend(self.resolution.is_resolved().then_some(Use));
        events.extend(self.resolution.due().map(|_| WorkWhenDue));
        if self.asking {
            let failures = [Failure::Local, Failure::Unanswered, Failure::Refused];
            events.extend(failures.map(|failure| Answer(Err(failure))));
            events.extend([Answer(Ok(())), Overload]);
        }
        events.push(Silence(!self.is_sa_silent));
        events
    }

    fn apply(&mut self, event: Event) {
        match event {
            Event::Demand => {
                self.resolution.demand();
                self.owed |= !self.asking;
            }
            Event::Use => self.used = true,
            Event::Subscribe => {
                self.resolution.subscribe();
                (self.subscribed, self.owed) = (true, true);
            }
            Event::Hurry => {
                self.resolution.retry_soon(self.time);
                self.owed |= self.subscribed;
            }
            Event::Answer(outcome) => self.answer(outcome),
            Event::Overload => self.conclude(Err(Failure::Unanswered), true),
            Event::Silence(is_silent) => self.is_sa_silent = is_silent,
            Event::Pass(span) => self.time = self.time.after(span),
            Event::Work => drop(self.work()),
            Event::WorkWhenDue => drop(self.work_when_due()),
        }
        assert_eq!(self.resolution.is_resolved(), self.refusals.is_some());
        assert_eq!(self.resolution.is_subscribed(), self.subscribed);
    }

    fn check_future(&self) {
        let mut entry = self.clone().after(&[Event::Silence(false)]);
        if entry.asking {
            entry.answer(Ok(()));
        }
        if entry.owed {
            let held = entry.resolution.may_hold(entry.time);
            assert_eq!(entry.work_when_due(), Task::Ask);
            assert!(self.time.until(entry.time) <= if held { 1_000 } else { 16_000 });
            entry.answer(Ok(()));
        }
        if entry.subscribed {
            assert!(entry.resolution.is_resolved());
            assert_eq!(entry.resolution.due(), None);
        } else {
            let quiet_since = entry.time;
            assert!((0..2).any(|_| entry.work_when_due() == Task::Forget));
            assert!(quiet_since.until(entry.time) <= 2 * IDLE);
        }
    }
}

/// Has an answer, and has then met `failure` `count` times.
fn failing(failure: Failure, count: usize) -> Entry {
    let ask = |outcome| [Event::Demand, Event::WorkWhenDue, Event::Answer(outcome)];
    Entry::default()
        .after(&ask(Ok(())))
        .after(&ask(Err(failure)).repeat(count))
}

#[test]
fn every_order_of_12_events_from_creation() {
    explore(Entry::default(), 12);
}

#[test]
fn every_order_of_10_events_after_many_failures() {
    explore(failing(Failure::Refused, 2), 10);
    explore(failing(Failure::Unanswered, 9), 10);
}

#[test]
fn a_flood_to_an_absent_peer_asks_12_times_in_its_first_minute_and_then_5() {
    for failure in [Failure::Local, Failure::Unanswered, Failure::Refused] {
        let sender = Entry::default().requests(&[Event::Demand], Err(failure));
        let subscriber = Entry::default()
            .after(&[Event::Subscribe])
            .requests(&[], Err(failure));
        for times in [sender, subscriber] {
            assert_eq!(most_in_a_minute(&times), 12);
            assert_eq!(most_in_a_minute(&times[12..]), 5);
        }
    }
}

#[test]
fn a_flood_of_hints_gains_four_requests_a_second() {
    for outcome in [Ok(()), Err(Failure::Refused)] {
        let times = Entry::default().requests(&[Event::Hurry, Event::Demand], outcome);
        // The first two failures have shorter waits, with or without hints.
        assert_eq!(most_in_a_minute(&times[2..]), 240, "{outcome:?}");
    }
}

#[test]
fn after_a_hint_even_a_local_failure_is_retried_within_a_second() {
    let entry = failing(Failure::Unanswered, 9).after(&[Event::Hurry, Event::Demand]);
    let mut retried = entry
        .clone()
        .after(&[Event::WorkWhenDue, Event::Answer(Err(Failure::Local))]);
    assert_eq!(retried.work_when_due(), Task::Ask);
    assert!(entry.time.until(retried.time) <= 1_000);
}

#[test]
fn an_answer_outlasts_an_absent_manager_but_not_three_refusals() {
    assert!(failing(Failure::Unanswered, 300).resolution.is_resolved());
    assert!(failing(Failure::Refused, 2).resolution.is_resolved());
    assert!(!failing(Failure::Refused, 3).resolution.is_resolved());
}

#[test]
fn an_entry_in_use_stays() {
    let mut entry = failing(Failure::Refused, 0);
    for _ in 0..10 {
        entry.apply(Event::Use);
        assert_eq!(entry.work_when_due(), Task::Wait);
    }
    assert_eq!(entry.work_when_due(), Task::Forget);
    assert_eq!(Time(0).until(entry.time), 11 * IDLE);
}

#[test]
fn an_idle_answer_stays_while_the_sa_is_silent() {
    let mut entry = failing(Failure::Refused, 0).after(&[Event::Silence(true)]);
    for _ in 0..100 {
        assert_eq!(entry.work_when_due(), Task::MarkStale);
    }
    entry.apply(Event::Silence(false));
    assert_eq!(entry.work_when_due(), Task::Forget);
}

#[test]
fn an_idle_answer_waits_a_second_for_a_probe() {
    let mut resolution = failing(Failure::Refused, 0).resolution;
    let due = resolution.due().unwrap();
    assert_eq!(
        resolution.next(due, false, IDLE, Expiry::Undecided),
        Task::Probe
    );
    assert_eq!(resolution.due(), Some(due.after(1_000)));
}

#[test]
fn packets_outlast_four_time_outs_at_a_busy_sa() {
    let mut entry = Entry::default().after(&[Event::Demand]);
    for _ in 0..5 {
        assert_eq!(entry.work_when_due(), Task::Ask);
        entry.apply(Event::Overload);
    }
    assert_eq!(entry.work_when_due(), Task::Forget);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn long_random_histories_keep_the_invariants(
        choices in vec(any::<usize>(), 200),
        entropy: u32,
        subscribes: bool,
    ) {
        let entry = Entry { entropy, ..Entry::default() };
        // A subscription is for good, so most histories would otherwise have one.
        match subscribes {
            true => entry.walk(&choices, |_| true),
            false => entry.walk(&choices, |event| !matches!(event, Event::Subscribe)),
        }
    }
}

#[test]
fn only_a_solicitation_about_a_second_later_is_a_repetition() {
    let after = |wait| proto::resolution::is_repetition(Time(60_000), Time(60_000).after(wait));
    // IPv4 and IPv6 probe together, and again when the neighbour has gone stale.
    assert_eq!(
        [0, 10, 1_000, 2_000, 15_000].map(after),
        [false, false, true, true, false]
    );
}
