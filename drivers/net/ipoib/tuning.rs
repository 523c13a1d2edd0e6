// SPDX-License-Identifier: GPL-2.0

//! `ethtool -G`, `-L` and `-C`. Carrier, groups and the link address outlast them all.

use crate::{
    interface::Interface,
    queues::Sizes, //
};
use kernel::prelude::*;
use net::{
    dim::Direction,
    ethtool::{
        Coalescing,
        Rings,
        Tuning, //
    },
    link::Refusal,
    Rtnl,
};
use proto::limits;

impl Interface {
    fn resize(&self, rtnl: &Rtnl, change: impl FnOnce(&mut Sizes)) -> Result {
        let resized = self.with_control(rtnl, |control, rtnl| {
            let mut sizes = control.resources.queues.basic()?.sizes();
            change(&mut sizes);
            control.resize(rtnl, sizes)
        });
        resized.ok_or(ENODEV)?
    }

    fn set_pacing(&self, rtnl: &Rtnl, coalescing: Coalescing) -> Result {
        self.wire.pacing.set(Direction::Receive, coalescing.receive);
        self.wire.pacing.set(Direction::Transmit, coalescing.send);
        let applied = self.with_control(rtnl, |control, _| {
            control.resources.review_connections();
            control.resources.queues.basic()?.follow_pacing()
        });
        applied.ok_or(ENODEV)?
    }
}

impl Tuning for Interface {
    fn rings(&self, rtnl: &Rtnl) -> (Rings, Rings) {
        let most = Sizes::room(self.family.port.device());
        let used = self.with_control(rtnl, |control, _| {
            Some(control.resources.queues.basic().ok()?.sizes().rings)
        });
        (used.flatten().unwrap_or(most), most)
    }

    fn set_rings(&self, rtnl: &Rtnl, asked: Rings) -> Result<(), Refusal> {
        let (used, _) = self.rings(rtnl);
        // The parameter can have made a smaller receive queue.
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
        let before = self.wire.channels_in_use();
        self.wire.device.set_queues(rtnl, count)?;
        self.resize(rtnl, |sizes| sizes.channels = count)
            .or_else(|error| self.wire.device.set_queues(rtnl, before).and(Err(error)))
    }

    fn coalescing(&self) -> Coalescing {
        Coalescing {
            receive: self.wire.pacing.get(Direction::Receive),
            send: self.wire.pacing.get(Direction::Transmit),
        }
    }

    fn set_coalescing(&self, rtnl: &Rtnl, coalescing: Coalescing) -> Result<(), Refusal> {
        let before = self.coalescing();
        self.set_pacing(rtnl, coalescing).map_err(|error| {
            let _has_worked_before = self.set_pacing(rtnl, before);
            Refusal(error, Some(c"The adapter refuses these values"))
        })
    }
}
