// SPDX-License-Identifier: GPL-2.0

//! Channels. Each has one of the stack's transmit queues, a UD QP and a NAPI instance.
//!
//! Datagrams arrive only on the first channel, and connections send only from it.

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
        tx::Outboxes, //
    },
};
use core::mem;
use kernel::prelude::*;
use net::{
    queue::TxQueue,
    skb::Fifo, //
};
use proto::{
    address::Gid,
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
    fn new(device: &net::Device, index: usize, is_basic: bool) -> Result<Pin<KBox<Self>>> {
        let this = try_pin_init!(Self {
            queue: Padded(TxQueue::new(device, index as u32, Transmitter::new(index, is_basic))?),
            connections <- new_bh_lock!(None, "Channel::connections"),
            index,
        });
        KBox::pin_init(this, GFP_KERNEL)
    }
}

/// An interface's channels, or in enhanced mode its provider.
pub(crate) struct Channels {
    /// The adapter's driver, if that owns the queues. There is then one channel, which never
    /// sends.
    pub(crate) provider: Option<Provider>,
    first: Pin<KBox<Channel>>,
    others: KVec<Pin<KBox<Channel>>>,
    pub(crate) dev: Loan<DevState>,
}

impl Channels {
    pub(crate) fn new(dev: Loan<DevState>, provider: Option<Provider>) -> Result<Lender<Self>> {
        let mut others = KVec::with_capacity(dev.max_channels() - 1, GFP_KERNEL)?;
        for index in 1..dev.max_channels() {
            others.push(Channel::new(&dev.netdev, index, true)?, GFP_KERNEL)?;
        }
        Lender::new(Self {
            first: Channel::new(&dev.netdev, 0, provider.is_none())?,
            provider,
            others,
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
            return enhanced::open_route(dev, provider, gid);
        }
        for Channel { index, queue, .. } in self.iter().skip(cache.first_closed_queue(gid)) {
            queue.with_state(|transmitter| {
                cache.open_route(gid, *index);
                transmitter.send_held(dev, queue, cache.take_held(gid, *index));
            });
        }
        true
    }

    /// Runs `f` under the first transmit lock, if the interface can have connections now.
    pub(crate) fn with_outboxes<R>(&self, f: impl FnOnce(&mut Outboxes) -> Option<R>) -> Option<R> {
        self.first.queue.with_state(|it| f(it.outboxes.as_mut()?))
    }

    pub(crate) fn replace_outboxes(&self, new: Option<Outboxes>) -> Option<Outboxes> {
        (self.first.queue).with_state(|it| mem::replace(&mut it.outboxes, new))
    }

    /// Submits the packets that `take` removes from a connection again, ahead of later ones.
    pub(crate) fn resubmit(&self, take: impl FnOnce(&mut Outboxes) -> Option<Fifo>) {
        self.first.queue.with_state(|transmitter| {
            let packets = transmitter.outboxes.as_mut().and_then(take);
            transmitter.send_held(&self.dev, &self.first.queue, packets.unwrap_or_default());
        });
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
