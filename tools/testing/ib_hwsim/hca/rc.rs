// SPDX-License-Identifier: GPL-2.0

//! Sends and receives RC messages.
//!
//! A message is sent, received and acknowledged in one step. A QP that has to retry leaves the list
//! of busy QPs until the retry timer expires, so it delays no other QP.

use super::{
    send::gathered,
    Gather,
    Hca,
    QpFilter, //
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
        Outcome,
        RcResponse, //
    },
    stats::Counter,
    wire::packet::{
        pkeys_match,
        Header, //
    }, //
};

/// One attempt at the oldest send of an RC QP.
pub(crate) struct RcMessage<'a> {
    pub(crate) header: Header,
    pub(crate) port: u8,
    /// The payload length of the message's longest packet.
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
    /// Takes the oldest send of an RC QP. The caller must call [`Self::handle_response`] next.
    pub(crate) fn next_message<'a>(
        &mut self,
        id: QpId,
        gather: &'a mut Gather,
    ) -> Option<RcMessage<'a>> {
        let qp = self.qps.get_mut(id.0)?;
        let (peer, port) = (
            qp.connection.peer?,
            self.ports.get(port_index(qp.attr.port))?,
        );
        let work = qp.sends.execute(&self.stats)?;
        let buffers = match work.buffers.and_then(|buffers| gathered(gather, buffers)) {
            None => Err(Status::ProtectionError),
            Some(_) if qp.connection.retries_exhausted => Err(Status::RetriesExceeded),
            Some(buffers) => Ok(buffers),
        };
        Some(RcMessage {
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
    fn responder(&self, port: u8, message: &RcMessage<'_>) -> Option<QpId> {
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

    /// Receives an RC message addressed to `port`. `None` means that no response is sent.
    pub(crate) fn respond(&mut self, port: u8, message: &RcMessage<'_>) -> Option<RcResponse> {
        if self.faults.deaf {
            return Some(RcResponse::Deaf);
        }
        let (id, payload) = (self.responder(port, message)?, message.buffers.ok()?);
        let qp = self.qps.get_mut(id.0)?;
        let work = match qp.config.srq {
            Some(srq) => self.srqs.get_mut(srq.0)?.execute(id, &self.stats),
            None => {
                qp.count_receive(&self.stats);
                qp.receives.execute(&self.stats)
            }
        };
        let Some(work) = work else {
            return Some(RcResponse::RnrNak(qp.connection.rnr_timer));
        };
        let mut completion = Completion {
            id: work.request.id,
            is_receive: true,
            ..Default::default()
        };
        let response;
        (completion.status, response) = match work.buffers {
            None => (
                Status::ProtectionError,
                RcResponse::Nak(Status::RemoteOperationError),
            ),
            Some(_) if message.len > work.request.len => (
                Status::LengthError,
                RcResponse::Nak(Status::RemoteInvalidRequest),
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
                (Status::Success, RcResponse::Ack)
            }
        };
        let (cq, sequence) = (qp.config.recv_cq, work.sequence);
        let is_first = !core::mem::replace(&mut qp.connection.has_received, true);
        if response != RcResponse::Ack {
            qp.attr.state = QpState::Err;
            self.ring_doorbell(id);
        } else if is_first && qp.attr.state == QpState::Rtr {
            self.raise_on_qp(id, QpEvent::Established);
        }
        self.complete(cq, id, sequence, completion);
        Some(response)
    }

    /// Completes the send that [`Self::next_message`] took, or schedules a retry of it.
    pub(crate) fn handle_response(
        &mut self,
        id: QpId,
        message: &RcMessage<'_>,
        response: RcResponse,
    ) {
        let Some(qp) = self.qps.get_mut(id.0) else {
            return;
        };
        match response {
            RcResponse::Ack => self.stats.count(Counter::RcSent),
            RcResponse::RnrNak(_) => self.stats.count(Counter::RcNotReady),
            RcResponse::NoResponse | RcResponse::Deaf => self.stats.count(Counter::RcUnanswered),
            RcResponse::Nak(_) => (),
        }
        match qp.connection.handle_response(response, message.len) {
            Outcome::RepeatAfter(microseconds) => {
                qp.sends.put_back();
                qp.connection.retry_at = Some(self.retry_timer.set_after(microseconds));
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

    /// Lets the RC QPs whose retry time has come send again.
    pub(crate) fn resume_retries(&mut self) {
        let now = self.retry_timer.expire();
        self.for_client_qps(QpFilter::Rc, |hca, id| {
            let Some(qp) = hca.qps.get_mut(id.0) else {
                return;
            };
            qp.connection.retry_at.take_if(|time| *time <= now);
            match qp.connection.retry_at {
                Some(time) => hca.retry_timer.set(time),
                None => hca.ring_doorbell(id),
            }
        });
    }
}
