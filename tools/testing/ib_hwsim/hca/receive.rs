// SPDX-License-Identifier: GPL-2.0

//! Delivers UD packets and MADs to an adapter's QPs.

use super::{
    GroupKey,
    Hca,
    QpFilter, //
};
use crate::{
    node::port::port_index,
    provider::{
        Completion,
        Gid,
        GlobalRoute,
        QpId,
        QpKind,
        Received,
        Status,
        MAX_QPS, //
    },
    queue::qp::Qp,
    stats::Counter,
    wire::{
        mad::SaMessage,
        packet::{
            pkeys_match,
            Header,
            Packet,
            FIRST_MULTICAST_LID,
            FULL_MEMBER,
            GRH_SIZE,
            MULTICAST_QPN, //
        }, //
    }, //
};
use kernel::prelude::*;

/// A UD packet that a test has made up with `inject`.
pub(crate) struct Injection {
    pub(crate) payload: KVec<u8>,
    pub(crate) slid: u16,
    pub(crate) source_qpn: u32,
    pub(crate) source_gid: Option<Gid>,
    pub(crate) destination_gid: Option<Gid>,
}

impl Injection {
    /// By default the packet comes from a QPN and a LID that no port uses.
    pub(crate) fn new(payload: KVec<u8>) -> Self {
        Self {
            payload,
            slid: FIRST_MULTICAST_LID - 1,
            source_qpn: MULTICAST_QPN - 1,
            source_gid: None,
            destination_gid: None,
        }
    }

    fn grh(&self, own_gid: Option<Gid>) -> Option<GlobalRoute> {
        self.source_gid.or(self.destination_gid)?;
        Some(GlobalRoute {
            source: self.source_gid.unwrap_or_default(),
            destination: self.destination_gid.or(own_gid)?,
            ..Default::default()
        })
    }
}

/// Whether the packet bypasses the QP's receive queue. hfi1's steering rule misses any with a GRH.
fn is_steered(qp: &Qp, header: &Header) -> bool {
    qp.config.netdev_use && header.grh.is_none()
}

impl Hca {
    pub(super) fn find_qp(&self, port: u8, header: &Header) -> Option<QpId> {
        let number = header.destination_qpn;
        // Only QP0 sends to QP0, and it sends to no other QP.
        if header.is_smp() != (number == 0) || (header.is_smp() && self.refuses_smps) {
            return None;
        }
        if let Some(special) = self.special_qps.get(port_index(port))?.get(number as usize) {
            return *special;
        }
        let index = (number as usize % MAX_QPS) as u16;
        (self.qps.get(index)?.number == number).then_some(QpId(index))
    }

    /// Drops further SMPs. Returns whether the core has handled all earlier ones, which it shows
    /// by reposting their buffers.
    pub(crate) fn refuse_smps(&mut self) -> bool {
        self.refuses_smps = true;
        let mut smis = (self.special_qps.iter()).filter_map(|[smi, _]| self.qps.get((*smi)?.0));
        self.faults.fatal || smis.all(|qp| qp.receives.is_fully_posted())
    }

    /// Delivers a packet addressed to `port`. `blocked_qp` gets no copy of a multicast.
    pub(crate) fn receive(&mut self, port: u8, packet: &Packet<'_>, blocked_qp: Option<QpId>) {
        let header = &packet.header;
        if !header.is_multicast() {
            let found = self.find_qp(port, header).ok_or(Counter::DropNoQp);
            let outcome = found.and_then(|qp| self.deliver(qp, port, packet));
            return self.account(header, outcome);
        }
        let Some(gid) = header.group() else {
            return self.account(header, Err(Counter::DropNoQp));
        };
        let mut wanted = GroupKey::new(gid, header.dlid, QpId(0));
        while let Some(qp) = self.next_member(&wanted) {
            let on_port = self.qps.get(qp.0).is_some_and(|qp| qp.attr.port == port);
            if on_port && Some(qp) != blocked_qp {
                let outcome = self.deliver(qp, port, packet);
                self.account(header, outcome);
            }
            wanted.qp = QpId(qp.0 + 1);
        }
    }

    /// The first QP, from `wanted.qp` on, that is attached to the group of `wanted`.
    fn next_member(&self, wanted: &GroupKey) -> Option<QpId> {
        let found = *self.groups.cursor_lower_bound(wanted)?.current().0;
        ((found.gid, found.lid) == (wanted.gid, wanted.lid)).then_some(found.qp)
    }

    fn account(&self, header: &Header, outcome: Result<(), Counter>) {
        if header.is_from_client() {
            self.stats
                .count(outcome.err().unwrap_or(Counter::RxPackets));
        }
    }

