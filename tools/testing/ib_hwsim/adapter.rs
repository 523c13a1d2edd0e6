// SPDX-License-Identifier: GPL-2.0

//! Implements the verbs, by locking the subnet and calling the adapter's [`Hca`].
//!
//! Objects are allocated before the subnet's lock is taken, and freed after it is released.

mod interrupt;
mod netdev;

use crate::{
    adapter::netdev::Interface,
    faults::Verb,
    hca::{
        GroupKey,
        Hca, //
    },
    provider::{
        AhAttr,
        ClientOps,
        Completions,
        CqId,
        CqNotifier,
        Gid,
        Mad,
        Moderation,
        Netdev,
        NetdevMisuse,
        PortAttr,
        QpAttr,
        QpChange,
        QpConfig,
        QpId,
        QpNotifier,
        RecvChain,
        SendChain,
        SrqId,
        Verbs,
        Vf,
        VfVerb, //
    },
    queue::{
        cq::Cq,
        qp::Qp,
        wq::Srq, //
    },
    stats::{
        Counter,
        Stats,
        Violation, //
    },
    subnet::Subnet,
    wire::{
        packet::AddressHandle,
        smp::Smp, //
    }, //
};
use kernel::{
    prelude::*,
    rbtree::RBTreeNode,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        Arc,
        SpinLockIrq, //
    }, //
};

/// A reference to one adapter of the subnet. The adapter's state is its [`Hca`].
#[derive(Clone)]
pub(crate) struct Adapter {
    pub(crate) subnet: Arc<SpinLockIrq<Subnet>>,
    pub(crate) index: u8,
    pub(crate) stats: Arc<Stats>,
}

impl Adapter {
    pub(crate) fn with<R>(&self, action: impl FnOnce(&mut Hca) -> Result<R>) -> Result<R> {
        action(self.subnet.lock().hca(self.index)?)
    }
}

/// A protection domain.
pub(crate) struct Pd {
    /// QP0 or QP1 is in this PD, so neither the PD nor its address handles are a client's.
    management: AtomicFlag,
}

impl Verbs for Adapter {
    type Pd = Pd;
    type Ah = AddressHandle;
    type Interface = Interface;

    fn query_port(&self, port: u8) -> Result<PortAttr> {
        self.with(|hca| {
            hca.admit(Verb::QueryPort)?;
            Ok(hca.port(port).ok_or(EINVAL)?.attr())
        })
    }

    fn query_gid(&self, port: u8, index: usize) -> Result<Gid> {
        self.with(|hca| {
            hca.admit(Verb::QueryGid)?;
            hca.port(port)
                .and_then(|port| port.gid(index))
                .ok_or(EINVAL)
        })
    }

    fn query_pkey(&self, port: u8, index: u16) -> Result<u16> {
        self.with(|hca| {
            hca.admit(Verb::QueryPkey)?;
            hca.port(port)
                .and_then(|port| port.pkey(index))
                .ok_or(EINVAL)
        })
    }

    fn modify_port(&self, port: u8, set: u32, clear: u32) -> Result {
        self.with(|hca| hca.change_port(port, |port| port.change_capabilities(set, clear)))
    }

    fn process_mad(&self, port: u8, mad: &mut Mad) -> bool {
        let mut smp = Smp::from_mad(*mad);
        let answered = smp.is_for_agent()
            && self
                .subnet
                .lock()
                .answer(self.index, &mut smp, port)
                .is_ok();
        *mad = smp.to_mad();
        answered
    }

    fn with_vf(&self, vf: usize, verb: VfVerb, action: impl FnOnce(&mut Vf) -> Result) -> Result {
        self.with(|hca| {
            hca.admit(match verb {
                VfVerb::GetConfig => Verb::GetVfConfig,
                VfVerb::GetStats => Verb::GetVfStats,
                VfVerb::GetGuid => Verb::GetVfGuid,
                VfVerb::SetGuid => Verb::SetVfGuid,
                VfVerb::SetLinkState => Verb::SetVfLinkState,
            })?;
            action(hca.vfs.get_mut(vf).ok_or(EINVAL)?)
        })
    }

    fn alloc_pd(&self) -> Result<Pd> {
        self.with(|hca| hca.admit(Verb::AllocPd))?;
        self.stats.count(Counter::LivePd);
        Ok(Pd {
            management: AtomicFlag::new(false),
        })
    }

    fn dealloc_pd(&self, pd: Pd) {
        if !pd.management.load(Relaxed) {
            self.stats.uncount(Counter::LivePd);
        }
    }

