// SPDX-License-Identifier: GPL-2.0

//! Stepping an interface's state machine (`proto::port`), and working out what the stack is to be
//! told.

mod report;
pub(crate) mod resources;
mod subnet;

use crate::{
    base::{
        clock,
        port::HcaPort,
        stats::Counter, //
    },
    datapath::{
        channel::Channels,
        ud::Sizes, //
    },
    dev_state::DevState, //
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
        EventSet,
        Failed,
        LinkState,
        Machine, //
    },
    time::{
        Backoff,
        Millis,
        Time, //
    },
};
use report::Reporter;
use resources::{
    Guid,
    Resources, //
};
use support::{
    loan::Loan,
    new_waker,
    work::{
        Waker,
        Worker, //
    },
};

/// How often a new address is announced to peers, as a broadcast can be lost.
const ANNOUNCEMENTS: u8 = 4;
const ANNOUNCEMENT_SPACING: Millis = 500;

/// What the stack is told after a step. Its notifiers may call the driver, so
/// that is done without the interface's mutex.
pub(crate) struct StackUpdates {
    pub(crate) address_changed: bool,
    /// The broadcast address that the stack has made its groups with, and the one to set.
    pub(crate) broadcast: Option<(LinkAddress, LinkAddress)>,
    /// The MTU to use, if the interface is to have carrier.
    pub(crate) carrier_mtu: Option<u32>,
    /// Whether peers know us by a link address or a LID that we no longer have.
    pub(crate) must_notify_peers: bool,
}

/// The state under an interface's mutex.
pub(crate) struct Control {
    machine: Machine,
    pub(crate) resources: KBox<Resources>,
    next_step: Option<Time>,
    /// Has the interface stepped at `next_step`.
    timer: (Waker, Worker),
    reporter: Reporter,
    /// The link address with its flags, and the broadcast address, that the stack knows of.
    announced: (Option<(LinkAddress, u8)>, LinkAddress),
    /// Our link address with its flags, and our LID, when there last was carrier.
    known_as: Option<((LinkAddress, u8), u32)>,
    /// How many announcements of a new address are still to be made, and when the next is.
    announcements: (u8, Time),
    dev: Loan<DevState>,
}

