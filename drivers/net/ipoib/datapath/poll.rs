// SPDX-License-Identifier: GPL-2.0

//! A channel's NAPI poll, and the interrupts that schedule it.

use super::{
    channel::{
        Channel,
        Channels, //
    },
    tx, //
};
use crate::{
    base::stats::ChannelState,
    qp::recv::ReceiveManager, //
};
use kernel::sync::atomic::{
    Full,
    Relaxed, //
};
use net::{
    dim::{
        Adaptive,
        Direction, //
    },
    napi, //
};
use proto::port::EventSet;
use rdma::qp::{
    Interrupt,
    Reaper, //
};
use support::loan::Loan;

/// The CQs of a UD QP, which are armed when the poll ends. Those of connections are armed as they
/// are emptied.
pub(crate) struct Interrupts {
    pub(crate) sent: Interrupt,
    pub(crate) received: Option<Interrupt>,
}

impl napi::Interrupt for Interrupts {
    #[inline]
    fn enable(&self) -> bool {
        self.sent.enable() | self.received.as_ref().is_some_and(Interrupt::enable)
    }
}

/// What a channel's NAPI poll owns while the channel runs.
pub(crate) struct Poller {
    pub(crate) reaper: Reaper,
    /// The receive manager of the UD QP. Only that of the first channel has buffers.
    pub(crate) datagrams: ReceiveManager,
    /// The DIM instances, indexed by [`Direction`].
    pub(crate) adaptive: [Adaptive; 2],
    pub(crate) trims_left: u32,
    pub(crate) channel: usize,
    pub(crate) channels: Loan<Channels>,
}

/// Polls the channel's connections. Returns how many messages were received, and whether there may
/// be more to do.
#[inline]
fn poll_connections(
    channels: &Channels,
    channel: &Channel,
    context: &napi::Context,
    budget: usize,
) -> (usize, bool) {
    let due = &channels.dev.channel(channel.index).connections_due;
    // Pairs with the store in `PendingSets::announce`.
    if !due.load(Relaxed) || !due.xchg(false, Full) {
        return (0, false);
    }
    let complete =
        |slot| channels.with_outboxes(channel.index, |it| it.complete(slot, context)) == Some(true);
    let mut receivers = channel.connections.lock();
    let (done, more) = (*receivers)
        .as_mut()
        .map_or((0, false), |it| it.poll(context, budget, complete));
    if more {
        due.store(true, Relaxed);
    }
    (done, more)
}

/// The NAPI poll of a channel that has no UD QP, in enhanced mode.
pub(crate) struct ConnectionPoller {
    pub(crate) channel: usize,
    pub(crate) channels: Loan<Channels>,
}

impl napi::Poller for ConnectionPoller {
    type Interrupt = ();

    fn poll(&mut self, context: &napi::Context) -> usize {
        let (channel, budget) = (self.channels.get(self.channel), context.budget());
        match poll_connections(&self.channels, channel, context, budget) {
            (_, true) => budget,
            (done, false) => done,
        }
    }
}

/// The most polls that one trim of the page pool takes, which is enough to empty a full pool. A
/// limit is needed since under load pages keep coming back.
const MOST_TRIMS: u32 = 160;

/// Does what the transmitter has left to NAPI. Returns whether to trim the page pool.
#[cold]
fn do_deferred_work(channel: &Channel, state: &ChannelState, context: &napi::Context) -> bool {
    let deferred = channel.queue.with_state_in(context, |transmitter| {
        state.work_due.store(false, Relaxed);
        core::mem::take(&mut transmitter.deferred)
    });
    channel.queue.count_completed(context, 0, deferred.unsent);
    deferred.trim
}

impl napi::Poller for Poller {
    type Interrupt = Interrupts;

    fn poll(&mut self, context: &napi::Context) -> usize {
        let (dev, budget) = (&*self.channels.dev, context.budget());
        let (channel, state) = (self.channels.get(self.channel), dev.channel(self.channel));
        if state.work_due.load(Relaxed) && do_deferred_work(channel, state, context) {
            self.trims_left = MOST_TRIMS;
        }
        if self.trims_left > 0 {
            self.trims_left = match self.datagrams.trim(context) {
                true => self.trims_left - 1,
                false => 0,
            };
        }
        let (has_sent, more_sent) =
            tx::complete(dev, &channel.queue, &state.sent, &mut self.reaper, context);
        // Connections get half of the budget, so that they and datagrams cannot starve each other.
        let (mut done, more_connected) =
            poll_connections(&self.channels, channel, context, budget.div_ceil(2));
        if self.channel == 0 {
            done += self.datagrams.receive(context, budget - done, None).0;
            if self.datagrams.has_failed() {
                dev.raise(EventSet::QUEUE_FAULT);
            }
        }
        if self.trims_left > 0 || more_sent || more_connected || done >= budget {
            return budget;
        }
        for direction in [Direction::Receive, Direction::Transmit] {
            if dev.coalesce.get(direction).adaptive {
                let traffic = state.traffic(direction);
                self.adaptive[direction as usize].sample(traffic.packets, traffic.bytes);
            }
        }
        // The stack defers interrupts only after a poll that reports some work.
        done.max(usize::from(has_sent && budget > 1))
    }
}
