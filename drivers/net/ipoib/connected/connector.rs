// SPDX-License-Identifier: GPL-2.0

//! The worker that answers peers' requests, and steps each connection's machine.

use super::{
    board::{
        Board,
        Events, //
    },
    link::Link,
    poller::Poller,
    slots::{
        Slot,
        SlotSet, //
    },
};
use crate::{
    clock,
    counters::Counter,
    family::Family,
    hca::Hca,
    session::Terms,
    wire::Wire, //
};
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
};
use net::napi::Scheduler;
use proto::{
    address::Pkey,
    connection::{
        Connection,
        Next,
        SWEEP,
        TICK, //
    },
    frame::HEADER_LEN,
    handshake::{
        Greeting,
        Service, //
    },
    limits,
    time::Time,
};
use rdma::{
    cm::{
        self,
        Listener,
        Rejection, //
    },
    qp::{
        state,
        Config,
        Ends,
        QueuePair,
        Shape,
        SharedQueue,
        Transport, //
    },
    Port,
};
use support::loan::Loan;

/// Buffers for what peers send back on our connections. RFC 4755 lets them, but
/// Linux never does. This many for all, or without a shared queue, for each.
const SHARED_RETURN_BUFFERS: u32 = 8;
const OWN_RETURN_BUFFERS: u32 = 2;

/// Requests that one run takes from a listener, before other connections have a turn.
const REQUESTS_IN_RUN: usize = 16;

/// What connections are made with.
pub(super) struct Workshop {
    pub(super) greeting: [u8; 8],
    /// Requests of ours that are under way.
    pub(super) asking: usize,
    /// A queue pair has not given back all that it took from its shared queue.
    pub(super) buffers_lost: bool,
    /// Each is made when its first connection is.
    incoming_queue: Option<SharedQueue>,
    outgoing_queue: Option<SharedQueue>,
    pub(super) terms: Terms,
    pub(super) polling: Scheduler<Poller>,
    pub(super) board: Loan<Board>,
    pub(super) port: Port,
    pub(super) hca: Loan<Hca>,
    pub(super) wire: Loan<Wire>,
}

impl Workshop {
    fn can_share(&self) -> bool {
        SharedQueue::is_supported(self.port.device())
    }

    /// Makes the queue pair of a connection, in INIT.
    pub(super) fn queue_pair(
        &mut self,
        slot: Slot,
        outgoing: bool,
    ) -> Result<(QueuePair<state::Init>, Ends)> {
        let can_share = self.can_share();
        let (send_depth, depth, queue) = match (outgoing, can_share) {
            (true, true) => (
                crate::send_queue_size.get(),
                SHARED_RETURN_BUFFERS,
                &mut self.outgoing_queue,
            ),
            (true, false) => (
                crate::send_queue_size.get(),
                OWN_RETURN_BUFFERS,
                &mut self.outgoing_queue,
            ),
            (false, _) => (1, crate::recv_queue_size.get(), &mut self.incoming_queue),
        };
        let shape = Shape {
            depth,
            max_message: super::max_message(self.port.device()) as usize,
            header_len: HEADER_LEN,
        };
        let config = Config {
            port: &self.port,
            send_depth,
            transport: match queue {
                Some(queue) => Transport::Sharing(queue),
                None if can_share => {
                    Transport::Sharing(queue.insert(SharedQueue::new(&self.terms.domain, &shape)?))
                }
                None => Transport::Connected(shape),
            },
        };
        let events = Events {
            slot,
            board: self.board.clone(),
            polling: self.polling.clone(),
        };
        let (queue_pair, ends) = QueuePair::new(&self.terms.domain, &config, events)?;
        Ok((queue_pair.init_connected(self.terms.pkey_index)?, ends))
    }

    pub(super) fn reject(&self, id: cm::Id, reason: Rejection, why: &str) {
        self.wire.counters.count(Counter::Rejects);
        self.wire
            .warn(format_args!("rejecting a peer's connection: {why}"));
        id.reject(reason, &self.greeting);
    }
}

/// Dropping it sleeps, and closes every connection.
pub(super) struct Connector {
    listeners: KVec<Listener>,
    links: RBTree<Slot, (Connection, Link)>,
    incoming: usize,
    /// Those to be stepped at the next tick.
    ticking: SlotSet,
    next_tick: Time,
    next_sweep: Time,
    shop: Workshop,
}

impl Connector {
    pub(super) fn new(
        family: &Family,
        wire: &Loan<Wire>,
        terms: &Terms,
        board: Loan<Board>,
        polling: Scheduler<Poller>,
    ) -> Result<Self> {
        let (port, qpn) = (family.port.clone(), terms.own.qpn);
        let mut listeners = KVec::new();
        for service in [Service::Linux, Service::Rfc] {
            listeners.push(
                Listener::new(&port, service.id(qpn), &board.waker)?,
                GFP_KERNEL,
            )?;
        }
        let max_message = super::max_message(port.device());
        Ok(Self {
            listeners,
            links: RBTree::new(),
            incoming: 0,
            ticking: SlotSet::new()?,
            next_tick: Time::default(),
            next_sweep: Time::default(),
            shop: Workshop {
                greeting: Greeting { qpn, max_message }.to_bytes(),
                asking: 0,
                buffers_lost: false,
                incoming_queue: None,
                outgoing_queue: None,
                terms: terms.clone(),
                polling,
                board,
                port,
                hca: family.hca.clone(),
                wire: wire.clone(),
            },
        })
    }

