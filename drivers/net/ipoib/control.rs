// SPDX-License-Identifier: GPL-2.0

//! An interface's state machine, with what it commands and what the stack has yet to hear.

use crate::{
    clock,
    counters::Counter,
    family::Family,
    queues::Sizes,
    report::Reporter,
    resources::Resources,
    wire::Wire, //
};
use core::fmt;
use kernel::prelude::*;
use net::Rtnl;
use proto::{
    address::{
        LinkAddress,
        Pkey, //
    },
    mtu::Demand,
    port::{
        Facts,
        Failed,
        LinkState,
        Machine, //
    },
    time::{
        Millis,
        Time, //
    },
};
use support::loan::Loan;

/// How often a new address is announced to peers, as a broadcast can be lost.
const ANNOUNCEMENTS: u8 = 4;
const ANNOUNCEMENT_SPACING: Millis = 500;

/// What the stack is told after a step. Its notifiers may call the driver, so
/// that is done without the interface's mutex.
pub(crate) struct Notices {
    pub(crate) address_changed: bool,
    pub(crate) new_pkey: Option<Pkey>,
    /// With carrier, the MTU to use.
    pub(crate) connected: Option<u32>,
    /// Peers know us by an address or a LID that we no longer have.
    pub(crate) peers_misled: bool,
}

pub(crate) struct Control {
    machine: Machine,
    pub(crate) resources: KBox<Resources>,
    next_step: Option<Time>,
    reporter: Reporter,
    announced: Option<(LinkAddress, Pkey)>,
    /// How peers reached us when there last was carrier.
    known_as: Option<(LinkAddress, u32)>,
    /// How many are still to be made, and when the next is.
    announcements: (u8, Time),
    wire: Loan<Wire>,
}

impl Control {
    /// Makes the queues of an interface that is down, and gives it its addresses.
    pub(crate) fn new(
        rtnl: &Rtnl,
        family: &Loan<Family>,
        wire: Loan<Wire>,
        fixed_pkey: Option<Pkey>,
        guid: Option<u64>,
    ) -> Result<KBox<Self>> {
        let mut resources = Resources::new(family, &wire, fixed_pkey, guid)?;
        let machine = Machine::new(&mut resources.under(rtnl, Counter::ResetLinkDown));
        let machine = machine.map_err(|Failed| resources.error)?;
        let this = Self {
            machine,
            announced: resources.addresses,
            resources,
            next_step: None,
            reporter: Reporter::new(),
            known_as: None,
            announcements: (0, Time::default()),
            wire,
        };
        Ok(KBox::new(this, GFP_KERNEL)?)
    }

    /// The P_Key in the broadcast address.
    pub(crate) fn pkey(&self) -> Pkey {
        self.resources.pkey()
    }

    pub(crate) fn link(&self) -> LinkState {
        self.machine.link()
    }

    /// What the interface needs of the provider's receive buffers.
    pub(crate) fn demand(&self) -> Demand {
        match self.link() {
            LinkState::Connected => Demand::Group(self.resources.mtu.of_group()),
            LinkState::Joining => Demand::Pending,
            _ => Demand::None,
        }
    }

    pub(crate) fn describe(&self, out: &mut dyn fmt::Write) -> fmt::Result {
        write!(out, "{}", self.machine)?;
        let wait = self.next_step.map(|due| clock::time().until(due));
        wait.map_or(Ok(()), |wait| writeln!(out, "next step: in {wait} ms"))
    }

    pub(crate) fn next_step(&self) -> Option<Time> {
        self.next_step
    }

    /// Carries out an admin's wish at once. The worker sees to what follows.
    pub(crate) fn set_up(&mut self, rtnl: &Rtnl, up: bool) {
        if up {
            self.resources.confirm_pkey();
        }
        self.machine.set_up(up);
        self.step(rtnl, Facts::NONE);
        self.wire.raise(Facts::NONE);
    }

    /// Likewise.
    pub(crate) fn choose_guid(&mut self, rtnl: &Rtnl, guid: u64) {
        self.resources.guid = Some(guid);
        self.step(rtnl, Facts::PORT_CHANGED);
        self.wire.raise(Facts::NONE);
    }

