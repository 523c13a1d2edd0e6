// SPDX-License-Identifier: GPL-2.0

//! The shutter by itself.

use crate::{
    guarded::Guarded,
    word::{
        model_of_three_threads,
        open_shutter,
        spawn,
        Shutter,
        Surroundings, //
    },
};
use loom::model;
use shutter::StillHeld;
use std::rc::Rc;

#[test]
fn dropping_a_proof_leaves_it_shut_and_able_to_open() {
    model(|| {
        let shutter = open_shutter();
        drop(shutter.shut());
        assert!(shutter.enter().is_err());
        assert_eq!(shutter.shut().open(), Ok(()));
        assert!(shutter.enter().is_ok());
    });
}

#[test]
fn does_not_open_under_another_proof() {
    model(|| {
        let shutter = open_shutter();
        let kept = shutter.shut();
        assert_eq!(shutter.shut().open(), Err(StillHeld));
        assert!(shutter.enter().is_err());
        assert_eq!(kept.open(), Ok(()));
    });
}

#[test]
fn a_refused_entry_writes_nothing() {
    model(|| {
        let shutter = Shutter::new();
        assert!(shutter.enter().is_err());
        assert_eq!(Surroundings::of_newest_shutter().writes(), 0);
    });
}

#[test]
fn of_two_threads_opening_at_once_the_last_succeeds() {
    model(|| {
        let shutter = Rc::new(Shutter::new());
        let proof = shutter.shut();
        let other = spawn(&shutter, |shutter| shutter.shut().open());
        let outcomes = [proof.open(), other.join().unwrap()];
        assert!(outcomes.contains(&Ok(())));
        assert!(shutter.enter().is_ok());
    });
}

#[test]
fn a_proof_stays_true_while_another_thread_opens() {
    model(|| {
        let guarded = Guarded::behind(open_shutter());
        let opener = spawn(&guarded, |guarded| {
            if guarded.shutter.shut().open().is_ok() {
                guarded.increment_if_open();
            }
        });
        let proof = guarded.shutter.shut();
        let before = guarded.value.get();
        opener.join().unwrap();
        assert_eq!(guarded.value.get(), before);
        drop(proof);
    });
}

#[test]
fn a_proof_sees_what_permits_wrote() {
    model(|| {
        let guarded = Guarded::behind(open_shutter());
        let writer = spawn(&guarded, Guarded::increment_if_open);
        let seen = guarded.shut_and_read();
        assert_eq!(seen, u32::from(writer.join().unwrap()));
    });
}

#[test]
fn a_permit_sees_what_was_written_before_the_opening() {
    model(|| {
        let guarded = Guarded::behind(Shutter::new());
        let reader = spawn(&guarded, Guarded::read_if_open);
        let proof = guarded.shutter.shut();
        guarded.value.set(1);
        proof.open().unwrap();
        assert_ne!(reader.join().unwrap(), Some(0));
    });
}

#[test]
fn shutting_waits_for_the_last_of_several_permits() {
    model_of_three_threads(|| {
        let guarded = Guarded::behind(open_shutter());
        let permit = guarded.shutter.enter().unwrap();
        let reader = spawn(&guarded, Guarded::read_if_open);
        let writer = spawn(&guarded, |guarded| {
            let _proof = guarded.shutter.shut();
            guarded.value.set(1);
        });
        assert_eq!(guarded.value.get(), 0);
        drop(permit);
        assert_ne!(reader.join().unwrap(), Some(1));
        writer.join().unwrap();
    });
}

#[test]
fn the_last_permit_does_not_touch_a_freed_shutter() {
    model(|| {
        let shutter = Rc::new(open_shutter());
        let surroundings = Surroundings::of_newest_shutter();
        let permit = shutter.enter().unwrap();
        let owner = spawn(&shutter, move |shutter| {
            drop(shutter.shut());
            surroundings.free_the_shutter();
        });
        drop(permit);
        owner.join().unwrap();
    });
}
