// SPDX-License-Identifier: GPL-2.0

//! Connected mode (RFC 4755): unicast over reliable connections.
//!
//! Sending puts a peer's packets in its `outbox`. The `connector`, a worker that
//! takes neither RTNL nor the interface's mutex, makes and ends each `link`. Each
//! channel polls a `share` of them. They tell each other of work through the
//! `board`, where each connection has a slot.
//!
//! Lock order: a channel's share, a shared queue's buffers, a transmit lock.

mod board;
mod connector;
mod link;
mod outbox;
mod share;
mod turns;
mod workshop;

pub(crate) use outbox::Outboxes;
pub(crate) use share::Share;

use crate::{
    counters::Counter,
    family::Family,
    session::Terms,
    slots::SlotSet,
    wire::Wire, //
};
use board::Board;
use connector::Connector;
use core::fmt;
use kernel::prelude::*;
use net::napi::Handle;
use proto::{
    frame::HEADER_LEN,
    handshake::MAX_MESSAGE,
    limits, //
};
use rdma::qp::Transport;
use support::{
    loan::{
        Lender,
        Loan, //
    },
    new_waker,
    work::Worker,
};
use workshop::Workshop;

/// Makes an empty set of connections, with room for all of both directions.
fn new_slot_set() -> Result<SlotSet> {
    SlotSet::new(2 * limits::CONNECTIONS)
}

/// The largest message that a connection on `device` takes.
pub(crate) fn max_message(device: &rdma::Device) -> u32 {
    Transport::largest_message(device, HEADER_LEN).min(MAX_MESSAGE as usize) as u32
}

/// A line for each connection. Each takes a lock of the data path, but only briefly.
pub(crate) fn describe(wire: &Wire, out: &mut dyn fmt::Write) -> fmt::Result {
    let outgoing =
        |from| (wire.first.queue).with_state(|it| it.outboxes.as_ref()?.first_from(from));
    for (_, peer, state, waiting) in core::iter::successors(outgoing(0), |it| outgoing(it.0 + 1)) {
        let (gid, qpn) = (peer.gid, peer.qpn.get());
        writeln!(out, "to {gid} qpn {qpn:#08x} {state} waiting {waiting}")?;
    }
    for channel in wire.channels() {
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
    board: Lender<Board>,
    wire: Loan<Wire>,
}

impl Connections {
    #[inline(never)]
    pub(crate) fn start(
        family: &Family,
        wire: &Loan<Wire>,
        terms: &Terms,
        pollers: KVec<Handle>,
    ) -> Result<Self> {
        let waker = new_waker!(&family.hca.globals.resolver_queue)?;
        let mut this = Self {
            worker: None,
            board: Lender::new(Board::new(wire, waker, pollers)?)?,
            wire: wire.clone(),
        };
        let board = || Lender::lend(&this.board);
        let mut connector = Connector::new(Workshop::new(family, wire, terms, board())?)?;
        for channel in wire.channels() {
            *channel.connections.lock() = Some(Share::new(board(), channel.index));
        }
        let work = move || support::without_io(|| connector.work());
        this.worker = Some(Worker::start(&this.board.waker, work)?);
        let outboxes = Outboxes::new(board());
        wire.first
            .queue
            .with_state(|transmitter| transmitter.outboxes = Some(outboxes));
        Ok(this)
    }

    /// Closes those that the mode or the channels no longer allow, and paces the rest.
    pub(crate) fn review(&self) {
        self.board.ask_for_sweep();
    }
}

impl Drop for Connections {
    fn drop(&mut self) {
        // 1. The worker owns the connector, which stops listening and closes all.
        self.worker = None;
        // 2. No outbox has a queue pair now, only packets.
        let outboxes = self.wire.first.queue.with_state(|it| it.outboxes.take());
        let packets = outboxes.map(Outboxes::into_packets).unwrap_or_default();
        self.wire.discard_all(packets, Counter::TxDropDown);
        // 3. The shares are empty, and the last to read the board.
        for channel in self.wire.channels() {
            *channel.connections.lock() = None;
        }
    }
}
