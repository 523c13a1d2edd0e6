// SPDX-License-Identifier: GPL-2.0

//! The rings of an open net device, their interrupt, and what NAPI takes from them.

use crate::{
    collections::Fifo,
    faults::Hold,
    hca::{
        completion::Signal,
        Hca, //
    },
    provider::{
        AhAttr,
        Incoming,
        InstanceLock,
        Netdev,
        Outgoing,
        Poll,
        Pollers,
        TxQueue, //
    },
    queue::qp::NetdevId,
    stats::{
        Counter,
        Violation, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// The packets that a receive ring holds.
const RECEIVE_DEPTH: usize = 512;

/// The most packets, in each direction, that NAPI takes while it holds the subnet's lock once.
const BATCH_SIZE: usize = 16;

pub(super) struct Posted {
    pub(super) skb: Outgoing,
    /// A copy: the client may destroy its handle as soon as `send` returns.
    pub(super) address: AhAttr,
    pub(super) qpn: u32,
    pub(super) qkey: u32,
}

/// A send ring and a receive ring, with one interrupt.
pub(super) struct Channel {
    /// The send ring, oldest first. The first `done` packets have been sent, the doorbell has been
    /// rung for the first `rung`, and the rest wait for the doorbell.
    pub(super) sends: Fifo<Posted>,
    pub(super) done: usize,
    pub(super) rung: usize,
    /// `None` if the channel only receives.
    pub(super) queue: Option<TxQueue>,
    /// The send ring has filled, which stopped the transmit queue.
    pub(super) filled: bool,
    /// The latest send stopped the transmit queue in the middle of an `xmit_more` batch.
    pub(super) cut_short: bool,
    pub(super) received: Fifo<Incoming>,
    armed: bool,
}

impl Channel {
    fn has_completions(&self) -> bool {
        self.done > 0 || self.received.len() > 0
    }

    /// How many sends stop the queue. hfi1 follows the device's `txqueuelen`.
    pub(super) fn limit(&self, device: Netdev) -> usize {
        device.tx_queue_len().min(self.sends.capacity() - 1)
    }

    /// Whether hfi1 would wake the queue. It never does with a `txqueuelen` of 1.
    fn is_below_half(&self, device: Netdev) -> bool {
        self.sends.len() < device.tx_queue_len().min(self.sends.capacity()) / 2
    }
}

/// The channels of an open net device. Dropping it frees the packets that are left in them.
pub(crate) struct NetdevQueues {
    pub(super) channels: KVec<Channel>,
    /// How many of the channels receive.
    pub(super) receivers: usize,
    /// The channel that sent last. Channels send in turn.
    pub(super) last_sender: usize,
    pollers: Pollers,
}

impl NetdevQueues {
    /// Allocates the rings, and a NAPI instance for each channel that will call `poll`. Sleeps.
    pub(crate) fn new(
        device: Netdev,
        poll: &Arc<dyn Poll>,
        senders: usize,
        send_depth: usize,
        receivers: usize,
    ) -> Result<Self> {
        let mut channels = KVec::new();
        for index in 0..senders.max(receivers) {
            let depth = |users, depth| if index < users { depth } else { 0 };
            let channel = Channel {
                sends: Fifo::new(depth(senders, send_depth))?,
                done: 0,
                rung: 0,
                queue: device.tx_queue(index).filter(|_| index < senders),
                filled: false,
                cut_short: false,
                received: Fifo::new(depth(receivers, RECEIVE_DEPTH))?,
                armed: true,
            };
            channels.push(channel, GFP_KERNEL)?;
        }
        Ok(Self {
            pollers: Pollers::new(channels.len(), poll)?,
            channels,
            receivers,
            last_sender: 0,
        })
    }

    pub(crate) fn start(&mut self, lock: &InstanceLock) {
        self.pollers.start(lock);
    }

    pub(crate) fn stop(self, lock: &InstanceLock) {
        self.pollers.stop(lock);
    }

    pub(super) fn outstanding(&self) -> usize {
        let channels = self.channels.iter();
        channels.map(|channel| channel.sends.len()).sum()
    }
}

/// Sent and received packets that NAPI has taken, to handle after it unlocks the subnet.
#[derive(Default)]
pub(crate) struct PollBatch {
    pub(crate) sent: [Option<Outgoing>; BATCH_SIZE],
    pub(crate) received: [Option<Incoming>; BATCH_SIZE],
}

impl Hca {
    /// Opens the device, moving the queues out of `queues`. On failure the caller keeps them.
    pub(crate) fn give_queues(
        &mut self,
        id: NetdevId,
        queues: &mut Option<NetdevQueues>,
    ) -> Result {
        core::mem::swap(&mut self.netdev(id)?.queues, queues);
        Ok(())
    }

    /// Closes the device and returns its queues. Neither the adapter nor NAPI uses them after this.
    pub(crate) fn take_queues(&mut self, id: NetdevId) -> Option<NetdevQueues> {
        let state = self.netdevs.get_mut(id.0)?;
        let queues = state.queues.take()?;
        for channel in &queues.channels {
            let completed = match self.faults.hold {
                Hold::Completions => 0,
                _ => channel.done,
            };
            state.stopped_in_flight |= channel.sends.len() > completed;
            let unrung = (channel.sends.len() - channel.rung) as u64;
            self.stats.add(Counter::LiveUnrung, unrung.wrapping_neg());
            // hfi1 frees packets that wait for the doorbell, but leaves them on the list that its
            // next send submits. If hfi1 itself cut the batch short, only the next open is a
            // violation.
            if unrung != 0 && !channel.cut_short {
                state.violation(&self.stats, Violation::NetdevUnrung, "closed in a batch");
            }
        }
        Some(queues)
    }

    /// Requests an interrupt for the net device, if the channel is armed and has completions.
    pub(super) fn signal_netdev(&mut self, id: NetdevId, channel: usize) -> Option<()> {
        let state = self.netdevs.get_mut(id.0)?;
        let channel = state.queues.as_ref()?.channels.get(channel)?;
        let is_due = channel.armed && channel.has_completions();
        if is_due && !core::mem::replace(&mut state.signalled, true) {
            self.signal(Signal::Netdev(id));
        }
        Some(())
    }

    pub(in crate::hca) fn interrupt_netdev(&mut self, id: NetdevId) -> Option<()> {
        let state = self.netdevs.get_mut(id.0)?;
        state.signalled = false;
        let queues = state.queues.as_mut()?;
        for (index, channel) in queues.channels.iter_mut().enumerate() {
            if channel.armed && channel.has_completions() && self.faults.hold != Hold::Completions {
                channel.armed = false;
                self.stats.count(Counter::Interrupts);
                queues.pollers.schedule(index);
            }
        }
        Some(())
    }

    pub(crate) fn arm_channel(&mut self, id: NetdevId, index: usize) -> Option<()> {
        let queues = self.netdev(id).ok()?.queues.as_mut()?;
        queues.channels.get_mut(index)?.armed = true;
        self.signal_netdev(id, index)
    }

    /// Restarts the sends and interrupts that the `hold` fault has kept back.
    pub(in crate::hca) fn resume_netdevs(&mut self) {
        for id in self.netdevs.indices().map(NetdevId) {
            let queues = self.netdev(id).ok().and_then(|state| state.queues.as_ref());
            for channel in 0..queues.map_or(0, |queues| queues.channels.len()) {
                self.signal_netdev(id, channel);
            }
            self.schedule_netdev(id);
        }
    }

    /// Moves a channel's completed sends, and at most `budget` received packets, to the front of
    /// `out`. Returns whether another call would find more.
    pub(crate) fn take_batch(
        &mut self,
        id: NetdevId,
        index: usize,
        budget: usize,
        out: &mut PollBatch,
    ) -> Option<bool> {
        let state = self.netdevs.get_mut(id.0)?;
        let queues = state.queues.as_mut()?;
        let channel = queues.channels.get_mut(index)?;
        if self.faults.hold == Hold::Completions {
            return Some(false);
        }
        let count = channel.received.len().min(budget);
        for slot in out.received.iter_mut().take(count) {
            *slot = channel.received.pop();
        }
        let completed = channel.done.min(BATCH_SIZE);
        for slot in out.sent.iter_mut().take(completed) {
            *slot = Some(channel.sends.pop()?.skb);
            (channel.done, channel.rung) = (channel.done - 1, channel.rung - 1);
        }
        if let Some(queue) = channel.queue.filter(|_| completed > 0) {
            if channel.is_below_half(state.device) && core::mem::take(&mut channel.filled) {
                queue.wake();
            }
        }
        Some(channel.done > 0 || count > BATCH_SIZE)
    }
}
