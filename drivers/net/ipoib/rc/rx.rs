// SPDX-License-Identifier: GPL-2.0

//! The connections that one channel receives from, which its NAPI poll visits in turn.

use super::pending::{
    ChannelSets,
    PendingSets, //
};
use crate::{
    base::slots::Slot,
    qp::recv::ReceiveManager, //
};
use kernel::rbtree::RBTree;
use net::napi;
use proto::{
    address::LinkAddress,
    limits, //
};
use support::loan::Loan;

/// The most CQs of each direction that one poll visits.
const VISITS: usize = 32;

/// The receiving side of an open connection.
pub(crate) struct RcReceiver {
    pub(crate) manager: ReceiveManager,
    /// Whether a message has arrived since the CM worker last looked.
    pub(crate) used: bool,
    /// The peer's address, if the peer asked for the connection.
    pub(crate) incoming_peer: Option<LinkAddress>,
}

/// Has `complete` take a batch of send completions of each connection that has reported some. Both
/// it and this return whether there may be more.
fn complete_sends(sets: &ChannelSets, cursor: &mut Slot, complete: impl Fn(Slot) -> bool) -> bool {
    for _ in 0..VISITS {
        let Some(slot) = sets.sent.take(cursor) else {
            return false;
        };
        if complete(slot) {
            sets.sent.insert(slot);
        }
    }
    true
}

/// A channel's connections. Each CQ is armed when it has been emptied, not when the poll ends.
pub(crate) struct RcReceivers {
    pub(crate) by_slot: RBTree<Slot, RcReceiver>,
    send_cursor: Slot,
    receive_cursor: Slot,
    /// The messages that have been received since the poll last emptied every CQ.
    burst: usize,
    channel: usize,
    pending: Loan<PendingSets>,
}

impl RcReceivers {
    pub(crate) fn new(pending: Loan<PendingSets>, channel: usize) -> Self {
        Self {
            by_slot: RBTree::new(),
            send_cursor: 0,
            receive_cursor: 0,
            burst: 0,
            channel,
            pending,
        }
    }

    /// The slot of the first receiver from `slot` on, and its peer if the connection is incoming.
    pub(crate) fn first_from(&self, slot: Slot) -> Option<(Slot, Option<LinkAddress>)> {
        let cursor = self.by_slot.cursor_lower_bound(&slot)?;
        let (&slot, receiver) = cursor.current();
        Some((slot, receiver.incoming_peer))
    }

    /// Receives up to `budget` messages. Returns how many, and whether there is more to do.
    pub(crate) fn poll(
        &mut self,
        context: &napi::Context,
        budget: usize,
        complete: impl Fn(Slot) -> bool,
    ) -> (usize, bool) {
        let Some(sets @ ChannelSets { received, .. }) = self.pending.channels.get(self.channel)
        else {
            return (0, false);
        };
        let more_sent = complete_sends(sets, &mut self.send_cursor, complete);
        let mut done = 0;
        for _ in 0..VISITS {
            if done >= budget {
                break;
            }
            let Some(slot) = received.take(&mut self.receive_cursor) else {
                self.burst = 0;
                return (done, more_sent);
            };
            let Some(receiver) = self.by_slot.get_mut(&slot) else {
                continue;
            };
            let (taken, more) = receiver.manager.receive(context, budget - done);
            receiver.used |= taken != 0;
            done += taken;
            self.burst = self.burst.saturating_add(taken);
            receiver
                .manager
                .grow(limits::connection_buffers(self.burst));
            if receiver.manager.has_failed() {
                self.pending.fail(slot);
            } else if more || receiver.manager.arm() {
                received.insert(slot);
            }
        }
        (done, true)
    }
}
