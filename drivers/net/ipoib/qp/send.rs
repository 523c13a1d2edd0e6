// SPDX-License-Identifier: GPL-2.0

//! Posting sends, on a UD QP and on an RC QP alike.

use crate::{
    base::stats::{
        Counter,
        Meter, //
    },
    dev_state::DevState, //
};
use kernel::prelude::*;
use net::SkBuff;
use proto::{
    address::{
        LinkAddress,
        Pkey, //
    },
    frame::{
        self,
        Unsendable, //
    },
};
use rdma::qp::{
    Reaped,
    Sender, //
};

/// The most work requests in one post. The adapter should not idle while a longer chain is built.
pub(crate) const LONGEST_CHAIN: usize = 64;

/// Where a packet from the stack is to go, or why it cannot.
#[inline]
pub(crate) fn destination(skb: &mut SkBuff, pkey: Pkey) -> Result<LinkAddress, Counter> {
    let header = skb.first_bytes().ok_or(Counter::TxDropShort)?;
    frame::destination(header, pkey).map_err(|why| match why {
        Unsendable::Protocol => Counter::TxDropProtocol,
        Unsendable::Destination => Counter::TxDropDestination,
    })
}

/// Whether a packet for `to` is one for a connection, unless the peer turns out to refuse those.
#[inline]
pub(crate) fn may_connect(dev: &DevState, to: &LinkAddress, skb: &SkBuff) -> bool {
    dev.is_connected_mode() && !to.gid.is_multicast() && frame::suits_connection(skb.linear())
}

/// Posts the staged work requests, if the send shutter is open. Any that are not posted are freed,
/// and their bytes returned with the error.
#[inline]
pub(crate) fn post(dev: &DevState, sender: &mut Sender) -> Result<(), (Error, u32)> {
    if sender.staged() == 0 {
        return Ok(());
    }
    let mut post = || sender.enter().map_err(|_| ESHUTDOWN)?.post();
    // The refused tail gets a second try: without its signalled work request, the posted head of
    // the chain never completes.
    post().or_else(|_| post()).map_err(|error| {
        let bytes = sender.staged_bytes();
        dev.counters
            .add(Counter::TxFlushed, sender.discard_staged());
        if error != ESHUTDOWN {
            dev.counters.count(Counter::TxErrors);
            dev.warn(format_args!("the adapter refused a send: {error:?}"));
        }
        (error, bytes)
    })
}

/// Counts sends that have completed, failed or been flushed.
#[inline]
pub(crate) fn account(dev: &DevState, meter: &Meter, reaped: &Reaped) {
    meter.add(reaped.packets, reaped.bytes);
    dev.counters.add(Counter::TxErrors, reaped.errors);
    dev.counters.add(Counter::TxFlushed, reaped.flushed);
}
