// SPDX-License-Identifier: GPL-2.0

//! The state machine of one interface.
//!
//! It owns the state of the QPs, the membership of the broadcast group and the carrier. Each step
//! compares what the admin wants with what the port says, undoes what no longer fits, from the top
//! down, and builds what is missing, from the bottom up. The order and number of events therefore
//! do not matter.
//!
//! For example, a new P_Key or P_Key index changes the [`Binding`]. `undo` then leaves the subnet
//! and resets the QPs, `start_queues` takes them to RTS with the new index, and `join` asks for the
//! new partition's broadcast group.

mod display;
mod ops;

pub use ops::{
    Binding,
    EventSet,
    Failed,
    JoinStatus,
    LinkState,
    Partition,
    Phase,
    PortOps,
    PortView, //
};

use crate::{
    resolution::{
        Failure,
        REFUSALS_BELIEVED, //
    },
    time::{
        Backoff,
        Millis,
        Now,
        Time, //
    },
};

/// The least time from one start of the queues to a start after a fault, so
/// that a fault that keeps coming back cannot occupy the machine.
const RESTART_SPACING: Millis = 20;

/// The least time from one start of the queues to their replacement after a fault. New queues take
/// a new link address and new joins, which the whole subnet hears of.
const REBUILD_SPACING: Millis = 500;

/// Failed readings in a row after which the last good one no longer counts.
pub const READ_FAILURES_BELIEVED: u8 = 4;

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
enum Queues {
    Absent,
    Stopped,
    Running(Binding),
}

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
enum Join {
    Wanted,
    Pending,
    Member,
}

/// Our presence in the subnet, for as long as the binding and the LID stay as they are.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
struct SubnetState {
    binding: Binding,
    lid: u32,
    join: Join,
    /// Whether a membership has been put to use. The fabric goes on forwarding without its subnet
    /// manager, so this outlasts the membership.
    adopted: bool,
    failure: Option<Failure>,
    refusals: u8,
}

/// The state machine of one interface.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Machine {
    up: bool,
    device_failed: bool,
    view: Option<PortView>,
    queues: Queues,
    subnet: Option<SubnetState>,
    link: LinkState,
    read_retry: Backoff,
    queue_retry: Backoff,
    join_retry: Backoff,
}

impl Machine {
    /// Creates the queues, as the link address needs their number, and shows
    /// the addresses. The interface is down.
    pub fn new(ops: &mut impl PortOps) -> Result<Self, Failed> {
        let view = ops.read_port()?;
        ops.create_queues()?;
        ops.publish_addresses(view.gid, view.partition.map(|entry| entry.pkey));
        Ok(Self {
            up: false,
            device_failed: false,
            view: Some(view),
            queues: Queues::Stopped,
            subnet: None,
            link: LinkState::Closed,
            read_retry: Backoff::default(),
            queue_retry: Backoff::default(),
            join_retry: Backoff::default(),
        })
    }

    /// Whether there is carrier, and if not, why.
    pub fn link(&self) -> LinkState {
        self.link
    }

    /// Whether the admin has set the interface up.
    pub fn is_up(&self) -> bool {
        self.up
    }

    /// Whether the queues run, or only pause between two resets.
    pub fn is_receiving(&self) -> bool {
        self.wanted_binding().is_some() && self.queues != Queues::Absent
    }

    /// Records what the admin wants, for the next step to carry out.
    pub fn set_up(&mut self, up: bool) {
        self.up = up;
        self.queue_retry.restart(Time::default());
        self.join_retry.restart(Time::default());
    }

    /// Acts, through `ops`, on `events` and on the port's state. Returns when to step again, if
    /// something is to be retried.
    ///
    /// The caller also steps when an event is recorded, when a reading of the port differs from the
    /// last, and when the join's status changes.
    pub fn step(&mut self, ops: &mut impl PortOps, events: EventSet, now: Now) -> Option<Time> {
        self.learn(ops, events, now);
        self.undo(ops, events, now);
        self.create_queues(ops, now);
        if let Some(view) = self.view {
            ops.publish_addresses(view.gid, view.partition.map(|entry| entry.pkey));
        }
        self.start_queues(ops, now);
        self.join(ops, now);
        self.report(ops);
        self.next_step()
    }

