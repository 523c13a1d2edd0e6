// SPDX-License-Identifier: GPL-2.0

//! Time as a value, and waiting longer after each failure.

/// A span of time.
pub type Millis = u32;

/// Milliseconds since some moment in the past.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Time(pub u64);

impl Time {
    /// The time `span` later.
    pub fn after(self, span: Millis) -> Self {
        Self(self.0.saturating_add(span.into()))
    }

    /// How long it is until `later`: zero if that has passed.
    pub fn until(self, later: Self) -> Millis {
        Millis::try_from(later.0.saturating_sub(self.0)).unwrap_or(Millis::MAX)
    }
}

/// What a decision needs from the world outside.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// The present.
    pub time: Time,
    /// Any random number.
    pub entropy: u32,
}

impl Now {
    /// A time in the last quarter of `span` from now, so that the nodes that
    /// saw one event do not all come back to the subnet administrator together.
    pub fn jittered(self, span: Millis) -> Time {
        self.time.after(span - self.entropy % (span / 4 + 1))
    }
}

/// When to try again: the wait doubles with each failure.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub struct Backoff {
    failures: u8,
    not_before: Time,
}

impl Backoff {
    /// The first wait. It is short because the RDMA core refuses requests for
    /// a moment after each port event.
    pub const SHORTEST: Millis = 125;

    /// The longest wait.
    pub const LONGEST: Millis = 16_000;

    /// Counts a failure and starts the wait.
    pub fn fail(&mut self, now: Now) {
        let span = Self::SHORTEST << self.failures.min(8);
        self.not_before = now.jittered(span.min(Self::LONGEST));
        self.failures = (self.failures + 1).min(8);
    }

    /// Failures in a row, counted up to 8.
    pub fn failures(&self) -> u8 {
        self.failures
    }

    /// The end of the wait.
    pub fn not_before(&self) -> Time {
        self.not_before
    }

    /// Whether the wait is over.
    pub fn is_due(&self, now: Time) -> bool {
        now >= self.not_before
    }

    /// Allows the next try at `not_before`, and makes later waits short again.
    ///
    /// Two failures stay counted, or doing this often would gain the shortest wait every time.
    pub(crate) fn shorten(&mut self, not_before: Time) {
        self.failures = self.failures.min(2);
        self.not_before = not_before;
    }

    /// Forgets the failures, and allows the next try at `not_before`.
    pub fn restart(&mut self, not_before: Time) {
        *self = Self {
            failures: 0,
            not_before,
        };
    }
}
