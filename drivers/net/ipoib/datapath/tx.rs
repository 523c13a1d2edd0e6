// SPDX-License-Identifier: GPL-2.0

//! Sending in basic mode: from the stack to a posted chain of work requests, and its completion.
//!
//! Whoever holds a transmit lock stages packets, and ends with [`Transmitter::flush`] unless the
//! stack has promised another packet (`xmit_more`).

use crate::{
    base::stats::{
        Counter,
        Meter, //
    },
    dev_state::DevState,
    qp::{
        offload,
        send, //
    },
    rc::tx::{
        OutboxLock,
        Outboxes, //
    },
};
use core::mem;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Full,
            Relaxed, //
        },
        barrier::smp_mb,
        rcu, //
    },
};
use net::{
    napi::{
        self,
        Handle, //
    },
    queue::{
        Transmitting,
        TxQueue, //
    },
    skb::Fifo,
    SkBuff, //
};
use proto::{
    address::Pkey,
    port::EventSet,
    time::Time,
    timeouts::{
        StallWatch,
        SEND_WAIT, //
    },
};
use rdma::qp::{
    Destination,
    Reaped,
    Reaper,
    Sender, //
};
use support::loan::Loan;

/// The free send queue entries that a stopped queue waits for, so that it wakes to a batch.
const WAKE_ROOM: usize = 32;

/// The keys that every datagram is sent with.
#[derive(Clone, Copy)]
pub(crate) struct Keys {
    pub(crate) pkey: Pkey,
    pub(crate) qkey: u32,
}

/// Work that only NAPI can do, recorded under the transmit lock.
#[derive(Default)]
pub(crate) struct DeferredWork {
    /// Bytes that BQL has counted as sent, but that the adapter has refused.
    pub(crate) unsent: u32,
    /// Whether spare receive pages are to be freed.
    pub(crate) trim: bool,
}

/// A channel's transmit queue, whose lock protects its [`Transmitter`].
pub(crate) type TransmitQueue = TxQueue<Transmitter>;

/// The state under a channel's transmit lock.
pub(crate) struct Transmitter {
    channel: usize,
    /// Whether the stack's queue is ours to stop and wake. It is not in enhanced mode, where a
    /// provider that could not be closed carries on through the reset of our QP.
    drives_queue: bool,
    /// The UD QP's sender and the channel's NAPI instance, while the channel runs.
    running: Option<(Sender, Handle)>,
    /// The keys, while the interface is in the subnet.
    pub(crate) keys: Option<Keys>,
    /// The outboxes that this channel sends through in connected mode.
    outboxes: Loan<OutboxLock>,
    /// Whether one of those may have packets staged.
    has_staged_messages: bool,
    /// Packets that have a route, and wait for room in the send queue. The stack's queue stays
    /// stopped meanwhile, which keeps the order and bounds the backlog.
    backlog: Fifo,
    /// The send queue entries that the first packet of the backlog needs.
    needed: usize,
    stall: StallWatch,
    pub(crate) deferred: DeferredWork,
}

impl Transmitter {
    pub(crate) fn new(channel: usize, drives_queue: bool, outboxes: Loan<OutboxLock>) -> Self {
        Self {
            channel,
            drives_queue,
            running: None,
            keys: None,
            outboxes,
            has_staged_messages: false,
            backlog: Fifo::default(),
            needed: 1,
            stall: StallWatch::default(),
            deferred: DeferredWork::default(),
        }
    }

    #[inline]
    fn sender(&self) -> Option<&Sender> {
        self.running.as_ref().map(|(sender, _)| sender)
    }

    #[inline]
    pub(crate) fn room(&self) -> usize {
        self.sender().map_or(0, Sender::room)
    }

    pub(crate) fn backlog(&self) -> usize {
        self.backlog.len()
    }

    /// Whether the adapter has kept a send for too long.
    pub(crate) fn is_stalled(&mut self, now: Time) -> bool {
        let oldest = self.sender().and_then(Sender::oldest_posted);
        self.stall.stalled_for(oldest, now) >= SEND_WAIT
    }

    /// Schedules NAPI, and returns where to record its work. Returns `None` while the channel is
    /// stopped.
    pub(crate) fn call_poller(&mut self, dev: &DevState) -> Option<&mut DeferredWork> {
        let (_, napi) = self.running.as_ref()?;
        dev.channel(self.channel).work_due.store(true, Relaxed);
        napi.schedule();
        Some(&mut self.deferred)
    }

