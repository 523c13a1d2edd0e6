// SPDX-License-Identifier: GPL-2.0

//! What the connections of a session are made with.

use super::turns::Waiting;
use crate::{
    base::{
        hca::Hca,
        params,
        port::HcaPort,
        slots::Slot,
        stats::Counter, //
    },
    datapath::channel::Channels,
    dev_state::Wire,
    rc::pending::{
            Board,
            Events, //
        },
    route::Terms, //
};
use kernel::prelude::*;
use proto::{
    frame::HEADER_LEN,
    handshake::{
        Greeting,
        MAX_MESSAGE, //
    },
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
    Port, //
};
use support::loan::Loan;

/// Buffers for what peers send back on our connections. RFC 4755 lets them, but
/// Linux never does. This many for all, or without a shared queue, for each.
const SHARED_RETURN_BUFFERS: u32 = 4;
const OWN_RETURN_BUFFERS: u32 = 2;

/// The largest message that a connection on `device` takes.
pub(crate) fn max_message(device: &rdma::Device) -> u32 {
    Transport::largest_message(device, HEADER_LEN).min(MAX_MESSAGE as usize) as u32
}

/// Which end asked for a connection, and so sends on it.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Origin {
    Outgoing,
    /// With the channel that receives from it.
    Incoming(usize),
}

impl Origin {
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
    pub(super) queues: [Option<SharedQueue>; Origin::PLACES],
    /// Those that have lost buffers, and whose connections have yet to be closed.
    pub(super) retired: [Option<SharedQueue>; Origin::PLACES],
    pub(super) terms: Terms,
    pub(super) board: Loan<Board>,
    pub(super) port: Port,
    pub(super) hca: Loan<Hca>,
    pub(super) channels: Loan<Channels>,
    pub(super) wire: Loan<Wire>,
}

impl Workshop {
    pub(super) fn new(
        hca_port: &HcaPort,
        channels: &Loan<Channels>,
        terms: &Terms,
        board: Loan<Board>,
    ) -> Result<Self> {
        let greeting = Greeting {
            qpn: terms.own.qpn,
            max_message: max_message(hca_port.port.device()),
        };
        Ok(Self {
            greeting: greeting.to_bytes(),
            waiting: Waiting::new()?,
            accepted: 0,
            queues: Default::default(),
            retired: Default::default(),
            terms: terms.clone(),
            board,
            port: hca_port.port.clone(),
            hca: hca_port.hca.clone(),
            channels: channels.clone(),
            wire: channels.wire.clone(),
        })
    }

    pub(super) fn can_share(&self) -> bool {
        SharedQueue::is_supported(self.port.device())
    }

    pub(super) fn next_incoming(&mut self) -> Origin {
        let channel = self.accepted.checked_rem(self.wire.channels_in_use());
        self.accepted = self.accepted.wrapping_add(1);
        Origin::Incoming(channel.unwrap_or(0))
    }

    fn shape(&self, origin: Origin) -> Shape {
        Shape {
            depth: match origin {
                // Each connection's CQ is as deep. Mellanox adapters add an entry, and round
                // that up to a power of two.
                Origin::Incoming(_) => (params::recv_queue_size.get() - 1).max(2),
                Origin::Outgoing if self.can_share() => SHARED_RETURN_BUFFERS,
                Origin::Outgoing => OWN_RETURN_BUFFERS,
            },
            max_message: max_message(self.port.device()) as usize,
            header_len: HEADER_LEN,
        }
    }

    /// The queue for a new connection, if the adapter has shared ones.
    pub(super) fn shared_queue(&mut self, origin: Origin) -> Result<Option<SharedQueue>> {
        if self.can_share() && self.queues[origin.place()].is_none() {
            let queue = SharedQueue::new(
                &self.terms.domain,
                &self.shape(origin),
                limits::LEAST_CONNECTION_BUFFERS,
                &self.wire.device,
            );
            self.queues[origin.place()] = Some(queue?);
        }
        Ok(self.queues[origin.place()].clone())
    }

    /// A queue pair has not given back all that it took from `queue`. Only a new
    /// queue makes up for that.
    pub(super) fn retire(&mut self, origin: Origin, queue: &SharedQueue) {
        if let Some(queue) = self.queues[origin.place()].take_if(|it| it.is(queue)) {
            self.retired[origin.place()] = Some(queue);
        }
    }

    /// Makes the queue pair of a connection, in INIT.
    pub(super) fn queue_pair(
        &self,
        slot: Slot,
        origin: Origin,
        queue: Option<&SharedQueue>,
    ) -> Result<(QueuePair<state::Init>, Ends)> {
        let config = Config {
            port: &self.port,
            send_depth: match origin {
                Origin::Outgoing => params::send_queue_size.get(),
                Origin::Incoming(_) => 1,
            },
            vector: self.wire.vector(origin.channel()),
            transport: queue.map_or(
                Transport::Connected(self.shape(origin)),
                Transport::Sharing,
            ),
        };
        let events = Events {
            slot,
            board: self.board.clone(),
            channel: origin.channel(),
        };
        let (queue_pair, mut ends) = QueuePair::new(&self.terms.domain, &config, events)?;
        if origin == Origin::Outgoing {
            ends.stock_sends(config.send_depth)?;
        }
        let buffers = limits::LEAST_CONNECTION_BUFFERS..=self.shape(origin).depth;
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
