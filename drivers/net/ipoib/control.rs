// SPDX-License-Identifier: GPL-2.0

//! An interface's state machine, with what it commands and what the stack has yet to hear.

use crate::{
    clock,
    family::Family,
    report::Reporter,
    resources::Resources,
    wire::Wire, //
};
use kernel::prelude::*;
use net::Rtnl;
use proto::{
    address::{
        LinkAddress,
        Pkey, //
    },
    patience::StallWatch,
    port::{
        Facts,
        Failed,
        LinkState,
        Machine, //
    },
    time::Time,
};
use support::loan::Loan;

/// What the stack is told after a step. Its notifiers may call the driver, so
/// that is done without the interface's mutex.
pub(crate) struct Notices {
    pub(crate) address_changed: bool,
    /// With carrier, the MTU to use.
    pub(crate) connected: Option<u32>,
    /// Peers know us by an address or a LID that we no longer have.
    pub(crate) peers_misled: bool,
}

pub(crate) struct Control {
    machine: Machine,
    pub(crate) resources: Resources,
    next_step: Option<Time>,
    stall: StallWatch,
    reporter: Reporter,
    announced: Option<(LinkAddress, Pkey)>,
    /// How peers reached us when there last was carrier.
    known_as: Option<(LinkAddress, u32)>,
    wire: Loan<Wire>,
}

impl Control {
    /// Makes the queues of an interface that is down, and gives it its addresses.
    pub(crate) fn new(
        rtnl: &Rtnl,
        family: &Loan<Family>,
        wire: Loan<Wire>,
        fixed_pkey: Option<Pkey>,
    ) -> Result<Self> {
        let mut resources = Resources::new(family, &wire, fixed_pkey)?;
        let machine = Machine::new(&mut resources.under(rtnl)).map_err(|Failed| resources.error)?;
        Ok(Self {
            machine,
            announced: resources.addresses,
            resources,
            next_step: None,
            stall: StallWatch::default(),
            reporter: Reporter::new(),
            known_as: None,
            wire,
        })
    }

    /// The P_Key in the broadcast address.
    pub(crate) fn pkey(&self) -> Pkey {
        self.resources
            .addresses
            .map_or(Pkey::DEFAULT, |(_, pkey)| pkey)
    }

    pub(crate) fn next_step(&self) -> Option<Time> {
        self.next_step
    }

    /// Carries out an admin's wish at once. The worker sees to what follows.
    pub(crate) fn set_up(&mut self, rtnl: &Rtnl, up: bool) {
        self.machine.set_up(up);
        self.step(rtnl, Facts::NONE);
        self.wire.raise(Facts::NONE);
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
        Some(self.take_notices())
    }

    fn step(&mut self, rtnl: &Rtnl, facts: Facts) {
        self.next_step = self
            .machine
            .step(&mut self.resources.under(rtnl), facts, clock::now());
        self.reporter
            .report(&self.wire.device, self.machine.link(), self.pkey());
    }

    fn watch_sends(&mut self) {
        let oldest = self
            .wire
            .queue
            .with_state(|it| it.sender.as_ref()?.oldest_posted());
        if self.stall.is_stalled(oldest, clock::time()) {
            self.wire.raise(Facts::QUEUE_FAULT);
        }
    }

    fn take_notices(&mut self) -> Notices {
        let addresses = self.resources.addresses;
        let connected = self.machine.link() == LinkState::Connected;
        let present = addresses
            .filter(|_| connected)
            .map(|(own, _)| (own, self.resources.lid));
        Notices {
            address_changed: core::mem::replace(&mut self.announced, addresses) != addresses,
            connected: connected.then(|| self.resources.mtu.get()),
            peers_misled: present.is_some_and(|now| {
                self.known_as
                    .replace(now)
                    .is_some_and(|before| before != now)
            }),
        }
    }
}
