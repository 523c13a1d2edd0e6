// SPDX-License-Identifier: GPL-2.0

//! Sends on a net device: queues them in a ring, and transmits them after the doorbell.

use super::{
    queues::Posted,
    NetdevState, //
};
use crate::{
    faults::{
        Hold,
        Verb, //
    },
    hca::{
        Gather,
        Hca,
        Outbound, //
    },
    node::port::port_index,
    provider::{
        AhAttr,
        Outgoing,
        SendAh, //
    },
    queue::qp::NetdevId,
    stats::{
        Counter,
        Stats,
        Violation, //
    },
    wire::{
        offload::Offload,
        packet::{
            Header,
            Packet,
            Payload,
            FULL_MEMBER,
            IPOIB_HEADER,
            MAX_PAYLOAD, //
        }, //
    }, //
};
use kernel::prelude::*;

const MIN_IP_MTU: usize = 68;

impl NetdevState {
    /// Counts the violations of a send. Returns its address, unless it has to be dropped.
    fn check_send(&self, skb: &Outgoing, handle: &SendAh<'_>, stats: &Stats) -> Result<AhAttr> {
        let misuse = |kind, what| self.violation(stats, kind, what);
        let Some(queues) = &self.queues else {
            return Err(misuse(Violation::NetdevSendClosed, "it has no rings"));
        };
        let channel = queues.channels.get(skb.queue());
        let Some((channel, queue)) = channel.and_then(|channel| Some((channel, channel.queue?)))
        else {
            return Err(misuse(Violation::BadRequest, "no such queue"));
        };
        if !queue.is_locked_here() {
            return Err(misuse(Violation::NetdevSendUnlocked, "outside transmit"));
        }
        let address = match handle {
            SendAh::Live(address) if address.port == self.port => **address,
            SendAh::Destroyed => return Err(misuse(Violation::AhReleased, "sent after its end")),
            _ => return Err(misuse(Violation::BadRequest, "no AH of this port")),
        };
        if self.qkey.is_none() {
            misuse(Violation::NetdevNoQkey, "no attachment has set one");
        }
        if channel.sends.is_full() {
            return Err(misuse(Violation::SendQueueOverrun, "the ring is full"));
        }
        if skb.wants_offload() {
            return Err(misuse(Violation::BadOffload, "hfi1 has no offloads"));
        }
        Ok(address)
    }

    /// Checks a packet's length against `rdma_netdev.mtu`, which the client sets and hfi1 trusts.
    fn check_length(&self, skb: &Outgoing, largest: usize, stats: &Stats) -> Result {
        let mtu = usize::try_from(self.device.client_mtu()).unwrap_or(0);
        if !(MIN_IP_MTU..=largest - IPOIB_HEADER).contains(&mtu) {
            self.violation(stats, Violation::NetdevBadMtu, "no link has that MTU");
        }
        if skb.len() > mtu + IPOIB_HEADER {
            stats.count(Counter::DropTooLong);
            return Err(EMSGSIZE);
        }
        Ok(())
    }
}

impl Hca {
    /// Moves the packet from `skb` into its send ring. If it is dropped, the caller frees it.
    pub(crate) fn post_to_netdev(
        &mut self,
        id: NetdevId,
        skb: &mut Option<Outgoing>,
        handle: &SendAh<'_>,
        qpn: u32,
    ) -> Option<()> {
        let state = self.netdevs.get_mut(id.0)?;
        let (packet, stats) = (skb.as_ref()?, &*self.stats);
        let index = packet.queue();
        let port = self.ports.get(port_index(state.port))?;
        let largest = port.max_payload().max(MAX_PAYLOAD);
        let checked = state.check_send(packet, handle, stats).and_then(|address| {
            state.check_length(packet, largest, stats)?;
            self.faults.check(Verb::PostSend, stats)?;
            Ok(address)
        });
        let Ok(address) = checked else {
            // hfi1 rings no doorbell for the packets before a dropped one.
            state.device.count_tx_error(true);
            return None;
        };

        let channel = state.queues.as_mut()?.channels.get_mut(index)?;
        let (queue, limit) = (channel.queue?, channel.limit(state.device));
        if channel.sends.len() >= limit {
            state.device.count_tx_error(false);
            return None;
        }
        stats.count(Counter::NetdevSends);
        stats.count(Counter::LiveUnrung);
        channel.sends.push(Posted {
            skb: skb.take()?,
            address,
            qpn,
            qkey: state.qkey.unwrap_or(0),
        });

        let is_full = channel.sends.len() >= limit;
        if is_full {
            channel.filled = true;
            queue.stop();
        }
        let more = queue.more_follows();
        channel.cut_short = is_full && more;
        (!more).then(|| self.ring_channel(id, index))?
    }

