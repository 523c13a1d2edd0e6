// SPDX-License-Identifier: GPL-2.0

//! The part of an interface that its data path, callbacks and resolvers share.

use crate::{
    channel::Channel,
    clock,
    counters::Counters,
    directory::Directory,
    moderation::Choices,
    schedule::Place, //
};
use core::fmt;
use kernel::{
    new_spinlock,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            AtomicFlag,
            Full,
            Relaxed, //
        },
        SpinLock,
    },
};
use net::{
    device::Level,
    dim::Direction,
    queue_stats::Traffic,
    skb::TooBig, //
};
use proto::{
    address::Gid,
    limits,
    port::Facts,
    sa::Standing, //
};
use rdma::netdev::Provider;
use support::{
    loan::Lender,
    lock::BhLock,
    log::RateLimit,
    new_bh_lock,
    work::Waker, //
};

/// Facts that wait for a step. Any context may add to them.
pub(crate) struct PendingFacts(Atomic<u32>);

impl PendingFacts {
    /// Set by every addition, so that one of no facts still asks for a step.
    const STEP: u32 = 1 << 31;

    pub(crate) fn new() -> Self {
        Self(Atomic::new(0))
    }

    fn update(&self, change: impl Fn(u32) -> u32) {
        let mut seen = self.0.load(Relaxed);
        // Pairs with the exchange in `take`: the step sees what led to the fact.
        while let Err(found) = self.0.cmpxchg(seen, change(seen), Full) {
            seen = found;
        }
    }

    pub(crate) fn add(&self, facts: Facts) {
        self.update(|pending| pending | facts.0 | Self::STEP);
    }

    /// Drops facts about something that is no more.
    pub(crate) fn withdraw(&self, facts: Facts) {
        self.update(|pending| pending & !facts.0);
    }

    pub(crate) fn has(&self, facts: Facts) -> bool {
        Facts(self.0.load(Relaxed)).has(facts)
    }

    /// Returns the facts, if a step has been asked for.
    pub(crate) fn take(&self) -> Option<Facts> {
        let pending = self.0.xchg(0, Full);
        (pending != 0).then_some(Facts(pending & !Self::STEP))
    }
}

#[pin_data]
pub(crate) struct Wire {
    pub(crate) counters: Counters,
    /// There if the adapter's driver owns the queues. There is then one channel, which
    /// never sends.
    pub(crate) provider: Option<Provider>,
    pub(crate) first: Pin<KBox<Channel>>,
    others: KVec<Pin<KBox<Channel>>>,
    in_use: Atomic<usize>,
    /// The first channel's interrupt vector. The others follow it.
    vector: u32,
    pub(crate) pacing: Choices,
    #[pin]
    pub(crate) paths: Directory,
    #[pin]
    pub(crate) groups: Directory,
    pub(crate) facts: PendingFacts,
    /// Groups that another user of the port has joined are left to that user.
    pub(crate) user_multicast: AtomicFlag,
    pub(crate) connected_mode: AtomicFlag,
    /// For process context. No other lock is taken inside this one.
    #[pin]
    pub(crate) sa: SpinLock<Standing>,
    #[pin]
    pub(crate) too_big: BhLock<TooBig>,
    pub(crate) too_big_worker: Waker,
    /// The two halves of the GID in the link address.
    gid: [Atomic<u64>; 2],
    pub(crate) device: net::Device,
    pub(crate) place: Place,
    warnings: RateLimit,
    pub(crate) sa_notices: RateLimit,
}

impl Wire {
    // Inlined, its frame would stay on the stack while the adapter is called.
    #[inline(never)]
    pub(crate) fn new(
        device: &net::Device,
        place: Place,
        provider: Option<Provider>,
        too_big_worker: Waker,
    ) -> Result<Lender<Self>> {
        static NEXT_VECTOR: Atomic<u32> = Atomic::new(0);
        let channels = provider.as_ref().map_or(device.max_queues(), |_| 1);
        let mut others = KVec::with_capacity(channels - 1, GFP_KERNEL)?;
        for index in 1..channels {
            others.push(Channel::new(device, index)?, GFP_KERNEL)?;
        }
        Lender::pin_init(try_pin_init!(Self {
            counters: Counters::new(),
            provider,
            first: Channel::new(device, 0)?,
            others,
            in_use: Atomic::new(1),
            vector: NEXT_VECTOR.fetch_add(1, Relaxed),
            pacing: Choices::new(),
            paths <- Directory::new(&limits::PATHS),
            groups <- Directory::new(&limits::GROUPS),
            facts: PendingFacts::new(),
            user_multicast: AtomicFlag::new(false),
            connected_mode: AtomicFlag::new(false),
            sa <- new_spinlock!(Standing::default(), "Wire::sa"),
            too_big <- new_bh_lock!(TooBig::default(), "Wire::too_big"),
            too_big_worker,
            gid: [Atomic::new(0), Atomic::new(0)],
            device: device.clone(),
            place,
            warnings: RateLimit::new(),
            sa_notices: RateLimit::new(),
        }))
    }

    /// Where the route to `gid` is.
    #[inline]
    pub(crate) fn directory(&self, gid: &Gid) -> &Directory {
        match gid.is_multicast() {
            true => &self.groups,
            false => &self.paths,
        }
    }

    /// The channel of one of the stack's queues.
    #[inline]
    pub(crate) fn channel(&self, index: usize) -> &Channel {
        let other = self.others.get(index.wrapping_sub(1));
        other.unwrap_or(&self.first)
    }

    /// All channels, in use or not.
    pub(crate) fn channels(&self) -> impl Iterator<Item = &Channel> {
        (0..=self.others.len()).map(|index| self.channel(index))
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
        self.channels().map(|it| it.traffic(direction)).sum()
    }

    #[inline]
    pub(crate) fn is_connected_mode(&self) -> bool {
        self.connected_mode.load(Relaxed)
    }

    /// For readers without a lock. While it changes, they may get half of each.
    pub(crate) fn gid(&self) -> Gid {
        let [prefix, guid] = &self.gid;
        Gid::new(prefix.load(Relaxed), guid.load(Relaxed))
    }

    pub(crate) fn set_gid(&self, gid: Gid) {
        self.gid[0].store(gid.prefix(), Relaxed);
        self.gid[1].store(gid.guid(), Relaxed);
    }

    /// Records `facts`, and has the state machine stepped. For any context.
    pub(crate) fn raise(&self, facts: Facts) {
        self.facts.add(facts);
        self.place.call();
    }

    /// Reports a send that the adapter has kept for too long, and has spare receive pages
    /// freed. A busy queue soon has those again.
    pub(crate) fn watch_queues(&self) {
        for channel in self.channels().take(self.channels_in_use()) {
            if channel.queue.with_state(|it| it.is_stalled(clock::time())) {
                self.raise(Facts::QUEUE_FAULT.and(Facts::STALLED));
            }
        }
        self.first.queue.with_state(|transmitter| {
            if let Some(chores) = transmitter.call_poller(self) {
                chores.trim = true;
            }
        });
    }

    /// Logs a fault, unless there have been too many of late.
    pub(crate) fn warn(&self, message: fmt::Arguments<'_>) {
        if self.warnings.allow() {
            self.device.log(Level::Warning, message);
        }
    }
}
