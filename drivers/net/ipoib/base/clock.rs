// SPDX-License-Identifier: GPL-2.0

//! The kernel's time, in the form that the state machines of `proto` take.

use kernel::time::Delta;
use proto::time::{
    Now,
    Time, //
};
use support::work::Waker;

pub(crate) fn time() -> Time {
    Time(support::uptime_millis())
}

/// The time, with a random number for jitter.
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
