// SPDX-License-Identifier: GPL-2.0

//! The kernel's time, for the state machines that have no clock.

use kernel::time::Delta;
use proto::time::{
    Now,
    Time, //
};
use support::work::Waker;

pub(crate) fn time() -> Time {
    Time(support::uptime_millis())
}

pub(crate) fn now() -> Now {
    Now {
        time: time(),
        entropy: support::random(),
    }
}

/// Has `waker`'s handler run at `due` at the latest.
pub(crate) fn wake_at(waker: &Waker, due: Time) {
    waker.wake_after(Delta::from_millis(time().until(due).into()));
}
