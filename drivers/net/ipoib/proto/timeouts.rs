// SPDX-License-Identifier: GPL-2.0

//! How long to wait for an adapter that may have stopped working.

use crate::time::{
    Millis,
    Time, //
};

/// The wait for an adapter to flush a QP. A sound one takes milliseconds.
pub const DRAIN_WAIT: Millis = 3_000;

/// Drains this close together belong to one stop.
const SAME_STOP: Millis = 1_000;

/// The deadline that the drains on one adapter share.
///
/// Each wait that runs out leaves the next a quarter as long, so that stopping
/// any number of interfaces on a dead adapter waits 4 s in all.
#[derive(Clone, Copy, Debug, Default)]
pub struct DrainBudget {
    left: Millis,
    restored: Time,
}

impl DrainBudget {
    /// How long a drain that starts at `now` may take.
    pub fn allowance(&self, now: Time) -> Millis {
        if now < self.restored {
            self.left.max(1)
        } else {
            DRAIN_WAIT
        }
    }

    /// Records that a drain has used up its allowance at `now`.
    pub fn exhausted(&mut self, now: Time) {
        let same_stop = now < self.restored.after(self.left);
        self.left = if same_stop { self.left } else { DRAIN_WAIT } / 4;
        self.restored = now.after(SAME_STOP);
    }
}

/// How long the adapter may hold a send before the QP is reset.
pub const SEND_WAIT: Millis = 10_000;

/// Finds a send queue that has stalled without filling up.
///
/// The stack's watchdog sees only a stopped queue, but sockets stop sending long
/// before that if their packets do not come back.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub struct StallWatch(Option<(u64, Time)>);

impl StallWatch {
    /// Takes the number of the oldest posted send. Returns how long that has been the oldest.
    pub fn stalled_for(&mut self, oldest: Option<u64>, now: Time) -> Millis {
        let known = self.0.filter(|&(seen, _)| Some(seen) == oldest);
        self.0 = known.or(oldest.map(|oldest| (oldest, now)));
        self.0.map_or(0, |(_, since)| since.until(now))
    }
}
