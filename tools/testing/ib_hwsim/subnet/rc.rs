// SPDX-License-Identifier: GPL-2.0

//! Carries the messages of reliable connections, and tampers with those that set one up.

use super::Subnet;
use crate::{
    hca::{
        Departure,
        Gather,
        Message, //
    },
    node::port::Port,
    provider::{
        Mad,
        QpId, //
    },
    queue::rc::Answer,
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
        let (ingress, egress) = (hca.socket(port)?, self.socket_of(header.dlid)?);
        let cable = self.cable(egress)?;
        (self.is_open(ingress, header)
            && self.is_open(egress, header)
            && self.far_end(egress).filter(passes)?.is_addressed_by(header))
        .then_some((cable.hca, cable.port))
    }

    fn carry(&mut self, index: u8, message: &Message<'_>) -> Option<Answer> {
        let (index, port) =
            self.destination(index, message.port, &message.header, message.packet_len)?;
        self.hca(index).ok()?.respond(port, message)
    }

    /// Makes one try at the oldest send of an RC QP.
    #[inline(never)]
    pub(super) fn send_reliably(&mut self, index: u8, qp: QpId, gather: &mut Gather) -> Option<()> {
        let message = self.hca(index).ok()?.next_message(qp, gather)?;
        let answer = match message.buffers {
            Ok(_) => self.carry(index, &message).unwrap_or(Answer::Silence),
            Err(status) => Answer::Nak(status),
        };
        self.hca(index).ok()?.hear(qp, &message, answer);
        Some(())
    }

    pub(super) fn amend_cm_message(
        &self,
        index: u8,
        departure: &Departure<'_>,
        mad: &mut Mad,
    ) -> Option<()> {
        let sender = self.hcas.get(index.into())?;
        sender.faults.cm.on_departure(mad, &sender.stats);
        let (index, _) =
            self.destination(index, departure.port, &departure.packet.header, mad.len())?;
        self.hcas.get(index.into())?.faults.cm.on_arrival(mad);
        Some(())
    }
}
