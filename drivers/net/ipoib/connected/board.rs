// SPDX-License-Identifier: GPL-2.0

//! Where interrupts, the data path and the connector leave word for each other.

use super::new_slot_set;
use crate::{
    slots::{
        Slot,
        SlotSet, //
    },
    wire::Wire, //
};
use kernel::{
    prelude::*,
    sync::atomic::{
        AtomicFlag,
        Full,
        Release, //
    },
};
use net::napi::Handle;
use rdma::qp;
use support::{
    loan::Loan,
    work::Waker, //
};

/// A slot that is left in a set after its connection has gone does no harm.
pub(super) struct Board {
    pub(super) in_use: SlotSet,
    /// For the first channel's poller: these may have send completions.
    pub(super) sent: SlotSet,
    /// For each channel: those that may have received something, and its poller.
    pub(super) channels: KVec<(SlotSet, Handle)>,
    /// For the connector: these are to be stepped.
    pub(super) calling: SlotSet,
    /// These are to be closed. The connector takes a slot out once it has done so.
    pub(super) failed: SlotSet,
    pub(super) waker: Waker,
    pub(super) wire: Loan<Wire>,
    sweep: AtomicFlag,
}

impl Board {
    pub(super) fn new(wire: &Loan<Wire>, waker: Waker, pollers: KVec<Handle>) -> Result<Self> {
        let mut channels = KVec::with_capacity(pollers.len(), GFP_KERNEL)?;
        for polling in pollers {
            channels.push((new_slot_set()?, polling), GFP_KERNEL)?;
        }
        Ok(Self {
            in_use: new_slot_set()?,
            sent: new_slot_set()?,
            channels,
            calling: new_slot_set()?,
            failed: new_slot_set()?,
            waker,
            wire: wire.clone(),
            sweep: AtomicFlag::new(false),
        })
    }

    #[inline]
    fn announce(&self, channel: usize) {
        if let Some((_, polling)) = self.channels.get(channel) {
            self.wire
                .channel(channel)
                .connections_due
                .store(true, Release);
            polling.schedule();
        }
    }

    /// Has a connection's sends polled. For interrupts, or with bottom halves off.
    #[inline]
    pub(super) fn report_sent(&self, slot: Slot) {
        self.sent.insert(slot);
        self.announce(0);
    }

    /// The same for its receives.
    #[inline]
    pub(super) fn report_received(&self, slot: Slot, channel: usize) {
        if let Some((received, _)) = self.channels.get(channel) {
            received.insert(slot);
            self.announce(channel);
        }
    }

    /// Has a connection stepped. For any context.
    pub(super) fn call(&self, slot: Slot) {
        self.calling.insert(slot);
        self.waker.wake();
    }

    /// Has a connection closed. For any context.
    pub(super) fn fail(&self, slot: Slot) {
        if self.failed.insert(slot) {
            self.call(slot);
        }
    }

    /// Has every connection stepped.
    pub(super) fn ask_for_sweep(&self) {
        self.sweep.xchg(true, Full);
        self.waker.wake();
    }

    pub(super) fn take_sweep(&self) -> bool {
        self.sweep.xchg(false, Full)
    }
}

/// What the adapter reports of one connection.
pub(super) struct Events {
    pub(super) slot: Slot,
    pub(super) board: Loan<Board>,
    pub(super) channel: usize,
}

impl qp::Events for Events {
    fn sent(&self) {
        self.board.report_sent(self.slot);
    }

    fn received(&self) {
        self.board.report_received(self.slot, self.channel);
    }

    fn queue_pair_failed(&self) {
        self.board.fail(self.slot);
    }

    fn completion_queue_failed(&self) {
        self.board.fail(self.slot);
    }
}
