// SPDX-License-Identifier: GPL-2.0

//! The sending side of each peer's connection. All of it is under the first transmit queue's lock.
//!
//! A full connection never stops the stack's queue, since that would stop every other connection.
//! Its packets wait here instead, within a limit of their own. They count against their sockets for
//! as long as the connection makes progress.

use super::pending::PendingSets;
use crate::{
    base::{
        slots::Slot,
        stats::Counter, //
    },
    dev_state::DevState,
    qp::{
        offload,
        send, //
    },
};
use core::mem;
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
};
use net::{
    napi,
    skb::Fifo,
    SkBuff, //
};
use proto::{
    address::LinkAddress,
    connection::{
        Activity,
        Steering, //
    },
    limits, //
};
use rdma::qp::{
    Reaped,
    Reaper,
    Sender, //
};
use support::loan::Loan;

/// The send queue of an established connection.
pub(crate) struct RcSender {
    pub(crate) sender: Sender,
    pub(crate) reaper: Reaper,
    pub(crate) max_message: u32,
    /// The peer's LID when the connection was made.
    pub(crate) lid: u32,
}

impl RcSender {
    #[inline]
    fn stage(&mut self, dev: &DevState, skb: SkBuff) {
        if let Err(cause) = offload::stage(&mut self.sender, skb, None) {
            dev.counters.count(cause);
        }
    }
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Health {
    Moving,
    Stalled,
    /// The QP has failed. A send that was posted now would be flushed at once.
    Failed,
}

/// The packets for one peer, and the connection to it if there is one.
pub(crate) struct Outbox {
    slot: Slot,
    rc: Option<RcSender>,
    health: Health,
    steering: Steering,
    /// The packets that a failed QP has flushed. They go ahead of `waiting` on the next connection.
    unsent: Fifo,
    waiting: Fifo,
    /// Whether a packet has been submitted since the last [`activity`](Self::activity).
    used: bool,
    /// Whether a send has completed since the last [`activity`](Self::activity).
    delivered: bool,
    /// Whether the CM worker will step this connection again without being asked.
    watched: bool,
}

impl Outbox {
    #[inline]
    fn working_rc(&mut self) -> Option<&mut RcSender> {
        self.rc.as_mut().filter(|_| self.health != Health::Failed)
    }

    fn fail(&mut self, pending: &PendingSets) {
        self.health = Health::Failed;
        pending.fail(self.slot);
    }

    #[inline]
    fn post(&mut self, dev: &DevState, pending: &PendingSets) {
        if self
            .rc
            .as_mut()
            .is_some_and(|rc| send::post(dev, &mut rc.sender).is_err())
        {
            self.fail(pending);
        }
    }

    /// Posts as many waiting packets as there is room for.
    fn post_waiting(&mut self, dev: &DevState, pending: &PendingSets) {
        while self.working_rc().is_some_and(|rc| rc.sender.room() != 0) {
            let (Some(rc), Some(skb)) = (&mut self.rc, self.waiting.pop()) else {
                break;
            };
            if offload::message_len(&skb) > rc.max_message {
                dev.refuse_oversize(skb, rc.max_message);
            } else {
                rc.stage(dev, skb);
            }
        }
        self.post(dev, pending);
    }

    /// Sends through `rc` from now on, starting with the packets that wait.
    pub(crate) fn connect(&mut self, dev: &DevState, pending: &PendingSets, rc: RcSender) {
        self.rc = Some(rc);
        self.health = Health::Moving;
        self.steering = Steering::Hold;
        self.post_waiting(dev, pending);
    }

    pub(crate) fn disconnect(&mut self) -> Option<RcSender> {
        self.delivered = false;
        self.waiting.unblock_sockets();
        self.rc.take()
    }

    /// Has the flushed packets wait for the next connection. `last` are those that the drain found.
    pub(crate) fn requeue(&mut self, last: Fifo) {
        let mut packets = mem::take(&mut self.unsent);
        packets.append(last);
        packets.unblock_sockets();
        packets.append(mem::take(&mut self.waiting));
        self.waiting = packets;
    }

