// SPDX-License-Identifier: GPL-2.0

//! Receives on a net device: packets that bypass the QP's receive queue, and go to a ring.

use super::NetdevState;
use crate::{
    hca::Hca,
    provider::{
        Incoming,
        PacketType,
        QpId, //
    },
    stats::Counter,
    wire::{
        offload::flow_hash,
        packet::{
            Header,
            Packet,
            GRH_SIZE,
            IPOIB_HEADER, //
        }, //
    }, //
};

/// The part of the link-layer header that is not on the wire.
const PSEUDO_HEADER: usize = 20;

impl NetdevState {
    fn packet_type(&self, header: &Header) -> PacketType {
        match header.grh.as_ref().map(|grh| &grh.destination) {
            Some(gid) if self.device.is_broadcast(gid) => PacketType::Broadcast,
            Some([0xff, ..]) => PacketType::Multicast,
            _ => PacketType::Host,
        }
    }

    /// Sets the protocol and packet type of `skb` and pulls the IPoIB header, as hfi1 does.
    fn prepare(&self, skb: &mut Incoming, header: &Header) {
        let protocol = skb.bytes().first_chunk().copied().unwrap_or_default();
        skb.classify(protocol, self.packet_type(header));
        // hfi1 writes the header's length where its offset belongs.
        skb.misplace_link_header(PSEUDO_HEADER);
        skb.pull(IPOIB_HEADER);
    }
}

impl Hca {
    #[inline(never)]
    pub(in crate::hca) fn deliver_to_netdev(
        &mut self,
        qp: QpId,
        port: u8,
        packet: &Packet<'_>,
    ) -> Result<(), Counter> {
        let id = self.qps.get(qp.0).and_then(|qp| qp.netdev);
        let id = id.ok_or(Counter::DropNoQp)?;
        let known_pkey = self
            .port(port)
            .and_then(|port| port.find_pkey(packet.header.pkey));
        let state = self.netdevs.get_mut(id.0);
        let state = state.filter(|state| state.port == port);
        let state = state.ok_or(Counter::DropNoQp)?;
        let receivers = state.queues.as_ref().ok_or(Counter::DropNoQp)?.receivers;
        // On hfi1 any P_Key of the port will do, and neither Q_Key nor QP state is checked.
        known_pkey.ok_or(Counter::DropPkey)?;
        if packet.len < IPOIB_HEADER {
            return Err(Counter::DropNoQp);
        }

        let len = GRH_SIZE + packet.len;
        let skb = Incoming::new(state.device, len, |room| packet.scatter(&[room]));
        let mut skb = skb.ok_or(Counter::DropNoBuffer)?;
        skb.pull(GRH_SIZE);
        let index = flow_hash(skb.bytes()).map_or(0, |hash| hash as usize % receivers.max(1));
        state.prepare(&mut skb, &packet.header);

        let channel = state
            .queues
            .as_mut()
            .and_then(|queues| queues.channels.get_mut(index));
        let channel = channel.filter(|channel| !channel.received.is_full());
        channel.ok_or(Counter::DropNoBuffer)?.received.push(skb);
        self.stats.count(Counter::NetdevReceives);
        self.signal_netdev(id, index);
        Ok(())
    }
}
