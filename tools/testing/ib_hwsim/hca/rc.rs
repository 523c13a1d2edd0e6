// SPDX-License-Identifier: GPL-2.0

//! Messages on reliable connections.
//!
//! A message is sent, received and answered in one step. A QP that has to send it again leaves the
//! list of busy QPs until an alarm goes off, so it delays no other.

use super::{
    send::gathered,
    Gather,
    Hca,
    Qps, //
};
use crate::{
    node::port::port_index,
    provider::{
        Buffer,
        Completion,
        QpEvent,
        QpId,
        QpState,
        Received,
        Scatter,
        Status, //
    },
    queue::rc::{
        Answer,
        Outcome, //
    },
    stats::Counter,
    wire::packet::{
        pkeys_match,
        Header, //
    }, //
};

/// One try at the oldest send of a QP.
pub(crate) struct Message<'a> {
    pub(crate) header: Header,
    pub(crate) port: u8,
    /// The payload of its longest packet.
    pub(crate) packet_len: usize,
    /// An error if the send fails without leaving the adapter.
    pub(crate) buffers: Result<&'a [Buffer], Status>,
    len: usize,
    psn: u32,
    sequence: u32,
    request_id: u64,
    signalled: bool,
}

impl Hca {
    /// Takes the oldest send, for which [`Self::hear`] must be called next.
    pub(crate) fn next_message<'a>(
        &mut self,
        id: QpId,
        gather: &'a mut Gather,
    ) -> Option<Message<'a>> {
        let qp = self.qps.get_mut(id.0)?;
        let (peer, port) = (
            qp.connection.peer?,
            self.ports.get(port_index(qp.attr.port))?,
        );
        let work = qp.sends.execute(&self.stats)?;
        let buffers = match work.buffers.and_then(|buffers| gathered(gather, buffers)) {
            None => Err(Status::ProtectionError),
            Some(_) if qp.connection.given_up => Err(Status::RetriesExceeded),
            Some(buffers) => Ok(buffers),
        };
        Some(Message {
            header: Header {
                slid: port.lid() | u16::from(peer.address.path_bits) & port.path_mask(),
                dlid: peer.address.dlid,
                sl: peer.address.sl,
                pkey: port.pkey(qp.attr.pkey_index).unwrap_or(0),
                source_qpn: qp.number,
                destination_qpn: peer.qpn,
                ..Default::default()
            },
            port: qp.attr.port,
            packet_len: work.request.len.min(peer.mtu as usize),
            buffers,
            len: work.request.len,
            psn: qp.connection.send_psn(),
            sequence: work.sequence,
            request_id: work.request.id,
            signalled: work.request.detail.signalled,
        })
    }

    /// The QP that is connected to the message's sender and expects this message next.
    fn addressee(&self, port: u8, message: &Message<'_>) -> Option<QpId> {
        let header = &message.header;
        let id = self.find_qp(port, header)?;
        let qp = self.qps.get(id.0)?;
        let (peer, pkey) = (
            qp.connection.peer?,
            self.port(port)?.pkey(qp.attr.pkey_index)?,
        );
        (qp.can_receive()
            && qp.attr.port == port
            && (peer.address.dlid, peer.qpn) == (header.slid, header.source_qpn)
            && pkeys_match(pkey, header.pkey)
            && qp.connection.expects(message.psn))
        .then_some(id)
    }

    /// Takes in a message addressed to `port`. `None` is silence.
    pub(crate) fn respond(&mut self, port: u8, message: &Message<'_>) -> Option<Answer> {
        if self.faults.deaf {
            return Some(Answer::Deaf);
        }
        let (id, payload) = (self.addressee(port, message)?, message.buffers.ok()?);
        let qp = self.qps.get_mut(id.0)?;
        let work = match qp.config.srq {
            Some(srq) => self.srqs.get_mut(srq.0)?.execute(id, &self.stats),
            None => {
                qp.count_receive(&self.stats);
                qp.receives.execute(&self.stats)
            }
        };
        let Some(work) = work else {
            return Some(Answer::NotReady(qp.connection.rnr_timer));
        };
        let mut completion = Completion {
            id: work.request.id,
            is_receive: true,
            ..Default::default()
        };
        let answer;
        (completion.status, answer) = match work.buffers {
            None => (
                Status::ProtectionError,
                Answer::Nak(Status::RemoteOperationError),
            ),
            Some(_) if message.len > work.request.len => (
                Status::LengthError,
                Answer::Nak(Status::RemoteInvalidRequest),
            ),
            Some(buffers) => {
                let mut out = Scatter::new(buffers);
                payload.iter().for_each(|buffer| out.copy_from(buffer));
                work.request.rewatch();
                completion.received = Received {
                    len: message.len as u32,
                    slid: message.header.slid,
                    sl: message.header.sl,
                    port,
                    ..Default::default()
                };
                qp.connection.note_received(message.len);
                self.stats.count(Counter::RcReceived);
                (Status::Success, Answer::Ack)
            }
        };
        let (cq, sequence) = (qp.config.recv_cq, work.sequence);
        let is_first = !core::mem::replace(&mut qp.connection.has_received, true);
        if answer != Answer::Ack {
            qp.attr.state = QpState::Err;
            self.ring_doorbell(id);
        } else if is_first && qp.attr.state == QpState::Rtr {
            self.raise_on_qp(id, QpEvent::Established);
        }
        self.complete(cq, id, sequence, completion);
        Some(answer)
    }

    /// Completes the send that [`Self::next_message`] took, or has it wait for another try.
    pub(crate) fn hear(&mut self, id: QpId, message: &Message<'_>, answer: Answer) {
        let Some(qp) = self.qps.get_mut(id.0) else {
            return;
        };
        match answer {
            Answer::Ack => self.stats.count(Counter::RcSent),
            Answer::NotReady(_) => self.stats.count(Counter::RcNotReady),
            Answer::Silence | Answer::Deaf => self.stats.count(Counter::RcUnanswered),
            Answer::Nak(_) => (),
        }
        match qp.connection.hear(answer, message.len) {
            Outcome::RepeatAfter(microseconds) => {
                qp.sends.put_back();
                qp.connection.paused_until = Some(self.pause_timer.set_after(microseconds));
            }
            Outcome::Complete(Status::Success) if !message.signalled => (),
            Outcome::Complete(status) => {
                if status != Status::Success {
                    qp.attr.state = QpState::Err;
                    // hfi1 raises no event here, and a later move to ERR finds nothing to do.
                    qp.connection.last_wqe_settled |= qp.config.rdmavt;
                }
                let completion = Completion {
                    id: message.request_id,
                    status,
                    ..Default::default()
                };
                let cq = qp.config.send_cq;
                self.complete(cq, id, message.sequence, completion);
            }
        }
        self.ring_doorbell(id);
    }

    /// Lets the QPs whose pause is over send again.
    pub(crate) fn end_pauses(&mut self) {
        let now = self.pause_timer.expire();
        self.for_client_qps(Qps::Reliable, |hca, id| {
            let Some(qp) = hca.qps.get_mut(id.0) else {
                return;
            };
            qp.connection.paused_until.take_if(|time| *time <= now);
            match qp.connection.paused_until {
                Some(time) => hca.pause_timer.set(time),
                None => hca.ring_doorbell(id),
            }
        });
    }
}
