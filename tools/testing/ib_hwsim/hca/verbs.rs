// SPDX-License-Identifier: GPL-2.0

//! The verbs that make, change and post to an adapter's objects.

use super::{
    completion::Signal,
    Hca, //
};
use crate::{
    faults::Verb,
    node::port::port_index,
    provider::{
        CqId,
        Gid,
        QpAttr,
        QpChange,
        QpConfig,
        QpId,
        QpKind,
        QpState,
        RecvChain,
        SendChain,
        SrqId,
        MAX_ATTACHMENTS,
        MAX_QPS,
        PKEYS, //
    },
    queue::{
        cq::Cq,
        qp::Qp,
        rc::Connection,
        wq::Srq, //
    },
    stats::{
        Counter,
        Violation, //
    },
    wire::packet::{
        AddressHandle,
        MULTICAST_QPN, //
    }, //
};
use kernel::{
    prelude::*,
    rbtree::RBTreeNode, //
};

/// A QP's attachment to a multicast group. As on hfi1, MGID and MLID together name the group.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct GroupKey {
    pub(super) gid: u128,
    pub(super) lid: u16,
    pub(super) qp: QpId,
    /// The attachment was made through the QP's net device.
    pub(super) by_netdev: bool,
}

impl GroupKey {
    pub(crate) fn new(gid: Gid, lid: u16, qp: QpId) -> Self {
        Self {
            gid: u128::from_ne_bytes(gid),
            lid,
            qp,
            by_netdev: false,
        }
    }
}

impl Hca {
    /// Lets a client's verb go ahead, unless the `fail` or `fatal` fault makes it fail.
    pub(crate) fn admit(&mut self, verb: Verb) -> Result {
        self.faults.check(verb, &self.stats)?;
        // These verbs are needed to tear down a dead adapter's objects.
        let survives = matches!(verb, Verb::ModifyQp | Verb::DetachMcast);
        if self.faults.fatal && !survives {
            return Err(EIO);
        }
        Ok(())
    }

    /// Applies [`Self::admit`] unless the QP is QP0 or QP1. Returns whether it is a client's QP.
    fn admit_on(&mut self, id: QpId, verb: Verb) -> Result<bool> {
        let is_client = self.qps.get(id.0).ok_or(EINVAL)?.is_client();
        if is_client {
            self.admit(verb)?;
        }
        Ok(is_client)
    }

    pub(crate) fn is_infiniband(&self, port: u8) -> bool {
        self.identity.is_infiniband(port.into())
    }

    /// Adds a CQ, moving it out of `cq`. On failure the caller frees it, outside the lock.
    pub(crate) fn add_cq(&mut self, cq: &mut Option<KBox<Cq>>) -> Result<CqId> {
        self.admit(Verb::CreateCq)?;
        let index = self.cqs.vacancy().ok_or(ENOMEM)?;
        self.cqs.insert(index, cq);
        self.stats.count(Counter::LiveCq);
        Ok(CqId(index))
    }

    pub(crate) fn remove_cq(&mut self, id: CqId) -> Option<KBox<Cq>> {
        let cq = self.cqs.remove(id.0)?;
        self.held_cqs.retain(|(held, _)| *held != id);
        self.signals
            .retain(|due| ![Signal::Completion(id), Signal::CqError(id)].contains(due));
        if !cq.management {
            self.stats.uncount(Counter::LiveCq);
        }
        Some(cq)
    }

    fn special_qp(&mut self, config: &QpConfig) -> Option<&mut Option<QpId>> {
        let [smi, gsi] = self.special_qps.get_mut(port_index(config.port))?;
        match config.kind {
            QpKind::Smi => Some(smi),
            QpKind::Gsi => Some(gsi),
            QpKind::Ud | QpKind::Rc => None,
        }
    }

    /// Adds a QP, moving it out of `new` unless that fails. Returns its ID and its QPN.
    pub(crate) fn add_qp(&mut self, new: &mut Option<KBox<Qp>>) -> Result<(QpId, u32)> {
        /// How many values the high bits of a QPN take, avoiding QP0, QP1 and the multicast QPN.
        const GENERATIONS: u32 = MULTICAST_QPN / MAX_QPS as u32 - 1;
        /// hfi1 steers packets to a net device by this prefix of the QPN.
        const NETDEV_PREFIX: u32 = 0x81_0000;

        let qp = new.as_mut().ok_or(EINVAL)?;
        let index = self.qps.vacancy().ok_or(ENOMEM)?;
        if qp.is_client() {
            self.admit(Verb::CreateQp)?;
            self.generation = self.generation % GENERATIONS + 1;
            qp.number = self.generation * MAX_QPS as u32 + u32::from(index);
            if qp.config.netdev_use {
                qp.number = NETDEV_PREFIX | qp.number & 0xffff;
            }
            self.stats.count(Counter::LiveQp);
            self.stats.add(Counter::LiveRc, qp.is_rc().into());
        } else {
            let vacant = self.special_qp(&qp.config).filter(|slot| slot.is_none());
            *vacant.ok_or(EINVAL)? = Some(QpId(index));
            qp.number = (qp.config.kind == QpKind::Gsi).into();
            for id in [qp.config.send_cq, qp.config.recv_cq] {
                if let Some(cq) = self.cqs.get_mut(id.0).filter(|cq| !cq.management) {
                    cq.management = true;
                    self.stats.uncount(Counter::LiveCq);
                }
            }
        }
        let number = qp.number;
        self.qps.insert(index, new);
        Ok((QpId(index), number))
    }

