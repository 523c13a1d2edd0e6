// SPDX-License-Identifier: GPL-2.0

//! The entries of a route cache, in the order in which they come due, and their limits.

use crate::base::{
    clock,
    stats::Counter, //
};
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode,
        RBTreeNodeReservation, //
    },
};
use net::{
    skb::Fifo,
    SkBuff, //
};
use proto::{
    address::Gid,
    limits::{
        self,
        TableLimits, //
    },
    resolution::Resolution,
    time::Time, //
};
use support::work::Waker;

/// A packet that cannot be held, and why.
pub(crate) type Refused = (SkBuff, Counter);

/// Why an entry is wanted. The two classes take turns at the SA, so that neither waits behind
/// thousands of the other.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Class {
    Senders,
    Subscriptions,
}

/// An entry's node in `Table::deadlines`. An entry with no deadline keeps a spare node, so that
/// setting one cannot fail.
enum Deadline {
    At(Class, Time),
    Spare(RBTreeNodeReservation<(Class, Time, Gid), ()>),
}

pub(super) struct Entry {
    pub(super) resolution: Resolution,
    pub(super) held: Fifo,
    pub(super) created: Time,
    /// The entry's deadline. It is `None` only within [`Table::update`].
    deadline: Option<Deadline>,
}

impl Entry {
    fn counts_as_unresolved(&self) -> bool {
        !self.resolution.is_resolved() && !self.resolution.is_subscribed()
    }

    fn class(&self) -> Class {
        match self.resolution.is_subscribed() && self.held.is_empty() {
            true => Class::Subscriptions,
            false => Class::Senders,
        }
    }
}

/// What the entries use of the limits.
#[derive(Default)]
struct Usage {
    /// The number of entries that are no subscriptions.
    for_senders: usize,
    subscriptions: usize,
    unresolved: usize,
    held_bytes: usize,
}

impl Usage {
    fn count_of(&mut self, entry: &Entry) -> &mut usize {
        match entry.resolution.is_subscribed() {
            true => &mut self.subscriptions,
            false => &mut self.for_senders,
        }
    }

    fn add(&mut self, entry: &Entry) {
        *self.count_of(entry) += 1;
        self.unresolved += usize::from(entry.counts_as_unresolved());
        self.held_bytes += entry.held.true_size();
    }

    fn subtract(&mut self, entry: &Entry) {
        *self.count_of(entry) -= 1;
        self.unresolved -= usize::from(entry.counts_as_unresolved());
        self.held_bytes -= entry.held.true_size();
    }
}

/// All destinations of a route cache. The table is used under a spinlock, so nothing here sleeps.
pub(super) struct Table {
    entries: RBTree<Gid, Entry>,
    deadlines: RBTree<(Class, Time, Gid), ()>,
    /// The classes, in the order of their next turns.
    turns: [Class; 2],
    usage: Usage,
    limits: &'static TableLimits,
    pub(super) resolver: Waker,
}

impl Table {
    pub(super) fn new(limits: &'static TableLimits, resolver: Waker) -> Self {
        Self {
            entries: RBTree::new(),
            deadlines: RBTree::new(),
            turns: [Class::Senders, Class::Subscriptions],
            usage: Usage::default(),
            limits,
            resolver,
        }
    }

    /// Changes an entry, if it exists, and updates the deadlines and the usage to match.
    pub(super) fn update<R>(&mut self, gid: &Gid, f: impl FnOnce(&mut Entry) -> R) -> Option<R> {
        let entry = self.entries.get_mut(gid)?;
        self.usage.subtract(entry);
        let before = entry.resolution.due();
        let result = f(entry);
        self.usage.add(entry);

        let (due, class) = (entry.resolution.due(), entry.class());
        if due == before && matches!(entry.deadline, Some(Deadline::At(it, _)) if it == class) {
            return Some(result);
        }
        let spare = match entry.deadline.take()? {
            Deadline::At(class, at) => self
                .deadlines
                .remove_node(&(class, at, *gid))?
                .into_reservation(),
            Deadline::Spare(spare) => spare,
        };
        entry.deadline = Some(match due {
            Some(due) => {
                // An overdue entry goes behind those that have waited longer.
                let at = due.max(clock::time());
                self.deadlines
                    .insert(spare.into_node((class, at, *gid), ()));
                clock::wake_at(&self.resolver, at);
                Deadline::At(class, at)
            }
            None => Deadline::Spare(spare),
        });
        Some(result)
    }

