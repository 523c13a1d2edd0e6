// SPDX-License-Identifier: GPL-2.0

//! The connections that wait for a turn: one of the 96 REQs that may be outstanding
//! (`proto::turns`).

use crate::{
    base::{
        clock,
        slots::{
            Slot,
            SlotSet, //
        },
    },
    rc::pending, //
};
use kernel::prelude::*;
use proto::turns::{
    Attempt,
    Turns, //
};

/// The connections that wait to send a REQ. A slot that is left here after its connection has gone
/// costs one needless step.
pub(super) struct TurnQueues {
    pub(super) turns: Turns,
    /// For each kind of [`Attempt`]: the connections that wait, and where the search for the next
    /// starts.
    queues: [(SlotSet, Slot); 3],
    /// The connection that is being stepped because its turn has come.
    called: Option<Slot>,
    /// Whether unanswered requests held every turn when the CM worker's current run began.
    is_stuck: bool,
}

impl TurnQueues {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            turns: Turns::default(),
            queues: [
                (pending::new_slot_set()?, 0),
                (pending::new_slot_set()?, 0),
                (pending::new_slot_set()?, 0),
            ],
            called: None,
            is_stuck: false,
        })
    }

    /// Decides, for a whole run of the CM worker, whether unanswered requests give up their turns.
    pub(super) fn begin_run(&mut self) {
        self.is_stuck = self.turns.is_stuck(clock::time());
    }

    /// Whether a first attempt that has gone unanswered for `FIRST_TURN` is to give its turn up.
    pub(super) fn is_turn_wanted(&self) -> bool {
        self.is_stuck && !self.queues[Attempt::First as usize].0.is_empty()
    }

    /// Whether `slot` may send its request now. If not, it waits.
    pub(super) fn take_turn(&mut self, slot: Slot, attempt: Attempt) -> bool {
        let (queue, _) = &self.queues[attempt as usize];
        let mut ahead = self.queues[..=attempt as usize].iter();
        let is_next = self.called == Some(slot) || ahead.all(|(queue, _)| queue.is_empty());
        let may_ask = is_next && self.turns.has_room(attempt);
        if !may_ask {
            queue.insert(slot);
        }
        may_ask
    }

    /// The next connection whose turn has come, which the caller then steps.
    pub(super) fn call_next(&mut self) -> Option<Slot> {
        self.called = Attempt::ALL.into_iter().find_map(|attempt| {
            let (queue, cursor) = &mut self.queues[attempt as usize];
            self.turns.has_room(attempt).then(|| queue.take(cursor))?
        });
        self.called
    }
}
