// SPDX-License-Identifier: GPL-2.0

//! Back-off and jitter.

use crate::seeded;
use proptest::prelude::*;
use proto::time::{
    Backoff,
    Millis,
    Now,
    Time, //
};
use std::collections::HashSet;

/// The wait that `failures` in a row lead to.
fn wait(failures: u32, now: Now) -> Millis {
    let mut backoff = Backoff::default();
    (0..failures).for_each(|_| backoff.fail(now));
    now.time.until(backoff.not_before())
}

fn at_start(entropy: u32) -> Now {
    Now {
        time: Time(0),
        entropy,
    }
}

/// The entropy that takes the most jitter off `span`.
pub(crate) fn most_jitter(span: Millis) -> u32 {
    span / 4
}

/// The most of `times` that fall in one minute.
pub(crate) fn most_in_a_minute(times: &[Time]) -> usize {
    let from = |first: usize| times[first..].partition_point(|&it| times[first].until(it) < 60_000);
    (0..times.len()).map(from).max().unwrap_or(0)
}

#[test]
fn the_wait_doubles_up_to_16_s() {
    let waits = [1, 2, 3, 4, 5, 6, 7, 8, 9, 1_000].map(|failures| wait(failures, at_start(0)));
    assert_eq!(
        waits,
        [125, 250, 500, 1_000, 2_000, 4_000, 8_000, 16_000, 16_000, 16_000]
    );
}

#[test]
fn jitter_spreads_the_longest_wait_over_every_millisecond_from_12_s() {
    let waits: HashSet<_> = (0..10_000).map(|it| wait(20, at_start(it))).collect();
    assert_eq!(waits, (12_000..=16_000).collect());
}

#[test]
fn time_saturates() {
    assert_eq!(Time(u64::MAX).after(1), Time(u64::MAX));
    assert_eq!(Time(5).until(Time(4)), 0);
    assert_eq!(Time(0).until(Time(1 << 32)), Millis::MAX);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn jitter_only_takes_off_up_to_a_quarter(failures in 1..300u32, time in 0..1u64 << 63, entropy: u32) {
        let span = wait(failures, at_start(0));
        let jittered = wait(failures, Now { time: Time(time), entropy });
        prop_assert!((span - most_jitter(span)..=span).contains(&jittered));
    }
}
