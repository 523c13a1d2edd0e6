// SPDX-License-Identifier: GPL-2.0

//! The port machine on the model adapter: what can happen to it, and what must always hold.

use super::adapter::{
    partition,
    Commands,
    Damage,
    Identity,
    Model,
    Qp,
    Record,
    READ, //
};
use crate::{
    address::group,
    explore::System, //
};
use proto::{
    address::Scope,
    port::{
        Binding,
        EventSet,
        JoinStatus,
        LinkState,
        Machine,
        Phase, //
    },
    resolution::Failure,
    time::{
        Millis,
        Now,
        Time, //
    },
};
use std::mem::take;

/// A change of the port. Each but `Link` goes back and forth between two values.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Change {
    Link(Phase),
    Lid,
    Manager,
    Gid,
    GuidPresence,
    PkeyPresence,
    PkeyValue,
    PkeyIndex,
    ParentPresence,
    Scope,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    /// The port changes without a word. `Notice` may follow, at once, late or never.
    Port(Change),
    Notice,
    /// The SA forgets the membership.
    Reregister,
    Answer(JoinStatus),
    Damage(Damage),
    /// The admin changes the size or the number of the queues.
    Resize,
    DeviceFails,
    /// The admin's command. It counts from the next step.
    SetUp(bool),
    /// A step at once, in which these commands fail.
    Step(Commands),
    /// The same, at the time that the machine asked for, or at the next reading of the port.
    Timer(Commands),
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub(crate) struct Node {
    machine: Machine,
    pub(crate) adapter: Model,
    pub(crate) time: Time,
    pub(crate) entropy: u32,
    /// When the machine has asked to be stepped again.
    pub(crate) retry: Option<Time>,
    timer: Option<Time>,
    events: EventSet,
    /// Something has asked for a step.
    woken: bool,
    up: bool,
    device_failed: bool,
}

impl Node {
    pub(crate) fn new() -> Self {
        let mut adapter = Model::new();
        let machine = Machine::new(&mut adapter).unwrap();
        adapter.record = Record::default();
        Self {
            machine,
            adapter,
            time: Time(1_000),
            entropy: 0,
            retry: None,
            timer: None,
            events: EventSet::NONE,
            woken: false,
            up: false,
            device_failed: false,
        }
    }

    pub(crate) fn after(mut self, events: &[Event]) -> Self {
        events.iter().for_each(|&event| self.apply(event));
        self
    }

    fn wake(&mut self, events: EventSet) {
        (self.events, self.woken) = (self.events.and(events), true);
    }

    fn change(&mut self, change: Change) {
        let port = &mut self.adapter.port;
        let entry = port.partition.map(|it| (it.pkey.get(), it.index));
        match (change, entry) {
            (Change::Link(phase), _) => port.phase = phase,
            (Change::Lid, _) => port.lid ^= 1,
            (Change::Manager, _) => port.sm_lid ^= 1,
            (Change::Gid, _) => port.gid.0[7] ^= 1,
            (Change::GuidPresence, _) => port.has_guid ^= true,
            (Change::ParentPresence, _) => port.lacks_parent ^= true,
            (Change::Scope, _) if port.scope != Scope::LINK_LOCAL => port.scope = Scope::LINK_LOCAL,
            (Change::Scope, _) => {
                port.scope = Scope::of_broadcast(&group("ff15:401b:ffff::ffff:ffff")).unwrap();
            }
            (Change::PkeyPresence, Some(_)) => port.partition = None,
            (Change::PkeyValue, Some((key, index))) => port.partition = partition(key ^ 1, index),
            (Change::PkeyIndex, Some((key, index))) => port.partition = partition(key, index ^ 1),
            (_, None) => port.partition = partition(0xffff, 0),
        }
    }

    fn set_join_status(&mut self, status: JoinStatus) {
        self.adapter.request.as_mut().unwrap().1 = status;
    }

