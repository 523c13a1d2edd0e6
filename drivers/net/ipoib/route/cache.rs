// SPDX-License-Identifier: GPL-2.0

//! The destinations of one kind, ports or groups, that an interface sends to.
//!
//! Sending finds a [`Route`] under RCU, with no lock and no reference count. If there is no route,
//! the packet is held in the [`Table`], and a resolver asks the SA.

use super::{
    table::{
        Entry,
        Refused,
        Table, //
    },
    Route, //
};
use crate::base::{
    clock,
    stats::Counter, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        rcu, //
    },
};
use net::{
    skb::Fifo,
    SkBuff, //
};
use proto::{
    address::Gid,
    limits::TableLimits,
    resolution::{
        self,
        Expiry,
        Task, //
    },
    sa::Verdict,
    time::{
        Millis,
        Time, //
    },
};
use rdma::sa::PathRecord;
use support::{
    lock::BhLock,
    new_bh_lock,
    once::Once,
    rcu_map::{
        RcuMap,
        ReadSection, //
    },
    work::Waker, //
};

/// Counts the times that all routes were marked stale. It is even, and not zero.
#[derive(Clone, Copy)]
pub(crate) struct Epoch(u32);

/// The bit that is set in a route's stamp to find out whether the route is still used. The next
/// packet clears it.
const UNUSED: u32 = 1;

/// The stamp of a route that is stale whatever the epoch.
const STALE: u32 = UNUSED;

struct CachedRoute {
    route: Route,
    /// The epoch in which the route was last known to be good. While that is the current epoch,
    /// sending writes nothing here. The stamp is a hint, so it needs no ordering.
    stamp: Atomic<u32>,
    /// How many transmit queues, from the first, may use the route. The resolver moves this past a
    /// queue under that queue's lock, so that no packet overtakes a held one.
    open_to: Atomic<usize>,
    /// When ARP or neighbour discovery last took the route, in enhanced mode.
    resolved_over: Atomic<u64>,
}

impl CachedRoute {
    fn new(route: Route, epoch: Epoch, open_to: usize) -> Self {
        Self {
            route,
            stamp: Atomic::new(epoch.0),
            open_to: Atomic::new(open_to),
            resolved_over: Atomic::new(0),
        }
    }
}

/// What a resolver is to do next.
pub(crate) enum Action {
    Ask {
        gid: Gid,
        subscribed: bool,
        /// How long the entry has waited for its turn.
        waited: Millis,
    },
    Forget(Gid),
    /// Find out whether the SA could give an idle entry back.
    Probe,
    /// Do nothing for this entry; another may be due.
    Skip,
}

/// A snapshot of an entry, for debugfs.
#[derive(Default)]
pub(crate) struct Listing {
    pub(crate) gid: Gid,
    pub(crate) created: Time,
    /// The number of packets that wait.
    pub(crate) held: usize,
    pub(crate) is_resolved: bool,
    pub(crate) is_subscribed: bool,
    pub(crate) is_failing: bool,
    /// The path record and its DLID.
    pub(crate) path: Option<(PathRecord, u32)>,
}

/// The routes to ports, or to multicast groups, of one interface.
#[pin_data]
pub(crate) struct RouteCache {
    #[pin]
    routes: RcuMap<[u8; Gid::LEN], CachedRoute>,
    epoch: Atomic<u32>,
    /// The entries and their held packets, while the interface is in the subnet.
    #[pin]
    table: BhLock<Option<Table>>,
    limits: &'static TableLimits,
}

