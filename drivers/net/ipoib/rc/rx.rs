// SPDX-License-Identifier: GPL-2.0

//! The connections that one channel receives from, which its NAPI poll visits in turn.

use super::pending::{
    ChannelSets,
    PendingSets,
    ON_SRQ, //
};
use crate::{
    base::slots::Slot,
    qp::recv::ReceiveManager, //
};
use core::mem;
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
};
use net::napi;
use proto::{
    address::LinkAddress,
    limits, //
};
use rdma::qp::QpId;
use support::loan::Loan;

/// The most CQs of each direction that one poll visits.
const VISITS: usize = 32;

/// The receiving side of an open connection.
pub(crate) struct RcReceiver {
    pub(crate) manager: ReceiveManager,
    /// The peer's address, if the peer asked for the connection.
    pub(crate) incoming_peer: Option<LinkAddress>,
}

/// What is known of a connection by its QP, which is all that a completion names.
struct Use {
    slot: Slot,
    /// Whether a message has arrived since the CM worker last looked.
    used: bool,
}

/// The memory for [`RcReceivers::insert`], which runs under a spinlock.
pub(crate) struct Reservation(
    RBTreeNodeReservation<Slot, RcReceiver>,
    RBTreeNodeReservation<QpId, Use>,
);

impl Reservation {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(
            RBTreeNodeReservation::new(GFP_KERNEL)?,
            RBTreeNodeReservation::new(GFP_KERNEL)?,
        ))
    }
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
    by_slot: RBTree<Slot, RcReceiver>,
    /// The connections that have not failed. On an SRQ, the first polls for all.
    by_qp: RBTree<QpId, Use>,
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
            by_qp: RBTree::new(),
            send_cursor: 0,
            receive_cursor: 0,
            burst: 0,
            channel,
            pending,
        }
    }

    pub(crate) fn insert(&mut self, room: Reservation, slot: Slot, receiver: RcReceiver) {
        let unused = Use { slot, used: false };
        (self.by_qp).insert(room.1.into_node(receiver.manager.qp_id(), unused));
        self.by_slot.insert(room.0.into_node(slot, receiver));
        // The first poll arms the interrupt.
        self.pending.report_received(slot, self.channel);
    }

    pub(crate) fn remove(&mut self, slot: Slot) -> Option<RcReceiver> {
        let receiver = self.by_slot.remove(&slot)?;
        self.by_qp.remove(&receiver.manager.qp_id());
        // The connection may have been about to poll for the others, or have been on an older SRQ.
        self.pending.report_received(ON_SRQ, self.channel);
        Some(receiver)
    }

    /// Whether a message has arrived on the connection since the previous call.
    pub(crate) fn take_used(&mut self, slot: Slot) -> Option<bool> {
        let qp = self.by_slot.get(&slot)?.manager.qp_id();
        Some(mem::take(&mut self.by_qp.get_mut(&qp)?.used))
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
            // The connections of an SRQ that has been replaced have failed, and are about to go.
            let works = |slot: &Slot| !self.pending.failed.contains(*slot);
            let first = || self.by_qp.values().map(|it| it.slot).find(works);
            let poller = (slot != ON_SRQ).then_some(slot).or_else(first);
            let Some((poller, receiver)) =
                poller.and_then(|it| Some((it, self.by_slot.get_mut(&it)?)))
            else {
                continue;
            };
            let (manager, mut latest) = (&mut receiver.manager, None);
            let mut heard_from = |qp| {
                if latest.replace(qp) != Some(qp) {
                    self.by_qp
                        .get_mut(&qp)
                        .into_iter()
                        .for_each(|it| it.used = true);
                }
            };
            let (taken, more) = manager.receive(context, budget - done, Some(&mut heard_from));
            done += taken;
            self.burst = self.burst.saturating_add(taken);
            // Linux sends nothing on a connection that we have asked for.
            if taken != 0 || receiver.incoming_peer.is_some() {
                manager.grow(limits::connection_buffers(self.burst));
            }
            if manager.has_failed() {
                self.pending.fail(poller);
                self.by_qp.remove(&manager.qp_id());
                received.insert(ON_SRQ);
            } else if more || manager.arm() {
                received.insert(slot);
            }
        }
        (done, true)
    }
}