    pub(crate) fn step(&mut self, failing: Commands) -> Record {
        let now = Now {
            time: self.time,
            entropy: self.entropy,
        };
        self.adapter.failing = failing;
        self.retry = self
            .machine
            .step(&mut self.adapter, take(&mut self.events), now);
        // The driver reads the port at least this often, and steps if that has changed.
        let reading = self.is_wanted().then(|| now.jittered(16_000));
        self.timer = [self.retry, reading].into_iter().flatten().min();
        (self.adapter.failing, self.woken) = (0, false);
        self.check_step(failing);
        take(&mut self.adapter.record)
    }

    /// Steps when the driver would: at once if woken, and else on the timer.
    pub(crate) fn step_when_due(&mut self, failing: Commands) -> Record {
        if !self.woken {
            self.time = self.timer.expect("nothing will wake the machine");
        }
        self.step(failing)
    }

    fn identity(&self) -> Option<Identity> {
        let port = self.adapter.read;
        let binding = Binding {
            gid: port.gid,
            partition: port.partition.filter(|_| port.has_guid)?,
            scope: port.scope,
        };
        let is_usable = port.phase == Phase::Active && !port.lacks_parent;
        (self.is_wanted() && is_usable).then_some((binding, port.lid))
    }

    fn is_wanted(&self) -> bool {
        self.up && !self.device_failed
    }

    fn check_step(&self, failing: Commands) {
        let adapter = &self.adapter;
        let wait = self.timer.map(|timer| self.time.until(timer));
        assert_eq!(adapter.link, self.machine.link());
        assert_eq!(adapter.link == LinkState::Closed, !self.up);
        assert_eq!(adapter.damage, Damage::None, "damage was not mended");
        if self.is_wanted() {
            assert!(matches!(wait, Some(1..=16_000)), "next step in {wait:?} ms");
        } else {
            assert!(!matches!(adapter.qp, Qp::Running(_)), "buffers stay posted");
            assert_eq!(wait, None);
        }
        for held in [adapter.request.map(|it| it.0), adapter.attached] {
            assert!(
                held.is_none() || held == self.identity(),
                "a join was not left"
            );
        }
        if matches!(adapter.qp, Qp::Running(_)) || adapter.has_carrier() {
            assert!(self.machine.is_receiving(), "children lose their carrier");
        } else if self.machine.is_receiving() {
            assert!(wait <= Some(20), "children keep their carrier");
        }
        if adapter.has_carrier() {
            let (binding, _) = adapter
                .attached
                .expect("carrier without the broadcast group");
            // The send shutter covers the pause between two resets.
            let pausing = adapter.qp == Qp::Reset && wait <= Some(20);
            assert!(
                adapter.qp == Qp::Running(binding) || pausing,
                "carrier without a QP"
            );
        }
        if failing & READ == 0 && !self.device_failed {
            let pkey = adapter.port.partition.map(|it| it.pkey);
            assert_eq!(adapter.published, Some((adapter.port.gid, pkey)));
        }
    }

    /// Returns how long it takes to get a fresh membership and carrier, if nothing more fails.
    pub(crate) fn recover(&mut self) -> Millis {
        let start = self.time;
        for _ in 0..10 {
            if self.adapter.join_is(JoinStatus::Pending) {
                self.apply(Event::Answer(JoinStatus::Member));
            }
            self.step_when_due(0);
            let adapter = &self.adapter;
            let running = matches!(adapter.qp, Qp::Running(_));
            if running && adapter.has_carrier() && adapter.join_is(JoinStatus::Member) {
                return start.until(self.time);
            }
        }
        panic!("no carrier: {self:?}");
    }

