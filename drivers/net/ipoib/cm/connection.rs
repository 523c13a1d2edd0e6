// SPDX-License-Identifier: GPL-2.0

//! One connection's ID and queue pair: what its state machine commands.

use super::context::{
        Origin,
        Workshop, //
    };
use crate::{
    base::{
        clock,
        slots::Slot,
        stats::Counter, //
    },
    dev_state::Wire,
    qp::{
        recv::{
            Own,
            ReceiveManager, //
        },
        reset,
        send, //
    },
    rc::{
        rx::Inbound,
        tx::{
            Line,
            Outbox, //
        },
    },
};
use core::mem;
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
};
use net::dim;
use proto::{
    address::LinkAddress,
    connection::{
        Activity,
        Ending,
        Status,
        Steering, //
    },
    handshake::{
        Greeting,
        Service, //
    },
    port::Failed,
    turns::Attempt, //
};
use rdma::{
    cm,
    qp::{
        state,
        Ends,
        Interrupt,
        QueuePair,
        Reaped,
        Reaper,
        Sender,
        SharedQueue, //
    },
    trace::Subject, //
};

#[derive(Default)]
enum Stage {
    #[default]
    Closed,
    /// We have asked the peer, which is at this LID. Nothing is posted.
    Asking(QueuePair<state::Init>, Ends, u32, Attempt),
    /// A share has the receiver. The outbox has the other ends, or else this has.
    Open(QueuePair<state::ReadyToSend>, Option<(Sender, Reaper)>),
}

pub(super) struct Link {
    slot: Slot,
    pub(super) peer: LinkAddress,
    pub(super) origin: Origin,
    /// The shared queue that its queue pair takes from.
    queue: Option<SharedQueue>,
    id: Option<cm::Id>,
    stage: Stage,
    /// Of an open one: that of its receives, and that of its sends.
    interrupts: Option<[Interrupt; 2]>,
}

impl Link {
    pub(super) fn new(slot: Slot, peer: LinkAddress, origin: Origin) -> Self {
        Self {
            slot,
            peer,
            origin,
            queue: None,
            id: None,
            stage: Stage::Closed,
            interrupts: None,
        }
    }

    pub(super) fn is_outgoing(&self) -> bool {
        self.origin == Origin::Outgoing
    }

    pub(super) fn takes_from(&self, queue: &SharedQueue) -> bool {
        self.queue.as_ref().is_some_and(|own| own.is(queue))
    }

    /// A connection takes the admin's fixed moderation, if the adapter lets it.
    pub(super) fn follow_pacing(&self, wire: &Wire) {
        let directions = [dim::Direction::Receive, dim::Direction::Transmit];
        for (interrupt, direction) in self.interrupts.iter().flatten().zip(directions) {
            let _tried_at_each_step = interrupt.moderate(wire.pacing.get(direction).fixed);
        }
    }

    /// The means to command it.
    pub(super) fn using<'a>(&'a mut self, shop: &'a mut Workshop) -> Commands<'a> {
        Commands { link: self, shop }
    }
}

pub(super) struct Commands<'a> {
    link: &'a mut Link,
    shop: &'a mut Workshop,
}

