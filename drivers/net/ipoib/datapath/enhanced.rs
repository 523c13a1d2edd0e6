// SPDX-License-Identifier: GPL-2.0

//! Sending in enhanced mode, where the adapter's driver, the provider, owns the queues.

use crate::{
    base::stats::Counter,
    dev_state::DevState,
    qp::send,
    route::Route, //
};
use kernel::sync::rcu;
use net::{
    queue::Transmitting,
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
use rdma::ipoib::netdev::{
    Provider,
    Unsent, //
};

/// Takes a packet from the stack. Gives it back if the provider has stopped the queue.
#[inline]
pub(crate) fn transmit(
    dev: &DevState,
    provider: &Provider,
    pkey: Pkey,
    mut skb: SkBuff,
    context: &mut Transmitting,
) -> Option<SkBuff> {
    context.with_rcu(|context, readers| {
        let refused = match send::destination(&mut skb, pkey) {
            Ok(to) => {
                let cache = dev.route_cache(&to.gid);
                match cache.route(&to.gid, context.queue(), readers) {
                    Some(route) => return send_routed(dev, provider, skb, &to, route, context),
                    None => cache.hold(to.gid, skb).err(),
                }
            }
            Err(cause) => Some((skb, cause)),
        };
        provider.flush(context);
        if let Some((skb, cause)) = refused {
            dev.discard(skb, cause);
        }
        None
    })
}

/// Sends `skb` along `route`, or drops it. Gives it back if the provider has stopped the queue.
#[inline(always)]
fn send_routed(
    dev: &DevState,
    provider: &Provider,
    skb: SkBuff,
    to: &LinkAddress,
    route: &Route,
    context: &mut Transmitting,
) -> Option<SkBuff> {
    if !skb.fits(route.max_datagram.wrapping_add(LinkAddress::LEN as u32)) {
        provider.flush(context);
        dev.refuse_oversize(skb, route.max_datagram);
        return None;
    }
    if frame::resolves_address(skb.linear()) && !to.gid.is_multicast() {
        dev.paths.note_address_resolution(&to.gid);
    }
    match provider.send(context, skb, &route.handle, to.qpn.get()) {
        Ok(()) => None,
        Err(Unsent::Busy(skb)) => Some(skb),
        Err(Unsent::Refused(skb)) => {
            dev.discard(skb, Counter::TxDropDown);
            None
        }
    }
}

/// Sends the packets that are held for a new route ahead of any later ones, and opens the
/// route. Returns `false` if a queue is full, so that this has to be called again. Sleeps.
pub(crate) fn open_route(dev: &DevState, provider: &Provider, gid: &Gid) -> bool {
    let cache = dev.route_cache(gid);
    // Most held packets no longer count against their socket, so the stack may have moved a
    // flow between queues, which keep no order among themselves. So all take one queue: that
    // of the latest, where its flow is likely to go on.
    let send_all = |context: &mut _| send_held(dev, provider, gid, usize::MAX, context);
    let latest = cache.queue_of_latest_held(gid);
    if latest.and_then(|queue| provider.with_queue(queue, send_all)) == Some(false) {
        return false;
    }
    // More packets may have been held meanwhile. The route opens to each queue under its transmit
    // lock, so this loop ends however fast they come.
    (cache.first_closed_queue(gid)..dev.netdev.max_queues()).all(|queue| {
        let open = |context: &mut _| {
            let is_empty = send_held(dev, provider, gid, queue, context);
            is_empty.then(|| cache.open_route(gid, queue))
        };
        provider.with_queue(queue, open).flatten().is_some()
    })
}

/// Sends what the queues up to `last_queue` hold for `gid`. Returns whether all had room.
fn send_held(
    dev: &DevState,
    provider: &Provider,
    gid: &Gid,
    last_queue: usize,
    context: &mut Transmitting,
) -> bool {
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
        if let Some(skb) = send_routed(dev, provider, skb, &to, route, context) {
            held.push_front(skb);
            cache.restore_held(gid, held);
            return false;
        }
    }
    true
}