    /// Every set of commands that can fail together in the step that `self` is about to take.
    fn failure_sets(&self) -> Vec<Commands> {
        let mut sets = vec![0];
        let mut next = 0;
        while let Some(&failing) = sets.get(next) {
            let mut adapter = Model {
                failing,
                ..self.adapter.clone()
            };
            let now = Now {
                time: self.time,
                entropy: self.entropy,
            };
            self.machine.clone().step(&mut adapter, self.events, now);
            for command in (0..Commands::BITS).map(|bit| 1 << bit) {
                if adapter.record.tried & command != 0 && !sets.contains(&(failing | command)) {
                    sets.push(failing | command);
                }
            }
            next += 1;
        }
        sets
    }
}

impl System for Node {
    type Event = Event;

    fn events(&self) -> Vec<Event> {
        let mut events = vec![Event::SetUp(!self.up)];
        events.extend(self.failure_sets().into_iter().map(Event::Step));
        if let Some(time) = self.timer {
            let later = Self {
                time,
                ..self.clone()
            };
            events.extend(later.failure_sets().into_iter().map(Event::Timer));
        }
        if self.device_failed {
            return events;
        }
        events.extend([Event::Notice, Event::Resize, Event::DeviceFails]);
        events.extend(
            [
                Change::Link(Phase::Down),
                Change::Link(Phase::Unmanaged),
                Change::Link(Phase::Active),
                Change::Lid,
                Change::Manager,
                Change::Gid,
                Change::GuidPresence,
                Change::PkeyPresence,
                Change::PkeyValue,
                Change::PkeyIndex,
                Change::ParentPresence,
                Change::Scope,
            ]
            .map(Event::Port),
        );
        if self.adapter.join_is(JoinStatus::Pending) {
            let failures = [Failure::Refused, Failure::Unanswered].map(JoinStatus::Failed);
            events.extend(failures.map(Event::Answer));
            events.push(Event::Answer(JoinStatus::Member));
        }
        if self.adapter.join_is(JoinStatus::Member) {
            events.push(Event::Reregister);
        }
        if matches!(self.adapter.qp, Qp::Running(_)) && self.adapter.damage == Damage::None {
            events.push(Event::Damage(Damage::QueuePair));
        }
        if self.adapter.qp != Qp::Absent {
            events.push(Event::Damage(Damage::CompletionQueue));
        }
        events
    }

    fn apply(&mut self, event: Event) {
        match event {
            Event::Port(change) => self.change(change),
            Event::Notice => self.wake(EventSet::PORT_CHANGED),
            Event::Resize => self.wake(EventSet::RESIZED),
            Event::Reregister => {
                self.set_join_status(JoinStatus::Lost);
                self.wake(EventSet::PORT_CHANGED.and(EventSet::SUBNET_CHANGED));
            }
            Event::Answer(status) => {
                self.set_join_status(status);
                self.wake(EventSet::NONE);
            }
            Event::Damage(damage) => {
                self.adapter.damage = damage;
                self.wake(match damage {
                    Damage::CompletionQueue => EventSet::QUEUES_BROKEN,
                    _ => EventSet::QUEUE_FAULT,
                });
            }
            Event::DeviceFails => {
                self.device_failed = true;
                self.wake(EventSet::DEVICE_FAILED);
            }
            Event::SetUp(up) => {
                self.up = up;
                self.machine.set_up(up);
                self.wake(EventSet::NONE);
            }
            Event::Step(failing) => drop(self.step(failing)),
            Event::Timer(failing) => {
                self.time = self.timer.unwrap();
                self.step(failing);
            }
        }
    }

    fn check_future(&self) {
        // One step closes, even if every command fails: `check_step` sees that nothing is held.
        self.clone().after(&[Event::SetUp(false), Event::Step(!0)]);

        if self.is_wanted() {
            // The port is mended without a word, which leaves the machine to find out.
            let mut node = self.clone();
            let port = &mut node.adapter.port;
            port.phase = Phase::Active;
            port.has_guid = true;
            port.lacks_parent = false;
            port.partition = port.partition.or(partition(0xffff, 0));
            let took = node.recover();
            // One back-off, after the pause between two resets.
            assert!(took <= 16_020, "carrier took {took} ms");
        }
    }
}
