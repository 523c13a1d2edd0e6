// SPDX-License-Identifier: GPL-2.0

//! Sending in enhanced mode, where the adapter's driver, the provider, owns the queues.
//!
//! The provider takes packets only from within the stack's call. So those that have
//! waited for a route go through the stack once more, and later ones can overtake them.

use crate::{
    counters::Counter,
    directory::Route,
    offload,
    wire::Wire, //
};
use kernel::{
    prelude::*,
    sync::rcu, //
};
use net::{
    queue::Transmitting,
    skb::Fifo,
    SkBuff, //
};
use proto::{
    address::{
        LinkAddress,
        Pkey, //
    },
    frame, mtu,
};
use rdma::netdev::Provider;
use support::{
    lock::BhLock,
    new_bh_lock,
    work::Waker, //
};

#[pin_data]
pub(crate) struct Enhanced {
    pub(crate) provider: Provider,
    #[pin]
    oversize: BhLock<offload::Oversize>,
    /// Brings [`bounce_all`](Self::bounce_all).
    pub(crate) bouncer: Waker,
}

impl Enhanced {
    pub(crate) fn new(provider: Provider, bouncer: Waker) -> Result<Pin<KBox<Self>>> {
        let this = pin_init!(Self {
            provider,
            oversize <- new_bh_lock!(offload::Oversize::default(), "Enhanced::oversize"),
            bouncer,
        });
        KBox::pin_init(this, GFP_KERNEL)
    }

    /// Takes a packet from the stack.
    #[inline]
    pub(crate) fn transmit(
        &self,
        wire: &Wire,
        pkey: Pkey,
        mut skb: SkBuff,
        context: &mut Transmitting,
    ) {
        let to = match crate::send::destination(&mut skb, pkey) {
            Ok(to) => to,
            Err(cause) => return wire.discard(skb, cause),
        };
        let (directory, readers) = (wire.directory(&to.gid), rcu::read_lock());
        let found = match directory.route(&to.gid, 0, &readers) {
            Some(route) => Ok((skb, route)),
            None => directory.hold_unless_routed(to.gid, skb, &readers),
        };
        let (skb, route) = match found {
            Ok(found) => found,
            Err(None) => return,
            Err(Some((skb, cause))) => return wire.discard(skb, cause),
        };
        let read = |how| offload::burst(&how, skb.linear(), skb.size() as usize);
        let burst = match skb.segmentation().map(read) {
            Some(None) => return wire.discard(skb, Counter::TxDropOffload),
            burst => burst.flatten(),
        };
        if offload::longest_datagram(&skb, burst.as_ref()) > route.max_datagram {
            return self.bounce(wire, skb, route);
        }
        if frame::resolves_address(skb.linear()) && !to.gid.is_multicast() {
            directory.note_address_resolution(&to.gid);
        }
        let destination = (&route.handle, to.qpn.get());
        if let Err(skb) = (self.provider).send(context, skb, LinkAddress::LEN, destination) {
            wire.discard(skb, Counter::TxDropDown);
        }
    }

    #[cold]
    fn bounce(&self, wire: &Wire, skb: SkBuff, route: &Route) {
        wire.counters.count(Counter::TxDropOversize);
        (self.oversize.lock()).add(skb, mtu::for_datagram(route.max_datagram));
        self.bouncer.wake();
    }

    /// Tells the senders of packets that were too big. That cannot be done while sending.
    pub(crate) fn bounce_all(&self) {
        let packets = core::mem::take(&mut *self.oversize.lock());
        for (skb, mtu) in packets.into_packets() {
            skb.bounce_from_task(mtu);
        }
    }
}

/// Whether [`Enhanced::transmit`] will find a route that takes the packet. `len` is its
/// length, unless it stands for several.
#[inline]
pub(crate) fn will_pass(wire: &Wire, pkey: Pkey, linear: &[u8], len: Option<usize>) -> bool {
    let Some(Ok(to)) = linear.first_chunk().map(|it| frame::destination(it, pkey)) else {
        return false;
    };
    let len = len.unwrap_or_else(|| wire.device.mtu() as usize + frame::STACK_HEADER_LEN);
    (wire.directory(&to.gid).route(&to.gid, 0, &rcu::read_lock()))
        .is_some_and(|route| len <= route.max_datagram as usize + LinkAddress::LEN)
}

/// Sends packets that were held for a route. Sleeps.
pub(crate) fn release(wire: &Wire, mut held: Fifo) {
    while let Some(skb) = held.pop() {
        wire.device.requeue(skb);
    }
}