    /// Sets where packets go while there is no connection. Returns those that are now to go as
    /// datagrams.
    pub(crate) fn steer(&mut self, steering: Steering) -> Fifo {
        self.steering = steering;
        match steering {
            Steering::Hold => Fifo::default(),
            Steering::Datagram => mem::take(&mut self.waiting),
        }
    }

    /// Marks the connection stalled, and stops its packets from counting against their sockets,
    /// which may have other peers to serve.
    pub(crate) fn mark_stalled(&mut self) {
        if let (Some(rc), Health::Moving) = (&mut self.rc, self.health) {
            self.health = Health::Stalled;
            rc.sender.unblock_sockets(&mut rc.reaper);
            self.waiting.unblock_sockets();
        }
    }

    pub(crate) fn activity(&mut self) -> Activity {
        let activity = Activity {
            used: mem::take(&mut self.used),
            delivered: mem::take(&mut self.delivered),
            waiting: !self.waiting.is_empty() || !self.unsent.is_empty(),
            oldest: self.rc.as_ref().and_then(|rc| rc.sender.oldest_posted()),
            unwanted: false,
        };
        self.watched = activity.is_busy();
        activity
    }
}

/// The outboxes of all peers of an interface.
pub(crate) struct Outboxes {
    by_peer: RBTree<LinkAddress, Outbox>,
    peers: RBTree<Slot, LinkAddress>,
    count: usize,
    waiting_bytes: usize,
    /// The one peer that may have packets staged.
    staged_for: Option<LinkAddress>,
    pending: Loan<PendingSets>,
}

impl Outboxes {
    pub(crate) fn new(pending: Loan<PendingSets>) -> Self {
        Self {
            by_peer: RBTree::new(),
            peers: RBTree::new(),
            count: 0,
            waiting_bytes: 0,
            staged_for: None,
            pending,
        }
    }

    #[cold]
    fn add(&mut self, peer: LinkAddress) -> Option<()> {
        if self.count >= limits::CONNECTIONS {
            return None;
        }
        let flags = GFP_ATOMIC | __GFP_NOWARN;
        let by_peer = RBTreeNodeReservation::new(flags).ok()?;
        let by_slot = RBTreeNodeReservation::new(flags).ok()?;
        let outbox = Outbox {
            slot: self.pending.in_use.claim()?,
            rc: None,
            health: Health::Moving,
            steering: Steering::Hold,
            unsent: Fifo::default(),
            waiting: Fifo::default(),
            used: false,
            delivered: false,
            watched: false,
        };
        self.peers.insert(by_slot.into_node(outbox.slot, peer));
        self.by_peer.insert(by_peer.into_node(peer, outbox));
        self.count += 1;
        Some(())
    }

    /// Takes a packet for `peer`, whose path record now has the DLID `lid`. Gives the packet back
    /// if it is to go as a datagram.
    #[inline]
    pub(crate) fn submit(
        &mut self,
        dev: &DevState,
        peer: LinkAddress,
        lid: u32,
        mut skb: SkBuff,
    ) -> Option<SkBuff> {
        if self.staged_for.is_some_and(|other| other != peer) {
            self.flush(dev);
        }
        let Some(outbox) = self.by_peer.get_mut(&peer) else {
            return match self.add(peer) {
                Some(()) => self.submit(dev, peer, lid, skb),
                None => Some(skb),
            };
        };
        outbox.used = true;
        if !mem::replace(&mut outbox.watched, true) {
            self.pending.request_step(outbox.slot);
        }
        if outbox.steering == Steering::Datagram {
            return Some(skb);
        }
        match &outbox.rc {
            Some(rc) if offload::message_len(&skb) > rc.max_message => {
                dev.refuse_oversize(skb, rc.max_message);
                return None;
            }
            Some(rc) if rc.lid != lid => outbox.fail(&self.pending),
            _ => {}
        }
        let is_moving = outbox.rc.is_some() && outbox.health == Health::Moving;
        if !is_moving {
            skb.unblock_socket();
        }

        let is_next = outbox.waiting.is_empty();
        if let Some(rc) = outbox
            .working_rc()
            .filter(|it| is_next && it.sender.room() != 0)
        {
            rc.stage(dev, skb);
            self.staged_for = Some(peer);
            if rc.sender.staged() >= send::LONGEST_CHAIN {
                outbox.post(dev, &self.pending);
            }
        } else if limits::may_wait(outbox.waiting.true_size(), self.waiting_bytes, is_moving) {
            self.waiting_bytes += skb.true_size();
            outbox.waiting.push(skb);
        } else {
            dev.discard(skb, Counter::TxDropConnectionLimit);
        }
        None
    }

