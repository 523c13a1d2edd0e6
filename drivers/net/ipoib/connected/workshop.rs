// SPDX-License-Identifier: GPL-2.0

//! What the connections of a session are made with.

use super::{
    board::{
        Board,
        Events, //
    },
    poller::Poller,
    slots::Slot,
};
use crate::{
    counters::Counter,
    family::Family,
    hca::Hca,
    session::Terms,
    wire::Wire, //
};
use kernel::prelude::*;
use net::napi::Scheduler;
use proto::{
    frame::HEADER_LEN,
    handshake::Greeting, //
};
use rdma::{
    cm,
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

/// Which end asked for a connection, and so sends on it.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Direction {
    Outgoing,
    Incoming,
}

pub(super) struct Workshop {
    pub(super) greeting: [u8; 8],
    /// Requests of ours that are under way.
    pub(super) asking: usize,
    /// One for each direction, made when its first connection is.
    pub(super) queues: [Option<SharedQueue>; 2],
    /// Those that have lost buffers, and whose connections have yet to be closed.
    pub(super) retired: [Option<SharedQueue>; 2],
    pub(super) terms: Terms,
    pub(super) polling: Scheduler<Poller>,
    pub(super) board: Loan<Board>,
    pub(super) port: Port,
    pub(super) hca: Loan<Hca>,
    pub(super) wire: Loan<Wire>,
}

impl Workshop {
    pub(super) fn new(
        family: &Family,
        wire: &Loan<Wire>,
        terms: &Terms,
        board: Loan<Board>,
        polling: Scheduler<Poller>,
    ) -> Self {
        let greeting = Greeting {
            qpn: terms.own.qpn,
            max_message: super::max_message(family.port.device()),
        };
        Self {
            greeting: greeting.to_bytes(),
            asking: 0,
            queues: [None, None],
            retired: [None, None],
            terms: terms.clone(),
            polling,
            board,
            port: family.port.clone(),
            hca: family.hca.clone(),
            wire: wire.clone(),
        }
    }

    pub(super) fn can_share(&self) -> bool {
        SharedQueue::is_supported(self.port.device())
    }

    fn shape(&self, direction: Direction) -> Shape {
        Shape {
            depth: match direction {
                Direction::Incoming => crate::recv_queue_size.get(),
                Direction::Outgoing if self.can_share() => SHARED_RETURN_BUFFERS,
                Direction::Outgoing => OWN_RETURN_BUFFERS,
            },
            max_message: super::max_message(self.port.device()) as usize,
            header_len: HEADER_LEN,
        }
    }

    /// The queue for a new connection, if the adapter has shared ones.
    pub(super) fn shared_queue(&mut self, direction: Direction) -> Result<Option<SharedQueue>> {
        if self.can_share() && self.queues[direction as usize].is_none() {
            let queue = SharedQueue::new(
                &self.terms.domain,
                &self.shape(direction),
                &self.wire.device,
            );
            self.queues[direction as usize] = Some(queue?);
        }
        Ok(self.queues[direction as usize].clone())
    }

    /// A queue pair has not given back all that it took from `queue`. Only a new
    /// queue makes up for that.
    pub(super) fn retire(&mut self, direction: Direction, queue: &SharedQueue) {
        if let Some(queue) = self.queues[direction as usize].take_if(|it| it.is(queue)) {
            self.retired[direction as usize] = Some(queue);
        }
    }

    /// Makes the queue pair of a connection, in INIT.
    pub(super) fn queue_pair(
        &self,
        slot: Slot,
        direction: Direction,
        queue: Option<&SharedQueue>,
    ) -> Result<(QueuePair<state::Init>, Ends)> {
        let config = Config {
            port: &self.port,
            send_depth: match direction {
                Direction::Outgoing => crate::send_queue_size.get(),
                Direction::Incoming => 1,
            },
            transport: queue.map_or(
                Transport::Connected(self.shape(direction)),
                Transport::Sharing,
            ),
        };
        let events = Events {
            slot,
            board: self.board.clone(),
            polling: self.polling.clone(),
        };
        let (queue_pair, ends) = QueuePair::new(&self.terms.domain, &config, events)?;
        Ok((queue_pair.init_connected(self.terms.pkey_index)?, ends))
    }

    pub(super) fn reject(&self, id: cm::Id, reason: cm::Rejection, why: &str) {
        self.wire.counters.count(Counter::Rejects);
        self.wire
            .warn(format_args!("rejecting a peer's connection: {why}"));
        id.reject(reason, &self.greeting);
    }
}
