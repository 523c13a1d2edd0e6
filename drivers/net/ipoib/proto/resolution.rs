// SPDX-License-Identifier: GPL-2.0

//! When to ask the subnet administrator (SA) about one destination.
//!
//! A path query and a multicast join follow the same rules. Traffic makes us
//! ask, failure makes us wait, and an answer stays in use until a better one
//! comes, so that traffic flows on while the SA is away.

use crate::time::{
    Backoff,
    Millis,
    Now,
    Time, //
};

/// How a request to the SA failed.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Failure {
    /// The request never left this node, or its answer could not be put to use.
    Local,
    /// No answer came.
    Unanswered,
    /// The SA said no.
    Refused,
}

/// Refusals in a row that overrule an earlier answer. A single one proves
/// little, as an SA that has just taken over is still learning the subnet.
pub const REFUSALS_BELIEVED: u8 = 3;

/// The longest wait for the next request that a packet is held through.
const LONGEST_HOLD: Millis = 1_000;

/// How long a failed entry outlives its wait, to keep a steady sender backed off.
const LINGER: Millis = 4_000;

/// The least time from one answer to the next request that a peer can cause.
const LEAST_SPACING: Millis = 250;

/// Whether ARP or neighbour discovery is repeating what it sent `before`, which it does
/// after a second without an answer.
pub fn is_repetition(before: Time, now: Time) -> bool {
    (500..=2_500).contains(&before.until(now))
}

/// How soon an idle entry is looked at again, when that depends on a probe of the SA.
pub const PROBE_WAIT: Millis = 1_000;

/// What is to become of an answer that no packet has used for a while.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Expiry {
    /// The answer is forgotten, as the SA could give it back.
    Forget,
    /// The answer is kept.
    Keep,
    /// The decision depends on whether the SA answers a probe.
    Undecided,
}

/// What is to be done about a destination that has come due.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Task {
    /// Send a request, and report how it ended.
    Ask,
    /// Remove the entry.
    Forget,
    /// Keep the idle answer, but ask again when it is next used.
    MarkStale,
    /// Probe the SA.
    Probe,
    /// Nothing until [`Resolution::due`].
    Wait,
}

/// The state of one destination.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub struct Resolution {
    resolved: bool,
    subscribed: bool,
    wanted: bool,
    asking: bool,
    refusals: u8,
    backoff: Backoff,
    /// When the entry goes unless it has been used.
    review: Time,
}

impl Resolution {
    /// Whether there is an answer to send with.
    pub fn is_resolved(&self) -> bool {
        self.resolved
    }

    /// Whether the stack receives from this group.
    pub fn is_subscribed(&self) -> bool {
        self.subscribed
    }

    /// Whether the latest request failed.
    pub fn is_failing(&self) -> bool {
        self.backoff.failures() != 0
    }

    /// When to call [`next`](Self::next), if at all.
    pub fn due(&self) -> Option<Time> {
        if self.asking {
            None
        } else if self.wanted {
            Some(self.backoff.not_before())
        } else {
            (!self.subscribed).then_some(self.review)
        }
    }

    /// Whether an answer is near enough for packets to wait for it.
    pub fn may_hold(&self, now: Time) -> bool {
        self.asking || now.until(self.backoff.not_before()) <= LONGEST_HOLD
    }

    /// Notes that a packet needs an answer. One that is on its way will do.
    pub fn demand(&mut self) {
        self.wanted |= !self.asking;
    }

    /// Notes that the stack wants the group's traffic, so that the SA is asked until it grants
    /// that.
    pub fn subscribe(&mut self) {
        self.subscribed = true;
        self.wanted = true;
    }

    /// Takes a hint that the answer, or the failure, is out of date.
    ///
    /// This cuts the wait short, but a flood of such hints gains no more than one request every
    /// `LEAST_SPACING`.
    pub fn retry_soon(&mut self, now: Time) {
        let soon = self.backoff.not_before().min(now.after(LEAST_SPACING));
        self.backoff.shorten(soon);
        self.wanted |= self.subscribed;
    }

    /// Decides what to do, once the entry is due. `used` says whether packets went out with the
    /// answer since the last call, and `idle` is how long the entry stays without any.
    pub fn next(&mut self, now: Time, used: bool, idle: Millis, expiry: Expiry) -> Task {
        if self.due().is_none_or(|due| now < due) {
            Task::Wait
        } else if self.wanted {
            self.wanted = false;
            self.asking = true;
            Task::Ask
        } else if used {
            self.review = now.after(idle);
            Task::Wait
        } else if !self.resolved || expiry == Expiry::Forget {
            Task::Forget
        } else if expiry == Expiry::Keep {
            self.review = now.after(idle);
            Task::MarkStale
        } else {
            self.review = now.after(PROBE_WAIT);
            Task::Probe
        }
    }

    /// Records that the request was granted.
    pub fn succeeded(&mut self, now: Time, idle: Millis) {
        self.asking = false;
        self.resolved = true;
        self.refusals = 0;
        self.backoff.restart(now.after(LEAST_SPACING));
        self.review = now.after(idle);
    }

    /// Records that the request failed. If that `is_transient`, another may well succeed. Returns
    /// whether held packets wait for another.
    pub fn failed(&mut self, failure: Failure, is_transient: bool, now: Now) -> bool {
        self.asking = false;
        self.backoff.fail(now);
        if failure == Failure::Refused {
            self.refusals = (self.refusals + 1).min(REFUSALS_BELIEVED);
            self.resolved &= self.refusals < REFUSALS_BELIEVED;
        }
        let lingered = self.backoff.not_before().after(LINGER);
        self.review = if self.resolved {
            self.review.max(lingered)
        } else {
            lingered
        };
        let retry = is_transient && self.may_hold(now.time);
        self.wanted |= retry || self.subscribed;
        retry
    }
}
