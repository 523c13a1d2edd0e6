// SPDX-License-Identifier: GPL-2.0

//! Sending in enhanced mode, where the adapter's driver, the provider, owns the queues.

use crate::{
    counters::Counter,
    directory::Refused,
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
        Gid,
        LinkAddress,
        Pkey, //
    },
    frame::{
        self,
        EtherType, //
    },
    mtu,
};
use rdma::{
    netdev::{
        Passage,
        Provider,
        Queue, //
    },
    AddressHandle, //
};
use support::{
    lock::BhLock,
    new_bh_lock,
    work::Waker,
    Padded, //
};

/// Where a queue's latest packet went. Most follow one with the same link header.
struct Way {
    header: [u64; 3],
    /// That of the directory.
    version: u32,
    to: LinkAddress,
    is_ipv4: bool,
    handle: AddressHandle,
    /// With the stack's header.
    max_frame: u32,
}

#[pin_data]
pub(crate) struct Enhanced {
    pub(crate) provider: Provider,
    queues: KVVec<Padded<Queue<Option<Way>>>>,
    #[pin]
    oversize: BhLock<offload::Oversize>,
    /// Brings [`bounce_all`](Self::bounce_all).
    pub(crate) bouncer: Waker,
}

/// In words, which are compared without a call.
#[inline]
fn link_header(skb: &SkBuff) -> Option<[u64; 3]> {
    let bytes: &[u8; frame::STACK_HEADER_LEN] = skb.linear().first_chunk()?;
    Some(zerocopy::transmute!(*bytes))
}

impl Way {
    #[inline]
    fn suits(&self, wire: &Wire, skb: &SkBuff) -> bool {
        let differs = |[a, b, c]: [u64; 3]| {
            (a ^ self.header[0]) | (b ^ self.header[1]) | (c ^ self.header[2])
        };
        link_header(skb).map(differs) == Some(0)
            && wire.directory(&self.to.gid).has_version(self.version)
    }

    #[inline]
    fn is_all_it_needs(&self, wire: &Wire, skb: &SkBuff) -> bool {
        self.suits(wire, skb)
            && (self.is_ipv4 || !frame::resolves_address(skb.linear()))
            && skb.fits(self.max_frame)
    }

    #[inline(always)]
    fn send(&self, wire: &Wire, passage: Passage<'_>, skb: SkBuff) {
        if let Err(skb) = passage.send(skb, LinkAddress::LEN, &self.handle, self.to.qpn.get()) {
            wire.discard(skb, Counter::TxDropDown);
        }
    }
}

/// Who asks for a route.
#[derive(Clone, Copy)]
enum Sender {
    /// The stack, on this transmit queue, to which the route has to be open.
    Stack(usize),
    /// The resolver, with a packet that has waited.
    Resolver,
}

/// Finds the way of `skb`, or holds or drops that.
fn find_way(
    wire: &Wire,
    pkey: Pkey,
    sender: Sender,
    mut skb: SkBuff,
    way: &mut Option<Way>,
) -> Option<SkBuff> {
    let to = match crate::send::destination(&mut skb, pkey) {
        Ok(to) => to,
        Err(cause) => {
            wire.discard(skb, cause);
            return None;
        }
    };
    let (directory, readers) = (wire.directory(&to.gid), rcu::read_lock());
    let version = directory.version();
    let found = match sender {
        Sender::Stack(queue) => match directory.route(&to.gid, queue, &readers) {
            Some(route) => Ok((skb, route)),
            None => directory.hold_unless_routed(to.gid, queue, skb, &readers),
        },
        Sender::Resolver => match directory.route_of_held(&to.gid, &readers) {
            Some(route) => Ok((skb, route)),
            None => Err(Some((skb, Counter::TxDropUnresolved))),
        },
    };
    let discard = |refused: Option<Refused>| refused.map(|(skb, cause)| wire.discard(skb, cause));
    let (skb, route) = found.map_err(discard).ok()?;
    *way = Some(Way {
        header: link_header(&skb)?,
        version,
        to,
        is_ipv4: frame::protocol(skb.linear().first_chunk()?) == EtherType::IPV4,
        handle: route.handle.clone(),
        max_frame: route.max_datagram + LinkAddress::LEN as u32,
    });
    Some(skb)
}

