// SPDX-License-Identifier: GPL-2.0

//! The life of one connection (RFC 4755).
//!
//! Data goes only from the end that asked for the connection, as the C driver
//! expects. That end asks again after a failure, and sends datagrams to a peer
//! that keeps refusing. The other end lives as long as its one connection.

use crate::{
    handshake::Service,
    port::Failed,
    time::{
        Backoff,
        Millis,
        Now,
        Time, //
    },
    timeouts::{
        StallWatch,
        SEND_WAIT, //
    },
    turns::{
        Attempt,
        FIRST_TURN, //
    },
};

/// How soon a connection that returns [`Next::Tick`] is stepped again.
pub const TICK: Millis = 125;

/// How soon a connection that returns [`Next::Rest`] is stepped again.
pub const SWEEP: Millis = 30_000;

/// How long our request may go unanswered, and our reply.
pub const REQUEST_WAIT: Millis = 4_000;
const REPLY_WAIT: Millis = 20_000;

/// How long an outgoing connection stays without traffic.
pub const OUTGOING_IDLE: Millis = 120_000;

/// How long an incoming connection stays without traffic. It is longer than [`OUTGOING_IDLE`], so
/// that the sender closes first.
pub const INCOMING_IDLE: Millis = 600_000;

/// How long a send may stay posted before its packet stops counting against its socket, which may
/// have other peers to serve.
pub const STALL_WAIT: Millis = 500;

/// Failed attempts in a row after which packets go as datagrams.
pub const FAILURES_BELIEVED: u8 = 3;

/// Where packets go while there is no connection.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Steering {
    /// Packets wait for a connection.
    Hold,
    /// Packets go as datagrams, if they fit.
    Datagram,
}

/// How a connection, or the attempt at one, stands.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Status {
    /// The peer has not answered.
    Pending,
    /// The peer has accepted.
    Accepted,
    /// The peer does not listen on the service ID.
    UnknownService,
    /// The peer has rejected or disconnected, or the QP has failed.
    Ended,
}

/// Why a connection, or the attempt at one, is closed.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Ending {
    /// The connection is no longer needed.
    Unneeded,
    /// The connection was never established.
    Failed,
    /// The connection had been established.
    Lost,
}

/// What the data path has seen since it was last asked.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub struct Activity {
    /// A packet was sent or received.
    pub used: bool,
    /// The peer acknowledged a packet.
    pub delivered: bool,
    /// Packets are waiting.
    pub waiting: bool,
    /// The number of the oldest send that is posted.
    pub oldest: Option<u64>,
    /// The interface is no longer in connected mode, or no longer has its channel.
    pub unwanted: bool,
}

impl Activity {
    /// Whether the connection is to be watched. If not, its next packet steps it.
    pub fn is_busy(&self) -> bool {
        self.used || self.waiting || self.oldest.is_some()
    }
}

/// The commands of a [`Connection`]. Each has finished when it returns.
pub trait ConnectionOps {
    /// What the data path has seen since the last call.
    fn activity(&mut self) -> Activity;

    /// Whether a request may be made now. If not, the connection is stepped when its turn comes.
    fn take_turn(&mut self, attempt: Attempt) -> bool;

    /// Whether other first attempts wait for a turn, and none has had one for a while.
    fn is_turn_wanted(&self) -> bool;

    /// Creates a QP and sends a REQ. Nothing is open before the call. Whatever the result, a
    /// [`close`](Self::close) follows in the end.
    fn request(&mut self, service: Service, attempt: Attempt) -> Result<(), Failed>;

    /// How the connection, or the attempt at one, stands.
    fn status(&mut self) -> Status;

    /// Puts an accepted connection to use, and sends the packets that wait.
    fn establish(&mut self) -> Result<(), Failed>;

    /// Undoes whatever has been done since the request. Unsent packets wait.
    fn close(&mut self, ending: Ending);

    /// Says where packets go until the next [`establish`](Self::establish).
    fn steer(&mut self, steering: Steering);

    /// Stops the packets of a stalled connection from counting against their sockets.
    fn mark_stalled(&mut self);
}

/// When to step again, apart from any change of status, first packet or turn to ask.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Next {
    /// After [`TICK`].
    Tick,
    /// After [`SWEEP`].
    Rest,
    /// Never. Nothing is open.
    Forget,
}

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
enum Phase {
    Closed,
    Offered {
        deadline: Time,
    },
    Established {
        /// The peer has acknowledged something.
        proven: bool,
        stall: StallWatch,
    },
}

/// The state machine of one end of a connection.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Connection {
    outgoing: bool,
    phase: Phase,
    service: Service,
    wanted: bool,
    retry: Backoff,
    /// When the latest request was made.
    asked: Time,
    /// The kind of the latest request while that is open, and otherwise of the next.
    attempt: Attempt,
    expiry: Time,
}

impl Connection {
    /// The state of a connection that a first packet to a peer calls for. Packets are being held.
    pub fn outgoing(now: Time) -> Self {
        Self {
            outgoing: true,
            phase: Phase::Closed,
            service: Service::Linux,
            wanted: false,
            retry: Backoff::default(),
            asked: now,
            attempt: Attempt::First,
            expiry: now.after(OUTGOING_IDLE),
        }
    }

