// SPDX-License-Identifier: GPL-2.0

//! A timer that many deadlines share.

use crate::provider::IrqLine;
use kernel::{
    sync::Arc,
    time::{
        Instant,
        Monotonic, //
    }, //
};

/// Expires at the earliest deadline that is set. Times are in microseconds since the timer was
/// made. Dropping it sleeps.
pub(super) struct Timer {
    irq: Arc<dyn IrqLine>,
    due: Option<u64>,
    epoch: Instant<Monotonic>,
}

impl Timer {
    /// The handler of `irq` must call [`Self::expire`], and then set the timer for each deadline
    /// that is left.
    pub(super) fn new(irq: Arc<dyn IrqLine>) -> Self {
        Self {
            irq,
            due: None,
            epoch: Instant::now(),
        }
    }

    fn now(&self) -> u64 {
        self.epoch.elapsed().as_micros_ceil() as u64
    }

    /// Makes the timer expire at `time`, unless it is set to expire sooner.
    pub(super) fn set(&mut self, time: u64) {
        if self.due.is_none_or(|due| time < due) {
            self.due = Some(time);
            self.irq.raise(time.saturating_sub(self.now()) as u32);
        }
    }

    /// Sets a deadline `microseconds` from now, and returns it.
    pub(super) fn set_after(&mut self, microseconds: u32) -> u64 {
        let time = self.now() + u64::from(microseconds);
        self.set(time);
        time
    }

    /// Notes that the timer has expired, and returns the current time.
    pub(super) fn expire(&mut self) -> u64 {
        self.due = None;
        self.now()
    }
}
