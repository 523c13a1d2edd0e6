// SPDX-License-Identifier: GPL-2.0

//! Sending in enhanced mode, where the adapter's driver, the provider, owns the queues.
//!
//! Datagrams go to the provider. In connected mode, packets for a connection go to its outbox.

use super::channel::Channels;
use crate::{
    base::stats::Counter,
    dev_state::DevState,
    qp::send,
    route::Route, //
};
use kernel::{
    sync::rcu,
    time::{
        delay::fsleep,
        Delta, //
    },
};
use net::{
    queue::Transmitting,
    skb::Fifo,
    Features,
    SkBuff, //
};
use proto::{
    address::{
        Gid,
        LinkAddress,
        Pkey, //
    },
    frame, //
};
use rdma::{
    ipoib::netdev::{
        Peer,
        Provider,
        Routes,
        Unsent, //
    },
    AddressHandle,
};

impl Routes for DevState {
    #[inline]
    fn handle<'a>(&'a self, gid: &[u8; 16], readers: &'a rcu::Guard) -> Option<&'a AddressHandle> {
        let gid = Gid(*gid);
        Some(&self.route_cache(&gid).route_of_held(&gid, readers)?.handle)
    }

    fn give_back(&self, skb: SkBuff) {
        self.discard(skb, Counter::TxDropUnresolved);
    }
}

/// Takes a packet from the stack. Gives it back if the provider has stopped the queue.
#[inline(always)]
pub(crate) fn transmit(
    channels: &Channels,
    provider: &Provider,
    pkey: Pkey,
    mut skb: SkBuff,
    context: &mut Transmitting,
) -> Option<SkBuff> {
    let dev = &*channels.dev;
    context.with_rcu(
        #[inline(always)]
        |context, readers| {
            let refused = match send::destination(&mut skb, pkey) {
                Ok(to) => {
                    let cache = dev.route_cache(&to.gid);
                    match cache.route(&to.gid, context.queue(), readers) {
                        Some(route) => {
                            return send_routed(channels, provider, skb, &to, route, context)
                        }
                        None => cache.hold(to.gid, skb).err(),
                    }
                }
                Err(cause) => Some((skb, cause)),
            };
            provider.flush(context, dev);
            if let Some((skb, cause)) = refused {
                dev.discard(skb, cause);
            }
            None
        },
    )
}

/// Sends `skb` along `route`, or drops it. Gives it back if the provider has stopped the queue.
#[inline(always)]
fn send_routed(
    channels: &Channels,
    provider: &Provider,
    mut skb: SkBuff,
    to: &LinkAddress,
    route: &Route,
    context: &mut Transmitting,
) -> Option<SkBuff> {
    let dev = &*channels.dev;
    if send::may_connect(dev, to, &skb) {
        skb = send_on_connection(channels, provider, skb, to, route, context)?;
    }
    if !skb.fits(route.max_datagram.wrapping_add(LinkAddress::LEN as u32)) {
        provider.flush(context, dev);
        dev.refuse_oversize(skb, route.max_datagram);
        return None;
    }
    // The stack's `skb_segment_list()` leaves checksums pending, whatever the device's features.
    if !dev.netdev.has_any(Features::TCP_UDP_CSUM) && skb.finish_checksum().is_err() {
        provider.flush(context, dev);
        dev.discard(skb, Counter::TxDropOffload);
        return None;
    }
    if frame::resolves_address(skb.linear()) && !to.gid.is_multicast() {
        dev.paths.note_address_resolution(&to.gid);
    }
    let peer = Peer {
        gid: &to.gid.0,
        handle: &route.handle,
        qpn: to.qpn.get(),
    };
    match provider.send(context, skb, peer, dev) {
        Ok(()) => None,
        Err(Unsent::Busy(skb)) => Some(skb),
        Err(Unsent::Refused(skb)) => {
            dev.discard(skb, Counter::TxDropDown);
            None
        }
        Err(Unsent::Unsplit(skb)) => {
            dev.discard(skb, Counter::TxDropOffload);
            None
        }
    }
}

