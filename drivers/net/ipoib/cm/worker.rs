// SPDX-License-Identifier: GPL-2.0

//! The CM worker, which answers peers' requests and steps each connection's state machine.

use super::{
    connection::RcConnection,
    context::{
        CmContext,
        Origin, //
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
        PendingSets, //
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
        PrivateData,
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
    qp::Srq, //
};

/// The most requests that one run takes from a listener, and the most connections that it sweeps.
/// Each may take milliseconds, and busy connections need their turn.
const BATCH: usize = 16;

/// The state of the CM worker. Dropping it closes every connection, and sleeps.
pub(super) struct CmWorker {
    listeners: KVec<Listener>,
    connections: RBTree<Slot, (Connection, RcConnection)>,
    incoming: usize,
    /// The connections to step at the next tick.
    ticking: SlotSet,
    next_tick: Time,
    next_sweep: Time,
    /// The next slot of a sweep, which steps every connection, if one is under way.
    sweeping: Option<Slot>,
    cm: CmContext,
}

impl CmWorker {
    pub(super) fn new(cm: CmContext) -> Result<Self> {
        let mut listeners = KVec::new();
        for service in [Service::Linux, Service::Rfc] {
            let service = service.id(cm.params.own.qpn);
            listeners.push(
                Listener::new(&cm.port, service, &cm.pending.waker)?,
                GFP_KERNEL,
            )?;
        }
        Ok(Self {
            listeners,
            connections: RBTree::new(),
            incoming: 0,
            ticking: pending::new_slot_set()?,
            next_tick: Time::default(),
            next_sweep: Time::default(),
            sweeping: None,
            cm,
        })
    }

    pub(super) fn work(&mut self) {
        let pending = self.cm.pending.clone();
        self.cm.retire_broken();
        self.tick(&pending);
        self.sweep(&pending);
        self.cm.waiting.begin_run();
        let mut from = 0;
        while let Some(slot) = pending.to_step.first_from(from) {
            pending.to_step.remove(slot);
            self.step(slot);
            while let Some(next) = self.cm.waiting.call_next() {
                self.step(next);
            }
            from = slot + 1;
        }
        // Requests come after the steps, which may have closed connections and so made room.
        self.answer_requests();
        if mem::take(&mut self.cm.has_retired) {
            let all = self.connections.iter();
            let stranded = all.filter(|(_, (_, it))| it.has_retired_srq(&self.cm));
            stranded.for_each(|(&slot, _)| pending.fail(slot));
        }
        if !self.ticking.is_empty() {
            clock::wake_at(&pending.waker, self.next_tick);
        } else if !self.connections.is_empty() || self.cm.srqs.iter().any(Option::is_some) {
            clock::wake_at(&pending.waker, self.next_sweep);
        }
    }

    fn tick(&mut self, pending: &PendingSets) {
        let (now, mut cursor) = (clock::time(), 0);
        if now >= self.next_tick {
            self.next_tick = now.after(TICK);
            while let Some(slot) = self.ticking.take(&mut cursor) {
                pending.to_step.insert(slot);
            }
        }
    }

    /// Has all connections stepped, a few in each run, and frees unused memory.
    fn sweep(&mut self, pending: &PendingSets) {
        if pending.take_sweep() || clock::time() >= self.next_sweep {
            self.next_sweep = clock::time().after(SWEEP);
            self.sweeping = Some(0);
            for srq in &mut self.cm.srqs {
                srq.take_if(|srq| {
                    !self
                        .connections
                        .values()
                        .any(|(_, connection)| connection.takes_from(srq))
                });
                srq.iter().for_each(Srq::trim);
            }
        }
        for _ in 0..BATCH {
            let next = self
                .sweeping
                .take()
                .and_then(|from| pending.in_use.first_from(from));
            let Some(slot) = next else {
                return;
            };
            pending.to_step.insert(slot);
            self.sweeping = Some(slot + 1);
        }
        pending.waker.wake();
    }

    /// Gives a new outbox a connection and a state machine.
    fn adopt(&mut self, slot: Slot) -> Result {
        let channels = &self.cm.channels;
        let peer_on = |channel| {
            Some((
                channel,
                channels.with_outboxes(channel, |it| it.peer(slot))?,
            ))
        };
        if let Some((channel, peer)) = (0..channels.outboxes.len()).find_map(peer_on) {
            let new = (
                Connection::outgoing(clock::time()),
                RcConnection::new(slot, peer, Origin::Outgoing(channel)),
            );
            self.connections
                .try_create_and_insert(slot, new, GFP_KERNEL)?;
        }
        Ok(())
    }

    fn step(&mut self, slot: Slot) {
        if self.connections.get(&slot).is_none() && self.adopt(slot).is_err() {
            self.ticking.insert(slot);
        }
        let Some((machine, connection)) = self.connections.get_mut(&slot) else {
            return;
        };
        let next = machine.step(&mut connection.using(&mut self.cm), clock::now());
        connection.apply_coalesce(&self.cm.dev);
        match next {
            Next::Tick => {
                self.ticking.insert(slot);
            }
            Next::Rest => {}
            Next::Forget => self.forget(slot),
        }
    }

    fn forget(&mut self, slot: Slot) {
        match self.connections.remove(&slot) {
            Some((_, connection)) if connection.is_outgoing() => {
                (self.cm.channels).resubmit(connection.origin.channel(), |it| it.remove(slot))
            }
            _ => self.incoming -= 1,
        }
        self.cm.pending.in_use.remove(slot);
    }

    fn answer_requests(&mut self) {
        for index in 0..self.listeners.len() {
            let take = |this: &Self| this.listeners.get(index)?.take();
            let answered = (0..BATCH).map_while(|_| take(self).map(|it| self.answer(it)));
            if answered.count() == BATCH {
                self.cm.pending.waker.wake();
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
        let reject = |id, why| self.cm.reject(id, Rejection::Consumer, why);
        if Pkey::new(pkey).map(Pkey::full_member) != Some(self.cm.params.pkey) {
            return reject(id, "it is in another partition");
        }
        let Some(PrivateData { qpn, .. }) = PrivateData::parse(&private) else {
            return reject(id, "its request is malformed");
        };
        let peer = LinkAddress {
            qpn,
            gid: Gid(source),
        };
        if !self.make_room(peer) {
            self.cm.reject(id, Rejection::NoQp, "there are too many");
        } else if let Err(error) = self.accept(id, peer) {
            self.cm.dev.counters.count(Counter::Rejects);
            self.cm
                .dev
                .warn(format_args!("cannot accept a connection: {error:?}"));
        }
    }

    /// Whether there is room for a connection from `peer`. At the limit, one of its own that has
    /// gone silent is closed, which has most likely died without our hearing of it. One that carries
    /// traffic is that of another of the peer's channels.
    fn make_room(&mut self, peer: LinkAddress) -> bool {
        let most = match self.cm.has_srq() {
            true => limits::CONNECTIONS,
            false => params::max_nonsrq_conn_qp.get() as usize,
        };
        if self.incoming < most {
            return true;
        }
        let old = self.connections.iter_mut().find(|(_, (_, connection))| {
            !connection.is_outgoing() && connection.peer == peer && !connection.take_used(&self.cm)
        });
        let Some((&slot, (machine, connection))) = old else {
            return false;
        };
        machine.stop(&mut connection.using(&mut self.cm));
        self.forget(slot);
        true
    }

    fn accept(&mut self, id: cm::Id, peer: LinkAddress) -> Result {
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let slot = self.cm.pending.in_use.claim().ok_or(ENOSPC)?;
        let (mut machine, mut connection) = (
            Connection::incoming(clock::time()),
            RcConnection::new(slot, peer, self.cm.next_incoming()),
        );
        let mut commands = connection.using(&mut self.cm);
        if let Err(error) = commands.accept(id) {
            machine.stop(&mut commands);
            self.cm.pending.in_use.remove(slot);
            return Err(error);
        }
        self.connections
            .insert(node.into_node(slot, (machine, connection)));
        self.incoming += 1;
        self.ticking.insert(slot);
        self.cm.dev.counters.count(Counter::Accepts);
        Ok(())
    }
}

impl Drop for CmWorker {
    fn drop(&mut self) {
        self.listeners.clear();
        for (machine, connection) in self.connections.values_mut() {
            machine.stop(&mut connection.using(&mut self.cm));
        }
    }
}