    /// The state of a connection whose REP has just been sent to the peer.
    pub fn incoming(now: Time) -> Self {
        Self {
            outgoing: false,
            phase: Phase::Offered {
                deadline: now.after(REPLY_WAIT),
            },
            expiry: now.after(INCOMING_IDLE),
            ..Self::outgoing(now)
        }
    }

    /// Acts, through `ops`, on what has happened since the last step.
    pub fn step(&mut self, ops: &mut impl ConnectionOps, now: Now) -> Next {
        let activity = ops.activity();
        if activity.is_busy() {
            let idle = if self.outgoing {
                OUTGOING_IDLE
            } else {
                INCOMING_IDLE
            };
            self.expiry = now.time.after(idle);
        }
        if activity.unwanted || now.time >= self.expiry {
            self.stop(ops);
            return Next::Forget;
        }
        match self.phase {
            Phase::Closed => {}
            Phase::Offered { deadline } => self.await_answer(ops, deadline, now),
            Phase::Established { proven, mut stall } => {
                let proven = proven || activity.delivered;
                let stalled = stall.stalled_for(activity.oldest, now.time);
                self.phase = Phase::Established { proven, stall };
                self.watch(ops, proven, stalled, now);
            }
        }
        if self.phase == Phase::Closed {
            if !self.outgoing {
                return Next::Forget;
            }
            self.wanted |= activity.is_busy();
            if self.wanted && self.retry.is_due(now.time) {
                // Waiting for a turn says nothing about this peer, so its packets go on waiting.
                if !ops.take_turn(self.attempt) {
                    return Next::Rest;
                }
                self.request(ops, now);
            }
        }
        let is_offered = matches!(self.phase, Phase::Offered { .. });
        match self.wanted || is_offered || (self.outgoing && activity.is_busy()) {
            true => Next::Tick,
            false => Next::Rest,
        }
    }

    /// Closes whatever is open, for good.
    pub fn stop(&mut self, ops: &mut impl ConnectionOps) {
        if self.phase != Phase::Closed {
            self.close(ops, Ending::Unneeded);
        }
    }

    fn close(&mut self, ops: &mut impl ConnectionOps, ending: Ending) {
        self.phase = Phase::Closed;
        ops.close(ending);
    }

    fn fail(&mut self, ops: &mut impl ConnectionOps, ending: Ending, now: Now) {
        self.close(ops, ending);
        self.retry.fail(now);
        let (attempt, steering) = match self.retry.failures() < FAILURES_BELIEVED {
            true => (Attempt::Repeated, Steering::Hold),
            false => (Attempt::Background, Steering::Datagram),
        };
        self.attempt = attempt;
        ops.steer(steering);
    }

    fn request(&mut self, ops: &mut impl ConnectionOps, now: Now) {
        (self.wanted, self.asked) = (false, now.time);
        match ops.request(self.service, self.attempt) {
            Ok(()) => {
                let deadline = now.time.after(REQUEST_WAIT);
                self.phase = Phase::Offered { deadline };
            }
            Err(Failed) => self.fail(ops, Ending::Failed, now),
        }
    }

    fn await_answer(&mut self, ops: &mut impl ConnectionOps, deadline: Time, now: Now) {
        let has_had_its_turn = self.outgoing
            && self.attempt == Attempt::First
            && self.asked.until(now.time) >= FIRST_TURN;
        match ops.status() {
            Status::Pending if has_had_its_turn && ops.is_turn_wanted() => {
                self.close(ops, Ending::Unneeded);
                (self.attempt, self.wanted) = (Attempt::Repeated, true);
                self.retry.restart(now.time.after(TICK));
            }
            Status::Pending if now.time < deadline => {}
            Status::Accepted if ops.establish().is_ok() => {
                self.phase = Phase::Established {
                    proven: false,
                    stall: StallWatch::default(),
                };
            }
            Status::UnknownService if self.service == Service::Linux => {
                self.close(ops, Ending::Unneeded);
                self.service = Service::Rfc;
                self.wanted = true;
            }
            _ => {
                self.service = Service::Linux;
                self.fail(ops, Ending::Failed, now);
            }
        }
    }

    fn watch(&mut self, ops: &mut impl ConnectionOps, proven: bool, stalled: Millis, now: Now) {
        if ops.status() == Status::Accepted && stalled < SEND_WAIT {
            if stalled >= STALL_WAIT {
                ops.mark_stalled();
            }
        } else if proven {
            self.close(ops, Ending::Lost);
            self.attempt = Attempt::First;
            // The next request goes at once, unless the peer closes each connection as soon as it
            // is made.
            self.retry.restart(self.asked.after(Backoff::SHORTEST));
            ops.steer(Steering::Hold);
        } else {
            // A peer that accepts and then takes nothing is as good as refusing.
            self.fail(ops, Ending::Lost, now);
        }
    }
}
