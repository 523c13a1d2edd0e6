// SPDX-License-Identifier: GPL-2.0

//! The queues that the state machine starts and stops: ours, the provider's, or both.
//!
//! On Omni-Path the provider builds on a queue pair of ours, which receives multicast.
//! That starts before the provider, and stops after it.

use crate::{
    counters::Counter,
    family::Family,
    queues::Queues,
    wire::Wire, //
};
use core::fmt;
use kernel::prelude::*;
use net::Rtnl;
use proto::{
    address::{
        LinkAddress,
        Qpn, //
    },
    mtu,
    port::{
        Binding,
        Facts, //
    },
};
use rdma::{
    netdev::Provider,
    qp::Attacher, //
};
use support::{
    loan::Loan,
    work::Worker, //
};

/// Must be stopped before it is dropped.
pub(crate) struct DataPath {
    _bouncer: Option<Worker>,
    own: Option<Queues>,
    wire: Loan<Wire>,
}

impl DataPath {
    pub(crate) fn new(family: &Loan<Family>, wire: &Loan<Wire>, max_datagram: u32) -> Result<Self> {
        let mut this = Self {
            _bouncer: None,
            own: None,
            wire: wire.clone(),
        };
        if wire.provider().is_none_or(Provider::needs_queue_pair) {
            this.own = Some(Queues::new(family, wire, max_datagram)?);
        }
        if let Some(enhanced) = &wire.enhanced {
            enhanced
                .provider
                .set_group_mtu(mtu::for_datagram(max_datagram));
            let wire = wire.clone();
            let work = move || wire.enhanced.iter().for_each(|it| it.bounce_all());
            this._bouncer = Some(Worker::start(&enhanced.bouncer, work)?);
        }
        Ok(this)
    }

    /// Our queues, if they carry the interface's traffic.
    pub(crate) fn basic(&mut self) -> Result<&mut Queues> {
        let is_basic = self.wire.enhanced.is_none();
        self.own.as_mut().filter(|_| is_basic).ok_or(EOPNOTSUPP)
    }

    /// Whether packets may come in fragments.
    pub(crate) fn can_gather(&mut self) -> bool {
        self.basic().map_or(true, |queues| queues.can_gather())
    }

    /// The number for the link address. A provider with its own has put it there.
    pub(crate) fn qpn(&self, rtnl: &Rtnl) -> Qpn {
        let shown = || {
            let address = self.wire.device.address(rtnl);
            (address.first_chunk()).map_or(Qpn::new(0), |it| LinkAddress::from_bytes(it).qpn)
        };
        self.own.as_ref().map_or_else(shown, Queues::qpn)
    }

    pub(crate) fn describe(&self, out: &mut dyn fmt::Write) -> fmt::Result {
        if self.wire.enhanced.is_some() {
            writeln!(out, "the adapter's driver owns the queues; see ethtool -S")?;
        }
        self.own.iter().try_for_each(|queues| queues.describe(out))
    }

    pub(crate) fn create(&mut self) -> Result {
        self.own.as_mut().map_or(Ok(()), Queues::create)
    }

    pub(crate) fn destroy(&mut self) {
        self.own.iter_mut().for_each(Queues::destroy);
    }

    /// After a failure, our queues are gone.
    pub(crate) fn start(&mut self, rtnl: &Rtnl, binding: Binding) -> Result {
        // What the last queues reported says nothing about these.
        self.wire
            .facts
            .withdraw(Facts::QUEUE_FAULT.and(Facts::STALLED));
        if let Some(queues) = &mut self.own {
            queues.start(rtnl, binding)?;
        }
        let provider = self.wire.provider();
        let opened = provider.map_or(Ok(()), |it| it.open(rtnl, binding.partition.index));
        if let (Err(_), Some(queues)) = (opened, &mut self.own) {
            let _gone_either_way = queues.stop(rtnl);
            queues.destroy();
        }
        opened
    }

    pub(crate) fn stop(&mut self, rtnl: &Rtnl, cause: Counter) -> Result {
        if let Some(provider) = self.wire.provider() {
            provider.close(rtnl);
        }
        let stopped = self.own.as_mut().map_or(Ok(()), |it| it.stop(rtnl));
        stopped.inspect(|()| self.wire.counters.count(cause))
    }

    /// Has running queues suit the broadcast group, and returns the means to join others.
    pub(crate) fn accept(&mut self, qkey: u32, max_datagram: u32) -> Result<Attacher> {
        let own = self.own.as_mut().map(|it| it.accept(qkey)).transpose()?;
        let Some(provider) = self.wire.provider() else {
            return own.ok_or(ENETDOWN);
        };
        provider.set_group_mtu(mtu::for_datagram(max_datagram));
        Ok(provider.attacher(own))
    }
}
