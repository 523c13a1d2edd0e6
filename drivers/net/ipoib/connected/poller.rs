// SPDX-License-Identifier: GPL-2.0

//! The one NAPI poller of all connections, which takes them in turn.

use super::{
    board::Board,
    slots::Slot, //
};
use crate::wire::Wire;
use net::napi;
use support::loan::Loan;

/// Completion queues of each direction that one poll visits.
const VISITS: usize = 32;

/// Each completion queue is armed when it has been emptied, not when the poll ends.
pub(super) struct ArmedByPoll;

impl napi::Interrupt for ArmedByPoll {
    fn enable(&self) -> bool {
        false
    }
}

pub(super) struct Poller {
    send_turn: Slot,
    receive_turn: Slot,
    board: Loan<Board>,
    wire: Loan<Wire>,
}

impl Poller {
    pub(super) fn new(wire: Loan<Wire>, board: Loan<Board>) -> Self {
        Self {
            send_turn: 0,
            receive_turn: 0,
            board,
            wire,
        }
    }

    fn complete_sends(&self, slot: Slot, context: &napi::Context) {
        let more = self.wire.queue.with_state_in(context, |transmitter| {
            transmitter
                .outboxes
                .as_mut()?
                .complete(&self.wire, slot, context)
        });
        if more == Some(true) {
            self.board.sent.insert(slot);
        }
    }

    fn receive(&self, slot: Slot, context: &napi::Context, budget: usize) -> usize {
        let mut receivers = self.board.receivers.lock();
        let Some(inbound) = receivers.get_mut(&slot) else {
            return 0;
        };
        let (done, more) = inbound.manager.receive(context, budget);
        inbound.used |= done != 0;
        if inbound.manager.has_failed() {
            self.board.fail(slot);
        } else if more || inbound.manager.arm() {
            self.board.received.insert(slot);
        }
        done
    }
}

impl napi::Poller for Poller {
    type Interrupt = ArmedByPoll;

    fn poll(&mut self, context: &napi::Context) -> usize {
        for _ in 0..VISITS {
            let Some(slot) = self.board.sent.take(&mut self.send_turn) else {
                break;
            };
            self.complete_sends(slot, context);
        }
        let mut done = 0;
        for _ in 0..VISITS {
            if done >= context.budget() {
                break;
            }
            let Some(slot) = self.board.received.take(&mut self.receive_turn) else {
                break;
            };
            done += self.receive(slot, context, context.budget() - done);
        }
        match self.board.sent.is_empty() && self.board.received.is_empty() {
            true => done,
            false => context.budget(),
        }
    }
}
