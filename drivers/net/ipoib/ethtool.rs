// SPDX-License-Identifier: GPL-2.0

//! The link's speed and state, `ethtool -i` and `ethtool -S`.

use crate::{
    counters,
    interface::Interface, //
};
use kernel::prelude::*;
use net::{
    ethtool::{
        DriverInfo,
        Ethtool,
        LinkFault, //
    },
    operations::Statistics,
};
use proto::{
    port::{
        LinkState,
        Phase, //
    },
    resolution::Failure, //
};

impl Ethtool for Interface {
    const COUNTERS: &'static [&'static str] = counters::NAMES;
    const TOTALS: usize = counters::TOTALS;

    fn driver_info(&self, info: &mut DriverInfo<'_>) {
        let adapter = self.family.port.device();
        info.set_driver(crate::NAME.to_bytes());
        info.set_firmware(adapter.firmware().as_bytes());
        if let Some(name) = adapter.bus_name() {
            info.set_bus(name.to_bytes());
        }
    }

    fn speed(&self) -> Result<Option<u32>> {
        if !self.wire.device.has_carrier() {
            return Ok(None);
        }
        Ok(self.family.port.attributes()?.speed)
    }

    fn counters(&self, values: &mut [u64]) {
        for (slot, value) in values.iter_mut().zip(self.wire.counts()) {
            *slot = value;
        }
    }

    fn counters_after(&self, skipped: usize, totals: &Statistics, values: &mut [u64]) {
        let totals = counters::standard_fields(&mut { *totals }).map(|total| *total);
        let all = Iterator::chain(totals.into_iter(), self.wire.counts().skip(totals.len()));
        for (slot, value) in values.iter_mut().zip(all.skip(skipped)) {
            *slot = value;
        }
    }

    /// Ethernet's terms have to do. The subnet manager stands for the link partner.
    fn link_fault(&self) -> Option<LinkFault> {
        let mut link = self.inspect(|control| control.link())?;
        // No event tells of a link that has come up, until a subnet manager activates it.
        if matches!(link, LinkState::NoLink | LinkState::NoManager) {
            link = match self.family.read_port(None).map(|it| it.setup.phase) {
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
}