    /// Stages `skb`, holds it for its route or for room, or drops it.
    #[inline]
    fn submit(&mut self, dev: &DevState, mut skb: SkBuff) {
        let (Some((sender, _)), Some(keys)) = (&mut self.running, self.keys) else {
            return dev.discard(skb, Counter::TxDropDown);
        };
        let to = match send::destination(&mut skb, keys.pkey) {
            Ok(to) => to,
            Err(cause) => return dev.discard(skb, cause),
        };
        let (cache, readers) = (dev.route_cache(&to.gid), rcu::read_lock());
        let Some(route) = cache.route(&to.gid, self.channel, &readers) else {
            let held = cache.hold(to.gid, skb);
            return held.unwrap_or_else(|(skb, cause)| dev.discard(skb, cause));
        };
        if send::may_connect(dev, &to, &skb) {
            if let Some(outboxes) = &mut *self.outboxes.lock() {
                self.has_staged_messages = true;
                let Some(datagram) = outboxes.submit(to, route.lid, skb) else {
                    return;
                };
                skb = datagram;
            }
        }

        if skb.is_big() {
            return self.split(dev, skb);
        }
        let read = |how| offload::parse_tso(&how, skb.linear(), skb.size() as usize);
        let tso = match skb.segmentation().map(read) {
            Some(None) => return dev.discard(skb, Counter::TxDropOffload),
            tso => tso.flatten(),
        };
        if offload::longest_datagram(&skb, tso.as_ref()) > route.max_datagram {
            return dev.refuse_oversize(skb, route.max_datagram);
        }
        let sends = tso
            .as_ref()
            .map_or(1, |it| offload::work_requests(sender, it));
        let needed = sender.room_needed(sends, &route.handle);
        // The stack's queue runs only while there is room for one send.
        if needed > 1 && needed > sender.room() {
            self.needed = needed;
            return self.backlog.push_front(skb);
        }
        let destination = Destination {
            handle: &route.handle,
            qpn: to.qpn.get(),
            qkey: keys.qkey,
        };
        let staged = match tso {
            None => offload::stage(sender, skb, Some(&destination)),
            Some(tso) => offload::stage_tso(sender, skb, &tso, &destination),
        };
        staged.unwrap_or_else(|cause| dev.counters.count(cause))
    }

    /// Puts the parts of a BIG TCP packet at the front of the backlog. No adapter is known to take
    /// more than 64 KiB in one datagram send.
    #[cold]
    fn split(&mut self, dev: &DevState, mut skb: SkBuff) {
        let Ok(parts) = skb.split_big() else {
            return dev.discard(skb, Counter::TxDropOffload);
        };
        skb.consume(None);
        let later = mem::replace(&mut self.backlog, parts);
        self.backlog.append(later);
    }

    /// Posts what is staged, or frees it.
    #[inline]
    fn flush(&mut self, dev: &DevState, queue: &TransmitQueue) {
        if self.has_staged_messages {
            self.has_staged_messages = false;
            self.outboxes.lock().iter_mut().for_each(Outboxes::flush);
        }
        let Some((sender, _)) = self.running.as_mut().filter(|it| it.0.staged() != 0) else {
            return;
        };
        // Only datagrams count for BQL, so that a stalled connection cannot stop the queue.
        queue.count_sent(sender.staged_bytes());
        if let Err((error, bytes)) = send::post(dev, sender) {
            // `EINVAL` is about the packet, which any user could send again, so it causes no reset.
            if error != EINVAL || sender.has_stranded() {
                dev.raise(EventSet::QUEUE_FAULT);
            }
            if let Some(deferred) = self.call_poller(dev) {
                deferred.unsent = deferred.unsent.wrapping_add(bytes);
            }
        }
    }

    /// Sends from the backlog, and then stops or wakes the stack's queue by the room that is left.
    #[inline]
    fn stop_or_wake(&mut self, dev: &DevState, queue: &TransmitQueue) {
        loop {
            while !self.backlog.is_empty() && self.room() >= self.needed {
                self.needed = 1;
                if let Some(skb) = self.backlog.pop() {
                    self.submit(dev, skb);
                }
            }
            self.flush(dev, queue);
            if self.backlog.is_empty() && self.room() >= WAKE_ROOM {
                return queue.wake();
            }
            queue.stop();
            // Pairs with the barrier in `complete`: either that sees the queue
            // stopped, or this sees the room that it made.
            smp_mb(Full);
            if self.room() < WAKE_ROOM.max(self.needed) {
                return;
            }
        }
    }

