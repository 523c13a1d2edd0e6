// SPDX-License-Identifier: GPL-2.0

//! The room for requests for connections.

use proto::{
    time::Time,
    turns::{
        Attempt,
        Turns, //
    },
};

/// Makes requests while there is room, and returns how many.
fn fill(turns: &mut Turns, attempt: Attempt, now: Time) -> usize {
    let mut count = 0;
    while turns.has_room(attempt) {
        turns.begin(attempt, now);
        count += 1;
    }
    count
}

#[test]
fn repeated_attempts_leave_half_of_the_room_to_first_ones() {
    let mut turns = Turns::default();
    turns.begin(Attempt::Background, Time(0));
    assert_eq!(fill(&mut turns, Attempt::Repeated, Time(0)), 47);
    assert_eq!(fill(&mut turns, Attempt::First, Time(0)), 48);
    turns.end(Attempt::First);
    assert_eq!(fill(&mut turns, Attempt::Repeated, Time(0)), 0);
}

#[test]
fn the_turns_are_stuck_only_when_full_and_unmoved_for_half_a_second() {
    let mut turns = Turns::default();
    assert!(!turns.is_stuck(Time(9_000)));
    assert_eq!(fill(&mut turns, Attempt::First, Time(9_000)), 96);
    assert_eq!(
        [9_499, 9_500].map(|now| turns.is_stuck(Time(now))),
        [false, true]
    );

    // A repeated attempt that takes a freed turn is no progress for those that wait.
    turns.end(Attempt::First);
    fill(&mut turns, Attempt::Repeated, Time(9_500));
    assert!(turns.is_stuck(Time(9_500)));
}
