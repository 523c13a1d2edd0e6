// SPDX-License-Identifier: GPL-2.0

//! Sending: from the stack to a posted chain, and back from its completion.
//!
//! Whoever holds the transmit lock stages packets, and ends with
//! [`Transmitter::flush`] unless the stack has promised another packet.

use crate::{
    connected::{
        Outboxes,
        Verdict, //
    },
    counters::Counter,
    directory::Directory,
    wire::Wire, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::Full,
        barrier::smp_mb,
        rcu, //
    },
};
use net::{
    napi,
    queue::Transmitting,
    skb::Fifo,
    SkBuff, //
};
use proto::{
    address::{
        LinkAddress,
        Pkey, //
    },
    frame::{
        self,
        Unsendable, //
    },
    mtu,
    port::Facts,
};
use rdma::qp::{
    Destination,
    Interrupt,
    Reaped,
    Reaper,
    Sender, //
};
use support::loan::Loan;

/// The longest chain. The adapter should not idle while a longer one is built.
pub(crate) const LONGEST_CHAIN: usize = 64;

/// The room that a stopped queue waits for, so that it wakes to a batch.
const WAKE_ROOM: usize = 32;

/// What every datagram of a session is sent with.
#[derive(Clone, Copy)]
pub(crate) struct Keys {
    pub(crate) pkey: Pkey,
    pub(crate) qkey: u32,
}

/// A packet that is too big for its route, and the MTU of that route.
struct Oversize(SkBuff, u32);

impl Oversize {
    #[cold]
    fn new(wire: &Wire, skb: SkBuff, max_message: u32) -> Self {
        wire.counters.count(Counter::TxDropOversize);
        Self(skb, mtu::for_datagram(max_message))
    }
}

/// The bytes of a packet from the stack that travel.
#[inline]
pub(crate) fn message_len(skb: &SkBuff) -> u32 {
    skb.size().saturating_sub(LinkAddress::LEN as u32)
}

/// Adds a packet to the next chain of a ring that has room.
#[inline]
pub(crate) fn stage(wire: &Wire, sender: &mut Sender, skb: SkBuff, to: Option<&Destination<'_>>) {
    if sender.stage(skb, LinkAddress::LEN, to).is_err() {
        wire.counters.count(Counter::TxDropDma);
    }
}

/// Posts what is staged. What the adapter refuses is freed.
#[inline]
pub(crate) fn post(wire: &Wire, sender: &mut Sender) -> Result {
    if sender.staged() == 0 {
        return Ok(());
    }
    let mut post = || sender.enter().map(|permit| permit.post());
    let result = match post() {
        Ok(Ok(())) => return Ok(()),
        // Part of the chain may be posted, unsignalled. If the rest follows, all is well.
        Ok(Err(_)) => post().unwrap_or(Ok(())),
        Err(_shut) => Ok(()),
    };
    wire.counters
        .add(Counter::TxFlushed, sender.discard_staged());
    result.inspect_err(|error| {
        wire.counters.count(Counter::TxErrors);
        wire.warn(format_args!("the adapter refused a send: {error:?}"));
    })
}

/// The state under the transmit lock.
#[derive(Default)]
pub(crate) struct Transmitter {
    /// There while the queues are running.
    pub(crate) sender: Option<Sender>,
    /// These two are there during a session.
    pub(crate) keys: Option<Keys>,
    pub(crate) outboxes: Option<Outboxes>,
    /// Held packets that now have a route, and wait for room. The stack's queue
    /// stays stopped meanwhile, which keeps the order and bounds this.
    backlog: Fifo,
}

impl Transmitter {
    #[inline]
    fn room(&self) -> usize {
        self.sender.as_ref().map_or(0, Sender::room)
    }

    /// Stages `skb`, holds it for its route, or drops it.
    #[inline]
    fn submit(&mut self, wire: &Wire, mut skb: SkBuff) -> Option<Oversize> {
        let dropped = |cause| {
            wire.counters.count(cause);
            None
        };
        let (Some(sender), Some(keys)) = (&mut self.sender, self.keys) else {
            return dropped(Counter::TxDropDown);
        };
        let to = match skb
            .first_bytes()
            .map(|it| frame::destination(it, keys.pkey))
        {
            Some(Ok(to)) => to,
            Some(Err(Unsendable::Protocol)) => return dropped(Counter::TxDropProtocol),
            Some(Err(Unsendable::Destination)) => return dropped(Counter::TxDropDestination),
            None => return dropped(Counter::TxDropShort),
        };
        let directory: &Directory = match to.gid.is_multicast() {
            true => &wire.groups,
            false => &wire.paths,
        };
        let readers = rcu::read_lock();
        let Some(route) = directory.route(&to.gid, &readers) else {
            return directory.hold(to.gid, skb).map_or_else(dropped, |()| None);
        };
        let may_connect = wire.is_connected_mode() && !to.gid.is_multicast();
        if let Some(outboxes) = self
            .outboxes
            .as_mut()
            .filter(|_| may_connect && frame::suits_connection(skb.linear()))
        {
            skb = match outboxes.submit(wire, to, route.lid, skb) {
                Verdict::Taken => return None,
                Verdict::Oversize(skb, most) => return Some(Oversize::new(wire, skb, most)),
                Verdict::Datagram(skb) => skb,
            };
        }
        if message_len(&skb) > route.max_datagram {
            return Some(Oversize::new(wire, skb, route.max_datagram));
        }
        let destination = Destination {
            handle: &route.handle,
            qpn: to.qpn.get(),
            qkey: keys.qkey,
        };
        stage(wire, sender, skb, Some(&destination));
        None
    }

