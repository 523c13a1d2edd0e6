// SPDX-License-Identifier: GPL-2.0

//! The worker that answers peers' requests, and steps each connection's machine.

use super::{
    connection::Link,
    context::{
        Origin,
        Workshop, //
    },
};
use crate::{
    base::{
        clock,
        params,
        slots::{
            Slot,
            SlotSet, //
        },
        stats::Counter, //
    },
    rc::pending::{
            self,
            Board, //
        },
};
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
};
use proto::{
    address::{
        Gid,
        LinkAddress,
        Pkey, //
    },
    connection::{
        Connection,
        Next,
        SWEEP,
        TICK, //
    },
    handshake::{
        Greeting,
        Service, //
    },
    limits,
    time::Time, //
};
use rdma::{
    cm::{
        self,
        Listener,
        Rejection, //
    },
    qp::SharedQueue, //
};

/// Requests that one run takes from a listener, and connections that one run
/// sweeps. Each may take milliseconds, and busy connections need their turn.
const CHORES_IN_RUN: usize = 16;

/// Dropping it sleeps, and closes every connection.
pub(super) struct Connector {
    listeners: KVec<Listener>,
    links: RBTree<Slot, (Connection, Link)>,
    incoming: usize,
    /// Those to be stepped at the next tick.
    ticking: SlotSet,
    next_tick: Time,
    next_sweep: Time,
    /// Where a sweep that is under way goes on.
    sweeping: Option<Slot>,
    shop: Workshop,
}

impl Connector {
    pub(super) fn new(shop: Workshop) -> Result<Self> {
        let mut listeners = KVec::new();
        for service in [Service::Linux, Service::Rfc] {
            let service = service.id(shop.terms.own.qpn);
            listeners.push(
                Listener::new(&shop.port, service, &shop.board.waker)?,
                GFP_KERNEL,
            )?;
        }
        Ok(Self {
            listeners,
            links: RBTree::new(),
            incoming: 0,
            ticking: pending::new_slot_set()?,
            next_tick: Time::default(),
            next_sweep: Time::default(),
            sweeping: None,
            shop,
        })
    }

    pub(super) fn work(&mut self) {
        let board = self.shop.board.clone();
        self.tick(&board);
        self.sweep(&board);
        self.shop.waiting.begin_run();
        let mut from = 0;
        while let Some(slot) = board.calling.first_from(from) {
            board.calling.remove(slot);
            self.step(slot);
            while let Some(next) = self.shop.waiting.call_next() {
                self.step(next);
            }
            from = slot + 1;
        }
        // After the steps, which may have made room.
        self.answer_requests();
        for queue in self.shop.retired.iter_mut().filter_map(Option::take) {
            let users = self
                .links
                .iter()
                .filter(|(_, (_, link))| link.takes_from(&queue));
            users.for_each(|(&slot, _)| board.fail(slot));
        }
        if !self.ticking.is_empty() {
            clock::wake_at(&board.waker, self.next_tick);
        } else if !self.links.is_empty() || self.shop.queues.iter().any(Option::is_some) {
            clock::wake_at(&board.waker, self.next_sweep);
        }
    }

    fn tick(&mut self, board: &Board) {
        let (now, mut turn) = (clock::time(), 0);
        if now >= self.next_tick {
            self.next_tick = now.after(TICK);
            while let Some(slot) = self.ticking.take(&mut turn) {
                board.calling.insert(slot);
            }
        }
    }

    /// Has all connections stepped, a few in each run, and frees unused memory.
    fn sweep(&mut self, board: &Board) {
        if board.take_sweep() || clock::time() >= self.next_sweep {
            self.next_sweep = clock::time().after(SWEEP);
            self.sweeping = Some(0);
            for queue in &mut self.shop.queues {
                queue.take_if(|queue| !self.links.values().any(|(_, link)| link.takes_from(queue)));
                queue.iter().for_each(SharedQueue::trim);
            }
        }
        for _ in 0..CHORES_IN_RUN {
            let next = self
                .sweeping
                .take()
                .and_then(|from| board.in_use.first_from(from));
            let Some(slot) = next else {
                return;
            };
            board.calling.insert(slot);
            self.sweeping = Some(slot + 1);
        }
        board.waker.wake();
    }

    /// Gives a new outbox its machine.
    fn adopt(&mut self, slot: Slot) -> Result {
        if let Some(peer) = self.shop.channels.with_outboxes(|it| it.peer(slot)) {
            let new = (
                Connection::outgoing(clock::time()),
                Link::new(slot, peer, Origin::Outgoing),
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
        let next = machine.step(&mut link.using(&mut self.shop), clock::now());
        link.follow_pacing(&self.shop.wire);
        match next {
            Next::Tick => {
                self.ticking.insert(slot);
            }
            Next::Rest => {}
            Next::Forget => self.forget(slot),
        }
    }

    fn forget(&mut self, slot: Slot) {
        match self.links.remove(&slot) {
            Some((_, link)) if link.is_outgoing() => self.shop.channels.resubmit(|it| it.remove(slot)),
            _ => self.incoming -= 1,
        }
        self.shop.board.in_use.remove(slot);
    }

    fn answer_requests(&mut self) {
        for index in 0..self.listeners.len() {
            let take = |this: &Self| this.listeners.get(index)?.take();
            let answered = (0..CHORES_IN_RUN).map_while(|_| take(self).map(|it| self.answer(it)));
            if answered.count() == CHORES_IN_RUN {
                self.shop.board.waker.wake();
            }
        }
    }

    fn answer(&mut self, request: cm::Request) {
        let cm::Request {
            id,
            source,
            pkey,
            private,
        } = request;
        // A peer that has given up while its request waited must cost nothing more.
        if !matches!(id.status(), cm::Status::Pending) {
            return;
        }
        if Pkey::new(pkey).map(Pkey::full_member) != Some(self.shop.terms.pkey) {
            return self
                .shop
                .reject(id, Rejection::Consumer, "it is in another partition");
        }
        let Some(Greeting { qpn, .. }) = Greeting::parse(&private) else {
            return self
                .shop
                .reject(id, Rejection::Consumer, "its request is malformed");
        };
        let peer = LinkAddress {
            qpn,
            gid: Gid(source),
        };
        if !self.make_room(peer) {
            self.shop
                .reject(id, Rejection::NoQueuePair, "there are too many");
        } else if let Err(error) = self.accept(id, peer) {
            self.shop.wire.counters.count(Counter::Rejects);
            self.shop
                .wire
                .warn(format_args!("cannot accept a connection: {error:?}"));
        }
    }

    /// At the limit, a peer's new connection takes the place of its old one, which
    /// has most likely died without our hearing of it.
    fn make_room(&mut self, peer: LinkAddress) -> bool {
        let most = match self.shop.can_share() {
            true => limits::CONNECTIONS,
            false => params::max_nonsrq_conn_qp.get() as usize,
        };
        if self.incoming < most {
            return true;
        }
        let old = self
            .links
            .iter_mut()
            .find(|(_, (_, link))| !link.is_outgoing() && link.peer == peer);
        let Some((&slot, (machine, link))) = old else {
            return false;
        };
        machine.stop(&mut link.using(&mut self.shop));
        self.forget(slot);
        true
    }

    fn accept(&mut self, id: cm::Id, peer: LinkAddress) -> Result {
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let slot = self.shop.board.in_use.claim().ok_or(ENOSPC)?;
        let (mut machine, mut link) = (
            Connection::incoming(clock::time()),
            Link::new(slot, peer, self.shop.next_incoming()),
        );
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