impl Control {
    /// Makes the queues of an interface that is down, and gives it its addresses.
    pub(crate) fn new(
        rtnl: &Rtnl,
        hca_port: &Loan<HcaPort>,
        channels: &Loan<Channels>,
        fixed_pkey: Option<Pkey>,
        guid: Option<Guid>,
    ) -> Result<KBox<Self>> {
        let dev = channels.dev.clone();
        let mut resources = Resources::new(hca_port, channels, fixed_pkey, guid)?;
        let machine = Machine::new(&mut resources.under(rtnl, Counter::ResetLinkDown));
        let machine = machine.map_err(|Failed| resources.error)?;
        let (timer, stepped) = (
            new_waker!(&hca_port.hca.services.resolver_queue)?,
            dev.clone(),
        );
        let worker = Worker::start(&timer, move || stepped.request_step())?;
        let this = Self {
            machine,
            timer: (timer, worker),
            announced: (resources.link_address(), resources.broadcast_address()),
            resources,
            next_step: None,
            reporter: Reporter::new(),
            known_as: None,
            announcements: (0, Time::default()),
            dev,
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

    pub(crate) fn is_up(&self) -> bool {
        self.machine.is_up()
    }

    /// Has the interface stepped at `due` at the latest.
    pub(crate) fn step_at(&mut self, due: Time) {
        self.next_step = Some(self.next_step.map_or(due, |next| next.min(due)));
        clock::wake_at(&self.timer.0, due);
    }

    /// Sets the interface up or down, and steps the state machine at once. The port's worker then
    /// tells the stack.
    pub(crate) fn set_up(&mut self, rtnl: &Rtnl, up: bool) {
        if up {
            self.resources.prepare_to_open();
        }
        self.machine.set_up(up);
        self.step(rtnl, EventSet::NONE);
        self.dev.request_step();
    }

    /// Sets the GUID of the link address, and steps the state machine at once.
    pub(crate) fn choose_guid(&mut self, rtnl: &Rtnl, value: u64) {
        self.resources.guid = Some(Guid {
            value,
            is_required: true,
        });
        self.step(rtnl, EventSet::PORT_CHANGED);
        self.dev.request_step();
    }

    /// Restarts the queues with `sizes` at once. If they fail to start, the old sizes are restored.
    pub(crate) fn resize(&mut self, rtnl: &Rtnl, sizes: Sizes) -> Result {
        let queues = self.resources.queues.basic()?;
        let (before, was_running) = (queues.sizes(), queues.is_running());
        if sizes == before {
            return Ok(());
        }
        self.resources.resize(sizes)?;
        self.step(rtnl, EventSet::RESIZED);
        self.dev.request_step();
        if was_running && self.machine.link() == LinkState::QueuesFailed {
            self.resources.resize(before)?;
            return Err(self.resources.error);
        }
        Ok(())
    }

    /// Steps the state machine, if there are events or its timer has fired.
    pub(crate) fn handle_events(&mut self, rtnl: &Rtnl) -> Option<StackUpdates> {
        let events = self.dev.events.take()?;
        if events.has(EventSet::QUEUE_FAULT) {
            self.dev.warn(format_args!(
                "the queue pair has failed or stalled; resetting it"
            ));
        }
        self.step(rtnl, events);
        self.resources.channels.watch_queues();
        Some(self.take_updates(rtnl))
    }

    fn step(&mut self, rtnl: &Rtnl, events: EventSet) {
        let cause = match events {
            _ if !self.machine.is_up() => Counter::ResetLinkDown,
            _ if events.has(EventSet::QUEUES_BROKEN) => Counter::ResetCqError,
            _ if events.has(EventSet::STALLED) => Counter::ResetTxTimeout,
            _ if events.has(EventSet::QUEUE_FAULT) => Counter::ResetQpError,
            _ if events.has(EventSet::RESIZED) => Counter::ResetTuning,
            _ => Counter::ResetPortChange,
        };
        let commands = &mut self.resources.under(rtnl, cause);
        let retry = support::without_io(|| self.machine.step(commands, events, clock::now()));
        self.resources
            .report_to_children(self.machine.is_receiving());
        self.reporter
            .report(&self.dev.netdev, self.machine.link(), self.pkey());
        let is_unlogged = self.reporter.owes(self.machine.link());
        // The RDMA core passes no event on when a port gains or loses a further GUID.
        let watches_guid = self.resources.guid.is_some() && self.machine.is_up();
        let periodic = (is_unlogged || watches_guid).then(|| clock::time().after(Backoff::LONGEST));
        self.next_step = None;
        if let Some(due) = [retry, periodic].into_iter().flatten().min() {
            self.step_at(due);
        }
    }

    fn take_updates(&mut self, rtnl: &Rtnl) -> StackUpdates {
        let wanted = self.resources.broadcast_address();
        let before = core::mem::replace(&mut self.announced.1, wanted);
        let shown = self.dev.netdev.broadcast(rtnl);
        let is_shown = |address: LinkAddress| shown.starts_with(&address.to_bytes());
        if !is_shown(before) && !is_shown(wanted) {
            self.dev.warn(format_args!(
                "only the scope of the broadcast address can be changed"
            ));
        }
        let broadcast = (before != wanted || !is_shown(wanted)).then_some((before, wanted));
        let connected = self.machine.link() == LinkState::Connected;
        StackUpdates {
            address_changed: self.take_address_change() || broadcast.is_some(),
            broadcast,
            carrier_mtu: connected.then(|| self.resources.mtu.get()),
            must_notify_peers: connected && self.is_announcement_due(),
        }
    }

    /// Whether the link address has changed since the stack was told. The caller has to tell it.
    pub(crate) fn take_address_change(&mut self) -> bool {
        let own = self.resources.link_address();
        core::mem::replace(&mut self.announced.0, own) != own
    }

    fn is_announcement_due(&mut self) -> bool {
        let now = clock::time();
        let present = (self.resources.link_address()).map(|own| (own, self.resources.lid));
        let before = core::mem::replace(&mut self.known_as, present);
        if before.is_some() && before != present {
            self.announcements = (ANNOUNCEMENTS, now);
        }
        let (left, next) = &mut self.announcements;
        let is_due = *left != 0 && now >= *next;
        if is_due {
            (*left, *next) = (*left - 1, now.after(ANNOUNCEMENT_SPACING));
        }
        if let (1.., next) = self.announcements {
            self.step_at(next);
        }
        is_due
    }
}
