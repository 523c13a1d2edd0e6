// SPDX-License-Identifier: GPL-2.0

//! The packets that one channel has for one peer, and the sending side of their connection.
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
use kernel::sync::atomic::Relaxed;
use net::{
    napi,
    skb::Fifo,
    SkBuff, //
};
use proto::{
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
    pub(super) waiting: Fifo,
    /// Whether a packet has been submitted since the last [`activity`](Self::activity).
    used: bool,
    /// Whether a send has completed since the last [`activity`](Self::activity).
    delivered: bool,
    /// Whether the CM worker will step this connection again without being asked.
    watched: bool,
}

impl Outbox {
    pub(super) fn new(slot: Slot) -> Self {
        Self {
            slot,
            rc: None,
            health: Health::Moving,
            steering: Steering::Hold,
            unsent: Fifo::default(),
            waiting: Fifo::default(),
            used: false,
            delivered: false,
            watched: false,
        }
    }

    /// The state, for debugfs.
    pub(super) fn state(&self) -> &'static str {
        match (&self.rc, self.steering, self.health) {
            (None, Steering::Datagram, _) => "datagrams",
            (None, Steering::Hold, _) => "connecting",
            (Some(_), _, Health::Moving) => "established",
            (Some(_), _, Health::Stalled) => "stalled",
            (Some(_), _, Health::Failed) => "failed",
        }
    }

    /// Takes a packet for the peer, whose path record now has the DLID `lid`. Gives the packet back
    /// if it is to go as a datagram. Otherwise the caller has to [`post`](Self::post).
    #[inline]
    pub(super) fn submit(
        &mut self,
        dev: &DevState,
        pending: &PendingSets,
        lid: u32,
        mut skb: SkBuff,
    ) -> Option<SkBuff> {
        self.used = true;
        if !mem::replace(&mut self.watched, true) {
            pending.request_step(self.slot);
        }
        if self.steering == Steering::Datagram {
            return Some(skb);
        }
        if self.rc.as_ref().is_some_and(|rc| rc.lid != lid) {
            self.fail(pending);
        }
        if skb.segmentation().is_none() {
            self.send(dev, pending, skb);
        } else if let Ok(mut segments) = skb.segment() {
            // A provider keeps TSO for its datagrams, but no adapter offers that on an RC QP.
            skb.consume(None);
            while let Some(segment) = segments.pop() {
                self.send(dev, pending, segment);
            }
        } else {
            dev.discard(skb, Counter::TxDropOffload);
        }
        None
    }

    /// Stages one message, lets it wait, or drops it.
    #[inline]
    fn send(&mut self, dev: &DevState, pending: &PendingSets, mut skb: SkBuff) {
        let limit = self.rc.as_ref().map(|rc| rc.max_message);
        if let Some(limit) = limit.filter(|&limit| offload::message_len(&skb) > limit) {
            return dev.refuse_oversize(skb, limit);
        }
        let is_moving = self.rc.is_some() && self.health == Health::Moving;
        if !is_moving {
            skb.unblock_socket();
        }

        let (is_next, total) = (self.waiting.is_empty(), &pending.waiting_bytes);
        if let Some(rc) = (self.working_rc()).filter(|it| is_next && it.sender.room() != 0) {
            rc.stage(dev, skb);
            if rc.sender.staged() >= send::LONGEST_CHAIN {
                self.post(dev, pending);
            }
        } else if limits::may_wait(self.waiting.true_size(), total.load(Relaxed), is_moving) {
            total.add(skb.true_size(), Relaxed);
            self.waiting.push(skb);
        } else {
            dev.discard(skb, Counter::TxDropConnectionLimit);
        }
    }

    /// Takes a batch of send completions, which count for `channel`. Returns whether there may be
    /// more.
    pub(super) fn complete(
        &mut self,
        pending: &PendingSets,
        channel: usize,
        context: &napi::Context,
    ) -> Option<bool> {
        let (dev, rc) = (&*pending.dev, self.rc.as_mut()?);
        let mut reaped = Reaped::default();
        let more = rc.reaper.reap(context, &mut reaped) || rc.reaper.arm();
        send::account(dev, &dev.channel(channel).sent, &reaped);
        self.delivered |= reaped.packets != 0;
        if reaped.errors != 0 || !reaped.unsent.is_empty() {
            self.unsent.append(reaped.unsent);
            self.fail(pending);
        } else if reaped.packets != 0 && self.health == Health::Stalled {
            self.health = Health::Moving;
        }
        self.post_waiting(dev, pending);
        Some(more)
    }

    #[inline]
    fn working_rc(&mut self) -> Option<&mut RcSender> {
        self.rc.as_mut().filter(|_| self.health != Health::Failed)
    }

    fn fail(&mut self, pending: &PendingSets) {
        self.health = Health::Failed;
        pending.fail(self.slot);
    }

    /// Posts what is staged.
    #[inline]
    pub(super) fn post(&mut self, dev: &DevState, pending: &PendingSets) {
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
