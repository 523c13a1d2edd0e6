// SPDX-License-Identifier: GPL-2.0

//! What an interface's state machine learns, and what it commands.

use crate::{
    address::{
        Gid,
        Pkey,
        Scope, //
    },
    resolution::Failure,
};

/// The events that asynchronous callbacks have recorded since the last step.
///
/// Events only make the state machine act sooner. Each step looks at the port, and the port is read
/// every 16 s, so the machine also finds what a lost event would have told it.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub struct EventSet(pub u32);

impl EventSet {
    /// Nothing happened.
    pub const NONE: Self = Self(0);
    /// Something about the port changed, so what has failed may work now.
    pub const PORT_CHANGED: Self = Self(1 << 0);
    /// The subnet may have been laid out anew, so known path records are stale.
    pub const SUBNET_CHANGED: Self = Self(1 << 1);
    /// The QP has failed or stalled; a reset mends that.
    pub const QUEUE_FAULT: Self = Self(1 << 2);
    /// A CQ has failed; only new queues mend that.
    pub const QUEUES_BROKEN: Self = Self(1 << 3);
    /// The adapter has failed for good.
    pub const DEVICE_FAILED: Self = Self(1 << 4);

    /// The queues are to start again, with other sizes or another number.
    pub const RESIZED: Self = Self(1 << 5);
    /// The [fault](Self::QUEUE_FAULT) is a stall. This only names the cause.
    pub const STALLED: Self = Self(1 << 6);

    /// The union of both sets.
    pub const fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Whether any of `other` is in this set.
    pub const fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// How far the port's link has come.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Phase {
    /// No physical link.
    Down,
    /// A link that no subnet manager has activated.
    Unmanaged,
    /// Ready for traffic.
    Active,
}

/// An entry of the port's partition table.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Partition {
    /// The key.
    pub pkey: Pkey,
    /// Where the table has it.
    pub index: u16,
}

/// What the port says of itself.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct PortView {
    /// The state of the link.
    pub phase: Phase,
    /// Our LID.
    pub lid: u32,
    /// The subnet manager's LID.
    pub sm_lid: u32,
    /// The GID in our link address.
    pub gid: Gid,
    /// Whether the port has that GID. An admin can choose one that it lacks.
    pub has_guid: bool,
    /// The interface's partition, if the port is a member.
    pub partition: Option<Partition>,
    /// The scope of the broadcast address.
    pub scope: Scope,
    /// The interface receives through its parent's queues, and those are stopped.
    pub lacks_parent: bool,
}

/// What running queues and memberships are tied to.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Binding {
    /// The GID in our link address.
    pub gid: Gid,
    /// The interface's partition.
    pub partition: Partition,
    /// The scope of the broadcast address.
    pub scope: Scope,
}

/// How the latest join of the broadcast group stands.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum JoinStatus {
    /// No answer yet.
    Pending,
    /// We are a member.
    Member,
    /// We were a member, but the SA may have forgotten.
    Lost,
    /// We are not a member.
    Failed(Failure),
}

/// Whether there is carrier, and if not, why.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum LinkState {
    /// The interface is down.
    Closed,
    /// The adapter has failed, or does not answer.
    DeviceFailed,
    /// There is no physical link.
    NoLink,
    /// No subnet manager has activated the port.
    NoManager,
    /// The port lacks the GUID in the link address.
    NoGuid,
    /// The port is no member of the partition.
    NoPartition,
    /// The parent's queues, through which this child receives, are stopped.
    NoParent,
    /// The queues could not be made or started.
    QueuesFailed,
    /// The first join of the broadcast group is under way.
    Joining,
    /// The broadcast group could not be joined.
    JoinFailed(Failure),
    /// The interface has carrier.
    Connected,
}

/// A command has failed. The implementation of [`PortOps`] logs the cause.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Failed;

/// The commands of the port machine. Each has finished when it returns.
pub trait PortOps {
    /// What the port said when it was last read.
    fn read_port(&mut self) -> Result<PortView, Failed>;

    /// Creates the QPs, in RESET, and their CQs. None exists before the call.
    fn create_queues(&mut self) -> Result<(), Failed>;

    /// Destroys the queues. They are stopped, and no group is joined.
    fn destroy_queues(&mut self);

    /// Takes stopped queues to RTS. After a failure they are gone.
    fn start_queues(&mut self, binding: Binding) -> Result<(), Failed>;

    /// Flushes, drains and resets running queues. After a failure they are gone.
    fn stop_queues(&mut self) -> Result<(), Failed>;

    /// Shows the stack the addresses for `gid`, `pkey` and the present queue
    /// pair. Without a key the broadcast address stays as it is.
    fn publish_addresses(&mut self, gid: Gid, pkey: Option<Pkey>);

    /// Asks to join the broadcast group, in place of any earlier request.
    /// What was adopted from an earlier one stays in use.
    fn join_broadcast(&mut self, binding: Binding) -> Result<(), Failure>;

    /// How the latest request stands.
    fn join_status(&mut self) -> JoinStatus;

    /// Puts a membership to use: Q_Key, MTU, attachment, other groups and paths.
    /// The queues are running.
    fn adopt_broadcast(&mut self, binding: Binding) -> Result<(), Failed>;

    /// Leaves every group, ends any request and forgets every path.
    fn leave_subnet(&mut self);

    /// Has each path asked for again when it is next used.
    fn mark_paths_stale(&mut self);

    /// Reports a change. Carrier is on in [`LinkState::Connected`] alone.
    fn link_changed(&mut self, state: LinkState);
}
