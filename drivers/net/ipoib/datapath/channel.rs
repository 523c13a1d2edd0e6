// SPDX-License-Identifier: GPL-2.0

//! Channels. Each has one of the stack's transmit queues, a UD QP and a NAPI instance.
//!
//! Datagrams arrive only on the first channel. Connections are spread over all for receiving, and
//! over the first four for sending. In enhanced mode, channels serve nothing but connections.

use super::{
    enhanced,
    tx::{
        TransmitQueue,
        Transmitter, //
    },
};
use crate::{
    base::clock,
    dev_state::DevState,
    rc::{
        rx::RcReceivers,
        tx::{
            OutboxLock,
            Outboxes, //
        },
    },
};
use kernel::prelude::*;
use net::{
    queue::TxQueue,
    skb::Fifo, //
};
use proto::{
    address::Gid,
    limits,
    port::EventSet, //
};
use rdma::ipoib::netdev::Provider;
use support::{
    loan::{
        Lender,
        Loan, //
    },
    lock::BhLock,
    new_bh_lock,
    Padded, //
};

/// A channel's transmit queue and RC receivers, each under its own lock. No two channels share a
/// cache line.
#[pin_data]
pub(crate) struct Channel {
    pub(crate) index: usize,
    pub(crate) queue: Padded<TransmitQueue>,
    /// The connections that this channel receives from, while the interface is in the subnet.
    #[pin]
    pub(crate) connections: BhLock<Option<RcReceivers>>,
}

impl Channel {
    #[inline(never)]
    fn new(
        device: &net::Device,
        index: usize,
        is_basic: bool,
        outboxes: &[Lender<OutboxLock>],
    ) -> Result<Pin<KBox<Self>>> {
        let outboxes = outboxes.get(index % limits::SENDING_CHANNELS);
        let transmitter = Transmitter::new(index, is_basic, Lender::lend(outboxes.ok_or(EINVAL)?));
        let this = try_pin_init!(Self {
            queue: Padded(TxQueue::new(device, index as u32, transmitter)?),
            connections <- new_bh_lock!(None, "Channel::connections"),
            index,
        });
        KBox::pin_init(this, GFP_KERNEL)
    }
}

/// An interface's channels, and in enhanced mode its provider.
pub(crate) struct Channels {
    /// The adapter's driver, if that owns the queues. The channels then send no datagrams.
    pub(crate) provider: Option<Provider>,
    first: Pin<KBox<Channel>>,
    others: KVec<Pin<KBox<Channel>>>,
    /// The outboxes of each sending channel. They are dropped after the channels' loans of them.
    pub(crate) outboxes: KVec<Lender<OutboxLock>>,
    pub(crate) dev: Loan<DevState>,
}

impl Channels {
    pub(crate) fn new(dev: Loan<DevState>, provider: Option<Provider>) -> Result<Lender<Self>> {
        let mut outboxes = KVec::new();
        for _ in 0..dev.max_channels().min(limits::SENDING_CHANNELS) {
            let lock = Lender::pin_init(new_bh_lock!(None, "Channels::outboxes"))?;
            outboxes.push(lock, GFP_KERNEL)?;
        }
        let make = |index| Channel::new(&dev.netdev, index, provider.is_none(), &outboxes);
        let (first, mut others) = (make(0)?, KVec::new());
        for index in 1..dev.max_channels() {
            others.push(make(index)?, GFP_KERNEL)?;
        }
        Lender::new(Self {
            provider,
            first,
            others,
            outboxes,
            dev,
        })
    }

    /// The channel of transmit queue `index`.
    #[inline]
    pub(crate) fn get(&self, index: usize) -> &Channel {
        let other = self.others.get(index.wrapping_sub(1));
        other.unwrap_or(&self.first)
    }

    /// All channels, in use or not.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Channel> {
        (0..=self.others.len()).map(|index| self.get(index))
    }

    /// For each transmit queue, under its lock: sends the packets that it has held for `gid`, and
    /// lets it use the new route. So no held packet is overtaken. Returns `false` if a provider's
    /// queue is full, so that this has to be called again.
    pub(crate) fn release_held(&self, gid: &Gid) -> bool {
        let (dev, cache) = (&*self.dev, self.dev.route_cache(gid));
        if let Some(provider) = &self.provider {
            return enhanced::open_route(self, provider, gid);
        }
        for Channel { index, queue, .. } in self.iter().skip(cache.first_closed_queue(gid)) {
            queue.with_state(|transmitter| {
                cache.open_route(gid, *index);
                transmitter.send_held(dev, queue, cache.take_held(gid, *index));
            });
        }
        true
    }

    /// Runs `f` on the outboxes that transmit queue `index` sends through, if the interface can have
    /// connections now.
    #[inline]
    pub(crate) fn with_outboxes<R>(
        &self,
        index: usize,
        f: impl FnOnce(&mut Outboxes) -> Option<R>,
    ) -> Option<R> {
        let lock = self.outboxes.get(index.checked_rem(self.outboxes.len())?)?;
        (*lock.lock()).as_mut().and_then(f)
    }

    /// Submits the packets that `take` removes from an outbox of `channel` again, ahead of that
    /// channel's later ones. Sleeps.
    pub(crate) fn resubmit(
        &self,
        channel: usize,
        take: impl FnOnce(&mut Outboxes) -> Option<Fifo>,
    ) {
        let take = || self.with_outboxes(channel, take).unwrap_or_default();
        let index = match channel < self.dev.netdev.queues_in_use() {
            true => channel,
            false => 0,
        };
        if let Some(provider) = &self.provider {
            return enhanced::resubmit(self, provider, index, take);
        }
        let queue = &self.get(index).queue;
        queue.with_state(|transmitter| transmitter.send_held(&self.dev, queue, take()));
    }

    /// Ends a provider's stale batches, reports a send that the adapter has kept for too long, and
    /// has spare receive pages freed. A busy receive queue soon refills its pool.
    pub(crate) fn watch_queues(&self) {
        self.provider.iter().for_each(Provider::flush_stale);
        for channel in self.iter().take(self.dev.channels_in_use()) {
            if channel.queue.with_state(|it| it.is_stalled(clock::time())) {
                self.dev.raise(EventSet::QUEUE_FAULT.and(EventSet::STALLED));
            }
        }
        self.first.queue.with_state(|transmitter| {
            if let Some(deferred) = transmitter.call_poller(&self.dev) {
                deferred.trim = true;
            }
        });
    }
}