    fn ring_channel(&mut self, id: NetdevId, index: usize) -> Option<()> {
        let queues = self.netdevs.get_mut(id.0)?.queues.as_mut()?;
        let channel = queues.channels.get_mut(index)?;
        let unrung = (channel.sends.len() - channel.rung) as u64;
        channel.rung = channel.sends.len();
        self.stats.add(Counter::LiveUnrung, unrung.wrapping_neg());
        self.stats.add(Counter::NetdevDoorbells, unrung.min(1));
        self.schedule_netdev(id)
    }

    /// Requests an interrupt to transmit the sends whose doorbell has been rung, if there are any.
    pub(super) fn schedule_netdev(&mut self, id: NetdevId) -> Option<()> {
        let state = self.netdevs.get_mut(id.0)?;
        let mut channels = state.queues.as_ref()?.channels.iter();
        let may_work = !state.busy && self.faults.hold != Hold::Sends;
        if may_work && channels.any(|channel| channel.done < channel.rung) {
            state.busy = self.busy_netdevs.push(id);
            self.request_interrupt();
        }
        Some(())
    }

    /// Executes one send of the net device whose turn it is. Its skb stays in the ring until the
    /// subnet is unlocked, so the returned packet can point into it.
    #[inline(never)]
    pub(in crate::hca) fn step_netdev<'a>(
        &mut self,
        gather: &'a mut Gather,
    ) -> Option<Outbound<'a>> {
        let id = self.busy_netdevs.pop()?;
        let state = self.netdevs.get_mut(id.0)?;
        state.busy = false;
        let queues = state.queues.as_mut()?;
        if self.faults.hold == Hold::Sends {
            return None;
        }
        let count = queues.channels.len();
        let index = Iterator::chain(queues.last_sender + 1..count, 0..count).find(|index| {
            let channel = queues.channels.get(*index);
            channel.is_some_and(|channel| channel.done < channel.rung)
        })?;
        queues.last_sender = index;
        queues.channels.get_mut(index)?.done += 1;

        let outbound = self.make_packet(id, index, gather);
        self.signal_netdev(id, index);
        self.schedule_netdev(id);
        outbound
    }

    /// Builds the packet for the send that the channel has just marked as done.
    fn make_packet<'a>(
        &mut self,
        id: NetdevId,
        index: usize,
        gather: &'a mut Gather,
    ) -> Option<Outbound<'a>> {
        let (state, stats) = (self.netdevs.get(id.0)?, &*self.stats);
        let channel = state.queues.as_ref()?.channels.get(index)?;
        let posted = channel.sends.get(channel.done - 1)?;
        let Posted { skb, address, .. } = posted;
        let port = self.ports.get(port_index(state.port))?;
        // Nothing leaves once the client has destroyed its QP.
        state.qp?;
        if skb.len() > port.max_payload() {
            stats.count(Counter::DropTooLong);
            return None;
        }
        let Some(buffers) = skb.gather(gather) else {
            state.violation(stats, Violation::BadRequest, "a packet that cannot be read");
            return None;
        };
        // A port does not send with a P_Key that is not in its table.
        let pkey = port.find_pkey(state.pkey | FULL_MEMBER).map(|_| state.pkey);
        let header = Header {
            slid: port.lid() | u16::from(address.path_bits) & port.path_mask(),
            dlid: address.dlid,
            sl: address.sl,
            pkey: pkey.unwrap_or(0),
            qkey: posted.qkey,
            source_qpn: state.qpn,
            destination_qpn: posted.qpn,
            grh: address.grh,
        };
        Some(Outbound {
            packet: Packet {
                header,
                payload: Payload::Gather(buffers),
                len: skb.len(),
            },
            port: state.port,
            blocked_qp: None,
            offload: Offload::None,
        })
    }
}