    fn learn(&mut self, ops: &mut impl PortOps, events: EventSet, now: Now) {
        self.device_failed |= events.has(EventSet::DEVICE_FAILED);
        if self.device_failed {
            self.view = None;
            return;
        }
        let before = self.view;
        if let Ok(view) = ops.read_port() {
            self.view = Some(view);
            self.read_retry.restart(now.time);
        } else {
            self.read_retry.fail(now);
            if self.read_retry.failures() >= READ_FAILURES_BELIEVED {
                self.view = None;
            }
        }
        if events.has(EventSet::PORT_CHANGED) || self.view != before {
            self.join_retry.restart(now.time);
        }
        let manager = |view: Option<PortView>| view.map(|view| view.sm_lid);
        let changed = events.has(EventSet::SUBNET_CHANGED) || manager(self.view) != manager(before);
        if changed && self.subnet.is_some() {
            ops.mark_paths_stale();
        }
    }

    /// What the queues should be running with, if at all.
    fn wanted_binding(&self) -> Option<Binding> {
        let view = self.view.filter(|_| self.up)?;
        Some(Binding {
            gid: view.gid,
            partition: view.partition.filter(|_| view.has_guid)?,
            scope: view.scope,
        })
    }

    /// The binding and the LID with which the interface should be in the subnet, if it should be.
    fn wanted_subnet(&self) -> Option<(Binding, u32)> {
        let view = (self.view).filter(|view| view.phase == Phase::Active && !view.lacks_parent)?;
        Some((self.wanted_binding()?, view.lid))
    }

    fn undo(&mut self, ops: &mut impl PortOps, events: EventSet, now: Now) {
        let broken = events.has(EventSet::QUEUES_BROKEN);
        let held = self.subnet.map(|subnet| (subnet.binding, subnet.lid));
        if broken || held != self.wanted_subnet() {
            self.leave_subnet(ops);
        }
        if let Queues::Running(binding) = self.queues {
            let faulty = broken || events.has(EventSet::QUEUE_FAULT);
            if faulty || events.has(EventSet::RESIZED) || Some(binding) != self.wanted_binding() {
                self.queues = Queues::Stopped;
                if !faulty {
                    self.queue_retry.restart(now.time);
                }
                let is_lost = ops.stop_queues().is_err();
                if is_lost {
                    self.lose_queues(ops);
                }
                if faulty && (is_lost || broken) {
                    let started = self.queue_retry.not_before();
                    self.queue_retry.restart(started.after(REBUILD_SPACING));
                }
            }
        }
        if broken && self.queues == Queues::Stopped {
            ops.destroy_queues();
            self.queues = Queues::Absent;
        }
    }

    fn lose_queues(&mut self, ops: &mut impl PortOps) {
        self.queues = Queues::Absent;
        self.leave_subnet(ops);
    }

    /// Leaves the subnet. Carrier goes first, so that the stack stops sending before groups go.
    fn leave_subnet(&mut self, ops: &mut impl PortOps) {
        if self.subnet.take().is_some() {
            self.report(ops);
            ops.leave_subnet();
        }
    }

    fn create_queues(&mut self, ops: &mut impl PortOps, now: Now) {
        let wanted = self.queues == Queues::Absent && self.wanted_binding().is_some();
        if wanted && self.queue_retry.is_due(now.time) {
            match ops.create_queues() {
                Ok(()) => self.queues = Queues::Stopped,
                Err(Failed) => self.queue_retry.fail(now),
            }
        }
    }

    fn start_queues(&mut self, ops: &mut impl PortOps, now: Now) {
        let Some(binding) = self.wanted_binding() else {
            return;
        };
        if self.queues != Queues::Stopped || !self.queue_retry.is_due(now.time) {
            return;
        }
        if ops.start_queues(binding).is_ok() {
            self.queues = Queues::Running(binding);
            self.queue_retry.restart(now.time.after(RESTART_SPACING));
        } else {
            self.queue_retry.fail(now);
            self.lose_queues(ops);
        }
    }

