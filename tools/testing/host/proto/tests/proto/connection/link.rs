// SPDX-License-Identifier: GPL-2.0

//! A connection's queue pair, outbox and peer. It checks each command that it is given.

use crate::time::most_jitter;
use proto::{
    connection::{
        Activity,
        ConnectionOps,
        Ending,
        Status,
        Steering, //
    },
    handshake::Service,
    port::Failed,
    time::{
        Millis,
        Time, //
    },
    turns::Attempt,
};
use std::mem::take;

/// What follows a request, or our reply, until the close.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub(super) struct Open {
    pub(super) status: Status,
    pub(super) since: Time,
    /// The request or the reply went out.
    sent: bool,
    pub(super) established: bool,
    /// The peer has acknowledged a send.
    pub(super) proven: bool,
}

/// The oldest send that the adapter has.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub(super) struct Posted {
    pub(super) since: Time,
    pub(super) unburdened: bool,
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub(super) struct Model {
    pub(super) time: Time,
    pub(super) outgoing: bool,
    pub(super) open: Option<Open>,
    pub(super) posted: Option<Posted>,
    pub(super) steering: Steering,
    /// Since when packets have waited, or been posted, with none getting through.
    pub(super) held: Option<Time>,
    pub(super) unwanted: bool,
    /// Other connections have all the turns, and more wait for one.
    crowded: bool,
    /// This one has been refused a turn, and is stepped when the crowd has gone.
    pub(super) awaits_turn: bool,
    /// The kind of the latest request.
    pub(super) attempt: Attempt,
    /// Requests and establishing fail.
    pub(super) faulty: bool,
    /// The machine is owed a step.
    pub(super) called: bool,
    /// Attempts that have come to nothing since a connection last worked.
    pub(super) failures: u8,
    /// The service that the open request is for, or else that the next must be.
    pub(super) service: Service,
    pub(super) requests: u32,
    /// The earliest that the next request may go.
    quiet_until: Time,
    /// Sends of this connection, and so the number of the oldest that is posted.
    acknowledged: u64,
    used: bool,
    delivered: bool,
    watched: bool,
}

impl Model {
    pub(super) fn new(outgoing: bool) -> Self {
        let mut this = Self {
            time: Time(0),
            outgoing,
            open: None,
            posted: None,
            steering: Steering::Hold,
            held: None,
            unwanted: false,
            crowded: false,
            awaits_turn: false,
            attempt: Attempt::First,
            faulty: false,
            called: !outgoing,
            failures: 0,
            service: Service::Linux,
            requests: 0,
            quiet_until: Time(0),
            acknowledged: 0,
            used: false,
            delivered: false,
            watched: false,
        };
        match outgoing {
            true => this.packet(),
            false => this.offer(Status::Pending),
        }
        this
    }

    pub(super) fn age(&self, since: Time) -> Millis {
        since.until(self.time)
    }

    pub(super) fn is_established(&self) -> bool {
        self.open.is_some_and(|it| it.established)
    }

    pub(super) fn status_is(&self, status: Status) -> bool {
        self.open.is_some_and(|it| it.status == status)
    }

    fn offer(&mut self, status: Status) {
        self.open = Some(Open {
            status,
            since: self.time,
            sent: status == Status::Pending,
            established: false,
            proven: false,
        });
    }

    fn post(&mut self) {
        self.posted.get_or_insert(Posted {
            since: self.time,
            unburdened: false,
        });
    }

    /// One is sent or, at the incoming end, received.
    pub(super) fn packet(&mut self) {
        self.used = true;
        if !self.outgoing {
            return;
        }
        self.called |= !std::mem::replace(&mut self.watched, true);
        if self.steering == Steering::Hold {
            self.held.get_or_insert(self.time);
        }
        if self.is_established() {
            self.post();
        }
    }

    pub(super) fn set_crowded(&mut self, crowded: bool) {
        self.crowded = crowded;
        if !crowded && take(&mut self.awaits_turn) {
            self.called = true;
            // The wait for a turn has no limit of its own.
            self.held = self.held.map(|_| self.time);
        }
    }