impl Commands<'_> {
    fn with_outbox<R>(&self, f: impl FnOnce(&mut Outbox) -> R) -> Option<R> {
        let slot = self.link.slot;
        (self.shop.channels).with_outboxes(|it| it.update(slot, |outbox, _| f(outbox)))
    }

    fn with_receivers<R>(&self, f: impl FnOnce(&mut RBTree<Slot, Inbound>) -> R) -> Option<R> {
        let channel = self.shop.channels.get(self.link.origin.channel());
        (*channel.connections.lock())
            .as_mut()
            .map(|share| f(&mut share.receivers))
    }

    fn trace(&self, event: &CStr) {
        Subject::Connection.trace(&self.shop.wire.device, &self.link.peer.gid.0, event);
    }

    fn watch(&mut self, id: cm::Id) -> Result {
        let (board, slot) = (self.shop.board.clone(), self.link.slot);
        self.link.id.insert(id).watch(move || board.call(slot))
    }

    fn queue_pair(&mut self) -> Result<(QueuePair<state::Init>, Ends)> {
        let link = &mut *self.link;
        link.queue = self.shop.shared_queue(link.origin)?;
        self.shop
            .queue_pair(link.slot, link.origin, link.queue.as_ref())
    }

    fn ask(&mut self, service: Service, attempt: Attempt) -> Result {
        let peer = self.link.peer;
        let (path, lid) = self
            .shop
            .wire
            .paths
            .path_to(&peer.gid)
            .ok_or(EHOSTUNREACH)?;
        self.watch(cm::Id::new(self.shop.port.device())?)?;
        let (queue_pair, ends) = self.queue_pair()?;
        let id = self.link.id.as_mut().ok_or(EINVAL)?;
        id.request(
            &path,
            service.id(peer.qpn),
            &queue_pair,
            &self.shop.greeting,
        )?;
        self.link.stage = Stage::Asking(queue_pair, ends, lid, attempt);
        self.shop.waiting.turns.begin(attempt, clock::time());
        Ok(())
    }

    /// Takes a queue pair to RTS, and has it polled.
    fn open(&mut self, queue_pair: QueuePair<state::Init>, mut ends: Ends) -> Result {
        let (shop, slot) = (&*self.shop, self.link.slot);
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let id = self.link.id.as_ref().ok_or(EINVAL)?;
        let queue_pair = reset::connect(queue_pair, &mut ends.receiver, id)?;
        self.link.interrupts = Some([ends.receiver.interrupt(), ends.reaper.interrupt()]);
        self.link.stage = Stage::Open(queue_pair, Some((ends.sender, ends.reaper)));

        let (channel, own) = (self.link.origin.channel(), Own::new(shop.terms.own));
        let inbound = Inbound {
            manager: ReceiveManager::new(ends.receiver, shop.wire.clone(), channel, own),
            used: false,
            sender: (!self.link.is_outgoing()).then_some(self.link.peer),
        };
        let inserted = self.with_receivers(|receivers| {
            receivers.insert(node.into_node(slot, inbound));
            // The first poll arms the interrupt.
            shop.board.report_received(slot, channel);
        });
        inserted.ok_or(ENETDOWN)
    }

    /// Accepts a peer's request. After a failure the link is to be closed.
    pub(super) fn accept(&mut self, id: cm::Id) -> Result {
        self.trace(c"accepting");
        self.watch(id)?;
        let (queue_pair, ends) = self.queue_pair()?;
        self.open(queue_pair, ends)?;
        match (&mut self.link.id, &self.link.stage) {
            (Some(id), Stage::Open(queue_pair, _)) => id.reply(queue_pair, &self.shop.greeting),
            _ => Err(EINVAL),
        }
    }

    fn take_stage(&mut self) -> Stage {
        let stage = mem::take(&mut self.link.stage);
        if let Stage::Asking(.., attempt) = stage {
            self.shop.waiting.turns.end(attempt);
        }
        stage
    }

    /// Takes up the peer's reply to our request.
    fn confirm(&mut self) -> Result {
        let Some(cm::Status::Replied(private)) = self.link.id.as_ref().map(cm::Id::status) else {
            return Err(ECONNRESET);
        };
        let Some(greeting) = Greeting::parse(&private) else {
            let id = self.link.id.take().ok_or(EINVAL)?;
            self.shop
                .reject(id, cm::Rejection::Consumer, "its reply is malformed");
            return Err(ECONNRESET);
        };
        let Stage::Asking(queue_pair, ends, lid, _) = self.take_stage() else {
            return Err(EINVAL);
        };
        self.open(queue_pair, ends)?;
        self.link
            .id
            .as_mut()
            .ok_or(EINVAL)?
            .confirm(&self.shop.greeting)?;

        let (shop, slot) = (&*self.shop, self.link.slot);
        let Stage::Open(_, ends) = &mut self.link.stage else {
            return Err(EINVAL);
        };
        let connect = |outbox: &mut Outbox, board: &_| {
            let (sender, reaper) = ends.take()?;
            let line = Line {
                sender,
                reaper,
                max_message: greeting.max_message,
                lid,
            };
            outbox.connect(&shop.wire, board, line);
            shop.board.report_sent(slot);
            Some(())
        };
        let connected = shop.channels.with_outboxes(|it| it.update(slot, connect)?);
        connected.ok_or(ENETDOWN)
    }

    /// Goes the way of the datagram queue pair's reset. The drop then destroys it.
    fn drain(&mut self, queue_pair: QueuePair<state::ReadyToSend>, kept: Option<(Sender, Reaper)>) {
        let line = self.with_outbox(Outbox::disconnect).flatten();
        let take_back = || {
            let inbound = self.with_receivers(|it| it.remove_node(&self.link.slot))?;
            let receiver = inbound?.to_key_value().1.manager.into_receiver();
            let (sender, reaper) = kept.or(line.map(|line| (line.sender, line.reaper)))?;
            Some(Ends {
                sender,
                reaper,
                receiver,
            })
        };
        let (wire, mut reaped) = (&self.shop.wire, Reaped::default());
        let stopped = reset::stop(queue_pair, take_back, &self.shop.hca, wire, &mut reaped);
        send::account(wire, &wire.channel(0).sent, &reaped);
        self.with_outbox(|outbox| outbox.requeue(reaped.unsent));
        let was_drained = stopped.is_ok_and(|stopped| stopped.was_drained);
        if let Some(queue) = self.link.queue.as_ref().filter(|_| !was_drained) {
            self.shop.retire(self.link.origin, queue);
        }
    }

    fn check(&self, action: &str, result: Result) -> Result<(), Failed> {
        result.map_err(|error| {
            // These are the peer's doing, and are counted.
            if !matches!(error, ECONNRESET | EHOSTUNREACH) {
                self.shop
                    .wire
                    .warn(format_args!("cannot {action} a connection: {error:?}"));
            }
            Failed
        })
    }
}