    /// Empties a QP's queues for a reset or destruction, and counts `violation` if it had work.
    /// Erases its unpolled CQEs, except in a RESET on rdmavt.
    fn discard_work(&mut self, id: QpId, violation: Violation) {
        let Some(qp) = self.qps.get_mut(id.0) else {
            return;
        };
        let srq = qp.config.srq.and_then(|srq| self.srqs.get_mut(srq.0));
        // On rdmavt a QP has let go of its SRQ by the time that it is in ERR.
        let has_let_go = self.faults.fatal || qp.config.rdmavt && qp.attr.state == QpState::Err;
        let awaits_last_wqe = srq.is_some() && qp.connection.uses_srq && !has_let_go;
        let has_sends = qp.sends.outstanding() > 0;
        let has_receives = match srq {
            Some(srq) => srq.reclaim(id, &self.stats),
            None => qp.receives.outstanding() > 0,
        };
        // Nobody can drain a queue whose CQ has failed.
        let works = |cq: CqId| self.cqs.get(cq.0).is_some_and(|cq| !cq.broken);
        let abandoned =
            has_sends && works(qp.config.send_cq) || has_receives && works(qp.config.recv_cq);
        if abandoned && qp.is_client() {
            qp.violation(&self.stats, violation, "requests not yet polled");
        } else if awaits_last_wqe && works(qp.config.send_cq) && works(qp.config.recv_cq) {
            qp.violation(&self.stats, violation, "LAST_WQE_REACHED has not come");
        }
        let keeps_entries = qp.config.rdmavt && violation == Violation::ResetWithWork;
        qp.sends.clear(&self.stats);
        qp.receives.clear(&self.stats);
        for cq in [qp.config.send_cq, qp.config.recv_cq] {
            let Some(Cq { entries, .. }) = self.cqs.get_mut(cq.0) else {
                continue;
            };
            if keeps_entries {
                entries.update(|entry| entry.outlived_reset |= entry.qp == id);
            } else {
                entries.retain(|entry| entry.qp != id);
            }
        }
    }

    pub(crate) fn remove_qp(&mut self, id: QpId) -> Option<KBox<Qp>> {
        self.discard_work(id, Violation::DestroyWithWork);
        self.unbind_netdev(id);
        let qp = self.qps.remove(id.0)?;
        self.busy.retain(|busy| *busy != id);
        self.signals
            .retain(|due| !matches!(due, Signal::Qp(qp, _) if *qp == id));
        if qp.is_rc() {
            self.stats.uncount(Counter::LiveRc);
        }
        match self.special_qp(&qp.config) {
            Some(slot) => *slot = None,
            None => self.stats.uncount(Counter::LiveQp),
        }
        Some(qp)
    }

    pub(crate) fn modify_qp(&mut self, id: QpId, change: &QpChange) -> Result {
        let is_client = self.admit_on(id, Verb::ModifyQp)?;
        if is_client && self.faults.fatal && change.state != Some(QpState::Reset) {
            return Err(EIO);
        }
        let qp = self.qps.get(id.0).ok_or(EINVAL)?;
        qp.check_change(change, &self.stats)?;
        let (old, kind) = (qp.attr, qp.config.kind);
        let new = QpAttr {
            state: change.state.unwrap_or(old.state),
            port: change.port.unwrap_or(old.port),
            pkey_index: change.pkey_index.unwrap_or(old.pkey_index),
            qkey: change.qkey.unwrap_or(old.qkey),
        };
        if change.port.is_some_and(|port| !self.is_infiniband(port))
            || usize::from(new.pkey_index) >= PKEYS
        {
            self.stats.violation(
                Violation::IllegalTransition,
                fmt!("no such port or P_Key index"),
            );
            return Err(EINVAL);
        }

        if new.state == QpState::Reset && old.state != QpState::Reset {
            self.discard_work(id, Violation::ResetWithWork);
            self.stats
                .add(Counter::QpResets, (kind == QpKind::Ud).into());
        }
        let qp = self.qps.get_mut(id.0).ok_or(EINVAL)?;
        qp.attr = new;
        qp.known_state = new.state;
        match new.state {
            QpState::Reset => qp.connection = Connection::default(),
            _ => qp.connection.apply(change),
        }
        self.ring_doorbell(id);
        Ok(())
    }

