// SPDX-License-Identifier: GPL-2.0

//! The rings of an open net device, their interrupt, and what NAPI takes from them.

use super::NetdevId;
use crate::{
    collections::Fifo,
    enhanced::Link,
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
        Pollers,
        Role,
        Settings,
        TxQueue, //
    },
    stats::{
        Counter,
        Violation, //
    }, //
};
use kernel::prelude::*;

/// Packets of each direction that NAPI takes for one hold of the subnet's lock.
const HARVEST: usize = 16;

pub(super) struct Posted {
    pub(super) skb: Outgoing,
    /// A copy: the client may destroy its handle as soon as `send` returns.
    pub(super) address: AhAttr,
    pub(super) qpn: u32,
    pub(super) qkey: u32,
    /// What it counts for against the byte queue limit.
    pub(super) bytes: u32,
}

/// A send ring and a receive ring, with one interrupt.
pub(super) struct Channel {
    /// From the front: `done` that have left, more up to `rung` that the adapter knows of, and
    /// those that wait for the doorbell.
    pub(super) sends: Fifo<Posted>,
    pub(super) done: usize,
    pub(super) rung: usize,
    /// `None` if the channel only receives.
    pub(super) queue: Option<TxQueue>,
    /// The ring has filled, and so stopped the queue.
    pub(super) filled: bool,
    /// The latest send did that, and so kept the rest of its batch from coming.
    pub(super) cut_short: bool,
    pub(super) received: Fifo<Incoming>,
    armed: bool,
}

impl Channel {
    fn has_completions(&self) -> bool {
        self.done > 0 || self.received.len() > 0
    }

    /// How many sends stop the queue. hfi1 follows the device's `txqueuelen`.
    pub(super) fn limit(&self, role: Role, device: Netdev) -> usize {
        match role {
            Role::Hfi1 => device.tx_queue_len().min(self.sends.capacity() - 1),
            _ => self.sends.capacity(),
        }
    }
}

/// Dropping it frees the packets that are left.
pub(crate) struct Queues {
    pub(super) channels: KVec<Channel>,
    /// How many of the channels receive.
    pub(super) receivers: usize,
    /// The channel that has sent last.
    pub(super) turn: usize,
    /// They are about to go, and complete nothing more.
    retired: bool,
    pollers: Pollers<Link>,
}

impl Queues {
    /// Sleeps.
    pub(crate) fn new(link: &Link, senders: usize, settings: &Settings) -> Result<Self> {
        let receivers = settings.channels;
        let mut channels = KVec::new();
        for index in 0..senders.max(receivers) {
            let depth = |users, depth| if index < users { depth } else { 0 };
            let channel = Channel {
                sends: Fifo::new(depth(senders, settings.tx_ring))?,
                done: 0,
                rung: 0,
                queue: link.device.tx_queue(index).filter(|_| index < senders),
                filled: false,
                cut_short: false,
                received: Fifo::new(depth(receivers, settings.rx_ring))?,
                armed: true,
            };
            channels.push(channel, GFP_KERNEL)?;
        }
        Ok(Self {
            pollers: Pollers::new(channels.len(), link)?,
            channels,
            receivers,
            turn: 0,
            retired: false,
        })
    }

    pub(crate) fn start(&mut self, lock: &InstanceLock, role: Role) {
        if role != Role::Hfi1 {
            let queues = self.channels.iter().filter_map(|channel| channel.queue);
            queues.for_each(TxQueue::reset_byte_counts);
        }
        self.pollers.start(lock, role != Role::Hfi1);
    }

    pub(crate) fn stop(self, lock: &InstanceLock) {
        self.pollers.stop(lock);
    }

    pub(super) fn outstanding(&self) -> usize {
        let channels = self.channels.iter();
        channels.map(|channel| channel.sends.len()).sum()
    }
}

/// What NAPI deals with once the subnet's lock is released.
#[derive(Default)]
pub(crate) struct Harvest {
    pub(crate) sent: [Option<Outgoing>; HARVEST],
    pub(crate) received: [Option<Incoming>; HARVEST],
    pub(crate) stamps_sends: bool,
}

impl Hca {
    /// Takes the queues out of `queues`, unless it fails.
    pub(crate) fn give_queues(&mut self, id: NetdevId, queues: &mut Option<Queues>) -> Result {
        core::mem::swap(&mut self.netdev(id)?.queues, queues);
        Ok(())
    }

    pub(crate) fn retire_queues(&mut self, id: NetdevId) -> Result {
        self.netdev(id)?.queues.as_mut().ok_or(EINVAL)?.retired = true;
        Ok(())
    }

    /// Neither the adapter nor NAPI uses the rings after this.
    pub(crate) fn take_queues(&mut self, id: NetdevId) -> Option<Queues> {
        let state = self.netdevs.get_mut(id.0)?;
        let queues = state.queues.take()?;
        for channel in &queues.channels {
            let unrung = (channel.sends.len() - channel.rung) as u64;
            self.stats.add(Counter::LiveUnrung, unrung.wrapping_neg());
            // hfi1 frees them, but leaves them on the list that its next send submits. No
            // client can help that if hfi1 itself has stopped the batch.
            if unrung != 0 && state.role == Role::Hfi1 && !channel.cut_short {
                state.violation(&self.stats, Violation::NetdevUnrung, "closed in a batch");
            }
        }
        Some(queues)
    }

    /// Has the net device interrupted, if an armed channel has something to show.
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
        let queues = state.queues.as_mut().filter(|queues| !queues.retired)?;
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

    /// Takes up the work that a hold has kept back.
    pub(in crate::hca) fn resume_netdevs(&mut self) {
        for id in self.netdevs.indices().map(NetdevId) {
            let queues = self.netdev(id).ok().and_then(|state| state.queues.as_ref());
            for channel in 0..queues.map_or(0, |queues| queues.channels.len()) {
                self.signal_netdev(id, channel);
            }
            self.schedule_netdev(id);
        }
    }

    /// Fills `out` from the front, with at most `budget` received packets. Returns whether more
    /// could be had at once.
    pub(crate) fn harvest(
        &mut self,
        id: NetdevId,
        index: usize,
        budget: usize,
        out: &mut Harvest,
    ) -> Option<bool> {
        let state = self.netdevs.get_mut(id.0)?;
        let queues = state.queues.as_mut().filter(|queues| !queues.retired)?;
        let channel = queues.channels.get_mut(index)?;
        if self.faults.hold == Hold::Completions {
            return Some(false);
        }
        let count = channel.received.len().min(budget);
        for slot in out.received.iter_mut().take(count) {
            *slot = channel.received.pop();
        }
        out.stamps_sends = state.settings.stamping.tx;

        let (mut packets, mut bytes) = (0, 0);
        for slot in out.sent.iter_mut().take(channel.done) {
            let posted = channel.sends.pop()?;
            (channel.done, channel.rung) = (channel.done - 1, channel.rung - 1);
            (packets, bytes) = (packets + 1, bytes + posted.bytes);
            *slot = Some(posted.skb);
        }
        if let Some(queue) = channel.queue.filter(|_| packets > 0) {
            if state.role != Role::Hfi1 {
                queue.completed(packets, bytes);
                // mlx5 wakes the queue whoever has stopped it.
                queue.wake();
            } else if channel.sends.len() <= channel.limit(state.role, state.device) / 2
                && core::mem::take(&mut channel.filled)
            {
                queue.wake();
            }
        }
        Some(channel.done > 0 || count > HARVEST)
    }
}
