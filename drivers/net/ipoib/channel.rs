// SPDX-License-Identifier: GPL-2.0

//! A channel: one of the stack's queues, and a share of the completions.
//!
//! Datagrams arrive on the first alone, and connections send from it.

use crate::{
    connected::Share,
    send::Transmitter, //
};
use kernel::{
    prelude::*,
    sync::atomic::{
        Atomic,
        AtomicFlag,
        Relaxed, //
    },
};
use net::{
    dim::Direction,
    queue::TxQueue,
    queue_stats::Traffic, //
};
use support::{
    lock::BhLock,
    new_bh_lock,
    Padded, //
};

/// Counts what passes in one direction. Its poller adds a batch at a time.
pub(crate) struct Meter {
    packets: Atomic<u64>,
    bytes: Atomic<u64>,
}

impl Meter {
    fn new() -> Self {
        Self {
            packets: Atomic::new(0),
            bytes: Atomic::new(0),
        }
    }

    #[inline]
    pub(crate) fn add(&self, packets: u64, bytes: u64) {
        if packets != 0 {
            self.packets.add(packets, Relaxed);
            self.bytes.add(bytes, Relaxed);
        }
    }
}

/// No two share a cache line.
#[pin_data]
pub(crate) struct Channel {
    pub(crate) index: usize,
    pub(crate) queue: Padded<TxQueue<Transmitter>>,
    pub(crate) sent: Meter,
    pub(crate) received: Meter,
    /// The transmitter has [`Chores`](crate::poller::Chores).
    pub(crate) chores_due: AtomicFlag,
    /// There during a session.
    #[pin]
    pub(crate) connections: BhLock<Option<Share>>,
    /// Those may have completions.
    pub(crate) connections_due: AtomicFlag,
}

impl Channel {
    #[inline(never)]
    pub(crate) fn new(device: &net::Device, index: usize) -> Result<Pin<KBox<Self>>> {
        let this = try_pin_init!(Self {
            queue: Padded(TxQueue::new(device, index as u32, Transmitter::new(index))?),
            sent: Meter::new(),
            received: Meter::new(),
            chores_due: AtomicFlag::new(false),
            connections <- new_bh_lock!(None, "Channel::connections"),
            connections_due: AtomicFlag::new(false),
            index,
        });
        KBox::pin_init(this, GFP_KERNEL)
    }

    pub(crate) fn traffic(&self, direction: Direction) -> Traffic {
        let meter = match direction {
            Direction::Receive => &self.received,
            Direction::Transmit => &self.sent,
        };
        Traffic {
            packets: meter.packets.load(Relaxed),
            bytes: meter.bytes.load(Relaxed),
        }
    }
}