    /// Posts what is staged.
    #[inline]
    pub(crate) fn flush(&mut self, dev: &DevState) {
        if let Some(outbox) = self
            .staged_for
            .take()
            .and_then(|peer| self.by_peer.get_mut(&peer))
        {
            outbox.post(dev, &self.pending);
        }
    }

    pub(crate) fn peer(&self, slot: Slot) -> Option<LinkAddress> {
        self.peers.get(&slot).copied()
    }

    /// Changes an outbox, and updates the total of waiting bytes to match.
    pub(crate) fn update<R>(
        &mut self,
        slot: Slot,
        f: impl FnOnce(&mut Outbox, &PendingSets) -> R,
    ) -> Option<R> {
        let outbox = self.by_peer.get_mut(self.peers.get(&slot)?)?;
        let others = self
            .waiting_bytes
            .saturating_sub(outbox.waiting.true_size());
        let result = f(outbox, &self.pending);
        self.waiting_bytes = others + outbox.waiting.true_size();
        Some(result)
    }

    /// Takes a batch of send completions. Returns whether there may be more.
    pub(crate) fn complete(
        &mut self,
        dev: &DevState,
        slot: Slot,
        context: &napi::Context,
    ) -> Option<bool> {
        self.update(slot, |outbox, pending| {
            let rc = outbox.rc.as_mut()?;
            let mut reaped = Reaped::default();
            let more = rc.reaper.reap(context, &mut reaped) || rc.reaper.arm();
            send::account(dev, &dev.channel(0).sent, &reaped);
            outbox.delivered |= reaped.packets != 0;
            if reaped.errors != 0 || !reaped.unsent.is_empty() {
                outbox.unsent.append(reaped.unsent);
                outbox.fail(pending);
            } else if reaped.packets != 0 && outbox.health == Health::Stalled {
                outbox.health = Health::Moving;
            }
            outbox.post_waiting(dev, pending);
            Some(more)
        })?
    }

    /// Removes an outbox that has no connection, and returns its packets.
    pub(crate) fn remove(&mut self, slot: Slot) -> Option<Fifo> {
        let waiting = self.update(slot, |outbox, _| mem::take(&mut outbox.waiting));
        self.by_peer.remove(&self.peers.remove(&slot)?);
        self.count -= 1;
        waiting
    }

    pub(crate) fn into_packets(mut self) -> Fifo {
        let mut packets = Fifo::default();
        for outbox in self.by_peer.values_mut() {
            packets.append(mem::take(&mut outbox.waiting));
        }
        packets
    }

    /// The first outbox from `slot` on: its slot, peer, state and waiting packets.
    pub(crate) fn first_from(
        &self,
        slot: Slot,
    ) -> Option<(Slot, LinkAddress, &'static str, usize)> {
        let cursor = self.peers.cursor_lower_bound(&slot)?;
        let (&slot, &peer) = cursor.current();
        let outbox = self.by_peer.get(&peer)?;
        let state = match (&outbox.rc, outbox.steering, outbox.health) {
            (None, Steering::Datagram, _) => "datagrams",
            (None, Steering::Hold, _) => "connecting",
            (Some(_), _, Health::Moving) => "established",
            (Some(_), _, Health::Stalled) => "stalled",
            (Some(_), _, Health::Failed) => "failed",
        };
        Some((slot, peer, state, outbox.waiting.len()))
    }
}
