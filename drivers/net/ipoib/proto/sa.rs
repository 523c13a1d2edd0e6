// SPDX-License-Identifier: GPL-2.0

//! What to believe of the subnet administrator (SA), and how fast to ask it.
//!
//! The RDMA core reports a refusal both when the SA says no and when the SA is dead and the
//! kernel of its host says no. A grant proves no more, as it may come from a cache. So only a
//! probe, which any SA grants and no cache answers, shows whether an SA is running.

use crate::{
    resolution::{
        Expiry,
        Failure,
        PROBE_WAIT, //
    },
    time::{
        Millis,
        Time, //
    },
};

/// How a request or a probe ended.
pub type Outcome = Result<(), Failure>;

/// How long an SA may go on learning the subnet after it has let us rejoin. Its refusals
/// prove nothing meanwhile.
const LEARNING_TIME: Millis = 10_000;

/// How long a probe's result decides the fate of idle entries.
const PROBE_VALIDITY: Millis = 3 * PROBE_WAIT;

/// How long packets wait for their turn at an SA that has been silent for as long.
const LONGEST_SILENCE: Millis = 10_000;

/// What a failed request counts as.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Verdict {
    /// The failure to count and to act on.
    pub failure: Failure,
    /// Another request may well succeed, so packets wait for it.
    pub is_transient: bool,
}

/// What an interface knows of the SA.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct SaState {
    /// From when the SA's refusals are believed. They are not while we are no member of the
    /// broadcast group.
    trusted_from: Option<Time>,
    silent_since: Option<Time>,
    /// When a probe last reached a result.
    probed: Option<Time>,
}

impl SaState {
    /// Whether the latest probe went unanswered.
    pub fn is_silent(&self) -> bool {
        self.silent_since.is_some()
    }

    /// Records that the broadcast group is being joined.
    pub fn joining(&mut self) {
        self.trusted_from = None;
    }

    /// Records that the broadcast group has been joined. If that `is_again`, the SA may be a new
    /// one.
    pub fn joined(&mut self, is_again: bool, now: Time) {
        self.trusted_from = Some(now.after(if is_again { LEARNING_TIME } else { 0 }));
        self.silent_since = None;
    }

    /// Records how a probe ended.
    pub fn probed(&mut self, outcome: Outcome, now: Time) {
        match outcome {
            Ok(()) => self.silent_since = None,
            Err(Failure::Local) => return,
            Err(_) => self.silent_since = self.silent_since.or(Some(now)),
        }
        self.probed = Some(now);
    }

    /// Whether a request that ended in this way calls for a probe. A failure is then
    /// [judged](Self::judge) only once a probe that began after it has ended.
    pub fn calls_for_probe(&self, outcome: Outcome) -> bool {
        match outcome {
            Ok(()) => self.is_silent(),
            Err(Failure::Local) => false,
            Err(Failure::Unanswered) => !self.is_silent(),
            Err(Failure::Refused) => true,
        }
    }

    /// Judges a request's `failure`, by the `probe` that followed it, if one was called for.
    pub fn judge(&self, failure: Failure, probe: Option<Outcome>, now: Time) -> Verdict {
        let is_trusted = self.trusted_from.is_some_and(|from| now >= from);
        let (failure, is_transient) = match (failure, probe) {
            (Failure::Local, _) | (Failure::Refused, Some(Err(Failure::Local))) => {
                (Failure::Local, true)
            }
            (Failure::Refused, Some(Ok(()))) if is_trusted => (Failure::Refused, false),
            // An SA that answers the probe has merely been too busy for the request.
            (Failure::Unanswered, Some(Ok(()))) => (Failure::Unanswered, true),
            _ => (Failure::Unanswered, false),
        };
        Verdict {
            failure,
            is_transient,
        }
    }

    /// What becomes of an idle answer that takes up room: it goes only if the SA could give
    /// it back.
    pub fn expiry(&self, now: Time) -> Expiry {
        match self.probed.filter(|at| at.until(now) <= PROBE_VALIDITY) {
            None => Expiry::Undecided,
            Some(_) if self.is_silent() => Expiry::Keep,
            Some(_) => Expiry::Forget,
        }
    }

    /// Whether a destination that has `waited` for its turn fails without a request. A silent
    /// SA is asked slowly, and the packets of a crowd would otherwise be held for an hour.
    pub fn is_hopeless(&self, waited: Millis, now: Time) -> bool {
        (self.silent_since).is_some_and(|since| since.until(now).min(waited) >= LONGEST_SILENCE)
    }
}

/// How many requests a table has at the SA at once, and how soon the core repeats each.
///
/// Each answer makes room for the next request, so the SA sets the rate. The repetitions are
/// what would bury a slow SA, so they come only after twice the time that answers take.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Pace {
    window: usize,
    /// Smoothed over the latest answers.
    latency: Millis,
}

impl Pace {
    /// The most requests at once.
    pub const WIDEST: usize = 32;

    const NARROWEST: usize = 4;

    /// How often the RDMA core sends a request within its time-out.
    const SENDS: Millis = 10;

    /// The requests that may be under way now.
    pub fn window(&self) -> usize {
        self.window
    }

    /// The time-out of the next request. Unloading the module waits for it, which caps it.
    pub fn timeout(&self) -> Millis {
        self.latency.saturating_mul(2).clamp(100, 300) * Self::SENDS
    }

    /// Records how a request ended, `took` after it was made.
    pub fn record(&mut self, outcome: Outcome, took: Millis) {
        match outcome {
            Ok(()) | Err(Failure::Refused) => {
                self.window = (self.window + 1).min(Self::WIDEST);
                self.latency = self.latency - self.latency.div_ceil(4) + took / 4;
            }
            Err(Failure::Unanswered) => self.window = (self.window / 2).max(Self::NARROWEST),
            Err(Failure::Local) => {}
        }
    }
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            window: Self::WIDEST,
            latency: 0,
        }
    }
}
