// SPDX-License-Identifier: GPL-2.0

//! What is believed of the SA, and how fast it is asked.

use proto::{
    resolution::{
        Expiry,
        Failure::{
            Local,
            Refused,
            Unanswered, //
        },
    },
    sa::{
        Pace,
        SaState, //
    },
    time::Time,
};

const START: Time = Time(100_000);

fn member() -> SaState {
    let mut standing = SaState::default();
    standing.joined(false, START);
    standing
}

fn silent() -> SaState {
    let mut standing = member();
    standing.probed(Err(Refused), START);
    standing
}

#[test]
fn a_failure_is_judged_by_the_probe_after_it() {
    for (failure, probe, counted, is_transient) in [
        (Refused, Some(Ok(())), Refused, false),
        (Refused, Some(Err(Refused)), Unanswered, false),
        (Refused, Some(Err(Unanswered)), Unanswered, false),
        (Refused, Some(Err(Local)), Local, true),
        (Unanswered, Some(Ok(())), Unanswered, true),
        (Unanswered, Some(Err(Unanswered)), Unanswered, false),
        (Unanswered, None, Unanswered, false),
        (Local, None, Local, true),
    ] {
        let verdict = member().judge(failure, probe, START);
        assert_eq!(
            (verdict.failure, verdict.is_transient),
            (counted, is_transient),
            "{failure:?}, {probe:?}"
        );
    }
}

#[test]
fn no_refusal_is_believed_until_10_s_after_joining_again() {
    let mut standing = member();
    let judge = |it: &SaState, wait| it.judge(Refused, Some(Ok(())), START.after(wait)).failure;
    standing.joining();
    assert_eq!(judge(&standing, 60_000), Unanswered);
    standing.joined(true, START);
    assert_eq!(
        [9_999, 10_000].map(|wait| judge(&standing, wait)),
        [Unanswered, Refused]
    );
}

#[test]
fn each_refusal_and_each_surprise_calls_for_a_probe() {
    let outcomes = [Ok(()), Err(Local), Err(Unanswered), Err(Refused)];
    assert_eq!(
        outcomes.map(|it| member().calls_for_probe(it)),
        [false, false, true, true]
    );
    assert_eq!(
        outcomes.map(|it| silent().calls_for_probe(it)),
        [true, false, false, true]
    );
}

#[test]
fn a_local_failure_of_the_probe_changes_nothing() {
    for before in [member(), silent()] {
        let mut standing = before;
        standing.probed(Err(Local), START.after(1));
        assert_eq!(standing, before);
    }
}

#[test]
fn an_idle_entry_goes_only_just_after_a_granted_probe() {
    assert_eq!(member().expiry(START), Expiry::Undecided);
    let mut standing = silent();
    assert_eq!(standing.expiry(START), Expiry::Keep);
    standing.probed(Ok(()), START);
    let expiries = [3_000, 3_001].map(|wait| standing.expiry(START.after(wait)));
    assert_eq!(expiries, [Expiry::Forget, Expiry::Undecided]);
}

#[test]
fn packets_wait_10_s_for_their_turn_at_a_silent_sa() {
    let mut standing = silent();
    standing.probed(Err(Unanswered), START.after(9_000));
    assert!(standing.is_hopeless(10_000, START.after(10_000)));
    assert!(!standing.is_hopeless(9_999, START.after(60_000)));
    assert!(!standing.is_hopeless(60_000, START.after(9_999)));
    assert!(!member().is_hopeless(60_000, START.after(60_000)));
}

#[test]
fn a_slow_sa_is_not_sent_a_request_again_before_it_can_answer() {
    for (latency, interval) in [(1, 100..=100), (120, 220..=240), (u32::MAX, 300..=300)] {
        let mut pace = Pace::default();
        (0..32).for_each(|_| pace.record(Ok(()), latency));
        assert!(
            interval.contains(&(pace.timeout() / 10)),
            "{latency}: {pace:?}"
        );
        (0..100).for_each(|_| pace.record(Ok(()), 1));
        assert_eq!(pace.timeout(), 1_000);
    }
}

#[test]
fn time_outs_narrow_the_window_and_answers_widen_it() {
    let mut pace = Pace::default();
    let mut after = |outcome| {
        pace.record(outcome, 1);
        pace.window()
    };
    assert_eq!([Ok(()), Err(Local)].map(&mut after), [32, 32]);
    assert_eq!([Err(Unanswered); 4].map(&mut after), [16, 8, 4, 4]);
    assert_eq!([Ok(()), Err(Refused)].map(&mut after), [5, 6]);
}
