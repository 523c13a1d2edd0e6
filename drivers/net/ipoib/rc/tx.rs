// SPDX-License-Identifier: GPL-2.0

//! The outboxes of one sending channel, by peer and by slot.
//!
//! A transmit queue always uses the same channel's outboxes, and a flow's hash chooses its queue.
//! So a flow stays on one connection.

use super::{
    outbox::Outbox,
    pending::PendingSets, //
};
use crate::base::slots::Slot;
use core::mem;
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
    sync::atomic::Relaxed,
};
use net::{
    napi,
    skb::Fifo,
    SkBuff, //
};
use proto::{
    address::LinkAddress,
    limits, //
};
use support::{
    loan::Loan,
    lock::BhLock, //
};

/// A sending channel's outboxes, while the interface can have connections.
pub(crate) type OutboxLock = BhLock<Option<Outboxes>>;

/// The outboxes that one channel has for its peers.
pub(crate) struct Outboxes {
    by_peer: RBTree<LinkAddress, Outbox>,
    peers: RBTree<Slot, LinkAddress>,
    /// The one peer that may have packets staged.
    staged_for: Option<LinkAddress>,
    channel: usize,
    pending: Loan<PendingSets>,
}

impl Outboxes {
    pub(crate) fn new(pending: Loan<PendingSets>, channel: usize) -> Self {
        Self {
            by_peer: RBTree::new(),
            peers: RBTree::new(),
            staged_for: None,
            channel,
            pending,
        }
    }

    #[cold]
    fn add(&mut self, peer: LinkAddress) -> Option<()> {
        // Channels that race here exceed the limit by at most one each.
        if self.pending.outboxes.load(Relaxed) >= limits::CONNECTIONS {
            return None;
        }
        let flags = GFP_ATOMIC | __GFP_NOWARN;
        let by_peer = RBTreeNodeReservation::new(flags).ok()?;
        let by_slot = RBTreeNodeReservation::new(flags).ok()?;
        let slot = self.pending.in_use.claim()?;
        self.peers.insert(by_slot.into_node(slot, peer));
        (self.by_peer).insert(by_peer.into_node(peer, Outbox::new(slot)));
        self.pending.outboxes.add(1, Relaxed);
        Some(())
    }

    /// Takes a packet for `peer`, whose path record now has the DLID `lid`. Gives the packet back
    /// if it is to go as a datagram. Otherwise the caller has to [`flush`](Self::flush).
    #[inline]
    pub(crate) fn submit(&mut self, peer: LinkAddress, lid: u32, skb: SkBuff) -> Option<SkBuff> {
        if self.staged_for != Some(peer) {
            self.flush();
        }
        let Some(outbox) = self.by_peer.get_mut(&peer) else {
            return match self.add(peer) {
                Some(()) => self.submit(peer, lid, skb),
                None => Some(skb),
            };
        };
        self.staged_for = Some(peer);
        outbox.submit(&self.pending.dev, &self.pending, lid, skb)
    }

    /// Posts what is staged.
    #[inline]
    pub(crate) fn flush(&mut self) {
        if let Some(outbox) = (self.staged_for.take()).and_then(|it| self.by_peer.get_mut(&it)) {
            outbox.post(&self.pending.dev, &self.pending);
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
        let before = outbox.waiting.true_size();
        let result = f(outbox, &self.pending);
        // All channels share the total, so it is written only if it changes. The sum wraps.
        if let change @ 1.. = outbox.waiting.true_size().wrapping_sub(before) {
            self.pending.waiting_bytes.add(change, Relaxed);
        }
        Some(result)
    }

    /// Takes a batch of send completions. Returns whether there may be more.
    pub(crate) fn complete(&mut self, slot: Slot, context: &napi::Context) -> Option<bool> {
        let channel = self.channel;
        self.update(slot, |outbox, pending| {
            outbox.complete(pending, channel, context)
        })?
    }

    /// Removes an outbox that has no connection, and returns its packets.
    pub(crate) fn remove(&mut self, slot: Slot) -> Option<Fifo> {
        let waiting = self.update(slot, |outbox, _| mem::take(&mut outbox.waiting));
        self.by_peer.remove(&self.peers.remove(&slot)?);
        self.pending.outboxes.fetch_sub(1, Relaxed);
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
        Some((slot, peer, outbox.state(), outbox.waiting.len()))
    }
}