    pub(super) fn answer(&mut self, status: Status) {
        self.open.as_mut().unwrap().status = status;
        self.called = true;
    }

    /// The peer acknowledges the oldest send, or `all` of them.
    pub(super) fn acknowledge(&mut self, all: bool) {
        self.posted = None;
        self.acknowledged += 1;
        self.open.as_mut().unwrap().proven = true;
        self.delivered = true;
        self.held = (!all).then_some(self.time);
        if !all {
            self.post();
        }
    }

    fn assert_justified(&self, open: Open, ending: Ending) {
        let usual = match open.established {
            true => Ending::Lost,
            false => Ending::Failed,
        };
        assert_eq!(ending, usual);
        match open.status {
            Status::Pending => {
                let wait = if self.outgoing { 4_000 } else { 20_000 };
                assert!(self.age(open.since) >= wait, "gave up too soon");
            }
            Status::Accepted if open.established => {
                let posted = self.posted.expect("closed a working connection");
                assert!(self.age(posted.since) >= 10_000, "closed too soon");
            }
            Status::Accepted => assert!(self.faulty, "ignored an acceptance"),
            Status::UnknownService => assert_eq!(self.service, Service::Rfc),
            Status::Ended => {}
        }
    }
}

impl ConnectionOps for Model {
    fn activity(&mut self) -> Activity {
        let activity = Activity {
            used: take(&mut self.used),
            delivered: take(&mut self.delivered),
            waiting: self.held.is_some() && self.posted.is_none(),
            oldest: self.posted.map(|_| self.acknowledged),
            unwanted: self.unwanted,
        };
        self.watched = activity.is_busy();
        activity
    }

    fn take_turn(&mut self, _attempt: Attempt) -> bool {
        self.awaits_turn = self.crowded;
        !self.crowded
    }

    fn is_turn_wanted(&self) -> bool {
        self.crowded
    }

    fn request(&mut self, service: Service, attempt: Attempt) -> Result<(), Failed> {
        assert!(
            self.failures == 0 || attempt != Attempt::First,
            "jumped the queue"
        );
        assert_eq!(
            attempt == Attempt::Background,
            self.steering == Steering::Datagram
        );
        self.attempt = attempt;
        assert_eq!(self.open, None, "two are open at once");
        assert!(self.outgoing && !self.crowded && !self.unwanted);
        assert!(self.time >= self.quiet_until, "asked too soon");
        assert_eq!(service, self.service);
        self.requests += 1;
        self.quiet_until = self.time.after(125 - most_jitter(125));
        if self.faulty {
            self.offer(Status::Ended);
            return Err(Failed);
        }
        self.offer(Status::Pending);
        Ok(())
    }

    fn status(&mut self) -> Status {
        self.open.expect("nothing is open").status
    }

    fn establish(&mut self) -> Result<(), Failed> {
        assert!(self.status_is(Status::Accepted) && !self.is_established());
        if self.faulty {
            return Err(Failed);
        }
        self.open.as_mut().unwrap().established = true;
        self.steering = Steering::Hold;
        if self.held.is_some() {
            self.post();
        }
        Ok(())
    }

    fn close(&mut self, ending: Ending) {
        let open = self.open.take().expect("closed twice");
        if ending != Ending::Unneeded {
            self.assert_justified(open, ending);
            self.failures = if open.proven { 0 } else { self.failures + 1 }.min(3);
        }
        match (open.status, ending) {
            (Status::UnknownService, Ending::Unneeded) => {
                (self.service, self.quiet_until) = (Service::Rfc, self.time);
            }
            (_, Ending::Failed) if open.sent => self.service = Service::Linux,
            _ => {}
        }
        (self.posted, self.acknowledged, self.delivered) = (None, 0, false);
    }

    fn steer(&mut self, steering: Steering) {
        assert_eq!(self.open, None);
        self.steering = steering;
        if steering == Steering::Datagram {
            assert!(self.failures >= 3, "gave up on the peer");
            self.held = None;
        }
    }

    fn mark_stalled(&mut self) {
        let posted = self.posted.as_mut().expect("nothing is posted");
        assert!(posted.since.until(self.time) >= 500, "not stalled");
        posted.unburdened = true;
    }
}
