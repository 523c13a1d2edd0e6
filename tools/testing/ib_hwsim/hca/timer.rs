// SPDX-License-Identifier: GPL-2.0

//! A timer that many deadlines share.

use super::Hca;
use crate::{
    adapter::{
        Adapter,
        Alarm, //
    },
    provider::Interrupt, //
};
use kernel::{
    prelude::*,
    time::{
        Instant,
        Monotonic, //
    }, //
};

/// Times are in microseconds since it was made. Dropping it sleeps.
pub(super) struct Timer {
    alarm: Pin<KBox<Interrupt<Alarm>>>,
    due: Option<u64>,
    epoch: Instant<Monotonic>,
}

impl Timer {
    /// `action` must call [`Self::expire`], and then set the timer for each deadline that is left.
    pub(super) fn new(adapter: Adapter, action: fn(&mut Hca)) -> Result<Self> {
        Ok(Self {
            alarm: Interrupt::new(Alarm { adapter, action })?,
            due: None,
            epoch: Instant::now(),
        })
    }

    fn now(&self) -> u64 {
        self.epoch.elapsed().as_micros_ceil() as u64
    }

    /// Has it go off at `time`, unless it will sooner.
    pub(super) fn set(&mut self, time: u64) {
        if self.due.is_none_or(|due| time < due) {
            self.due = Some(time);
            self.alarm.raise(time.saturating_sub(self.now()) as u32);
        }
    }

    /// As [`Self::set`], from now. Returns the deadline.
    pub(super) fn set_after(&mut self, microseconds: u32) -> u64 {
        let time = self.now() + u64::from(microseconds);
        self.set(time);
        time
    }

    /// Notes that it has gone off, and returns the time.
    pub(super) fn expire(&mut self) -> u64 {
        self.due = None;
        self.now()
    }
}
