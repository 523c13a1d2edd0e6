// SPDX-License-Identifier: GPL-2.0

//! How many of an interface's requests for connections may be under way, and whose.
//!
//! The RDMA core lets a port have 128 unanswered CM messages, and queues any others, our
//! replies to peers among them. Requests to dead peers would fill those for seconds. So a
//! repeated attempt may use only half of our share, and a first attempt that stays unanswered
//! gives its turn up to those that have had none.

use crate::time::{
    Millis,
    Time, //
};

/// Requests that may be under way.
pub const OPEN_REQUESTS: usize = 96;

/// How long a first attempt keeps its turn while others wait. A live peer takes milliseconds.
pub const FIRST_TURN: Millis = 500;

/// The kinds of request, in the order in which they get their turns.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Attempt {
    /// No request to the peer has come to nothing since it last had a connection that worked.
    First,
    /// A request has come to nothing, and packets still wait for the connection.
    Repeated,
    /// So many requests have come to nothing that the peer's packets go as datagrams. This kind
    /// counts as a repeated attempt.
    Background,
}

impl Attempt {
    /// All kinds, the most urgent first.
    pub const ALL: [Self; 3] = [Self::First, Self::Repeated, Self::Background];
}

/// The requests that are under way.
#[derive(Clone, Copy, Debug, Default)]
pub struct Turns {
    /// The number of open requests of each kind of [`Attempt`].
    open: [usize; 3],
    /// When a first attempt last got its turn.
    moved: Time,
}

impl Turns {
    /// Whether another request may be made now.
    pub fn has_room(&self, attempt: Attempt) -> bool {
        let (first, repeated) = (self.open[0], self.open[1] + self.open[2]);
        first + repeated < OPEN_REQUESTS
            && (attempt == Attempt::First || repeated < OPEN_REQUESTS / 2)
    }

    /// Whether first attempts are kept waiting by requests that get no answer, rather than by
    /// a crowd of live peers.
    pub fn is_stuck(&self, now: Time) -> bool {
        !self.has_room(Attempt::First) && self.moved.until(now) >= FIRST_TURN
    }

    /// Counts a request that has been made.
    pub fn begin(&mut self, attempt: Attempt, now: Time) {
        self.open[attempt as usize] += 1;
        if attempt == Attempt::First {
            self.moved = now;
        }
    }

    /// Counts a request that has been answered or withdrawn.
    pub fn end(&mut self, attempt: Attempt) {
        self.open[attempt as usize] = self.open[attempt as usize].saturating_sub(1);
    }
}