    /// Delivers a packet to each client UD QP of the port, with that QP's own P_Key and Q_Key.
    pub(crate) fn inject(&mut self, port: u8, injection: &Injection) {
        self.for_client_qps(QpFilter::Ud(port), |hca, id| {
            let (Some(qp), Some(state)) = (hca.qps.get(id.0), hca.port(port)) else {
                return;
            };
            // A QP that only sends asks for no receive queue, or for the smallest.
            if qp.config.recv_depth <= 1 && qp.netdev.is_none() {
                return;
            }
            let (dlid, destination_qpn) = match injection.destination_gid {
                Some([0xff, ..]) => (FIRST_MULTICAST_LID, MULTICAST_QPN),
                _ => (state.lid(), qp.number),
            };
            let header = Header {
                slid: injection.slid,
                dlid,
                sl: 0,
                pkey: state.pkey(qp.attr.pkey_index).unwrap_or(0) | FULL_MEMBER,
                qkey: qp.attr.qkey,
                source_qpn: injection.source_qpn,
                destination_qpn,
                grh: injection.grh(state.gid(0)),
            };
            let outcome = hca.deliver(id, port, &Packet::new(header, &injection.payload));
            hca.stats.count(outcome.err().unwrap_or(Counter::RxPackets));
        });
    }

    /// Puts a packet into a QP's next receive, or says why it was dropped.
    fn deliver(&mut self, id: QpId, port: u8, packet: &Packet<'_>) -> Result<(), Counter> {
        let header = &packet.header;
        if self.qps.get(id.0).is_some_and(|qp| is_steered(qp, header)) {
            return self.deliver_to_netdev(id, port, packet);
        }
        let state = self.ports.get(port_index(port)).ok_or(Counter::DropNoQp)?;
        let qp = self
            .qps
            .get_mut(id.0)
            .filter(|qp| qp.can_receive() && qp.attr.port == port);
        let qp = qp.ok_or(Counter::DropNoQp)?;

        let pkey_index = match qp.config.kind {
            QpKind::Rc => return Err(Counter::DropNoQp),
            QpKind::Smi => Some(0),
            QpKind::Gsi => state.find_pkey(header.pkey),
            QpKind::Ud => Some(qp.attr.pkey_index).filter(|index| {
                state
                    .pkey(*index)
                    .is_some_and(|own| pkeys_match(own, header.pkey))
            }),
        };
        let pkey_index = pkey_index.ok_or(Counter::DropPkey)?;
        if qp.config.kind != QpKind::Smi && header.qkey != qp.attr.qkey {
            // On hfi1 the C driver leaves its QP's Q_Key at 0, so real hardware would drop this
            // packet. Accept the Q_Key that `attach_mcast` was given, and count that.
            let netdev = qp.netdev.and_then(|id| self.netdevs.get(id.0));
            if qp.attr.qkey != 0 || netdev.is_none_or(|netdev| netdev.qkey != Some(header.qkey)) {
                return Err(Counter::DropQkey);
            }
            self.stats.count(Counter::NetdevQkeyExcused);
        }
        if packet.sa_message() == Some(SaMessage::Reply) && self.faults.should_lose_sa_reply() {
            self.stats.count(Counter::SaRepliesLost);
            return Ok(());
        }

        qp.count_receive(&self.stats);
        let work = qp
            .receives
            .execute(&self.stats)
            .ok_or(Counter::DropNoBuffer)?;
        let len = GRH_SIZE + packet.len;
        let mut completion = Completion {
            id: work.request.id,
            is_receive: true,
            ..Default::default()
        };
        let mut outcome = Ok(());
        match work.buffers {
            None => {
                (completion.status, outcome) = (Status::ProtectionError, Err(Counter::DropNoBuffer))
            }
            Some(_) if len > work.request.len => {
                (completion.status, outcome) = (Status::LengthError, Err(Counter::DropTooLong));
            }
            Some(buffers) => {
                packet.scatter(buffers);
                work.request.rewatch();
                if qp.config.offloads && packet.has_good_checksums(buffers) {
                    completion.offloaded = true;
                    self.stats.count(Counter::RxCsumOk);
                }
                completion.received = Received {
                    len: len as u32,
                    source_qpn: header.source_qpn,
                    slid: header.slid,
                    pkey_index,
                    sl: header.sl,
                    path_bits: (header.dlid & state.path_mask()) as u8,
                    port,
                    has_grh: header.grh.is_some(),
                };
            }
        }
        let (cq, sequence) = (qp.config.recv_cq, work.sequence);
        self.complete(cq, id, sequence, completion);
        outcome
    }
}
