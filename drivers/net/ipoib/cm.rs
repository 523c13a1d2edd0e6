// SPDX-License-Identifier: GPL-2.0

//! Connected mode (RFC 4755): setting RC connections up through the communication manager (CM), and
//! closing them.
//!
//! The CM [`worker`] answers peers' requests and steps each connection's state machine, whose
//! commands [`connection`] carries out. It takes neither RTNL nor the interface's mutex. The
//! packets go through [`crate::rc`].

mod connection;
pub(crate) mod context;
mod turns;
mod worker;

use crate::{
    base::{
        port::HcaPort,
        stats::Counter, //
    },
    datapath::channel::Channels,
    rc::{
        pending::PendingSets,
        rx::RcReceivers,
        tx::Outboxes, //
    },
    route::SubnetParams, //
};
use context::CmContext;
use core::fmt;
use kernel::prelude::*;
use net::napi::Handle;
use support::{
    loan::{
        Lender,
        Loan, //
    },
    new_waker,
    work::Worker, //
};
use worker::CmWorker;

/// Prints a line for each connection. Each line takes a lock of the data path, but only briefly.
pub(crate) fn describe(channels: &Channels, out: &mut dyn fmt::Write) -> fmt::Result {
    for channel in 0..channels.outboxes.len() {
        let next = |from| channels.with_outboxes(channel, |it| it.first_from(from));
        for (_, peer, state, waiting) in core::iter::successors(next(0), |it| next(it.0 + 1)) {
            let (gid, qpn) = (peer.gid, peer.qpn.get());
            write!(out, "to {gid} qpn {qpn:#08x} {state} waiting {waiting}")?;
            writeln!(out, " channel {channel}")?;
        }
    }
    for channel in channels.iter() {
        let next = |from| (*channel.connections.lock()).as_ref()?.first_from(from);
        let receivers = core::iter::successors(next(0), |it| next(it.0 + 1));
        for peer in receivers.filter_map(|(_, sender)| sender) {
            let (gid, qpn) = (peer.gid, peer.qpn.get());
            writeln!(out, "from {gid} qpn {qpn:#08x} channel {}", channel.index)?;
        }
    }
    Ok(())
}

/// The connections of an interface that is in the subnet. It listens in datagram mode too, since a
/// peer with the C driver never falls back to datagrams when it is rejected. Dropping it sleeps.
pub(crate) struct Connections {
    worker: Option<Worker>,
    pending: Lender<PendingSets>,
    channels: Loan<Channels>,
}

impl Connections {
    #[inline(never)]
    pub(crate) fn start(
        hca_port: &HcaPort,
        channels: &Loan<Channels>,
        params: &SubnetParams,
        pollers: KVec<Handle>,
    ) -> Result<Self> {
        let waker = new_waker!(&hca_port.hca.services.resolver_queue)?;
        let mut this = Self {
            worker: None,
            pending: Lender::new(PendingSets::new(&channels.dev, waker, pollers)?)?,
            channels: channels.clone(),
        };
        let pending = || Lender::lend(&this.pending);
        let mut cm_worker = CmWorker::new(CmContext::new(hca_port, channels, params, pending())?)?;
        for channel in channels.iter() {
            *channel.connections.lock() = Some(RcReceivers::new(pending(), channel.index));
        }
        let work = move || support::without_io(|| cm_worker.work());
        this.worker = Some(Worker::start(&this.pending.waker, work)?);
        for (channel, outboxes) in channels.outboxes.iter().enumerate() {
            *outboxes.lock() = Some(Outboxes::new(pending(), channel));
        }
        Ok(this)
    }

    /// Has the connections closed that the mode or the channels no longer allow, and gives the rest
    /// the current interrupt moderation.
    pub(crate) fn review(&self) {
        self.pending.ask_for_sweep();
    }
}

impl Drop for Connections {
    fn drop(&mut self) {
        // 1. Dropping the CM worker stops the listeners and closes every connection.
        self.worker = None;
        // 2. No outbox has a QP now, only packets.
        for lock in &self.channels.outboxes {
            let outboxes = lock.lock().take();
            let packets = outboxes.map(Outboxes::into_packets).unwrap_or_default();
            self.channels.dev.discard_all(packets, Counter::TxDropDown);
        }
        // 3. The channels have no receivers left, and hold the last loans of the pending sets.
        for channel in self.channels.iter() {
            *channel.connections.lock() = None;
        }
    }
}