/// Passes `skb` to its peer's outbox. Gives it back if it is to go as a datagram.
#[inline(never)]
fn send_on_connection(
    channels: &Channels,
    provider: &Provider,
    skb: SkBuff,
    to: &LinkAddress,
    route: &Route,
    context: &mut Transmitting,
) -> Option<SkBuff> {
    let mut datagram = Some(skb);
    channels.with_outboxes(context.queue(), |outboxes| {
        datagram = outboxes.submit(*to, route.lid, datagram.take()?);
        outboxes.flush();
        Some(())
    });
    if datagram.is_none() {
        provider.flush(context, &*channels.dev);
    }
    datagram
}

/// Sends the unicast packets from `take` on transmit queue `queue`, ahead of its later ones unless
/// it fills up. Sleeps.
pub(crate) fn resubmit(
    channels: &Channels,
    provider: &Provider,
    queue: usize,
    take: impl FnOnce() -> Fifo,
) {
    /// The milliseconds that a full queue is waited for in all.
    const PATIENCE: usize = 100;

    let (mut take, mut packets) = (Some(take), Fifo::default());
    for _ in 0..PATIENCE {
        provider.with_queue(queue, |context| {
            packets.append(take.take().map(|take| take()).unwrap_or_default());
            while let Some(skb) = packets.pop() {
                if let Some(skb) = transmit(channels, provider, Pkey::DEFAULT, skb, context) {
                    return packets.push_front(skb);
                }
            }
        });
        if packets.is_empty() {
            return;
        }
        fsleep(Delta::from_millis(1));
    }
    (channels.dev).discard_all(packets, Counter::TxDropConnectionLimit);
}

/// Sends the packets that are held for a new route ahead of any later ones, and opens the
/// route. Returns `false` if a queue is full, so that this has to be called again. Sleeps.
pub(crate) fn open_route(channels: &Channels, provider: &Provider, gid: &Gid) -> bool {
    let (dev, cache) = (&*channels.dev, channels.dev.route_cache(gid));
    // Most held packets no longer count against their socket, so the stack may have moved a
    // flow between queues, which keep no order among themselves. So all take one queue: that
    // of the latest, where its flow is likely to go on. In connected mode no flow moves.
    let send_all = |context: &mut _| send_held(channels, provider, gid, usize::MAX, context);
    let latest = (cache.queue_of_latest_held(gid)).filter(|_| !dev.is_connected_mode());
    if latest.and_then(|queue| provider.with_queue(queue, send_all)) == Some(false) {
        return false;
    }
    // More packets may have been held meanwhile. The route opens to each queue under its transmit
    // lock, so this loop ends however fast they come.
    (cache.first_closed_queue(gid)..dev.netdev.max_queues()).all(|queue| {
        let open = |context: &mut _| {
            let is_empty = send_held(channels, provider, gid, queue, context);
            is_empty.then(|| cache.open_route(gid, queue))
        };
        provider.with_queue(queue, open).flatten().is_some()
    })
}

/// Sends what the queues up to `last_queue` hold for `gid`. Returns whether all had room.
fn send_held(
    channels: &Channels,
    provider: &Provider,
    gid: &Gid,
    last_queue: usize,
    context: &mut Transmitting,
) -> bool {
    let dev = &*channels.dev;
    let (cache, readers) = (dev.route_cache(gid), rcu::read_lock());
    // A packet for a port does not depend on the partition.
    let pkey = gid.partition().unwrap_or(Pkey::DEFAULT);
    let mut held = cache.take_held(gid, last_queue);
    while let Some(mut skb) = held.pop() {
        let route = cache.route_of_held(gid, &readers);
        let (Ok(to), Some(route)) = (send::destination(&mut skb, pkey), route) else {
            dev.discard(skb, Counter::TxDropUnresolved);
            continue;
        };
        if let Some(skb) = send_routed(channels, provider, skb, &to, route, context) {
            held.push_front(skb);
            cache.restore_held(gid, held);
            return false;
        }
    }
    true
}