impl Enhanced {
    pub(crate) fn new(provider: Provider, bouncer: Waker) -> Result<Pin<KBox<Self>>> {
        let device = provider.lower().device();
        let mut queues = KVVec::with_capacity(device.max_queues(), GFP_KERNEL)?;
        for index in 0..device.max_queues() as u32 {
            queues.push_within_capacity(Padded(provider.queue(index, None)?))?;
        }
        let this = pin_init!(Self {
            provider,
            queues,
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
        pkey: impl FnOnce() -> Pkey,
        skb: SkBuff,
        context: &mut Transmitting,
    ) {
        let index = context.queue();
        let queue = self.queues.get(index);
        let Some((latest, passage)) = queue.and_then(|it| it.passage(context)) else {
            return wire.discard(skb, Counter::TxDropDown);
        };
        match latest {
            Some(way) if way.is_all_it_needs(wire, &skb) => way.send(wire, passage, skb),
            _ => {
                let skb = self.prepare(wire, pkey(), Sender::Stack(index), skb, latest);
                if let (Some(skb), Some(way)) = (skb, latest) {
                    way.send(wire, passage, skb);
                }
            }
        }
    }

    /// Makes `latest` the way of `skb`, or holds or drops that.
    #[cold]
    #[inline(never)]
    fn prepare(
        &self,
        wire: &Wire,
        pkey: Pkey,
        sender: Sender,
        mut skb: SkBuff,
        latest: &mut Option<Way>,
    ) -> Option<SkBuff> {
        if !latest.as_ref().is_some_and(|way| way.suits(wire, &skb)) {
            skb = find_way(wire, pkey, sender, skb, latest)?;
        }
        let way = latest.as_ref()?;
        if !skb.fits(way.max_frame) {
            self.bounce(wire, skb, way.max_frame);
            return None;
        }
        if frame::resolves_address(skb.linear()) && !way.to.gid.is_multicast() {
            wire.paths.note_address_resolution(&way.to.gid);
        }
        Some(skb)
    }

    /// Sends the packets that waited for a new route ahead of any later ones, and opens it.
    /// Sleeps.
    pub(crate) fn open_route(&self, wire: &Wire, gid: &Gid) {
        let directory = wire.directory(gid);
        // A packet for a port does not depend on the partition.
        let pkey = gid.partition().unwrap_or(Pkey::DEFAULT);
        let mut unsent = Fifo::default();

        // Held packets no longer count against their socket, so the stack may have moved a
        // flow between queues, which keep no order among themselves. All of them take one
        // queue: that of the latest, where its flow is likely to go on.
        let (mut waited, mut held, mut latest) = (directory.take_held(gid), Fifo::default(), None);
        while let Some(skb) = waited.pop() {
            latest = self.queues.get(skb.queue());
            held.push(skb);
        }
        match latest {
            Some(queue) => queue.ahead_of_the_stack(|context| {
                unsent.append(self.send_held(wire, pkey, held, context));
            }),
            None => unsent.append(held),
        }

        // More may have come meanwhile. The route opens to each queue under its transmit
        // lock, so this ends however fast they come.
        let in_use = self.queues.iter().take(wire.device.queues_in_use());
        for (index, queue) in in_use.enumerate() {
            queue.ahead_of_the_stack(|context| {
                let held = directory.open_route(gid, index);
                unsent.append(self.send_held(wire, pkey, held, context));
            });
        }

        // Packets whose queue is full, or no longer in use, wait in the stack for another turn.
        unsent.append(directory.open_route_to_all(gid));
        while let Some(skb) = unsent.pop() {
            wire.device.requeue(skb);
        }
    }

    /// Returns the packets that the queue has no room for. The queue does not learn the
    /// route, or the stack's next packet could take that before it is open.
    fn send_held(
        &self,
        wire: &Wire,
        pkey: Pkey,
        mut held: Fifo,
        context: &mut Transmitting,
    ) -> Fifo {
        let mut way = None;
        while !held.is_empty() && context.may_send() {
            let queue = self.queues.get(context.queue());
            let Some((_, passage)) = queue.and_then(|it| it.passage(context)) else {
                break;
            };
            let skb = held.pop();
            let skb = skb.and_then(|skb| self.prepare(wire, pkey, Sender::Resolver, skb, &mut way));
            if let (Some(skb), Some(way)) = (skb, &way) {
                way.send(wire, passage, skb);
            }
        }
        held
    }

    /// Lets go of the address handles, once the routes are gone.
    pub(crate) fn forget_ways(&self) {
        for queue in self.queues.iter() {
            queue.with_state(Option::take);
        }
    }

    #[cold]
    fn bounce(&self, wire: &Wire, skb: SkBuff, max_frame: u32) {
        let max_datagram = max_frame - LinkAddress::LEN as u32;
        wire.counters.count(Counter::TxDropOversize);
        (self.oversize.lock()).add(skb, mtu::for_datagram(max_datagram));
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

/// Whether [`Enhanced::transmit`] will find a route that takes the packet, whose
/// frames are at most `len` long.
pub(crate) fn will_pass(wire: &Wire, pkey: Pkey, linear: &[u8], len: usize) -> bool {
    let Some(Ok(to)) = linear.first_chunk().map(|it| frame::destination(it, pkey)) else {
        return false;
    };
    // A route that is open to the last queue is open to all.
    let last = wire.device.max_queues() - 1;
    (wire
        .directory(&to.gid)
        .route(&to.gid, last, &rcu::read_lock()))
    .is_some_and(|route| len <= route.max_datagram as usize + LinkAddress::LEN)
}
