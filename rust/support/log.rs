// SPDX-License-Identifier: GPL-2.0

//! A limit on log messages that outside input can provoke.

use crate::bindings;
use kernel::sync::atomic::{
    Atomic,
    Relaxed, //
};

const BURST: i64 = 10;
const SECONDS_PER_MESSAGE: i64 = 30;

/// Allows a burst of 10 messages, and then one in 30 seconds.
///
/// Unlike C's `ratelimit_state`, it does not allow a whole new burst in each interval, so a fault
/// that lasts for days does not push everything else out of the log.
pub struct RateLimit {
    /// The time, in seconds since boot, from which a whole burst is allowed again.
    rested_at: Atomic<i64>,
}

impl RateLimit {
    /// Creates a limit with its whole burst left.
    pub const fn new() -> Self {
        Self {
            rested_at: Atomic::new(0),
        }
    }

    /// Returns whether a message may be logged now, and counts it. May be called in any context.
    pub fn allow(&self) -> bool {
        // SAFETY: `ktime_get_seconds` has no requirements.
        let now = unsafe { bindings::ktime_get_seconds() };
        let mut seen = self.rested_at.load(Relaxed);
        loop {
            let rested_at = seen.max(now) + SECONDS_PER_MESSAGE;
            if rested_at - now > BURST * SECONDS_PER_MESSAGE {
                return false;
            }
            match self.rested_at.cmpxchg(seen, rested_at, Relaxed) {
                Ok(_) => return true,
                Err(found) => seen = found,
            }
        }
    }
}

impl Default for RateLimit {
    fn default() -> Self {
        Self::new()
    }
}