impl RouteCache {
    pub(crate) fn new(limits: &'static TableLimits) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            routes <- RcuMap::new(),
            epoch: Atomic::new(2),
            table <- new_bh_lock!(None, "RouteCache::table"),
            limits,
        })
    }

    fn with_table<R>(&self, f: impl FnOnce(&mut Table) -> Option<R>) -> Option<R> {
        (*self.table.lock()).as_mut().and_then(f)
    }

    pub(crate) fn wake_resolver(&self) {
        (*self.table.lock())
            .iter()
            .for_each(|it| it.resolver.wake());
    }

    /// Finds the route for a packet on transmit queue `channel`. A stale route stays in use while
    /// the SA is asked again.
    #[inline]
    pub(crate) fn route<'a>(
        &'a self,
        gid: &Gid,
        channel: usize,
        readers: &'a impl ReadSection,
    ) -> Option<&'a Route> {
        let found = self.routes.get(&gid.0, readers)?;
        if channel >= found.open_to.read_once() {
            return None;
        }
        if found.stamp.read_once() != self.epoch.read_once() {
            self.note_use(gid, found);
        }
        Some(&found.route)
    }

    /// The route for a packet that was held for it, which need not be open yet.
    pub(crate) fn route_of_held<'a>(
        &'a self,
        gid: &Gid,
        readers: &'a rcu::Guard,
    ) -> Option<&'a Route> {
        self.routes.get(&gid.0, readers).map(|found| &found.route)
    }

    #[cold]
    fn note_use(&self, gid: &Gid, found: &CachedRoute) {
        let epoch = self.epoch.load(Relaxed);
        if found.stamp.xchg(epoch, Relaxed) & !UNUSED != epoch {
            self.recheck(gid);
        }
    }

    /// Holds `skb` until there is a route to `gid`, or returns it with the cause for dropping it.
    #[cold]
    pub(crate) fn hold(&self, gid: Gid, mut skb: SkBuff) -> Result<(), Refused> {
        skb.unblock_socket();
        match &mut *self.table.lock() {
            Some(table) => table.hold(gid, skb),
            None => Err((skb, Counter::TxDropDown)),
        }
    }

    /// Notes that ARP or neighbour discovery is sending to `gid`. A provider does not show us what
    /// arrives, so a repeated request is the only sign that the peer's LID has changed.
    #[cold]
    pub(crate) fn note_address_resolution(&self, gid: &Gid) {
        let (now, readers) = (clock::time(), rcu::read_lock());
        let found = self.routes.get(&gid.0, &readers);
        let before = found.map(|found| Time(found.resolved_over.xchg(now.0, Relaxed)));
        if before.is_some_and(|before| resolution::is_repetition(before, now)) {
            self.recheck(gid);
        }
    }

    /// Notes that a packet gave `gid` as its sender, and that the low 16 bits of its source LID
    /// were `lid`. If the route has another LID, the SA is asked again.
    #[cold]
    pub(crate) fn heard_from(&self, gid: &Gid, lid: u16) {
        let known = self
            .routes
            .get(&gid.0, &rcu::read_lock())
            .map(|it| it.route.lid as u16);
        if known != Some(lid) {
            self.with_table(|table| {
                table.update(gid, |entry| {
                    entry.resolution.retry_soon(clock::time());
                    if known.is_some() {
                        entry.resolution.demand();
                    }
                })
            });
        }
    }

    /// The path record for the port `gid`, and its DLID.
    pub(crate) fn path_to(&self, gid: &Gid) -> Option<(PathRecord, u32)> {
        let readers = rcu::read_lock();
        let route = self.route(gid, 0, &readers)?;
        Some((route.path?, route.lid))
    }

    /// Has the SA asked again about a destination that does not answer.
    pub(crate) fn recheck(&self, gid: &Gid) {
        self.with_table(|table| table.update(gid, |entry| entry.resolution.demand()));
    }

    pub(crate) fn epoch(&self) -> Epoch {
        Epoch(self.epoch.load(Relaxed))
    }

    /// Has each route checked when it is next used. For one caller at a time.
    pub(crate) fn mark_all_stale(&self) {
        self.epoch
            .store(self.epoch().0.wrapping_add(2).max(2), Relaxed);
    }

    /// Cuts short the wait of each entry whose latest request failed.
    pub(crate) fn end_waits(&self) {
        let retry_soon = |entry: &mut Entry| entry.resolution.retry_soon(clock::time());
        for failing in self.list().filter(|it| it.is_failing) {
            self.with_table(|table| table.update(&failing.gid, retry_soon));
        }
    }

    fn mark_stale(&self, gid: &Gid) {
        if let Some(found) = self.routes.get(&gid.0, &rcu::read_lock()) {
            found.stamp.store(STALE, Relaxed);
        }
    }

    /// Marks the route to `gid` stale after its membership has ended. A subscription is renewed at
    /// once.
    pub(crate) fn revoke(&self, gid: &Gid) {
        self.mark_stale(gid);
        self.with_table(|table| table.update(gid, |it| it.resolution.retry_soon(clock::time())));
    }

    /// Starts taking packets and subscriptions. `resolver` is woken when an entry comes due.
    pub(crate) fn open(&self, resolver: Waker) {
        *self.table.lock() = Some(Table::new(self.limits, resolver));
    }

    /// Forgets every entry, once the resolver has stopped. Returns the packets to drop.
    pub(crate) fn close(&self) -> Fifo {
        let Some(table) = self.table.lock().take() else {
            return Fifo::default();
        };
        table.into_packets(|gid| self.routes.remove(&gid.0))
    }

    /// Adds or replaces a route that has no table entry, and so stays until [`unpin`](Self::unpin).
    /// The broadcast group's route is such a one.
    pub(crate) fn pin(&self, gid: Gid, route: Route) -> Result {
        let cached = CachedRoute::new(route, self.epoch(), usize::MAX);
        self.routes.insert(gid.0, cached, GFP_KERNEL)
    }

    pub(crate) fn unpin(&self, gid: &Gid) {
        self.routes.remove(&gid.0);
    }

    /// Has the resolver ask for `gid` until the SA grants it.
    pub(crate) fn subscribe(&self, gid: Gid) -> Result {
        self.with_table(|table| Some(table.subscribe(gid)))
            .ok_or(ENETDOWN)?
    }

    /// Forgets `gid`, and returns the packets that were held for it.
    pub(crate) fn remove(&self, gid: &Gid) -> Fifo {
        self.with_table(|table| {
            self.routes.remove(&gid.0);
            table.remove(gid)
        })
        .unwrap_or_default()
    }

    /// Takes the next entry that is due, or sets the resolver's timer if none is. `expiry` decides
    /// on an idle entry, if the table has more entries than it always keeps.
    pub(crate) fn next_action(&self, expiry: Expiry) -> Option<Action> {
        let now = clock::time();
        self.with_table(|table| {
            let (due, gid) = table.first_due(now)?;
            let expiry = match table.has_spare_entries() {
                true => expiry,
                false => Expiry::Keep,
            };
            let (task, subscribed) = table.update(&gid, |Entry { resolution, .. }| {
                let task = resolution.next(now, self.was_used(&gid), self.limits.idle, expiry);
                (task, resolution.is_subscribed())
            })?;
            Some(match task {
                Task::Ask => Action::Ask {
                    gid,
                    subscribed,
                    waited: due.until(now),
                },
                Task::Wait => Action::Skip,
                Task::Probe => Action::Probe,
                Task::MarkStale => {
                    self.mark_stale(&gid);
                    Action::Skip
                }
                Task::Forget => {
                    self.routes.remove(&gid.0);
                    table.remove(&gid);
                    Action::Forget(gid)
                }
            })
        })
    }

    /// Whether the route has been used since the last call.
    fn was_used(&self, gid: &Gid) -> bool {
        self.routes
            .get(&gid.0, &rcu::read_lock())
            .is_some_and(|found| {
                let stamp = found.stamp.load(Relaxed);
                // If the exchange fails, the route has been used or marked stale just now.
                let _ = found.stamp.cmpxchg(stamp, stamp | UNUSED, Relaxed);
                stamp & UNUSED == 0
            })
    }

    /// Records the answer to a request that was made in the epoch `asked`. No transmit queue uses a
    /// new route before [`open_route`](Self::open_route).
    pub(crate) fn answer(&self, gid: Gid, route: Route, asked: Epoch) -> Result {
        let published = self.with_table(|table| {
            table.update(&gid, |entry| {
                let cached = CachedRoute::new(route, asked, self.first_closed_queue(&gid));
                self.routes.insert(gid.0, cached, GFP_ATOMIC)?;
                entry.resolution.succeeded(clock::time(), self.limits.idle);
                Ok(())
            })
        });
        published.unwrap_or(Err(ENOENT))
    }

    /// The first transmit queue that may not use the route to `gid` yet.
    pub(crate) fn first_closed_queue(&self, gid: &Gid) -> usize {
        (self.routes.get(&gid.0, &rcu::read_lock())).map_or(0, |it| it.open_to.read_once())
    }

    /// Lets transmit queue `queue` use the route to `gid`. The caller holds that queue's lock, and
    /// has opened the route to all lower queues.
    pub(crate) fn open_route(&self, gid: &Gid, queue: usize) {
        if let Some(found) = self.routes.get(&gid.0, &rcu::read_lock()) {
            found.open_to.write_once(queue + 1);
        }
    }

    /// The transmit queue of the newest packet that is held for `gid`.
    pub(crate) fn queue_of_latest_held(&self, gid: &Gid) -> Option<usize> {
        self.with_table(|table| table.update(gid, |entry| entry.held.last_queue())?)
    }

    /// Returns the packets for `gid` that the transmit queues up to `last_queue` have held.
    pub(crate) fn take_held(&self, gid: &Gid, last_queue: usize) -> Fifo {
        let take = |entry: &mut Entry| entry.held.extract(|skb| skb.queue() <= last_queue);
        self.with_table(|table| table.update(gid, take))
            .unwrap_or_default()
    }

    /// Holds packets from [`take_held`](Self::take_held) again, ahead of any held since.
    pub(crate) fn restore_held(&self, gid: &Gid, packets: Fifo) {
        let restore = |entry: &mut Entry| {
            let later = core::mem::replace(&mut entry.held, packets);
            entry.held.append(later);
        };
        self.with_table(|table| table.update(gid, restore));
    }

    /// Records that a request failed, and returns the packets to drop.
    pub(crate) fn fail(&self, gid: &Gid, verdict: Verdict) -> Fifo {
        self.with_table(|table| {
            table.update(gid, |entry| {
                let retrying =
                    (entry.resolution).failed(verdict.failure, verdict.is_transient, clock::now());
                match entry.resolution.is_resolved() {
                    true => self.mark_stale(gid),
                    false => self.routes.remove(&gid.0),
                }
                match retrying {
                    true => Fifo::default(),
                    false => core::mem::take(&mut entry.held),
                }
            })
        })
        .unwrap_or_default()
    }

    /// Lists the entries. The lock is taken for one at a time, so that sending is not kept waiting.
    pub(crate) fn list(&self) -> impl Iterator<Item = Listing> + '_ {
        core::iter::successors(self.list_first(0), |last| {
            self.list_first(u128::from_be_bytes(last.gid.0).checked_add(1)?)
        })
    }

    fn list_first(&self, from: u128) -> Option<Listing> {
        self.with_table(|table| {
            let (gid, entry) = table.first_from(&Gid(from.to_be_bytes()))?;
            let readers = rcu::read_lock();
            let route = self.routes.get(&gid.0, &readers).map(|it| &it.route);
            Some(Listing {
                gid,
                created: entry.created,
                held: entry.held.len(),
                is_resolved: entry.resolution.is_resolved(),
                is_subscribed: entry.resolution.is_subscribed(),
                is_failing: entry.resolution.is_failing(),
                path: route.and_then(|route| Some((route.path?, route.lid))),
            })
        })
    }

    /// Lists a route that was added with [`pin`](Self::pin).
    pub(crate) fn list_pinned(&self, gid: Gid) -> Option<Listing> {
        self.routes.get(&gid.0, &rcu::read_lock())?;
        Some(Listing {
            gid,
            is_resolved: true,
            is_subscribed: true,
            ..Default::default()
        })
    }
}
