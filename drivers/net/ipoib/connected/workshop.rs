// SPDX-License-Identifier: GPL-2.0

//! What the connections of a session are made with.

use super::{
    board::{
        Board,
        Events, //
    },
    turns::Waiting,
};
use crate::{
    counters::Counter,
    family::Family,
    hca::Hca,
    session::Terms,
    slots::Slot,
    wire::Wire, //
};
use kernel::prelude::*;
use proto::{
    frame::HEADER_LEN,
    handshake::Greeting,
    limits, //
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
const SHARED_RETURN_BUFFERS: u32 = 4;
const OWN_RETURN_BUFFERS: u32 = 2;

/// Which end asked for a connection, and so sends on it.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Direction {
    Outgoing,
    /// With the channel that receives from it.
    Incoming(usize),
}

impl Direction {
    const PLACES: usize = 1 + limits::CHANNELS;

    pub(super) fn channel(self) -> usize {
        self.place().saturating_sub(1)
    }

    /// Which shared queue it takes from. No two channels have the same.
    fn place(self) -> usize {
        match self {
            Self::Outgoing => 0,
            Self::Incoming(channel) => 1 + channel % limits::CHANNELS,
        }
    }
}

pub(super) struct Workshop {
    pub(super) greeting: [u8; 8],
    pub(super) waiting: Waiting,
    /// Connections that have been accepted, which go to each channel in turn.
    accepted: usize,
    /// Each is made when its first connection is.
    pub(super) queues: [Option<SharedQueue>; Direction::PLACES],
    /// Those that have lost buffers, and whose connections have yet to be closed.
    pub(super) retired: [Option<SharedQueue>; Direction::PLACES],
    pub(super) terms: Terms,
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
    ) -> Result<Self> {
        let greeting = Greeting {
            qpn: terms.own.qpn,
            max_message: super::max_message(family.port.device()),
        };
        Ok(Self {
            greeting: greeting.to_bytes(),
            waiting: Waiting::new()?,
            accepted: 0,
            queues: Default::default(),
            retired: Default::default(),
            terms: terms.clone(),
            board,
            port: family.port.clone(),
            hca: family.hca.clone(),
            wire: wire.clone(),
        })
    }

    pub(super) fn can_share(&self) -> bool {
        SharedQueue::is_supported(self.port.device())
    }

    pub(super) fn next_incoming(&mut self) -> Direction {
        let channel = self.accepted.checked_rem(self.wire.channels_in_use());
        self.accepted = self.accepted.wrapping_add(1);
        Direction::Incoming(channel.unwrap_or(0))
    }

    fn shape(&self, direction: Direction) -> Shape {
        Shape {
            depth: match direction {
                // Each connection's CQ is as deep. Mellanox adapters add an entry, and round
                // that up to a power of two.
                Direction::Incoming(_) => (crate::recv_queue_size.get() - 1).max(2),
                Direction::Outgoing if self.can_share() => SHARED_RETURN_BUFFERS,
                Direction::Outgoing => OWN_RETURN_BUFFERS,
            },
            max_message: super::max_message(self.port.device()) as usize,
            header_len: HEADER_LEN,
        }
    }

    /// The queue for a new connection, if the adapter has shared ones.
    pub(super) fn shared_queue(&mut self, direction: Direction) -> Result<Option<SharedQueue>> {
        if self.can_share() && self.queues[direction.place()].is_none() {
            let queue = SharedQueue::new(
                &self.terms.domain,
                &self.shape(direction),
                limits::LEAST_CONNECTION_BUFFERS,
                &self.wire.device,
            );
            self.queues[direction.place()] = Some(queue?);
        }
        Ok(self.queues[direction.place()].clone())
    }

    /// A queue pair has not given back all that it took from `queue`. Only a new
    /// queue makes up for that.
    pub(super) fn retire(&mut self, direction: Direction, queue: &SharedQueue) {
        if let Some(queue) = self.queues[direction.place()].take_if(|it| it.is(queue)) {
            self.retired[direction.place()] = Some(queue);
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
                Direction::Incoming(_) => 1,
            },
            vector: self.wire.vector(direction.channel()),
            transport: queue.map_or(
                Transport::Connected(self.shape(direction)),
                Transport::Sharing,
            ),
        };
        let events = Events {
            slot,
            board: self.board.clone(),
            channel: direction.channel(),
        };
        let (queue_pair, mut ends) = QueuePair::new(&self.terms.domain, &config, events)?;
        if direction == Direction::Outgoing {
            ends.stock_sends(config.send_depth)?;
        }
        let buffers = limits::LEAST_CONNECTION_BUFFERS..=self.shape(direction).depth;
        ends.receiver.stock(&self.wire.device, buffers)?;
        Ok((queue_pair.init_connected(self.terms.pkey_index)?, ends))
    }

    pub(super) fn reject(&self, id: cm::Id, reason: cm::Rejection, why: &str) {
        self.wire.counters.count(Counter::Rejects);
        self.wire
            .warn(format_args!("rejecting a peer's connection: {why}"));
        id.reject(reason, &self.greeting);
    }
}
