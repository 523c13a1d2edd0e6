// SPDX-License-Identifier: GPL-2.0

//! One test for each fault of the first shutter, which a Windows IPoIB driver had in 2006.
//!
//! The last three were faults in its use, so they run the reset sequence on a model of a QP.

use crate::{
    guarded::Guarded,
    queue_pair::WorkQueue,
    word::{
        model_of_three_threads,
        open_shutter,
        spawn,
        Shutter, //
    },
};
use loom::model;
use shutter::Refused;
use std::rc::Rc;

/// Two shutters-down at once hung for ever.
#[test]
fn two_threads_shutting_at_once_both_return() {
    model_of_three_threads(|| {
        let guarded = Guarded::behind(open_shutter());
        let permit = guarded.shutter.enter().unwrap();
        let threads = [(); 2].map(|()| spawn(&guarded, Guarded::shut_and_read));
        guarded.value.set(1);
        drop(permit);
        for thread in threads {
            assert_eq!(thread.join().unwrap(), 1);
        }
    });
}

/// Reopening stored zero, which raced with a refused entry and erased live counts.
#[test]
fn reopening_during_an_entry_loses_no_count() {
    model(|| {
        let guarded = Guarded::behind(Shutter::new());
        let proof = guarded.shutter.shut();
        let entrant = spawn(&guarded, Guarded::increment_if_open);
        proof.open().unwrap();
        // A count too low would let this overtake the entrant, and one too high would hang it.
        let seen = guarded.shut_and_read();
        assert_eq!(seen, u32::from(entrant.join().unwrap()));
    });
}

/// It started open, with the QP still in RESET.
#[test]
fn starts_shut() {
    model(|| assert_eq!(Shutter::new().enter().err(), Some(Refused)));
}

/// It counted posted receives, so idle ones blocked the shut, and nothing flushed them.
#[test]
fn idle_receives_do_not_block_the_shut_and_are_flushed() {
    model(|| {
        let receives = WorkQueue::ready();
        receives.post(4);
        assert_eq!(receives.reset(), 4);
    });
}

/// The count dropped before the completion handler had finished with its buffers.
#[test]
fn the_drain_waits_until_the_handler_is_done_with_its_buffers() {
    model(|| {
        let receives = Rc::new(WorkQueue::ready());
        receives.post(2);
        receives.complete_one();
        let handler = spawn(&receives, WorkQueue::completion_handler);
        assert_eq!(receives.reset(), 2);
        handler.join().unwrap();
        receives.assert_ring_matches_adapter();
    });
}

/// Sends did not pass it.
#[test]
fn no_send_is_posted_during_a_reset() {
    model(|| {
        let sends = Rc::new(WorkQueue::ready());
        let sender = spawn(&sends, |sends| {
            sends.post(1);
            sends.post(2);
        });
        sends.reset();
        sender.join().unwrap();
        sends.assert_ring_matches_adapter();
    });
}
