// SPDX-License-Identifier: GPL-2.0

//! Checksums and TSO for sends: by the adapter where it can, and in software where it cannot.

use crate::base::stats::Counter;
use kernel::prelude::*;
use net::{
    skb::Segmentation,
    SkBuff, //
};
use proto::{
    address::LinkAddress,
    tso::{
        self,
        TsoPacket, //
    },
};
use rdma::qp::{
    Destination,
    Offload,
    Segments,
    Sender, //
};

/// A packet from the stack starts with its destination's link address, which is not sent.
const PSEUDO_HEADER_LEN: usize = LinkAddress::LEN;

/// The length on the wire of a packet from the stack.
#[inline]
pub(crate) fn message_len(skb: &SkBuff) -> u32 {
    skb.size().saturating_sub(LinkAddress::LEN as u32)
}

/// Parses a TSO packet of `len` bytes from the stack, whose linear part is `linear`.
#[inline]
pub(crate) fn parse_tso(how: &Segmentation, linear: &[u8], len: usize) -> Option<TsoPacket> {
    TsoPacket::parse(
        linear.get(PSEUDO_HEADER_LEN..)?,
        len.checked_sub(PSEUDO_HEADER_LEN)?,
        how.size,
    )
    .filter(|_| how.is_plain_tcp)
}

/// Whether the adapter segments and checksums `tso`.
#[inline]
pub(crate) fn is_for_adapter(tso: &TsoPacket, adapter_offloads: bool) -> bool {
    tso.is_ipv4 && adapter_offloads
}

/// Why a packet could not be staged.
fn cause(error: Error) -> Counter {
    match error {
        ENOMEM => Counter::TxDropDma,
        _ => Counter::TxDropOffload,
    }
}

/// Adds a packet to the sender's next chain of work requests: as one datagram, or without `to`, as
/// one message on a connection.
#[inline]
pub(crate) fn stage(
    sender: &mut Sender,
    mut skb: SkBuff,
    to: Option<&Destination<'_>>,
) -> Result<(), Counter> {
    let suits_adapter = |skb: &SkBuff| {
        let (pending, message) = (
            skb.pending_checksum()?,
            skb.linear().get(PSEUDO_HEADER_LEN..)?,
        );
        tso::suits_adapter(
            message,
            pending.start.wrapping_sub(PSEUDO_HEADER_LEN),
            pending.offset,
        )
        .then_some(Offload::Checksum)
    };
    let offload = sender.offloads().then(|| suits_adapter(&skb)).flatten();
    if offload.is_none() {
        (skb, ()) = skb.prepare(SkBuff::finish_checksum).map_err(cause)?;
    }
    skb.stamp();
    (sender.stage(skb, PSEUDO_HEADER_LEN, to, offload.unwrap_or(Offload::None))).map_err(cause)
}

/// How many work requests `tso` takes.
#[inline]
pub(crate) fn work_requests(sender: &Sender, tso: &TsoPacket) -> usize {
    match is_for_adapter(tso, sender.offloads()) {
        true => 1,
        false => tso.segments,
    }
}

/// Adds a TSO packet to the sender's next chain of work requests.
pub(crate) fn stage_tso(
    sender: &mut Sender,
    skb: SkBuff,
    tso: &TsoPacket,
    to: &Destination<'_>,
) -> Result<(), Counter> {
    let segments = Segments {
        header_len: tso.header_len,
        size: tso.size,
    };
    skb.stamp();
    if is_for_adapter(tso, sender.offloads()) {
        return (sender.stage(
            skb,
            PSEUDO_HEADER_LEN,
            Some(to),
            Offload::Segments(segments),
        ))
        .map_err(cause);
    }
    let mut index = 0;
    let staged = sender.stage_segments(
        skb,
        PSEUDO_HEADER_LEN,
        to,
        segments,
        |header, skb, payload| {
            let sum = skb.sum(payload.start, payload.len())?;
            tso.finish(header, index, payload.len(), sum)?;
            index += 1;
            Some(())
        },
    );
    staged.map_err(cause)
}

/// The bytes in the longest datagram that `skb` makes.
#[inline]
pub(crate) fn longest_datagram(skb: &SkBuff, tso: Option<&TsoPacket>) -> u32 {
    let len = message_len(skb);
    tso.map_or(len, |tso| tso.longest_message(len as usize) as u32)
}