    /// Likewise. If the queues do not start with these sizes, they get their old ones.
    pub(crate) fn resize(&mut self, rtnl: &Rtnl, sizes: Sizes) -> Result {
        let queues = self.resources.queues.basic()?;
        let (before, was_running) = (queues.sizes(), queues.is_running());
        if sizes == before {
            return Ok(());
        }
        self.resources.resize(sizes)?;
        self.step(rtnl, Facts::RESIZED);
        self.wire.raise(Facts::NONE);
        if was_running && self.machine.link() == LinkState::QueuesFailed {
            self.resources.resize(before)?;
            return Err(self.resources.error);
        }
        Ok(())
    }

    /// Steps the machine, if there is news or its time has come.
    pub(crate) fn attend(&mut self, rtnl: &Rtnl, of_port: Option<Facts>) -> Option<Notices> {
        let is_due = self.next_step.is_some_and(|due| clock::time() >= due);
        let facts = [
            of_port,
            self.wire.facts.take(),
            is_due.then_some(Facts::NONE),
        ];
        let facts = facts.into_iter().flatten().reduce(Facts::and)?;
        if facts.has(Facts::QUEUE_FAULT) {
            self.wire.warn(format_args!(
                "the queue pair has failed or stalled; resetting it"
            ));
        }
        self.step(rtnl, facts);
        self.watch_sends();
        // Steps come every 16 s or so, and a busy queue soon has its pages again.
        self.wire.first.queue.with_state(|transmitter| {
            if let Some(chores) = transmitter.call_poller(&self.wire) {
                chores.trim = true;
            }
        });
        Some(self.take_notices())
    }

    fn step(&mut self, rtnl: &Rtnl, facts: Facts) {
        let cause = match facts {
            _ if !self.machine.is_up() => Counter::ResetLinkDown,
            _ if facts.has(Facts::QUEUES_BROKEN) => Counter::ResetCqError,
            _ if facts.has(Facts::STALLED) => Counter::ResetTxTimeout,
            _ if facts.has(Facts::QUEUE_FAULT) => Counter::ResetQpError,
            _ if facts.has(Facts::RESIZED) => Counter::ResetTuning,
            _ => Counter::ResetPortChange,
        };
        let commands = &mut self.resources.under(rtnl, cause);
        self.next_step = support::without_io(|| self.machine.step(commands, facts, clock::now()));
        self.resources
            .report_to_children(self.machine.is_receiving());
        self.reporter
            .report(&self.wire.device, self.machine.link(), self.pkey());
    }

    fn watch_sends(&mut self) {
        for channel in self.wire.channels().take(self.wire.channels_in_use()) {
            if channel.queue.with_state(|it| it.is_stalled(clock::time())) {
                self.wire.raise(Facts::QUEUE_FAULT.and(Facts::STALLED));
            }
        }
    }

    fn take_notices(&mut self) -> Notices {
        let addresses = self.resources.addresses;
        let before = core::mem::replace(&mut self.announced, addresses);
        let connected = self.machine.link() == LinkState::Connected;
        Notices {
            address_changed: before != addresses,
            new_pkey: Some(self.pkey()).filter(|&pkey| before.is_none_or(|(_, old)| old != pkey)),
            connected: connected.then(|| self.resources.mtu.get()),
            peers_misled: connected && self.is_announcement_due(),
        }
    }

    fn is_announcement_due(&mut self) -> bool {
        let now = clock::time();
        let present = (self.resources.addresses).map(|(own, _)| (own, self.resources.lid));
        let before = core::mem::replace(&mut self.known_as, present);
        if before.is_some() && before != present {
            self.announcements = (ANNOUNCEMENTS, now);
        }
        let (left, next) = &mut self.announcements;
        let is_due = *left != 0 && now >= *next;
        if is_due {
            (*left, *next) = (*left - 1, now.after(ANNOUNCEMENT_SPACING));
        }
        if *left != 0 {
            self.next_step = self.next_step.map(|due| due.min(*next));
        }
        is_due
    }
}
