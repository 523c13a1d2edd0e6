// SPDX-License-Identifier: GPL-2.0

//! One adapter (HCA): its ports and objects, and how it executes work requests. Everything here but
//! creation runs under the subnet's lock, with interrupts off.

mod completion;
mod moderation;
mod netdev;
mod rc;
mod receive;
mod send;
mod timer;
mod verbs;

pub(crate) use self::{
    netdev::{
        NetdevQueues,
        NetdevState,
        PollBatch, //
    },
    rc::RcMessage,
    receive::Injection,
    send::{
        Gather,
        Outbound,
        Transmission, //
    },
    verbs::GroupKey, //
};

use self::{
    completion::Signal,
    timer::Timer, //
};
use crate::{
    collections::{
        filled,
        Ring,
        Table, //
    },
    faults::{
        Faults,
        Hold, //
    },
    node::{
        port::{
            port_index,
            Port, //
        },
        sma::{
            Node,
            NodeKind, //
        }, //
    },
    provider::{
        CqId,
        Event,
        Identity,
        IrqLine,
        Personality,
        PortNotifier,
        QpId,
        QpKind,
        Vf,
        MAX_CQS,
        MAX_QPS,
        MAX_SRQS, //
    },
    queue::{
        cq::Cq,
        qp::{
            NetdevId,
            Qp, //
        },
        wq::Srq, //
    },
    stats::{
        Counter,
        Stats, //
    },
    wire::smp::Smp, //
};
use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::Arc, //
};

pub(crate) const MAX_PORTS: usize = 2;

/// A choice among an adapter's client QPs.
#[derive(Clone, Copy)]
pub(crate) enum QpFilter {
    All,
    /// The UD QPs of one port.
    Ud(u8),
    Rc,
}

/// An adapter's interrupts. Their handlers take the subnet's lock, so a higher layer makes them.
pub(crate) struct IrqLines {
    /// Executes posted work requests, and calls the clients' handlers.
    pub(crate) main: Arc<dyn IrqLine>,
    /// Calls [`Hca::resume_retries`].
    pub(crate) retry_timer: Arc<dyn IrqLine>,
    /// Calls [`Hca::end_periods`].
    pub(crate) moderation_timer: Arc<dyn IrqLine>,
}

/// The state of one adapter. Dropping it sleeps, until its interrupt handlers have ended.
pub(crate) struct Hca {
    pub(crate) identity: Identity,
    pub(crate) stats: Arc<Stats>,
    pub(crate) faults: Faults,
    /// The switch port that each port's cable leads to.
    pub(crate) switch_ports: [Option<u8>; MAX_PORTS],
    pub(crate) vfs: KVVec<Vf>,
    ports: [Port; MAX_PORTS],
    events: Arc<PortNotifier>,

    qps: Table<Qp>,
    cqs: Table<Cq>,
    srqs: Table<Srq>,
    netdevs: Table<NetdevState>,
    /// QP0 and QP1 of each port.
    special_qps: [[Option<QpId>; 2]; MAX_PORTS],
    /// The adapter is being removed, and QP0 takes no further SMP.
    refuses_smps: bool,
    /// The high bits of the next QP number, so that numbers are seldom reused.
    generation: u32,
    /// How often each QP is attached to each group.
    groups: RBTree<GroupKey, u32>,

    interrupt: Arc<dyn IrqLine>,
    interrupt_delay_us: u32,
    /// An interrupt is coming, or is running and will look for more to do before it ends.
    interrupt_pending: bool,
    /// The QPs that have work to do, served in turn.
    busy: Ring<QpId>,
    /// The net devices that have sends to do, served in turn.
    busy_netdevs: Ring<NetdevId>,
    /// The client handlers that the interrupt has yet to call. Those of all objects fit at once.
    signals: Ring<Signal>,

    /// Expires when an RC QP is to retry a send.
    retry_timer: Timer,
    /// The CQs whose interrupts are being held back, and until when.
    held_cqs: Ring<(CqId, u64)>,
    moderation_timer: Timer,
}

impl Hca {
    // Not inlined: this large frame must be off the stack before the adapter's clients run.
    #[inline(never)]
    pub(crate) fn new(
        identity: Identity,
        stats: Arc<Stats>,
        irqs: IrqLines,
        events: Arc<PortNotifier>,
    ) -> Result<KBox<Self>> {
        let netdevs = match identity.model.personality {
            Personality::Basic => 0,
            Personality::Hfi1 => MAX_QPS,
        };
        let hca = Self {
            identity,
            stats,
            faults: Faults::default(),
            switch_ports: [None; MAX_PORTS],
            vfs: filled(identity.model.vfs.into())?,
            ports: [1, 2].map(|port| {
                Port::new(identity.node_guid + port).with_omni_path(identity.model.omni_path)
            }),
            events,
            qps: Table::new(MAX_QPS)?,
            cqs: Table::new(MAX_CQS)?,
            srqs: Table::new(MAX_SRQS)?,
            netdevs: Table::new(netdevs)?,
            special_qps: Default::default(),
            refuses_smps: false,
            // Different on each adapter, so that a client cannot confuse its QPN with a peer's.
            generation: u32::from(identity.index) * 64,
            groups: RBTree::new(),
            interrupt: irqs.main,
            interrupt_delay_us: 0,
            interrupt_pending: false,
            busy: Ring::new(MAX_QPS)?,
            busy_netdevs: Ring::new(netdevs)?,
            signals: Ring::new(3 * MAX_QPS + 2 * MAX_CQS + netdevs)?,
            retry_timer: Timer::new(irqs.retry_timer),
            held_cqs: Ring::new(MAX_CQS)?,
            moderation_timer: Timer::new(irqs.moderation_timer),
        };
        Ok(KBox::new(hca, GFP_KERNEL)?)
    }

