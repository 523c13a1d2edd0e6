// SPDX-License-Identifier: GPL-2.0

//! ethtool: the link's speed and state, statistics, rings, channels and interrupt moderation.

use super::interface::Interface;
use crate::{
    base::{
        params,
        stats, //
    },
    datapath::ud::Sizes, //
};
use kernel::prelude::*;
use net::{
    dim::Direction,
    ethtool::{
        Coalescing,
        Connector,
        DriverInfo,
        Duplex,
        Ethtool,
        LinkFault,
        LinkSettings,
        Rings, //
    },
    extack::Refusal,
    Rtnl, //
};
use proto::{
    limits,
    port::{
        LinkState,
        Phase, //
    },
    resolution::Failure, //
};

#[vtable]
impl Ethtool for Interface {
    const COUNTERS: &'static [&'static str] = stats::NAMES;
    const SOFTWARE_TIMESTAMPS: bool = true;

    fn driver_info(&self, info: &mut DriverInfo<'_>) {
        let adapter = self.port().device();
        let name = support::module::name();
        info.set_driver(name.to_bytes());
        // Under the C driver's name, only the version tells the two apart.
        if name != params::NAME {
            info.set_version(support::module::version().to_bytes());
        }
        info.set_firmware(adapter.firmware().as_bytes());
        if let Some(name) = adapter.bus_name() {
            info.set_bus(name.to_bytes());
        }
    }

    fn link_settings(&self) -> Result<LinkSettings> {
        let speed = match self.dev.netdev.has_carrier() {
            true => self.port().attributes()?.speed,
            false => None,
        };
        Ok(match speed {
            None => LinkSettings::default(),
            Some(_) => LinkSettings {
                speed,
                duplex: Duplex::Full,
                autoneg: true,
                connector: Connector::Other,
                phy_address: u8::MAX,
            },
        })
    }

    fn counters(&self, values: &mut [u64]) {
        for (slot, value) in values.iter_mut().zip(self.dev.counts()) {
            *slot = value;
        }
    }

    /// Why there is no carrier, in ethtool's terms for Ethernet. The subnet manager stands for the
    /// link partner.
    fn link_fault(&self) -> Option<LinkFault> {
        let mut link = self.inspect(|control| control.link())?;
        // No event tells of a link that has come up, until a subnet manager activates it.
        if matches!(link, LinkState::NoLink | LinkState::NoManager) {
            let reading = self.interfaces.hca_port.read_port(None);
            link = match reading.map(|it| it.setup.phase) {
                Ok(Phase::Down) => LinkState::NoLink,
                Ok(Phase::Unmanaged) => LinkState::NoManager,
                Ok(Phase::Active) => LinkState::Joining,
                Err(_) => link,
            };
        }
        Some(match link {
            LinkState::Closed | LinkState::Connected => return None,
            LinkState::DeviceFailed | LinkState::QueuesFailed => LinkFault::Hardware,
            LinkState::NoLink => LinkFault::NoCable,
            LinkState::NoManager => LinkFault::NoPartner,
            LinkState::NoGuid => LinkFault::Identity,
            LinkState::NoPartition => LinkFault::Mismatch,
            LinkState::NoParent => LinkFault::NoReceiver,
            LinkState::Joining => LinkFault::Negotiating,
            LinkState::JoinFailed(Failure::Refused) => LinkFault::NothingInCommon,
            LinkState::JoinFailed(Failure::Unanswered) => LinkFault::NoAnswer,
            LinkState::JoinFailed(Failure::Local) => LinkFault::Training,
        })
    }

    fn rings(&self, rtnl: &Rtnl) -> (Rings, Rings) {
        let most = Sizes::capacity(self.port().device());
        let used = self.with_control(rtnl, |control, _| {
            Some(control.resources.queues.basic().ok()?.sizes().rings)
        });
        (used.flatten().unwrap_or(most), most)
    }

    fn set_rings(&self, rtnl: &Rtnl, asked: Rings) -> Result<(), Refusal> {
        let (used, _) = self.rings(rtnl);
        // `recv_queue_size` may already have made a receive queue below the usual minimum.
        if asked.receive < limits::LEAST_RECEIVES.min(used.receive)
            || asked.send < limits::LEAST_SENDS
        {
            let why = c"A queue needs at least 32 entries to receive, and 64 to send";
            return Err(Refusal(EINVAL, Some(why)));
        }
        let rings = Rings {
            receive: asked.receive.next_power_of_two(),
            send: asked.send.next_power_of_two(),
        };
        Ok(self.resize(rtnl, |sizes| sizes.rings = rings)?)
    }

    fn set_channels(&self, rtnl: &Rtnl, count: usize) -> Result {
        let before = self.dev.channels_in_use();
        self.dev.netdev.set_queues(rtnl, count)?;
        self.resize(rtnl, |sizes| sizes.channels = count)
            .or_else(|error| self.dev.netdev.set_queues(rtnl, before).and(Err(error)))
    }

    fn coalescing(&self) -> Coalescing {
        Coalescing {
            receive: self.dev.coalesce.get(Direction::Receive),
            send: self.dev.coalesce.get(Direction::Transmit),
        }
    }

    fn set_coalescing(&self, rtnl: &Rtnl, coalescing: Coalescing) -> Result<(), Refusal> {
        let before = self.coalescing();
        self.change_coalesce(rtnl, coalescing).map_err(|error| {
            let _has_worked_before = self.change_coalesce(rtnl, before);
            Refusal(error, Some(c"The adapter refuses these values"))
        })
    }
}

impl Interface {
    pub(crate) fn resize(&self, rtnl: &Rtnl, change: impl FnOnce(&mut Sizes)) -> Result {
        let resized = self.with_control(rtnl, |control, rtnl| {
            let mut sizes = control.resources.queues.basic()?.sizes();
            change(&mut sizes);
            control.resize(rtnl, sizes)
        });
        resized.ok_or(ENODEV)?
    }

    pub(crate) fn change_coalesce(&self, rtnl: &Rtnl, coalescing: Coalescing) -> Result {
        self.dev
            .coalesce
            .set(Direction::Receive, coalescing.receive);
        self.dev.coalesce.set(Direction::Transmit, coalescing.send);
        let applied = self.with_control(rtnl, |control, _| {
            control.resources.review_connections();
            control.resources.queues.basic()?.apply_coalesce()
        });
        applied.ok_or(ENODEV)?
    }
}
