// SPDX-License-Identifier: GPL-2.0

//! Connected mode (RFC 4755): unicast over reliable connections.
//!
//! Sending puts a peer's packets in its `outbox`. The `cm_worker`, a worker that
//! takes neither RTNL nor the interface's mutex, makes and ends each `connection`. Each
//! channel polls a `receivers` of them. They tell each other of work through the
//! `pending`, where each connection has a slot.
//!
//! Lock order: a channel's share, a shared queue's buffers, a transmit lock.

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

/// A line for each connection. Each takes a lock of the data path, but only briefly.
pub(crate) fn describe(channels: &Channels, out: &mut dyn fmt::Write) -> fmt::Result {
    let outgoing = |from| channels.with_outboxes(|it| it.first_from(from));
    for (_, peer, state, waiting) in core::iter::successors(outgoing(0), |it| outgoing(it.0 + 1)) {
        let (gid, qpn) = (peer.gid, peer.qpn.get());
        writeln!(out, "to {gid} qpn {qpn:#08x} {state} waiting {waiting}")?;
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

/// The connections of a session. It listens in either mode, since a C peer that
/// is refused never falls back to datagrams. Dropping it sleeps.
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
        let outboxes = Outboxes::new(pending());
        channels.replace_outboxes(Some(outboxes));
        Ok(this)
    }

    /// Closes those that the mode or the channels no longer allow, and paces the rest.
    pub(crate) fn review(&self) {
        self.pending.ask_for_sweep();
    }
}

impl Drop for Connections {
    fn drop(&mut self) {
        // 1. The worker owns the connector, which stops listening and closes all.
        self.worker = None;
        // 2. No outbox has a queue pair now, only packets.
        let outboxes = self.channels.replace_outboxes(None);
        let packets = outboxes.map(Outboxes::into_packets).unwrap_or_default();
        self.channels.dev.discard_all(packets, Counter::TxDropDown);
        // 3. The shares are empty, and the last to read the board.
        for channel in self.channels.iter() {
            *channel.connections.lock() = None;
        }
    }
}