    pub(super) fn work(&mut self) {
        let board = self.shop.board.clone();
        self.gather_due(&board);
        let mut from = 0;
        while let Some(slot) = board.calling.first_from(from) {
            board.calling.remove(slot);
            self.step(slot);
            from = slot + 1;
        }
        // After the steps, which may have made room.
        self.answer_requests();
        if core::mem::take(&mut self.shop.buffers_lost) && self.shop.can_share() {
            self.replace_shared_queues();
        }
        if !self.ticking.is_empty() {
            clock::wake_at(&board.waker, self.next_tick);
        } else if !self.links.is_empty() || self.shop.incoming_queue.is_some() {
            clock::wake_at(&board.waker, self.next_sweep);
        }
    }

    /// Adds the connections whose time has come to those that are calling.
    fn gather_due(&mut self, board: &Board) {
        let now = clock::time();
        if now >= self.next_tick {
            self.next_tick = now.after(TICK);
            let mut turn = 0;
            while let Some(slot) = self.ticking.take(&mut turn) {
                board.calling.insert(slot);
            }
        }
        if board.take_sweep() || now >= self.next_sweep {
            self.next_sweep = now.after(SWEEP);
            for &slot in self.links.keys() {
                board.calling.insert(slot);
            }
            if self.incoming == 0 {
                self.shop.incoming_queue = None;
            }
        }
    }

    /// Only a new queue brings lost buffers back. The old one goes with its connections.
    fn replace_shared_queues(&mut self) {
        (self.shop.incoming_queue, self.shop.outgoing_queue) = (None, None);
        for (&slot, (_, link)) in &self.links {
            if link.is_open() {
                self.shop.board.fail(slot);
            }
        }
    }

    /// Gives a new outbox its machine.
    fn adopt(&mut self, slot: Slot) -> Result {
        let queue = &self.shop.wire.queue;
        if let Some(peer) = queue.with_state(|it| it.outboxes.as_ref()?.peer(slot)) {
            let new = (
                Connection::outgoing(clock::time()),
                Link::new(slot, Some(peer)),
            );
            self.links.try_create_and_insert(slot, new, GFP_KERNEL)?;
        }
        Ok(())
    }

    fn step(&mut self, slot: Slot) {
        if self.links.get(&slot).is_none() && self.adopt(slot).is_err() {
            self.ticking.insert(slot);
        }
        let Some((machine, link)) = self.links.get_mut(&slot) else {
            return;
        };
        match machine.step(&mut link.using(&mut self.shop), clock::now()) {
            Next::Tick => {
                self.ticking.insert(slot);
            }
            Next::Rest => {}
            Next::Forget => self.forget(slot),
        }
    }

    fn forget(&mut self, slot: Slot) {
        let wire = &self.shop.wire;
        match self.links.remove(&slot) {
            Some((_, link)) if link.is_outgoing() => wire.queue.with_state(|transmitter| {
                let packets = transmitter.outboxes.as_mut().and_then(|it| it.remove(slot));
                transmitter.release(wire, packets.unwrap_or_default());
            }),
            _ => self.incoming -= 1,
        }
        self.shop.board.in_use.remove(slot);
    }

    fn answer_requests(&mut self) {
        for index in 0..self.listeners.len() {
            let take = |this: &Self| this.listeners.get(index)?.take();
            let answered = (0..REQUESTS_IN_RUN).map_while(|_| take(self).map(|it| self.answer(it)));
            if answered.count() == REQUESTS_IN_RUN {
                self.shop.board.waker.wake();
            }
        }
    }

    fn answer(&mut self, request: cm::Request) {
        let shop = &self.shop;
        let most = match shop.can_share() {
            true => limits::CONNECTIONS,
            false => crate::max_nonsrq_conn_qp.get() as usize,
        };
        if Pkey::new(request.pkey).map(Pkey::full_member) != Some(shop.terms.pkey) {
            shop.reject(
                request.id,
                Rejection::Consumer,
                "it is in another partition",
            );
        } else if Greeting::parse(&request.private).is_none() {
            shop.reject(request.id, Rejection::Consumer, "its request is malformed");
        } else if self.incoming >= most {
            shop.reject(request.id, Rejection::NoQueuePair, "there are too many");
        } else if let Err(error) = self.accept(request.id) {
            self.shop.wire.counters.count(Counter::Rejects);
            self.shop
                .wire
                .warn(format_args!("cannot accept a connection: {error:?}"));
        }
    }

    fn accept(&mut self, id: cm::Id) -> Result {
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let slot = self.shop.board.in_use.claim().ok_or(ENOSPC)?;
        let (mut machine, mut link) = (Connection::incoming(clock::time()), Link::new(slot, None));
        let mut commands = link.using(&mut self.shop);
        if let Err(error) = commands.accept(id) {
            machine.stop(&mut commands);
            self.shop.board.in_use.remove(slot);
            return Err(error);
        }
        self.links.insert(node.into_node(slot, (machine, link)));
        self.incoming += 1;
        self.ticking.insert(slot);
        self.shop.wire.counters.count(Counter::Accepts);
        Ok(())
    }
}

impl Drop for Connector {
    fn drop(&mut self) {
        self.listeners.clear();
        for (machine, link) in self.links.values_mut() {
            machine.stop(&mut link.using(&mut self.shop));
        }
    }
}
