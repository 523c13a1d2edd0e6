// SPDX-License-Identifier: GPL-2.0

//! The state of an interface that its data path, callbacks and workers share.

pub(crate) mod coalesce;
mod drops;

use crate::{
    base::{
        events::PendingEvents,
        schedule::ScheduleEntry,
        stats::{
            self,
            ChannelState,
            Counters, //
        },
    },
    route::cache::RouteCache, //
};
use coalesce::Coalesce;
use core::fmt;
use kernel::{
    new_spinlock,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            AtomicFlag,
            Relaxed,
            Release, //
        },
        SpinLock, //
    },
};
use net::{
    device::Level,
    dim::Direction,
    operations::Statistics,
    queue_stats::Traffic,
    skb::TooBig, //
};
use proto::{
    address::Gid,
    limits,
    port::EventSet,
    sa::SaState, //
};
use support::{
    loan::Lender,
    lock::BhLock,
    log::RateLimit,
    new_bh_lock,
    once::Once,
    work::Waker,
    Padded, //
};

/// The lowest part of an interface. It owns no queue and no worker, so all of those can hold a loan
/// of it.
#[pin_data]
pub(crate) struct DevState {
    pub(crate) counters: Counters,
    first: Padded<ChannelState>,
    others: KVec<Padded<ChannelState>>,
    in_use: Atomic<usize>,
    /// The first channel's completion vector. Those of the other channels follow it.
    vector: u32,
    pub(crate) coalesce: Coalesce,
    #[pin]
    pub(crate) paths: RouteCache,
    #[pin]
    pub(crate) groups: RouteCache,
    pub(crate) events: PendingEvents,
    /// The `umcast` setting: groups that another user of the port has joined are left to that user.
    pub(crate) user_multicast: AtomicFlag,
    /// Whether the stack's multicast list has changed since the groups' resolver read it.
    pub(crate) list_changed: AtomicFlag,
    /// 1 in connected mode. Each packet reads this, which for a flag would take a call.
    pub(crate) connected_mode: Atomic<u32>,
    /// What is known of the SA. For process context.
    #[pin]
    pub(crate) sa: SpinLock<SaState>,
    #[pin]
    pub(crate) too_big: BhLock<TooBig>,
    pub(crate) too_big_worker: Waker,
    /// The two halves of the GID in the link address.
    gid: [Atomic<u64>; 2],
    pub(crate) netdev: net::Device,
    pub(crate) schedule: ScheduleEntry,
    warnings: RateLimit,
    pub(crate) sa_notices: RateLimit,
}

impl DevState {
    // If this were inlined, its large frame would stay on the stack while the adapter is called.
    #[inline(never)]
    pub(crate) fn new(
        device: &net::Device,
        schedule: ScheduleEntry,
        channels: usize,
        too_big_worker: Waker,
    ) -> Result<Lender<Self>> {
        static NEXT_VECTOR: Atomic<u32> = Atomic::new(0);
        let mut others = KVec::with_capacity(channels - 1, GFP_KERNEL)?;
        for _ in 1..channels {
            others.push(ChannelState::new(), GFP_KERNEL)?;
        }
        Lender::pin_init(try_pin_init!(Self {
            counters: Counters::new(),
            first: ChannelState::new(),
            others,
            in_use: Atomic::new(1),
            vector: NEXT_VECTOR.fetch_add(1, Relaxed),
            coalesce: Coalesce::new(),
            paths <- RouteCache::new(&limits::PATHS),
            groups <- RouteCache::new(&limits::GROUPS),
            events: PendingEvents::new(),
            user_multicast: AtomicFlag::new(false),
            list_changed: AtomicFlag::new(false),
            connected_mode: Atomic::new(0),
            sa <- new_spinlock!(SaState::default(), "DevState::sa"),
            too_big <- new_bh_lock!(TooBig::default(), "DevState::too_big"),
            too_big_worker,
            gid: [Atomic::new(0), Atomic::new(0)],
            netdev: device.clone(),
            schedule,
            warnings: RateLimit::new(),
            sa_notices: RateLimit::new(),
        }))
    }

    /// Has the groups' resolver, if there is one, read the stack's multicast list. Does not sleep.
    pub(crate) fn report_list_change(&self) {
        self.list_changed.store(true, Release);
        self.groups.wake_resolver();
    }

    /// The cache that has, or would have, the route to `gid`.
    #[inline]
    pub(crate) fn route_cache(&self, gid: &Gid) -> &RouteCache {
        match gid.is_multicast() {
            true => &self.groups,
            false => &self.paths,
        }
    }

    /// The counters and flags of the channel for transmit queue `index`.
    #[inline]
    pub(crate) fn channel(&self, index: usize) -> &ChannelState {
        let other = self.others.get(index.wrapping_sub(1));
        other.unwrap_or(&self.first)
    }

    /// The number of channels, in use or not.
    pub(crate) fn max_channels(&self) -> usize {
        1 + self.others.len()
    }

    pub(crate) fn channels_in_use(&self) -> usize {
        self.in_use.load(Relaxed)
    }

    pub(crate) fn use_channels(&self, count: usize) {
        self.in_use.store(count, Relaxed);
    }

    pub(crate) fn vector(&self, channel: usize) -> u32 {
        self.vector.wrapping_add(channel as u32)
    }

    pub(crate) fn traffic(&self, direction: Direction) -> Traffic {
        (0..self.max_channels())
            .map(|index| self.channel(index).traffic(direction))
            .sum()
    }

    #[inline]
    pub(crate) fn is_connected_mode(&self) -> bool {
        self.connected_mode.read_once() != 0
    }

    /// The GID in the link address. A reader without RTNL may get half of the old and half of the
    /// new.
    pub(crate) fn gid(&self) -> Gid {
        let [prefix, guid] = &self.gid;
        Gid::new(prefix.load(Relaxed), guid.load(Relaxed))
    }

    pub(crate) fn set_gid(&self, gid: Gid) {
        self.gid[0].store(gid.prefix(), Relaxed);
        self.gid[1].store(gid.guid(), Relaxed);
    }

    /// Records `events`, and has the state machine stepped. For any context.
    pub(crate) fn raise(&self, events: EventSet) {
        self.events.add(events);
        self.schedule.request_visit();
    }

    /// Has the state machine stepped, with no event to report. For any context.
    pub(crate) fn request_step(&self) {
        self.raise(EventSet::NONE);
    }

    /// A value for each of [`NAMES`].
    pub(crate) fn counts(&self) -> impl Iterator<Item = u64> + '_ {
        let [rx, tx] = [Direction::Receive, Direction::Transmit].map(|it| self.traffic(it));
        let others = self.counters.values();
        let totals = [rx.packets, tx.packets, rx.bytes, tx.bytes];
        Iterator::chain(totals.into_iter(), others)
    }

    /// Adds our counters to `statistics`, which in enhanced mode has the provider's.
    pub(crate) fn fill(&self, statistics: &mut Statistics) {
        for (field, count) in stats::standard_fields(statistics)
            .into_iter()
            .zip(self.counts())
        {
            *field = field.wrapping_add(count);
        }
    }

    /// Logs a fault, unless there have been too many of late.
    pub(crate) fn warn(&self, message: fmt::Arguments<'_>) {
        if self.warnings.allow() {
            self.netdev.log(Level::Warning, message);
        }
    }
}
