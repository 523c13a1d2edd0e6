// SPDX-License-Identifier: GPL-2.0

//! Waiting for an adapter that has stopped working.

use proto::{
    patience::{
        Patience,
        StallWatch, //
    },
    time::Time,
};

/// Lets `count` drains in a row run out, and returns when the last one does.
fn exhaust(patience: &mut Patience, start: Time, count: usize) -> Time {
    (0..count).fold(start, |now, _| {
        let end = now.after(patience.allowance(now));
        patience.exhausted(end);
        end
    })
}

#[test]
fn a_thousand_interfaces_on_a_dead_adapter_stop_within_10_s() {
    assert_eq!(exhaust(&mut Patience::default(), Time(0), 1), Time(3_000));
    assert!(exhaust(&mut Patience::default(), Time(0), 1_000) < Time(10_000));
}

#[test]
fn a_later_stop_has_the_whole_wait_again() {
    for count in [1, 2, 100] {
        let mut patience = Patience::default();
        let first = exhaust(&mut patience, Time(0), count);
        let later = first.after(1_000);
        assert_eq!(
            later.until(exhaust(&mut patience, later, count)),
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
            watch.is_stalled(oldest, Time(time)),
            stalled,
            "at {time} ms"
        );
    }
}