    pub(crate) fn query_qp(&mut self, id: QpId) -> Result<(QpConfig, QpAttr)> {
        self.admit_on(id, Verb::QueryQp)?;
        let qp = self.qps.get_mut(id.0).ok_or(EINVAL)?;
        qp.known_state = qp.attr.state;
        Ok((qp.config, qp.attr))
    }

    pub(crate) fn post_send(
        &mut self,
        id: QpId,
        chain: &mut SendChain<'_, AddressHandle>,
    ) -> Result {
        let is_client = self.admit_on(id, Verb::PostSend)?;
        let qp = self.qps.get_mut(id.0).ok_or(EINVAL)?;
        let before = qp.sends.outstanding();
        let result = chain.try_for_each(|request| {
            if is_client {
                self.faults.check(Verb::SendWr, &self.stats)?;
            }
            qp.post_send(request, &self.ports, &self.stats)
        });
        if is_client {
            self.stats.count(Counter::PostSendCalls);
            self.stats
                .add(Counter::SendWrs, (qp.sends.outstanding() - before).into());
        }
        self.ring_doorbell(id);
        result
    }

    pub(crate) fn post_recv(&mut self, id: QpId, chain: &mut RecvChain<'_>) -> Result {
        let is_client = self.admit_on(id, Verb::PostRecv)?;
        let qp = self.qps.get_mut(id.0).ok_or(EINVAL)?;
        let before = qp.receives.outstanding();
        let result = chain.try_for_each(|request, list| {
            if is_client {
                self.faults.check(Verb::RecvWr, &self.stats)?;
            }
            qp.post_recv(request, &list, &self.stats)
        });
        if is_client {
            self.stats.count(Counter::PostRecvCalls);
            self.stats.add(
                Counter::RecvWrs,
                (qp.receives.outstanding() - before).into(),
            );
        }
        self.ring_doorbell(id);
        result
    }

    /// Adds an SRQ, moving it out of `srq`. On failure the caller frees it, outside the lock.
    pub(crate) fn add_srq(&mut self, srq: &mut Option<KBox<Srq>>) -> Result<SrqId> {
        self.admit(Verb::CreateSrq)?;
        let index = self.srqs.vacancy().ok_or(ENOMEM)?;
        self.srqs.insert(index, srq);
        self.stats.count(Counter::LiveSrq);
        Ok(SrqId(index))
    }

    /// Removes an SRQ. No QP uses it: the core refuses to destroy one that is in use.
    pub(crate) fn remove_srq(&mut self, id: SrqId) -> Option<KBox<Srq>> {
        let mut srq = self.srqs.remove(id.0)?;
        srq.clear(&self.stats);
        self.stats.uncount(Counter::LiveSrq);
        Some(srq)
    }

    pub(crate) fn post_srq_recv(&mut self, id: SrqId, chain: &mut RecvChain<'_>) -> Result {
        self.admit(Verb::PostSrqRecv)?;
        let srq = self.srqs.get_mut(id.0).ok_or(EINVAL)?;
        self.stats.count(Counter::PostSrqRecvCalls);
        chain.try_for_each(|request, list| {
            self.faults.check(Verb::RecvWr, &self.stats)?;
            srq.post(request, &list, &self.stats)
        })
    }

    /// Attaches a QP to a group. `node` holds `key` and a count of 1, allocated outside the lock.
    pub(crate) fn attach(&mut self, key: &GroupKey, node: RBTreeNode<GroupKey, u32>) -> Result {
        self.admit(Verb::AttachMcast)?;
        let qp = self.qps.get(key.qp.0).ok_or(EINVAL)?;
        if qp.config.rdmavt && qp.attr.state == QpState::Reset {
            return Err(EINVAL);
        }
        if self.stats.get(Counter::LiveMcast) >= MAX_ATTACHMENTS.into() {
            return Err(ENOMEM);
        }
        match self.groups.get_mut(key) {
            Some(count) => *count += 1,
            None => drop(self.groups.insert(node)),
        }
        self.stats.count(Counter::LiveMcast);
        Ok(())
    }

    pub(crate) fn detach(&mut self, key: &GroupKey) -> Result {
        self.admit(Verb::DetachMcast)?;
        match self.groups.get_mut(key).ok_or(EINVAL)? {
            1 => drop(self.groups.remove_node(key)),
            count => *count -= 1,
        }
        self.stats.uncount(Counter::LiveMcast);
        Ok(())
    }
}
