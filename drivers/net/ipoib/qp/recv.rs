// SPDX-License-Identifier: GPL-2.0

//! The receive manager: it hands packets to the stack, and keeps a QP's receive queue full.
//!
//! It reposts only while it holds a permit of the receive shutter, which is shut from before the QP
//! is flushed until it is back in INIT. See the [argument](super).

use crate::{
    base::stats::Counter,
    dev_state::DevState, //
};
use kernel::prelude::*;
use net::{
    napi,
    skb::PacketType, //
};
use proto::{
    address::{
        LinkAddress,
        Qpn, //
    },
    frame::{
        self,
        Audience,
        EtherType, //
    },
    limits, //
};
use rdma::qp::{
    Arrival,
    Buffers,
    Frame,
    QpId,
    Receiver, //
};
use support::loan::Loan;

/// What one poll has delivered.
#[derive(Default)]
struct Delivered {
    packets: u64,
    bytes: u64,
    multicast: u64,
}

/// What identifies our own multicast datagrams, which the fabric loops back to us.
#[derive(Clone, Copy)]
pub(crate) struct OwnAddress {
    pub(crate) address: LinkAddress,
    /// The QPs that we send datagrams from.
    pub(crate) senders: [Qpn; limits::CHANNELS],
}

impl OwnAddress {
    pub(crate) fn new(address: LinkAddress) -> Self {
        Self {
            address,
            senders: [address.qpn; _],
        }
    }
}

/// Polls and refills the receive queue of one QP, from NAPI.
pub(crate) struct ReceiveManager {
    receiver: Receiver,
    dev: Loan<DevState>,
    channel: usize,
    own: OwnAddress,
    /// The counts of buffers, as they were before the latest post.
    buffers: Buffers,
    /// Whether the QP has failed. A buffer that was posted now would be flushed at once.
    failed: bool,
}

impl ReceiveManager {
    pub(crate) fn new(
        receiver: Receiver,
        dev: Loan<DevState>,
        channel: usize,
        own: OwnAddress,
    ) -> Self {
        Self {
            buffers: Buffers::default(),
            receiver,
            dev,
            channel,
            own,
            failed: false,
        }
    }

    pub(crate) fn into_receiver(self) -> Receiver {
        self.receiver
    }

    #[inline]
    pub(crate) fn qp_id(&self) -> QpId {
        self.receiver.qp_id()
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failed
    }

    /// Arms the receive CQ. Returns whether completions are waiting already.
    pub(crate) fn arm(&self) -> bool {
        self.receiver.arm()
    }

    /// Frees a poll's worth of spare pages. Returns whether there may be more.
    pub(crate) fn trim(&mut self, context: &napi::Context) -> bool {
        self.receiver.trim(context.budget())
    }

    /// Takes up to `budget` completions. Returns how many, and whether there may be more. With an
    /// SRQ they are those of all its QPs, and `heard_from` is told of each.
    pub(crate) fn receive(
        &mut self,
        context: &napi::Context,
        budget: usize,
        mut heard_from: Option<&mut dyn FnMut(QpId)>,
    ) -> (usize, bool) {
        let own_qp = self.qp_id();
        let mut delivered = Delivered::default();
        let (mut done, mut more) = (0, true);
        while more && done < budget {
            let (dev, own, failed) = (&*self.dev, &self.own, &mut self.failed);
            let handle = |arrival: Arrival<'_>, qp| match arrival {
                Arrival::Frame(message) => {
                    if let Some(heard_from) = &mut heard_from {
                        heard_from(qp);
                    }
                    if let Err(cause) = deliver(message, dev, own, context, &mut delivered) {
                        dev.counters.count(cause);
                    }
                }
                Arrival::Short => dev.counters.count(Counter::RxDropShort),
                Arrival::Error => dev.counters.count(Counter::RxDropError),
                Arrival::Flushed => *failed |= qp == own_qp,
            };
            let taken;
            (taken, more) = self.receiver.poll(budget - done, handle);
            done += taken;
            self.repost_in_batches();
        }
        let received = &self.dev.channel(self.channel).received;
        received.add(delivered.packets, delivered.bytes);
        self.dev
            .counters
            .add(Counter::Multicast, delivered.multicast);
        (done, more)
    }

    /// Lets the receive queue or SRQ of a connection that has just been polled grow to `wanted`
    /// buffers. No call adds more than 64, which bounds the time that a poll takes.
    #[inline]
    pub(crate) fn grow(&mut self, wanted: usize) {
        let Buffers { in_use, most, .. } = self.buffers;
        if in_use < wanted.min(most) && !self.failed {
            self.receiver.grow(wanted.min(in_use + 64));
            self.repost();
        }
    }

    /// Reposts once the idle buffers are worth a doorbell: an eighth of those in use, or at most
    /// 32.
    #[inline]
    fn repost_in_batches(&mut self) {
        self.buffers = self.receiver.buffers();
        if !self.failed && self.buffers.idle >= (self.buffers.in_use / 8).clamp(1, 32) {
            self.repost();
        }
    }

    /// Posts the idle buffers, unless the receive shutter is shut.
    #[inline]
    fn repost(&mut self) {
        // This is where a repost is refused: a reset has begun, and will free the buffers.
        let Ok(permit) = self.receiver.enter() else {
            return;
        };
        if let Err(error) = permit.post() {
            self.dev.warn(format_args!(
                "the adapter refused a receive buffer: {error:?}"
            ));
            self.failed = true;
        }
    }
}

/// Hands a message to the stack, or returns the cause of its drop.
#[inline(always)]
fn deliver(
    message: Frame<'_>,
    dev: &DevState,
    own: &OwnAddress,
    context: &napi::Context,
    delivered: &mut Delivered,
) -> Result<(), Counter> {
    let header = message.header().first_chunk().ok_or(Counter::RxDropShort)?;
    let protocol = EtherType::from_header(header);
    let source = match Qpn::new(message.source_qpn()) {
        qpn if message.grh().is_some() && own.senders.contains(&qpn) => own.address.qpn,
        qpn => qpn,
    };
    let packet_type = match frame::audience(message.grh(), source, &own.address) {
        Audience::Host => PacketType::Host,
        Audience::Broadcast => PacketType::Broadcast,
        Audience::Multicast => PacketType::Multicast,
        Audience::Echo => return Err(Counter::RxDropOwnMulticast),
    };
    let source_lid = message.source_lid();
    if let Some(peer) = frame::announced_port(protocol, message.payload_start()) {
        if let Some(lid) = source_lid {
            dev.paths.heard_from(&peer, lid);
        }
    }
    let len = message.payload_len() as u64;
    // GRO compares link headers, so ours has nothing that varies within a flow.
    let link_header = frame::stack_header(None, protocol);
    let linear_len = frame::linear_len(protocol, message.payload_start(), context.has_gro());
    let packet = message.into_packet(context, &link_header, linear_len);
    let mut packet = packet.ok_or(Counter::RxAllocFailed)?;
    if let Some(lid) = source_lid {
        packet.set_source_hash(frame::source_hash(lid));
    }
    packet.deliver(protocol.0, packet_type);

    delivered.packets = delivered.packets.wrapping_add(1);
    delivered.bytes = delivered.bytes.wrapping_add(len);
    if matches!(packet_type, PacketType::Multicast) {
        delivered.multicast += 1;
    }
    Ok(())
}
