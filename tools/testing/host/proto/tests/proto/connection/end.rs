// SPDX-License-Identifier: GPL-2.0

//! One end of a connection, stepped as the connector steps it, and its deadlines.

use super::link::Model;
use crate::explore::System;
use proto::{
    connection::{
        Connection,
        ConnectionOps,
        Next,
        Status,
        Steering,
        SWEEP,
        TICK, //
    },
    time::{
        Millis,
        Now,
        Time, //
    },
};

/// One stalled connection, and three attempts that each use up every wait but that for a turn.
pub(super) const LONGEST_HOLD: Millis = 70_000;

#[derive(Clone, Copy, Debug)]
pub(super) enum Event {
    Packet,
    Answer(Status),
    AcknowledgeOne,
    AcknowledgeAll,
    /// Other connections take all the room for requests, or give it back.
    Crowd(bool),
    LeaveMode,
    Stop,
    Step,
    /// A step in which the adapter refuses.
    FaultyStep,
    /// Time passes, with each step that is due.
    Pass(Millis),
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub(super) struct End {
    machine: Connection,
    pub(super) link: Model,
    pub(super) entropy: u32,
    /// When the next step is at the latest. There is none once it is forgotten.
    due: Option<Time>,
    /// When a packet last came, or was waiting or posted.
    last_busy: Time,
}

impl End {
    pub(super) fn new(outgoing: bool) -> Self {
        Self {
            machine: match outgoing {
                true => Connection::outgoing(Time(0)),
                false => Connection::incoming(Time(0)),
            },
            link: Model::new(outgoing),
            entropy: 0,
            due: Some(Time(0)),
            last_busy: Time(0),
        }
    }

    pub(super) fn after(mut self, events: &[Event]) -> Self {
        events.iter().for_each(|&event| self.apply(event));
        self
    }

    pub(super) fn is_forgotten(&self) -> bool {
        self.due.is_none()
    }

    fn idle_limit(&self) -> Millis {
        match self.link.outgoing {
            true => 120_000,
            false => 600_000,
        }
    }

    fn step(&mut self) {
        let (time, entropy) = (self.link.time, self.entropy);
        let is_needed = !self.link.unwanted && self.link.age(self.last_busy) < self.idle_limit();
        // An incoming end goes with its connection, and the link checks why that was closed.
        let works = self.link.status_is(Status::Accepted) && !self.link.faulty;
        let must_stay = is_needed && (self.link.outgoing || works);

        self.link.called = false;
        self.due = match self.machine.step(&mut self.link, Now { time, entropy }) {
            Next::Tick => Some(time.after(TICK)),
            Next::Rest => Some(time.after(SWEEP)),
            Next::Forget => None,
        };
        let link = &self.link;
        if self.is_forgotten() {
            assert!(!must_stay, "forgotten too soon");
            assert_eq!(link.open, None, "forgotten while open");
            return;
        }
        assert!(!link.unwanted, "outlived its mode");
        assert!(!link.status_is(Status::Ended) && !link.status_is(Status::UnknownService));
        assert_eq!(link.status_is(Status::Accepted), link.is_established());
        if link.failures >= 3 && !link.is_established() {
            assert_eq!(link.steering, Steering::Datagram);
        }
    }

    fn advance_to(&mut self, time: Time) {
        self.link.time = time;
        let link = &self.link;
        if let Some(posted) = link.posted {
            assert!(posted.unburdened || link.age(posted.since) <= 750, "burden");
            assert!(link.age(posted.since) <= 10_000 + 2 * TICK, "stalled");
        }
        if let Some(open) = link.open.filter(|it| !it.established) {
            let wait = if link.outgoing { 4_000 } else { 20_000 };
            assert!(link.age(open.since) <= wait + TICK, "still unanswered");
        }
        if let Some(since) = link.held.filter(|_| !link.awaits_turn) {
            assert!(link.age(since) <= LONGEST_HOLD, "packets are still held");
        }
        // One sweep may pass before the last packet is seen, and one after the limit.
        assert!(link.age(self.last_busy) <= self.idle_limit() + 2 * SWEEP);
    }

    /// Lets up to `span` pass, and shows `peer` each step. Returns early once that says so.
    pub(super) fn run(&mut self, span: Millis, mut peer: impl FnMut(&mut Self) -> bool) -> bool {
        let end = self.link.time.after(span);
        while let Some(due) = self.due {
            if !self.link.called {
                self.advance_to(due.min(end));
                if due > end {
                    return false;
                }
            }
            self.apply(Event::Step);
            if peer(self) {
                return true;
            }
        }
        false
    }

    /// The peer accepts, and acknowledges all. Returns whether nothing is left to do.
    pub(super) fn cooperate(&mut self) -> bool {
        if self.link.status_is(Status::Pending) {
            self.link.answer(Status::Accepted);
        }
        if self.link.posted.is_some() && self.link.status_is(Status::Accepted) {
            self.link.acknowledge(true);
        }
        self.link.is_established() && self.link.held.is_none()
    }
}

impl System for End {
    type Event = Event;

    fn events(&self) -> Vec<Event> {
        use Event::*;

        if self.is_forgotten() {
            return vec![Stop];
        }
        let link = &self.link;
        let mut events = vec![Packet, Step, FaultyStep, Stop];
        events.extend([100, 500, 4_000, 10_000, self.idle_limit()].map(Pass));
        if link.outgoing {
            events.extend([Crowd(!link.is_turn_wanted()), LeaveMode]);
        }
        if link.status_is(Status::Pending) {
            events.extend([Answer(Status::Accepted), Answer(Status::Ended)]);
            events.extend(link.outgoing.then_some(Answer(Status::UnknownService)));
        }
        if link.status_is(Status::Accepted) {
            events.push(Answer(Status::Ended));
            if link.posted.is_some() {
                events.extend([AcknowledgeOne, AcknowledgeAll]);
            }
        }
        events
    }

    fn apply(&mut self, event: Event) {
        let link = &mut self.link;
        match event {
            Event::Packet => {
                link.packet();
                self.last_busy = link.time;
            }
            Event::Answer(status) => link.answer(status),
            Event::AcknowledgeOne => link.acknowledge(false),
            Event::AcknowledgeAll => link.acknowledge(true),
            Event::Crowd(crowded) => link.set_crowded(crowded),
            Event::LeaveMode => (link.unwanted, link.called) = (true, true),
            Event::Stop => {
                self.machine.stop(link);
                assert_eq!(link.open, None, "open after the stop");
                self.due = None;
            }
            Event::Step | Event::FaultyStep => {
                if link.held.is_some() {
                    self.last_busy = link.time;
                }
                link.faulty = matches!(event, Event::FaultyStep);
                self.step();
                self.link.faulty = false;
            }
            Event::Pass(span) => drop(self.run(span, |_| false)),
        }
    }

    fn check_future(&self) {
        let mut end = self.clone();
        end.link.set_crowded(false);
        if end.link.outgoing && !end.link.unwanted && !end.is_forgotten() {
            // Packets that wait must get through with no help from another.
            if end.link.held.is_none() {
                end.apply(Event::Packet);
            }
            // No more than the back-off, and a tick on either side of it.
            let soon = if end.link.failures < 2 { 1_000 } else { 16_250 };
            assert!(end.run(soon, End::cooperate), "not established");
        }
        end.run(end.idle_limit() + 2 * SWEEP, |end| {
            end.cooperate();
            false
        });
        assert!(end.is_forgotten());
    }
}
