// SPDX-License-Identifier: GPL-2.0

//! Where interrupts, the data path and the connector leave word for each other.

use super::{
    poller::Poller,
    slots::{
        Slot,
        SlotSet, //
    },
};
use crate::recv::ReceiveManager;
use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::atomic::{
        AtomicFlag,
        Full, //
    },
};
use net::napi::Scheduler;
use rdma::qp;
use support::{
    loan::Loan,
    lock::BhLock,
    new_bh_lock,
    work::Waker, //
};

/// The receiving side of an open connection.
pub(super) struct Inbound {
    pub(super) manager: ReceiveManager,
    /// Something has arrived since the connector last looked.
    pub(super) used: bool,
}

/// A slot that is left in a set after its connection has gone does no harm.
#[pin_data]
pub(super) struct Board {
    pub(super) in_use: SlotSet,
    /// For the poller: these may have completions.
    pub(super) sent: SlotSet,
    pub(super) received: SlotSet,
    /// For the connector: these are to be stepped.
    pub(super) calling: SlotSet,
    /// These are to be closed. The connector takes a slot out once it has done so.
    pub(super) failed: SlotSet,
    #[pin]
    pub(super) receivers: BhLock<RBTree<Slot, Inbound>>,
    pub(super) waker: Waker,
    sweep: AtomicFlag,
}

impl Board {
    pub(super) fn new(waker: Waker) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            in_use: SlotSet::new()?,
            sent: SlotSet::new()?,
            received: SlotSet::new()?,
            calling: SlotSet::new()?,
            failed: SlotSet::new()?,
            receivers <- new_bh_lock!(RBTree::new(), "Board::receivers"),
            waker,
            sweep: AtomicFlag::new(false),
        })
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
    pub(super) polling: Scheduler<Poller>,
}

impl qp::Events for Events {
    fn sent(&self) {
        self.board.sent.insert(self.slot);
        self.polling.schedule();
    }

    fn received(&self) {
        self.board.received.insert(self.slot);
        self.polling.schedule();
    }

    fn queue_pair_failed(&self) {
        self.board.fail(self.slot);
    }

    fn completion_queue_failed(&self) {
        self.board.fail(self.slot);
    }
}