    /// Makes sure that `gid` has an entry. Without `room`, a new one is refused.
    fn ensure(&mut self, gid: Gid, room: bool) -> Result {
        if self.entries.get(&gid).is_some() {
            return Ok(());
        }
        if !room {
            return Err(ENOSPC);
        }
        let flags = GFP_ATOMIC | __GFP_NOWARN;
        let entry = Entry {
            resolution: Resolution::default(),
            held: Fifo::default(),
            created: clock::time(),
            deadline: Some(Deadline::Spare(RBTreeNodeReservation::new(flags)?)),
        };
        self.entries.insert(RBTreeNode::new(gid, entry, flags)?);
        self.usage.for_senders += 1;
        self.usage.unresolved += 1;
        Ok(())
    }

    pub(super) fn hold(&mut self, gid: Gid, skb: SkBuff) -> Result<(), Refused> {
        let room = self.usage.for_senders < self.limits.entries
            && self.usage.unresolved < limits::UNRESOLVED_ENTRIES;
        if self.ensure(gid, room).is_err() {
            return Err((skb, Counter::TxDropHeldLimit));
        }
        let total = self.usage.held_bytes;
        let held = self.update(&gid, |entry| {
            // If the entry is resolved, the packet only waits until the route opens to its queue.
            if !entry.resolution.is_resolved() {
                entry.resolution.demand();
            }
            if !entry.resolution.may_hold(clock::time()) {
                return Err((skb, Counter::TxDropUnresolved));
            }
            if !limits::may_hold(entry.held.len(), total) {
                return Err((skb, Counter::TxDropHeldLimit));
            }
            entry.held.push(skb);
            Ok(())
        });
        // `update` cannot miss, since `ensure` has just found or made the entry.
        held.unwrap_or(Ok(()))
    }

    pub(super) fn subscribe(&mut self, gid: Gid) -> Result {
        self.ensure(gid, self.usage.subscriptions < self.limits.subscriptions)?;
        self.update(&gid, |entry| entry.resolution.subscribe())
            .ok_or(ENOENT)
    }

    /// Removes an entry, and returns its packets.
    pub(super) fn remove(&mut self, gid: &Gid) -> Option<Fifo> {
        let entry = self.entries.remove(gid)?;
        self.usage.subtract(&entry);
        if let Some(Deadline::At(class, at)) = entry.deadline {
            self.deadlines.remove(&(class, at, *gid));
        }
        Some(entry.held)
    }

    /// The first destination that is not below `gid`.
    pub(super) fn first_from(&self, gid: &Gid) -> Option<(Gid, &Entry)> {
        let gid = *self.entries.cursor_lower_bound(gid)?.current().0;
        Some((gid, self.entries.get(&gid)?))
    }

    /// Whether there are more entries than the table keeps however idle they are.
    pub(super) fn has_spare_entries(&self) -> bool {
        self.usage.for_senders > self.limits.kept
    }

    /// The entry that has been due longest in the class whose turn it is, and since when. If none
    /// is due, sets the resolver's timer.
    pub(super) fn first_due(&mut self, now: Time) -> Option<(Time, Gid)> {
        self.turns.reverse();
        self.turns.into_iter().find_map(|class| {
            let start = (class, Time::default(), Gid::default());
            let &(found, at, gid) = self.deadlines.cursor_lower_bound(&start)?.current().0;
            if found == class && now < at {
                clock::wake_at(&self.resolver, at);
            }
            (found == class && now >= at).then_some((at, gid))
        })
    }

    /// Shows `visit` each destination, and returns the packets that were held.
    pub(super) fn into_packets(mut self, mut visit: impl FnMut(&Gid)) -> Fifo {
        let mut packets = Fifo::default();
        for (gid, entry) in &mut self.entries {
            visit(gid);
            packets.append(core::mem::take(&mut entry.held));
        }
        packets
    }
}
