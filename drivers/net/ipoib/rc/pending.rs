// SPDX-License-Identifier: GPL-2.0

//! The sets through which interrupts, NAPI and the CM worker tell each other which connections need
//! work.

use crate::{
    base::slots::{
        Slot,
        SlotSet, //
    },
    dev_state::DevState, //
};
use kernel::{
    prelude::*,
    sync::atomic::{
        Atomic,
        AtomicFlag,
        Full,
        Release, //
    },
};
use net::napi::Handle;
use proto::limits;
use support::{
    loan::Loan,
    work::Waker, //
};

/// Makes an empty set of connections, with room for all of both directions.
pub(crate) fn new_slot_set() -> Result<SlotSet> {
    SlotSet::new(1 + 2 * limits::CONNECTIONS)
}

/// A slot that no connection has. It stands for those on a channel's SRQ, which share a receive CQ.
pub(crate) const ON_SRQ: Slot = 0;

/// The connections of one channel that may have completions, and the NAPI instance that polls them.
pub(crate) struct ChannelSets {
    pub(crate) sent: SlotSet,
    /// The connections that have a receive CQ of their own, and [`ON_SRQ`] for the others.
    pub(crate) received: SlotSet,
    napi: Handle,
}

/// Sets of an interface's connections. A slot that is left in one after its connection has gone
/// does no harm.
pub(crate) struct PendingSets {
    pub(crate) in_use: SlotSet,
    pub(crate) channels: KVec<ChannelSets>,
    /// The connections that the CM worker is to step.
    pub(crate) to_step: SlotSet,
    /// The connections that the CM worker is to close. It removes a slot once it has done so.
    pub(crate) failed: SlotSet,
    /// The outboxes of all channels, and the memory of the packets that wait in them.
    pub(super) outboxes: Atomic<usize>,
    pub(super) waiting_bytes: Atomic<usize>,
    pub(crate) waker: Waker,
    pub(crate) dev: Loan<DevState>,
    sweep: AtomicFlag,
}

impl PendingSets {
    pub(crate) fn new(dev: &Loan<DevState>, waker: Waker, pollers: KVec<Handle>) -> Result<Self> {
        let mut channels = KVec::with_capacity(pollers.len(), GFP_KERNEL)?;
        for napi in pollers {
            let sets = ChannelSets {
                sent: new_slot_set()?,
                received: new_slot_set()?,
                napi,
            };
            channels.push(sets, GFP_KERNEL)?;
        }
        let in_use = new_slot_set()?;
        in_use.insert(ON_SRQ);
        Ok(Self {
            in_use,
            channels,
            to_step: new_slot_set()?,
            failed: new_slot_set()?,
            outboxes: Atomic::new(0),
            waiting_bytes: Atomic::new(0),
            waker,
            dev: dev.clone(),
            sweep: AtomicFlag::new(false),
        })
    }

    #[inline]
    fn announce(&self, slot: Slot, channel: usize, set: impl FnOnce(&ChannelSets) -> &SlotSet) {
        if let Some(sets) = self.channels.get(channel) {
            set(sets).insert(slot);
            (self.dev.channel(channel).connections_due).store(true, Release);
            sets.napi.schedule();
        }
    }

    /// Has a connection's send CQ polled. For interrupts, or with bottom halves off.
    #[inline]
    pub(crate) fn report_sent(&self, slot: Slot, channel: usize) {
        self.announce(slot, channel, |sets| &sets.sent);
    }

    /// Has a connection's receive CQ polled. For interrupts, or with bottom halves off.
    #[inline]
    pub(crate) fn report_received(&self, slot: Slot, channel: usize) {
        self.announce(slot, channel, |sets| &sets.received);
    }

    /// Has a connection stepped. For any context.
    pub(crate) fn request_step(&self, slot: Slot) {
        self.to_step.insert(slot);
        self.waker.wake();
    }

    /// Has a connection closed. For any context.
    pub(crate) fn fail(&self, slot: Slot) {
        if self.failed.insert(slot) {
            self.request_step(slot);
        }
    }

    /// Has every connection stepped.
    pub(crate) fn ask_for_sweep(&self) {
        self.sweep.xchg(true, Full);
        self.waker.wake();
    }

    pub(crate) fn take_sweep(&self) -> bool {
        self.sweep.xchg(false, Full)
    }
}

/// The handler of the receive CQ of a channel's SRQ.
pub(crate) struct SrqEvents {
    pub(crate) pending: Loan<PendingSets>,
    pub(crate) channel: usize,
}

impl rdma::qp::Events for SrqEvents {
    fn received(&self) {
        self.pending.report_received(ON_SRQ, self.channel);
    }

    fn cq_failed(&self) {
        self.pending.waker.wake();
    }
}

/// The handler of one RC QP's completion interrupts and asynchronous events.
pub(crate) struct QpEvents {
    pub(crate) slot: Slot,
    pub(crate) pending: Loan<PendingSets>,
    pub(crate) channel: usize,
}

impl rdma::qp::Events for QpEvents {
    fn sent(&self) {
        self.pending.report_sent(self.slot, self.channel);
    }

    fn received(&self) {
        self.pending.report_received(self.slot, self.channel);
    }

    fn qp_failed(&self) {
        self.pending.fail(self.slot);
    }

    fn cq_failed(&self) {
        self.pending.fail(self.slot);
    }
}
