// SPDX-License-Identifier: GPL-2.0

//! The part of an interface that its data path, callbacks and resolvers share.

use crate::{
    counters::Counters,
    directory::Directory,
    send::Transmitter, //
};
use core::fmt;
use kernel::{
    prelude::*,
    sync::atomic::{
        Atomic,
        AtomicFlag,
        Full,
        Relaxed, //
    },
};
use net::{
    device::Level,
    queue::TxQueue, //
};
use proto::{
    address::Gid,
    limits,
    port::Facts, //
};
use support::{
    log::RateLimit,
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

    /// Returns the facts, if a step has been asked for.
    pub(crate) fn take(&self) -> Option<Facts> {
        let pending = self.0.xchg(0, Full);
        (pending != 0).then_some(Facts(pending & !Self::STEP))
    }
}

#[pin_data]
pub(crate) struct Wire {
    pub(crate) counters: Counters,
    pub(crate) queue: TxQueue<Transmitter>,
    #[pin]
    pub(crate) paths: Directory,
    #[pin]
    pub(crate) groups: Directory,
    pub(crate) facts: PendingFacts,
    /// Groups that another user of the port has joined are left to that user.
    pub(crate) user_multicast: AtomicFlag,
    pub(crate) connected_mode: AtomicFlag,
    /// The two halves of the GID in the link address.
    gid: [Atomic<u64>; 2],
    pub(crate) device: net::Device,
    control: Waker,
    warnings: RateLimit,
}

impl Wire {
    pub(crate) fn new(device: net::Device, control: Waker) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            counters: Counters::new(),
            queue: TxQueue::new(&device, 0, Transmitter::default())?,
            paths <- Directory::new(&limits::PATHS),
            groups <- Directory::new(&limits::GROUPS),
            facts: PendingFacts::new(),
            user_multicast: AtomicFlag::new(false),
            connected_mode: AtomicFlag::new(false),
            gid: [Atomic::new(0), Atomic::new(0)],
            device,
            control,
            warnings: RateLimit::new(),
        })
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
        self.control.wake();
    }

    /// Logs a fault, unless there have been too many of late.
    pub(crate) fn warn(&self, message: fmt::Arguments<'_>) {
        if self.warnings.allow() {
            self.device.log(Level::Warning, message);
        }
    }
}