    fn join(&mut self, ops: &mut impl PortOps, now: Now) {
        let (Some((binding, lid)), Queues::Running(_)) = (self.wanted_subnet(), self.queues) else {
            return;
        };
        let retry = &mut self.join_retry;
        let subnet = self.subnet.get_or_insert(SubnetState {
            binding,
            lid,
            join: Join::Wanted,
            adopted: false,
            failure: None,
            refusals: 0,
        });

        if subnet.join != Join::Wanted {
            match ops.join_status() {
                JoinStatus::Pending => {}
                JoinStatus::Member if subnet.join == Join::Member => {}
                JoinStatus::Member => match ops.adopt_broadcast(binding) {
                    Ok(()) => {
                        subnet.succeed();
                        retry.restart(now.time);
                    }
                    Err(Failed) => {
                        subnet.fail(Failure::Local, retry, now);
                        subnet.adopted = false;
                    }
                },
                JoinStatus::Lost => subnet.join = Join::Wanted,
                JoinStatus::Failed(failure) => subnet.fail(failure, retry, now),
            }
        }
        if subnet.join == Join::Wanted && retry.is_due(now.time) {
            match ops.join_broadcast(binding) {
                Ok(()) => subnet.join = Join::Pending,
                Err(failure) => subnet.fail(failure, retry, now),
            }
        }
    }

    fn report(&mut self, ops: &mut impl PortOps) {
        let link = self.diagnose();
        if link != self.link {
            self.link = link;
            ops.link_changed(link);
        }
    }

    fn diagnose(&self) -> LinkState {
        if !self.up {
            return LinkState::Closed;
        }
        let Some(view) = self.view else {
            return LinkState::DeviceFailed;
        };
        match (view.phase, self.subnet) {
            (Phase::Down, _) => LinkState::NoLink,
            (Phase::Unmanaged, _) => LinkState::NoManager,
            _ if !view.has_guid => LinkState::NoGuid,
            _ if view.partition.is_none() => LinkState::NoPartition,
            _ if view.lacks_parent => LinkState::NoParent,
            _ if self.queues == Queues::Absent => LinkState::QueuesFailed,
            (_, Some(subnet)) if subnet.adopted => LinkState::Connected,
            // The first local failures are the RDMA core catching up with an event.
            (_, Some(subnet)) => match subnet.failure {
                Some(Failure::Local) if self.join_retry.failures() < 4 => LinkState::Joining,
                // The RDMA core itself refuses a join until an earlier membership has been left.
                Some(Failure::Refused) if subnet.refusals < 2 => LinkState::Joining,
                Some(failure) => LinkState::JoinFailed(failure),
                None => LinkState::Joining,
            },
            (_, None) => LinkState::Joining,
        }
    }

    fn next_step(&self) -> Option<Time> {
        if !self.up || self.device_failed {
            return None;
        }
        let running = matches!(self.queues, Queues::Running(_));
        let to_join = self.subnet.is_some_and(|it| it.join == Join::Wanted);
        [
            (self.read_retry.failures() > 0, self.read_retry),
            (
                !running && self.wanted_binding().is_some(),
                self.queue_retry,
            ),
            (running && to_join, self.join_retry),
        ]
        .into_iter()
        .filter_map(|(waiting, retry)| waiting.then_some(retry.not_before()))
        .min()
    }
}

impl SubnetState {
    fn succeed(&mut self) {
        self.join = Join::Member;
        self.adopted = true;
        self.failure = None;
        self.refusals = 0;
    }

    fn fail(&mut self, failure: Failure, retry: &mut Backoff, now: Now) {
        self.join = Join::Wanted;
        self.failure = Some(failure);
        if failure == Failure::Refused {
            self.refusals = (self.refusals + 1).min(REFUSALS_BELIEVED);
            self.adopted &= self.refusals < REFUSALS_BELIEVED;
        }
        retry.fail(now);
    }
}
