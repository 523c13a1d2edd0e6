// SPDX-License-Identifier: GPL-2.0

//! What all connections of an interface are made with: the SRQs and the parameters of an RC QP.

use super::turns::TurnQueues;
use crate::{
    base::{
        hca::Hca,
        params,
        port::HcaPort,
        slots::Slot,
        stats::Counter, //
    },
    datapath::channel::Channels,
    dev_state::DevState,
    rc::pending::{
        PendingSets,
        QpEvents,
        SrqEvents, //
    },
    route::SubnetParams, //
};
use kernel::prelude::*;
use proto::{
    frame::HEADER_LEN,
    handshake::{
        PrivateData,
        MAX_MESSAGE, //
    },
    limits, //
};
use rdma::{
    cm,
    qp::{
        state,
        Config,
        QpParts,
        QueuePair,
        RecvLayout,
        Srq,
        Transport, //
    },
    Port, //
};
use support::loan::Loan;

/// The receive buffers of each outgoing connection, on an adapter without SRQs. RFC 4755 lets a peer
/// send on those connections, though Linux never does.
const OUTGOING_RQ_DEPTH: u32 = 2;

/// The largest message that a connection on `device` takes.
pub(crate) fn max_message(device: &rdma::Device) -> u32 {
    Transport::largest_message(device, HEADER_LEN).min(MAX_MESSAGE as usize) as u32
}

/// Which end asked for a connection, and so sends on it.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Origin {
    /// We asked. This channel sends on the connection.
    Outgoing(usize),
    /// The peer asked. This channel receives from the connection.
    Incoming(usize),
}

impl Origin {
    pub(super) fn channel(self) -> usize {
        let (Self::Outgoing(channel) | Self::Incoming(channel)) = self;
        channel
    }
}

pub(super) struct CmContext {
    pub(super) private_data: [u8; 8],
    pub(super) waiting: TurnQueues,
    /// The number of connections that have been accepted. They go to each channel in turn.
    accepted: usize,
    /// Each channel's SRQ, which is created with its first connection.
    pub(super) srqs: [Option<Srq>; limits::CHANNELS],
    /// Whether an SRQ has been taken out of use, and its connections have yet to be closed.
    pub(super) has_retired: bool,
    pub(super) params: SubnetParams,
    pub(super) pending: Loan<PendingSets>,
    pub(super) port: Port,
    pub(super) hca: Loan<Hca>,
    pub(super) channels: Loan<Channels>,
    pub(super) dev: Loan<DevState>,
}

impl CmContext {
    pub(super) fn new(
        hca_port: &HcaPort,
        channels: &Loan<Channels>,
        params: &SubnetParams,
        pending: Loan<PendingSets>,
    ) -> Result<Self> {
        let private_data = PrivateData {
            qpn: params.own.qpn,
            max_message: max_message(hca_port.port.device()),
        };
        Ok(Self {
            private_data: private_data.to_bytes(),
            waiting: TurnQueues::new()?,
            accepted: 0,
            srqs: Default::default(),
            has_retired: false,
            params: params.clone(),
            pending,
            port: hca_port.port.clone(),
            hca: hca_port.hca.clone(),
            channels: channels.clone(),
            dev: channels.dev.clone(),
        })
    }

    pub(super) fn has_srq(&self) -> bool {
        Srq::is_supported(self.port.device())
    }

    pub(super) fn next_incoming(&mut self) -> Origin {
        let channel = self.accepted.checked_rem(self.dev.channels_in_use());
        self.accepted = self.accepted.wrapping_add(1);
        Origin::Incoming(channel.unwrap_or(0))
    }

    fn layout(&self, origin: Origin) -> RecvLayout {
        RecvLayout {
            depth: match origin {
                Origin::Outgoing(_) if !self.has_srq() => OUTGOING_RQ_DEPTH,
                // One less than the parameter: the receive CQ has this depth, and mlx4 and mlx5
                // round the depth plus one up to a power of two.
                _ => (params::recv_queue_size.get() - 1).max(2),
            },
            max_message: max_message(self.port.device()) as usize,
            header_len: HEADER_LEN,
        }
    }

    /// The SRQ for a new connection, if the adapter has SRQs.
    pub(super) fn srq_for(&mut self, origin: Origin) -> Result<Option<Srq>> {
        if self.has_srq() && self.srqs[origin.channel()].is_none() {
            let srq = Srq::new(
                &self.params.domain,
                &self.layout(origin),
                limits::LEAST_CONNECTION_BUFFERS,
                &self.dev.netdev,
                self.dev.vector(origin.channel()),
                SrqEvents {
                    pending: self.pending.clone(),
                    channel: origin.channel(),
                },
            );
            self.srqs[origin.channel()] = Some(srq?);
        }
        Ok(self.srqs[origin.channel()].clone())
    }

    /// Takes `srq` out of use, because a QP has not given back all the buffers that it took. Only a
    /// new SRQ makes up for those.
    pub(super) fn retire(&mut self, origin: Origin, srq: &Srq) {
        let retired = self.srqs[origin.channel()].take_if(|it| it.is(srq));
        self.has_retired |= retired.is_some();
    }

    /// Takes each SRQ whose CQ has failed out of use.
    pub(super) fn retire_broken(&mut self) {
        for srq in &mut self.srqs {
            self.has_retired |= srq.take_if(|it| it.is_broken()).is_some();
        }
    }

    /// Makes the QP of a connection, in INIT.
    pub(super) fn create_qp(
        &self,
        slot: Slot,
        origin: Origin,
        srq: Option<&Srq>,
    ) -> Result<(QueuePair<state::Init>, QpParts)> {
        let config = Config {
            port: &self.port,
            send_depth: match origin {
                Origin::Outgoing(_) => params::send_queue_size.get(),
                Origin::Incoming(_) => 1,
            },
            vector: self.dev.vector(origin.channel()),
            transport: srq.map_or(Transport::Rc(self.layout(origin)), Transport::RcWithSrq),
        };
        let events = QpEvents {
            slot,
            pending: self.pending.clone(),
            channel: origin.channel(),
        };
        let (qp, mut parts) = QueuePair::new(&self.params.domain, &config, events)?;
        if let Origin::Outgoing(_) = origin {
            parts.alloc_send_ring(config.send_depth)?;
        }
        let buffers = limits::LEAST_CONNECTION_BUFFERS..=self.layout(origin).depth;
        parts.receiver.alloc_buffers(&self.dev.netdev, buffers)?;
        Ok((qp.init_connected(self.params.pkey_index)?, parts))
    }

    pub(super) fn reject(&self, id: cm::Id, reason: cm::Rejection, why: &str) {
        self.dev.counters.count(Counter::Rejects);
        self.dev
            .warn(format_args!("rejecting a peer's connection: {why}"));
        id.reject(reason, &self.private_data);
    }
}