    fn create_ah(&self, pd: &Pd, attr: AhAttr) -> Result<Arc<AddressHandle>> {
        let management = pd.management.load(Relaxed);
        let address = Arc::new(AddressHandle { attr, management }, GFP_ATOMIC)?;
        if !management {
            self.with(|hca| hca.admit(Verb::CreateAh))?;
            self.stats.count(Counter::LiveAh);
        }
        Ok(address)
    }

    fn destroy_ah(&self, address: Arc<AddressHandle>) {
        if address.management {
            return;
        }
        self.stats.uncount(Counter::LiveAh);
        let dlid = address.attr.dlid;
        if Arc::into_unique_or_drop(address).is_none() {
            self.stats.violation(
                Violation::AhReleased,
                fmt!("a send to LID {} is unpolled", dlid),
            );
        }
    }

    fn create_cq(&self, depth: u32, vector: u32, notifier: Arc<CqNotifier>) -> Result<CqId> {
        let mut cq = Some(Cq::new(depth, vector, notifier)?);
        self.with(|hca| hca.add_cq(&mut cq))
    }

    fn modify_cq(&self, cq: CqId, moderation: Moderation) -> Result {
        self.with(|hca| hca.modify_cq(cq, moderation))
    }

    fn destroy_cq(&self, cq: CqId) {
        drop(self.with(|hca| Ok(hca.remove_cq(cq))));
    }

    fn poll_cq(&self, cq: CqId, out: &mut Completions<'_>) -> Result {
        self.with(|hca| hca.poll_cq(cq, out))
    }

    fn arm_cq(&self, cq: CqId) -> Result<bool> {
        self.with(|hca| hca.arm_cq(cq))
    }

    fn create_qp(
        &self,
        pd: &Pd,
        config: QpConfig,
        notifier: Arc<QpNotifier>,
    ) -> Result<(QpId, u32)> {
        let mut qp = Some(Qp::new(config, notifier)?);
        let created = self.with(|hca| hca.add_qp(&mut qp))?;
        if !config.kind.is_client() && !pd.management.xchg(true, Relaxed) {
            self.stats.uncount(Counter::LivePd);
        }
        Ok(created)
    }

    fn modify_qp(&self, qp: QpId, change: &QpChange) -> Result {
        self.with(|hca| hca.modify_qp(qp, change))
    }

    fn query_qp(&self, qp: QpId) -> Result<(QpConfig, QpAttr)> {
        self.with(|hca| hca.query_qp(qp))
    }

    fn destroy_qp(&self, qp: QpId) {
        drop(self.with(|hca| Ok(hca.remove_qp(qp))));
    }

    fn post_send(&self, qp: QpId, chain: &mut SendChain<'_, AddressHandle>) -> Result {
        self.with(|hca| hca.post_send(qp, chain))
    }

    fn post_recv(&self, qp: QpId, chain: &mut RecvChain<'_>) -> Result {
        self.with(|hca| hca.post_recv(qp, chain))
    }

    fn create_srq(&self, depth: u32, sges: u32) -> Result<SrqId> {
        let mut srq = Some(Srq::new(depth, sges)?);
        self.with(|hca| hca.add_srq(&mut srq))
    }

    fn destroy_srq(&self, srq: SrqId) {
        drop(self.with(|hca| Ok(hca.remove_srq(srq))));
    }

    fn post_srq_recv(&self, srq: SrqId, chain: &mut RecvChain<'_>) -> Result {
        self.with(|hca| hca.post_srq_recv(srq, chain))
    }

    fn attach_mcast(&self, qp: QpId, gid: Gid, lid: u16) -> Result {
        let key = GroupKey::new(gid, lid, qp);
        let node = RBTreeNode::new(key, 1, GFP_KERNEL)?;
        self.with(|hca| hca.attach(&key, node))
    }

    fn detach_mcast(&self, qp: QpId, gid: Gid, lid: u16) -> Result<bool> {
        self.with(|hca| hca.detach_qp(qp, gid, lid))
    }

    fn set_up_netdev(&self, device: Netdev, port: u8, client: ClientOps) -> Result<Interface> {
        Interface::new(self, device, port, client)
    }

    fn netdev_misused(&self, misuse: NetdevMisuse) {
        let (kind, what) = match misuse {
            NetdevMisuse::SmallPrivateArea => (Violation::NetdevBadSetup, "private area too small"),
            NetdevMisuse::NoOpsToWrap => (Violation::NetdevBadSetup, "no ops to wrap"),
            NetdevMisuse::AfterDestructor => (Violation::NetdevDestroyed, "its destructor has run"),
        };
        self.stats.violation(kind, fmt!("{}", what));
    }
}