    /// Sends packets that were held for a route, ahead of any from the stack.
    pub(crate) fn send_held(&mut self, dev: &DevState, queue: &TransmitQueue, held: Fifo) {
        if held.is_empty() {
            return;
        }
        self.backlog.append(held);
        if self.running.is_some() || self.channel < dev.channels_in_use() {
            self.stop_or_wake(dev, queue);
        } else {
            self.drop_backlog(dev);
        }
    }

    /// Takes over the sender of a channel that has started, and is not yet polled.
    pub(crate) fn start(
        &mut self,
        dev: &DevState,
        queue: &TransmitQueue,
        sender: Sender,
        napi: Handle,
    ) {
        self.running = Some((sender, napi));
        if self.drives_queue {
            queue.reset_count();
            // The first packet of the backlog may have asked for all of a larger ring.
            self.needed = 1;
            self.stop_or_wake(dev, queue);
        }
    }

    /// Stops the stack's queue, and gives up the sender.
    pub(crate) fn stop(&mut self, dev: &DevState, queue: &TransmitQueue) -> Option<Sender> {
        if self.drives_queue {
            queue.stop();
        }
        self.deferred = DeferredWork::default();
        let (mut sender, _) = self.running.take()?;
        dev.counters
            .add(Counter::TxFlushed, sender.discard_staged());
        Some(sender)
    }

    /// Empties a channel that is not in use, and wakes its queue: the stack's watchdog looks at
    /// unused queues too.
    pub(crate) fn retire(&mut self, dev: &DevState, queue: &TransmitQueue) {
        self.drop_backlog(dev);
        if self.drives_queue {
            queue.reset_count();
            queue.wake();
        }
    }

    /// Stops sending, since the interface is leaving the subnet.
    pub(crate) fn leave_subnet(&mut self, dev: &DevState) {
        self.keys = None;
        self.drop_backlog(dev);
    }

    fn drop_backlog(&mut self, dev: &DevState) {
        dev.discard_all(mem::take(&mut self.backlog), Counter::TxDropDown);
        self.needed = 1;
    }
}

/// Takes a packet from the stack.
#[inline]
pub(crate) fn transmit(
    dev: &DevState,
    queue: &TransmitQueue,
    skb: SkBuff,
    context: &mut Transmitting,
) {
    let more_to_come = context.more_to_come();
    let Some(transmitter) = queue.state(context) else {
        return dev.discard(skb, Counter::TxDropDown);
    };
    transmitter.submit(dev, skb);
    match transmitter.sender() {
        None => transmitter.flush(dev, queue),
        Some(sender) if sender.room() == 0 || !transmitter.backlog.is_empty() => {
            transmitter.stop_or_wake(dev, queue);
        }
        Some(sender) if more_to_come && sender.staged() < send::LONGEST_CHAIN => {}
        Some(_) => transmitter.flush(dev, queue),
    }
}

/// Frees a batch of datagrams that have been sent. Returns whether there were any,
/// and whether there may be more.
#[inline]
pub(crate) fn complete(
    dev: &DevState,
    queue: &TransmitQueue,
    meter: &Meter,
    reaper: &mut Reaper,
    context: &napi::Context,
) -> (bool, bool) {
    let mut reaped = Reaped::default();
    let more = reaper.reap(context, &mut reaped);
    send::account(dev, meter, &reaped);
    if reaped.errors != 0 || reaped.flushed != 0 {
        // The QP is in SQE or ERR, and stays there until it is reset.
        dev.raise(EventSet::QUEUE_FAULT);
    }
    if reaped.packets != 0 {
        queue.count_completed(context, reaped.packets as u32, reaped.bytes as u32);
        // Pairs with the barrier in `Transmitter::stop_or_wake`.
        smp_mb(Full);
        if queue.is_stopped() {
            queue.with_state_in(context, |it| it.stop_or_wake(dev, queue));
        }
    }
    (reaped.packets != 0, more)
}
