// SPDX-License-Identifier: GPL-2.0

//! A model of an adapter and its subnet, which refuses what a real one must never be asked.

use crate::address::pkey;
use proto::{
    address::{
        Gid,
        Pkey,
        Scope, //
    },
    port::{
        Binding,
        Failed,
        JoinStatus,
        LinkState,
        Partition,
        Phase,
        PortOps,
        PortView, //
    },
    resolution::Failure,
};

/// A set of the commands that can fail.
pub(crate) type Commands = u8;

pub(crate) const READ: Commands = 1 << 0;
pub(crate) const CREATE: Commands = 1 << 1;
pub(crate) const START: Commands = 1 << 2;
pub(crate) const STOP: Commands = 1 << 3;
pub(crate) const JOIN: Commands = 1 << 4;
pub(crate) const ADOPT: Commands = 1 << 5;

pub(crate) fn partition(key: u16, index: u16) -> Option<Partition> {
    Some(Partition {
        pkey: pkey(key),
        index,
    })
}

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub(crate) enum Qp {
    Absent,
    Reset,
    /// In RTS with buffers posted.
    Running(Binding),
}

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub(crate) enum Damage {
    None,
    /// A reset mends it.
    QueuePair,
    /// Only new queues mend it.
    CompletionQueue,
}

/// What a join was made for: the binding and the port's LID.
pub(crate) type Identity = (Binding, u32);

/// What one step did.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub(crate) struct Record {
    pub(crate) tried: Commands,
    pub(crate) doubted_paths: bool,
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub(crate) struct Model {
    pub(crate) port: PortView,
    /// The port as the machine last saw it.
    pub(crate) read: PortView,
    pub(crate) qp: Qp,
    pub(crate) damage: Damage,
    pub(crate) request: Option<(Identity, JoinStatus)>,
    pub(crate) attached: Option<Identity>,
    /// The addresses that the stack has, if they name the present QP.
    pub(crate) published: Option<(Gid, Option<Pkey>)>,
    pub(crate) link: LinkState,
    pub(crate) failing: Commands,
    pub(crate) record: Record,
}

impl Model {
    pub(crate) fn new() -> Self {
        let port = PortView {
            phase: Phase::Active,
            lid: 2,
            sm_lid: 4,
            gid: Gid([2; Gid::LEN]),
            has_guid: true,
            partition: partition(0xffff, 0),
            scope: Scope::LINK_LOCAL,
            lacks_parent: false,
        };
        Self {
            port,
            read: port,
            qp: Qp::Absent,
            damage: Damage::None,
            request: None,
            attached: None,
            published: None,
            link: LinkState::Closed,
            failing: 0,
            record: Record::default(),
        }
    }

    pub(crate) fn has_carrier(&self) -> bool {
        self.link == LinkState::Connected
    }

    pub(crate) fn join_is(&self, status: JoinStatus) -> bool {
        self.request.is_some_and(|(_, it)| it == status)
    }

    fn attempt(&mut self, command: Commands) -> Result<(), Failed> {
        self.record.tried |= command;
        (self.failing & command == 0).then_some(()).ok_or(Failed)
    }

    fn lose_queues(&mut self) {
        (self.qp, self.damage) = (Qp::Absent, Damage::None);
    }
}

impl PortOps for Model {
    fn read_port(&mut self) -> Result<PortView, Failed> {
        self.attempt(READ)?;
        self.read = self.port;
        Ok(self.port)
    }

    fn create_queues(&mut self) -> Result<(), Failed> {
        assert_eq!(self.qp, Qp::Absent, "queues leaked");
        assert_eq!(self.attached, None, "a group outlived its QP");
        self.attempt(CREATE)?;
        (self.qp, self.published) = (Qp::Reset, None);
        Ok(())
    }

    fn destroy_queues(&mut self) {
        assert_eq!(
            self.qp,
            Qp::Reset,
            "destroyed twice, or with buffers posted"
        );
        assert_eq!(self.attached, None, "destroyed while attached");
        self.lose_queues();
    }

    fn start_queues(&mut self, binding: Binding) -> Result<(), Failed> {
        assert_eq!(
            self.qp,
            Qp::Reset,
            "started without a QP, or with buffers posted"
        );
        self.qp = Qp::Running(binding);
        self.attempt(START).inspect_err(|_| self.lose_queues())
    }

    fn stop_queues(&mut self) -> Result<(), Failed> {
        assert!(matches!(self.qp, Qp::Running(_)), "RESET cannot go to ERR");
        self.qp = Qp::Reset;
        if self.damage == Damage::QueuePair {
            self.damage = Damage::None;
        }
        self.attempt(STOP).inspect_err(|_| self.lose_queues())
    }

    fn publish_addresses(&mut self, gid: Gid, pkey: Option<Pkey>) {
        self.published = Some((gid, pkey));
    }

    fn join_broadcast(&mut self, binding: Binding) -> Result<(), Failure> {
        let identity = (binding, self.read.lid);
        assert_eq!(self.read.phase, Phase::Active, "joined on a dead port");
        assert!(!self.join_is(JoinStatus::Pending), "asked twice at once");
        assert!(
            self.request.is_none_or(|(it, _)| it == identity),
            "a join was never left"
        );
        self.request = None;
        self.attempt(JOIN).map_err(|Failed| Failure::Local)?;
        self.request = Some((identity, JoinStatus::Pending));
        Ok(())
    }

    fn join_status(&mut self) -> JoinStatus {
        self.request.expect("no join was asked for").1
    }

    fn adopt_broadcast(&mut self, binding: Binding) -> Result<(), Failed> {
        assert_eq!(self.qp, Qp::Running(binding), "used a QP in RESET");
        assert!(
            self.join_is(JoinStatus::Member),
            "adopted without a membership"
        );
        self.attached = None;
        self.attempt(ADOPT)?;
        self.attached = self.request.map(|(identity, _)| identity);
        Ok(())
    }

    fn leave_subnet(&mut self) {
        assert!(!self.has_carrier(), "left with the stack still sending");
        (self.request, self.attached) = (None, None);
    }

    fn mark_paths_stale(&mut self) {
        self.record.doubted_paths = true;
    }

    fn link_changed(&mut self, state: LinkState) {
        assert_ne!(self.link, state, "reported no change");
        self.link = state;
    }
}