    /// Posts what is staged, or frees it.
    #[inline]
    fn flush(&mut self, wire: &Wire) {
        if let Some(outboxes) = &mut self.outboxes {
            outboxes.flush(wire);
        }
        let Some(sender) = &mut self.sender else {
            return;
        };
        // `EINVAL` is about the packet, and any user could send another such.
        if post(wire, sender).is_err_and(|error| error != EINVAL || sender.has_stranded()) {
            wire.raise(Facts::QUEUE_FAULT);
        }
    }

    /// Stops or wakes the stack's queue, as the room in the ring demands.
    #[inline]
    fn pace(&mut self, wire: &Wire) {
        loop {
            while !self.backlog.is_empty() && self.room() != 0 {
                if let Some(skb) = self.backlog.pop() {
                    // It has let go of its socket, so there is nobody to bounce it to.
                    self.submit(wire, skb);
                }
            }
            self.flush(wire);
            if self.backlog.is_empty() && self.room() >= WAKE_ROOM {
                return wire.queue.wake();
            }
            wire.queue.stop();
            // Pairs with the barrier in `Completer::poll`: either that sees the
            // queue stopped, or this sees the room that it made.
            smp_mb(Full);
            if self.room() < WAKE_ROOM {
                return;
            }
        }
    }

    /// Sends packets that were held for a route, ahead of any from the stack.
    pub(crate) fn release(&mut self, wire: &Wire, held: Fifo) {
        if !held.is_empty() {
            self.backlog.append(held);
            self.pace(wire);
        }
    }

    /// Takes over the sender of queues that have started.
    pub(crate) fn start(&mut self, wire: &Wire, sender: Sender) {
        self.sender = Some(sender);
        self.pace(wire);
    }

    /// Stops the stack's queue, and gives up the sender. Nothing is left staged.
    pub(crate) fn stop(&mut self, wire: &Wire) -> Option<Sender> {
        wire.queue.stop();
        let mut sender = self.sender.take()?;
        wire.counters
            .add(Counter::TxFlushed, sender.discard_staged());
        Some(sender)
    }

    /// Ends a session. Returns the packets that will now never be sent.
    pub(crate) fn leave(&mut self) -> Fifo {
        self.keys = None;
        core::mem::take(&mut self.backlog)
    }
}

/// Takes a packet from the stack.
#[inline]
pub(crate) fn transmit(wire: &Wire, skb: SkBuff, context: &mut Transmitting) {
    let more_to_come = context.more_to_come();
    let Some(transmitter) = wire.queue.state(context) else {
        return wire.counters.count(Counter::TxDropDown);
    };
    let oversize = transmitter.submit(wire, skb);
    let staged = transmitter.sender.as_ref().map_or(0, Sender::staged);
    if transmitter.room() == 0 {
        transmitter.pace(wire);
    } else if !more_to_come || staged >= LONGEST_CHAIN {
        transmitter.flush(wire);
    }
    if let Some(Oversize(skb, mtu)) = oversize {
        skb.bounce(context, mtu);
    }
}

/// Counts sends that have ended.
#[inline]
pub(crate) fn account(wire: &Wire, reaped: &Reaped) {
    wire.counters.add(Counter::TxPackets, reaped.packets);
    wire.counters.add(Counter::TxBytes, reaped.bytes);
    wire.counters.add(Counter::TxErrors, reaped.errors);
    wire.counters.add(Counter::TxFlushed, reaped.flushed);
}

/// The poller of send completions.
pub(crate) struct Completer {
    pub(crate) reaper: Reaper,
    pub(crate) wire: Loan<Wire>,
}

impl napi::Poller for Completer {
    type Interrupt = Interrupt;

    fn poll(&mut self, context: &napi::Context) -> usize {
        let wire = &*self.wire;
        let mut reaped = Reaped::default();
        let more = self.reaper.reap(context, &mut reaped);
        account(wire, &reaped);
        if reaped.errors != 0 || reaped.flushed != 0 {
            // The queue pair is in SQE or ERR, and stays there unless it is moved.
            wire.raise(Facts::QUEUE_FAULT);
        }
        // Pairs with the barrier in `Transmitter::pace`.
        smp_mb(Full);
        if wire.queue.is_stopped() {
            wire.queue.with_state_in(context, |it| it.pace(wire));
        }
        if more {
            context.budget()
        } else {
            0
        }
    }
}
