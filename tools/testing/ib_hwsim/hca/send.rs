// SPDX-License-Identifier: GPL-2.0

//! Executes posted work requests: sends UD packets and MADs, and flushes QPs in error.

use super::Hca;
use crate::{
    node::port::port_index,
    provider::{
        Buffer,
        Completion,
        QpEvent,
        QpId,
        QpKind,
        QpState,
        Status,
        MAX_QPS,
        MAX_SEND_SGE, //
    },
    queue::qp::Work,
    stats::Counter,
    wire::{
        offload::{
            LsoHeaders,
            Offload, //
        },
        packet::{
            Header,
            Packet,
            Payload,
            PERMISSIVE_LID, //
        }, //
    }, //
};

/// A send whose Q_Key has this bit uses the Q_Key of the sending QP.
const OWN_QKEY: u32 = 1 << 31;

/// Room for a copy of one send's buffer list. A packet must not borrow from the sending adapter,
/// because that adapter may also receive it.
pub(crate) type Gather = [Buffer; MAX_SEND_SGE];

/// A packet that leaves an adapter.
pub(crate) struct Outbound<'a> {
    pub(crate) packet: Packet<'a>,
    pub(crate) port: u8,
    /// The sending QP, if it blocks multicast loopback.
    pub(crate) blocked_qp: Option<QpId>,
    pub(crate) offload: Offload,
}

/// What the subnet has to transmit after [`Hca::step`].
pub(crate) enum Transmission<'a> {
    /// A packet of a UD QP or a net device, or a MAD of QP0 or QP1.
    Ud(Outbound<'a>),
    /// This RC QP has a message to send.
    Rc(QpId),
}

/// Copies the list of a send's buffers, if there is room.
pub(super) fn gathered<'a>(gather: &'a mut Gather, buffers: &[Buffer]) -> Option<&'a [Buffer]> {
    let gather = gather.get_mut(..buffers.len())?;
    gather
        .iter_mut()
        .zip(buffers)
        .for_each(|(to, from)| *to = *from);
    Some(gather)
}

impl Hca {
    /// Puts the QP on the busy list and requests an interrupt, if the QP has work to do.
    pub(super) fn ring_doorbell(&mut self, id: QpId) {
        let Some(qp) = self.qps.get_mut(id.0) else {
            return;
        };
        if !qp.busy && qp.next_work(&self.faults).is_some() {
            qp.busy = self.busy.push(id);
            self.request_interrupt();
        }
    }

    pub(crate) fn has_work(&self) -> bool {
        !self.busy.is_empty() || !self.busy_netdevs.is_empty()
    }

    /// Carries out one request of the QP whose turn it is.
    ///
    /// A UD send's CQE is written here, before its packet is delivered. No client can tell, because
    /// the subnet stays locked until the delivery.
    pub(crate) fn step<'a>(&mut self, gather: &'a mut Gather) -> Option<Transmission<'a>> {
        let Some(id) = self.busy.pop() else {
            return self.step_netdev(gather).map(Transmission::Ud);
        };
        let qp = self.qps.get_mut(id.0)?;
        qp.busy = false;
        let transmission = match qp.next_work(&self.faults)? {
            work @ (Work::Send | Work::SendDeferred) => {
                self.send(id, work, gather).map(Transmission::Ud)
            }
            Work::Defer(sl) => {
                qp.deferred_sl = sl;
                qp.sends.defer();
                None
            }
            Work::SendRc => return Some(Transmission::Rc(id)),
            Work::FlushSend => self.flush(id, false).and(None),
            Work::FlushReceive => self.flush(id, true).and(None),
            Work::RaiseLastWqe => {
                qp.connection.last_wqe_settled = true;
                self.raise_on_qp(id, QpEvent::LastWqe);
                None
            }
        };
        self.ring_doorbell(id);
        transmission
    }

    /// The headers of an LSO that [`Self::step`] has just returned.
    pub(crate) fn lso_headers(&self, qpn: u32, slot: u16) -> Option<LsoHeaders> {
        let qp = self.qps.get((qpn as usize % MAX_QPS) as u16)?;
        qp.lso_headers.get(usize::from(slot)).cloned()
    }

    fn flush(&mut self, id: QpId, is_receive: bool) -> Option<()> {
        let qp = self.qps.get_mut(id.0)?;
        let (cq, sequence, request_id) = if is_receive {
            let work = qp.receives.execute(&self.stats)?;
            (qp.config.recv_cq, work.sequence, work.request.id)
        } else {
            let work = qp.sends.execute(&self.stats)?;
            (qp.config.send_cq, work.sequence, work.request.id)
        };
        let completion = Completion {
            id: request_id,
            status: Status::Flushed,
            is_receive,
            ..Default::default()
        };
        self.complete(cq, id, sequence, completion);
        Some(())
    }

    fn send<'a>(&mut self, id: QpId, which: Work, gather: &'a mut Gather) -> Option<Outbound<'a>> {
        let qp = self.qps.get_mut(id.0)?;
        let port = self.ports.get(port_index(qp.attr.port))?;
        let work = match which {
            Work::SendDeferred => qp.sends.execute_deferred(&self.stats)?,
            _ => qp.sends.execute(&self.stats)?,
        };
        let (send, len) = (&work.request.detail, work.request.len);

        let is_lso = matches!(send.offload, Offload::Segments(_));
        let outcome = match work.buffers {
            None => Err(Status::ProtectionError),
            _ if core::mem::take(&mut qp.fail_next_send) => Err(Status::OperationError),
            _ if len > port.max_payload() && !is_lso => {
                self.stats.count(Counter::DropTooLong);
                Err(Status::LengthError)
            }
            Some(buffers) => Ok(buffers),
        };
        let address = &send.address.as_ref()?.attr;
        let outbound = outcome.ok().and_then(|buffers| {
            let gather = gathered(gather, buffers)?;
            let is_gsi = qp.config.kind == QpKind::Gsi;
            let pkey_index = if is_gsi {
                send.pkey_index
            } else {
                qp.attr.pkey_index
            };
            let lid = if qp.config.kind == QpKind::Ud {
                port.lid()
            } else {
                port.assigned_lid()
            };
            let header = Header {
                slid: match address.dlid {
                    PERMISSIVE_LID => PERMISSIVE_LID,
                    _ => lid | u16::from(address.path_bits) & port.path_mask(),
                },
                dlid: address.dlid,
                sl: address.sl,
                pkey: port.pkey(pkey_index).unwrap_or(0),
                qkey: if send.remote_qkey & OWN_QKEY == 0 {
                    send.remote_qkey
                } else {
                    qp.attr.qkey
                },
                source_qpn: qp.number,
                destination_qpn: send.remote_qpn,
                grh: address.grh,
            };
            Some(Outbound {
                packet: Packet {
                    header,
                    payload: Payload::Gather(gather),
                    len,
                },
                port: qp.attr.port,
                blocked_qp: qp.config.block_loopback.then_some(id),
                offload: send.offload,
            })
        });

        if outcome.is_err() && qp.attr.state == QpState::Rts {
            qp.attr.state = QpState::Sqe;
        }
        if send.signalled || outcome.is_err() {
            let completion = Completion {
                id: work.request.id,
                status: outcome.err().unwrap_or_default(),
                offloaded: is_lso && outcome.is_ok(),
                ..Default::default()
            };
            let (cq, sequence) = (qp.config.send_cq, work.sequence);
            self.complete(cq, id, sequence, completion);
        }
        outbound
    }
}