impl proto::connection::Link for Commands<'_> {
    fn activity(&mut self) -> Activity {
        if self.link.is_outgoing() {
            return Activity {
                unwanted: !self.shop.wire.is_connected_mode(),
                ..self.with_outbox(Outbox::activity).unwrap_or_default()
            };
        }
        let used =
            self.with_receivers(|it| Some(mem::take(&mut it.get_mut(&self.link.slot)?.used)));
        Activity {
            used: used == Some(Some(true)),
            unwanted: self.link.origin.channel() >= self.shop.wire.channels_in_use(),
            ..Default::default()
        }
    }

    fn take_turn(&mut self, attempt: Attempt) -> bool {
        self.shop.waiting.take_turn(self.link.slot, attempt)
    }

    fn is_turn_wanted(&self) -> bool {
        self.shop.waiting.is_turn_wanted()
    }

    fn request(&mut self, service: Service, attempt: Attempt) -> Result<(), Failed> {
        self.shop.wire.counters.count(Counter::Connects);
        self.trace(c"asking");
        let asked = self.ask(service, attempt);
        self.check("ask for", asked)
    }

    fn status(&mut self) -> Status {
        let id = self
            .link
            .id
            .as_ref()
            .filter(|_| !self.shop.board.failed.contains(self.link.slot));
        match id.map(cm::Id::status) {
            Some(cm::Status::Pending) => Status::Pending,
            Some(cm::Status::Replied(_) | cm::Status::Confirmed) => Status::Accepted,
            Some(cm::Status::UnknownService) => Status::UnknownService,
            Some(cm::Status::Ended) | None => Status::Ended,
        }
    }

    fn establish(&mut self) -> Result<(), Failed> {
        // An incoming connection has been in use since our reply.
        let confirmed = if self.link.is_outgoing() {
            self.confirm()
        } else {
            Ok(())
        };
        self.check("establish", confirmed)
            .inspect(|()| self.trace(c"established"))
    }

    fn close(&mut self, ending: Ending) {
        self.trace(match ending {
            Ending::Unneeded => c"closed",
            Ending::Lost => c"lost",
            Ending::Failed => c"failed",
        });
        // This tells the peer, and ends the ID's calls.
        self.link.id = None;
        self.link.interrupts = None;
        if let Stage::Open(queue_pair, kept) = self.take_stage() {
            self.drain(queue_pair, kept);
        }
        self.link.queue = None;
        // The queue pair is gone, so nothing reports its failure any more.
        self.shop.board.failed.remove(self.link.slot);

        let wire = &self.shop.wire;
        match (ending, self.link.origin) {
            (Ending::Unneeded, _) | (_, Origin::Incoming(_)) => {}
            (Ending::Lost, _) => wire.counters.count(Counter::ConnectionsLost),
            (Ending::Failed, _) => {
                wire.counters.count(Counter::ConnectFailures);
                wire.paths.recheck(&self.link.peer.gid);
            }
        }
    }

    fn steer(&mut self, steering: Steering) {
        let slot = self.link.slot;
        (self.shop.channels).resubmit(|it| it.update(slot, |outbox, _| outbox.steer(steering)));
    }

    fn unburden(&mut self) {
        self.with_outbox(Outbox::unburden);
    }
}
