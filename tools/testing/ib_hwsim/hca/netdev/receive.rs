// SPDX-License-Identifier: GPL-2.0

//! Packets that go past a QP's receive queue, to a ring of its net device.

use super::NetdevState;
use crate::{
    hca::Hca,
    offload::Flow,
    packet::{
        pkeys_match,
        Header,
        Packet,
        GRH_SIZE,
        IPOIB_HEADER, //
    },
    provider::{
        checksum,
        Audience,
        Incoming,
        QpId,
        Role, //
    },
    stats::Counter, //
};

/// The part of the link-layer header that is not on the wire.
const PSEUDO_HEADER: usize = 20;

impl NetdevState {
    fn audience(&self, header: &Header) -> Audience {
        match header.global.as_ref().map(|global| &global.destination) {
            Some(gid) if self.device.is_broadcast(gid) => Audience::Broadcast,
            Some([0xff, ..]) => Audience::Multicast,
            _ => Audience::Host,
        }
    }

    /// Makes of a datagram what the real driver hands to the stack.
    fn dress(&self, skb: &mut Incoming, header: &Header, flow: Option<&Flow>, channel: usize) {
        let protocol = skb.bytes().first_chunk().copied().unwrap_or_default();
        skb.classify(protocol, self.audience(header));
        if self.role == Role::Hfi1 {
            // hfi1 writes the header's length where its offset belongs.
            skb.misplace_link_header(PSEUDO_HEADER);
            return skb.pull(IPOIB_HEADER);
        }
        skb.prefix_link_header(PSEUDO_HEADER);
        skb.pull(IPOIB_HEADER);
        skb.set_queue(channel);
        if self.device.wants_checksums() {
            skb.set_complete_checksum(checksum(skb.bytes()));
        }
        if let Some(flow) = flow.filter(|_| self.device.wants_hashes()) {
            skb.set_hash(flow.hash, flow.has_ports);
        }
        if self.settings.stamping.rx {
            skb.stamp();
        }
    }
}

impl Hca {
    /// Returns how many queues the packet's flow chooses among, or why it is dropped.
    fn filter(&self, qp: QpId, port: u8, packet: &Packet<'_>) -> Result<usize, Counter> {
        let header = &packet.header;
        let qp = self.qps.get(qp.0).ok_or(Counter::DropNoQp)?;
        let state = qp.netdev.and_then(|id| self.netdevs.get(id.0));
        let state = state.filter(|state| state.port == port && state.is_open());
        let (state, port) = state.zip(self.port(port)).ok_or(Counter::DropNoQp)?;
        // A child of mlx5 has no receive queues but its parent's.
        let owner = match state.role {
            Role::Mlx5Child => state.parent.and_then(|id| self.netdevs.get(id.0)),
            _ => Some(state),
        };
        let owner = owner.ok_or(Counter::DropNoBuffer)?;
        let receivers = owner
            .queues
            .as_ref()
            .ok_or(Counter::DropNoBuffer)?
            .receivers;

        if state.role == Role::Hfi1 {
            // Any key of the port will do, and nothing looks at the Q_Key or the QP's state.
            port.find_pkey(header.pkey).ok_or(Counter::DropPkey)?;
        } else if !pkeys_match(port.pkey(qp.attr.pkey_index).unwrap_or(0), header.pkey) {
            return Err(Counter::DropPkey);
        } else if header.qkey != qp.attr.qkey {
            return Err(Counter::DropQkey);
        } else if packet.len > owner.settings.mtu as usize + PSEUDO_HEADER + IPOIB_HEADER {
            return Err(Counter::DropTooLong);
        }
        Ok(receivers)
    }

    #[inline(never)]
    pub(in crate::hca) fn deliver_to_netdev(
        &mut self,
        qp: QpId,
        port: u8,
        packet: &Packet<'_>,
    ) -> Result<(), Counter> {
        let receivers = self.filter(qp, port, packet)?;
        let id = self.qps.get(qp.0).and_then(|qp| qp.netdev);
        let id = id.ok_or(Counter::DropNoQp)?;
        let state = self.netdevs.get_mut(id.0).ok_or(Counter::DropNoQp)?;
        if packet.len < IPOIB_HEADER {
            return Err(Counter::DropNoQp);
        }

        let len = GRH_SIZE + packet.len;
        let skb = Incoming::new(state.device, len, |room| packet.scatter(&[room]));
        let mut skb = skb.ok_or(Counter::DropNoBuffer)?;
        skb.pull(GRH_SIZE);
        let flow = Flow::of(skb.bytes());
        let choices = receivers.min(state.settings.channels).max(1);
        let index = flow.as_ref().map_or(0, |flow| flow.hash as usize % choices);
        state.dress(&mut skb, &packet.header, flow.as_ref(), index);

        let channel = state
            .queues
            .as_mut()
            .and_then(|queues| queues.channels.get_mut(index));
        let channel = channel.filter(|channel| !channel.received.is_full());
        channel.ok_or(Counter::DropNoBuffer)?.received.push(skb);
        if let Some(traffic) = state.traffic.get_mut(index) {
            traffic.rx_packets += 1;
            traffic.rx_bytes += len as u64;
        }
        self.stats.count(Counter::NetdevReceives);
        self.signal_netdev(id, index);
        Ok(())
    }
}