    pub(crate) fn port(&self, number: u8) -> Option<&Port> {
        self.identity.link(number)?;
        self.ports.get(port_index(number))
    }

    pub(crate) fn switch_port(&self, port: u8) -> Option<u8> {
        *self.switch_ports.get(port_index(port))?
    }

    pub(crate) fn qps(&self) -> impl Iterator<Item = &Qp> {
        self.qps.iter()
    }

    pub(crate) fn client_cqs(&self) -> impl Iterator<Item = (CqId, &Cq)> {
        let cqs = self.cqs.indices();
        cqs.filter_map(|index| Some((CqId(index), self.cqs.get(index)?)))
            .filter(|(_, cq)| !cq.management)
    }

    pub(crate) fn raise(&self, port: u8, event: Event) {
        self.stats.count(Counter::Events);
        self.events.dispatch(port, event);
    }

    /// Lets `change` alter the ports, and raises the events that its changes call for.
    fn change_ports<R>(&mut self, change: impl FnOnce(&mut [Port], &Stats) -> R) -> R {
        let before = self.ports.clone();
        let count = self.identity.port_count().into();
        let result = change(self.ports.get_mut(..count).unwrap_or_default(), &self.stats);
        for (number, (port, old)) in (1..).zip(self.ports.iter().zip(&before)) {
            port.events_since(old)
                // As on mlx4 and mlx5, an adapter raises no event after `DEVICE_FATAL`.
                .filter(|event| !self.faults.fatal && !self.faults.muted.contains(*event))
                .for_each(|event| self.raise(number, event));
        }
        result
    }

    pub(crate) fn change_port(&mut self, number: u8, change: impl FnOnce(&mut Port)) -> Result {
        self.change_ports(|ports, _| ports.get_mut(port_index(number)).map(change).ok_or(EINVAL))
    }

    /// Turns an SMP for the adapter's subnet management agent into its reply.
    pub(crate) fn answer(&mut self, smp: &mut Smp, ingress: u8) {
        let guid = self.identity.node_guid;
        let outcome = self.change_ports(|ports, stats| {
            let mut node = Node {
                kind: NodeKind::Adapter,
                guid,
                description: stats.name(),
                ports,
            };
            node.answer(smp, ingress)
        });
        smp.reply(outcome);
    }

    pub(crate) fn set_interrupt_delay(&mut self, microseconds: u32) {
        self.interrupt_delay_us = microseconds;
        if self.interrupt_pending {
            self.interrupt.raise(microseconds);
        }
    }

    fn for_client_qps(&mut self, which: QpFilter, mut action: impl FnMut(&mut Self, QpId)) {
        let chosen = |qp: &Qp| match which {
            QpFilter::All => qp.is_client(),
            QpFilter::Ud(port) => qp.config.kind == QpKind::Ud && qp.attr.port == port,
            QpFilter::Rc => qp.is_rc(),
        };
        for index in self.qps.indices() {
            if self.qps.get(index).is_some_and(chosen) {
                action(self, QpId(index));
            }
        }
    }

    fn for_client_cqs(&mut self, action: impl Fn(&mut Self, CqId)) {
        for index in self.cqs.indices() {
            if self.cqs.get(index).is_some_and(|cq| !cq.management) {
                action(self, CqId(index));
            }
        }
    }

    pub(crate) fn set_hold(&mut self, hold: Hold) {
        let before = core::mem::replace(&mut self.faults.hold, hold);
        self.for_client_qps(QpFilter::All, Self::ring_doorbell);
        if before == Hold::Completions {
            self.for_client_cqs(Self::signal_if_armed);
        }
        self.resume_netdevs();
    }

    pub(crate) fn congest(&mut self, sl: Option<u8>) {
        self.faults.congested_sl = sl;
        self.for_client_qps(QpFilter::All, Self::ring_doorbell);
    }

    /// Takes QPs to ERR with `QP_FATAL`.
    pub(crate) fn break_qps(&mut self, which: QpFilter) {
        self.for_client_qps(which, Self::break_qp);
    }

    pub(crate) fn break_cqs(&mut self) {
        self.for_client_cqs(Self::break_cq);
    }

    pub(crate) fn fail_next_sends(&mut self, port: u8) {
        self.for_client_qps(QpFilter::Ud(port), |hca, id| {
            if let Some(qp) = hca.qps.get_mut(id.0) {
                qp.fail_next_send = true;
            }
        });
    }
}
