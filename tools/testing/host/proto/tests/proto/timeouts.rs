// SPDX-License-Identifier: GPL-2.0

//! Waiting for an adapter that has stopped working.

use proto::{
    time::Time,
    timeouts::{
        DrainBudget,
        StallWatch,
        SEND_WAIT, //
    },
};

/// Lets `count` drains in a row run out, and returns when the last one does.
fn exhaust(budget: &mut DrainBudget, start: Time, count: usize) -> Time {
    (0..count).fold(start, |now, _| {
        let end = now.after(budget.allowance(now));
        budget.exhausted(end);
        end
    })
}

#[test]
fn a_thousand_interfaces_on_a_dead_adapter_stop_within_10_s() {
    assert_eq!(
        exhaust(&mut DrainBudget::default(), Time(0), 1),
        Time(3_000)
    );
    assert!(exhaust(&mut DrainBudget::default(), Time(0), 1_000) < Time(10_000));
}

#[test]
fn a_later_stop_has_the_whole_wait_again() {
    for count in [1, 2, 100] {
        let mut budget = DrainBudget::default();
        let first = exhaust(&mut budget, Time(0), count);
        let later = first.after(1_000);
        assert_eq!(
            later.until(exhaust(&mut budget, later, count)),
            Time(0).until(first)
        );
    }
}

#[test]
fn a_send_that_stays_the_oldest_for_10_s_has_stalled() {
    let mut watch = StallWatch::default();
    for (oldest, time, stalled) in [
        (None, 0, false),
        (None, 20_000, false),
        (Some(7), 30_000, false),
        (Some(8), 40_000, false),
        (Some(8), 49_999, false),
        (Some(8), 50_000, true),
        (None, 60_000, false),
    ] {
        assert_eq!(
            watch.stalled_for(oldest, Time(time)) >= SEND_WAIT,
            stalled,
            "at {time} ms"
        );
    }
}
