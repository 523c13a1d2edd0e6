// SPDX-License-Identifier: GPL-2.0

//! Carries RC messages between adapters, and applies the CM faults to the MADs that connect them.

use super::Subnet;
use crate::{
    hca::{
        Gather,
        Outbound,
        RcMessage, //
    },
    node::port::Port,
    provider::{
        Mad,
        QpId, //
    },
    queue::rc::RcResponse,
    wire::packet::Header, //
};

impl Subnet {
    /// The adapter and port that unicast packets of `len` bytes from this port reach, if any.
    fn destination(&self, index: u8, port: u8, header: &Header, len: usize) -> Option<(u8, u8)> {
        let passes = |port: &&Port| port.carries(false) && port.path_fits(len);
        let hca = self.hcas.get(index.into())?;
        if hca.port(port).filter(passes)?.is_addressed_by(header) {
            return Some((index, port));
        }
        let (ingress, egress) = (hca.switch_port(port)?, self.switch_port_of(header.dlid)?);
        let cable = self.cable(egress)?;
        (self.is_open(ingress, header)
            && self.is_open(egress, header)
            && self
                .hca_port_at(egress)
                .filter(passes)?
                .is_addressed_by(header))
        .then_some((cable.hca, cable.port))
    }

    fn deliver_rc(&mut self, index: u8, message: &RcMessage<'_>) -> Option<RcResponse> {
        let (index, port) =
            self.destination(index, message.port, &message.header, message.packet_len)?;
        self.hca(index).ok()?.respond(port, message)
    }

    /// Makes one try at the oldest send of an RC QP.
    #[inline(never)]
    pub(super) fn send_rc(&mut self, index: u8, qp: QpId, gather: &mut Gather) -> Option<()> {
        let message = self.hca(index).ok()?.next_message(qp, gather)?;
        let response = match message.buffers {
            Ok(_) => self
                .deliver_rc(index, &message)
                .unwrap_or(RcResponse::NoResponse),
            Err(status) => RcResponse::Nak(status),
        };
        self.hca(index)
            .ok()?
            .handle_response(qp, &message, response);
        Some(())
    }

    pub(super) fn amend_cm_message(
        &self,
        index: u8,
        outbound: &Outbound<'_>,
        mad: &mut Mad,
    ) -> Option<()> {
        let sender = self.hcas.get(index.into())?;
        sender.faults.cm.on_send(mad, &sender.stats);
        let (index, _) =
            self.destination(index, outbound.port, &outbound.packet.header, mad.len())?;
        self.hcas.get(index.into())?.faults.cm.on_receive(mad);
        Some(())
    }
}
