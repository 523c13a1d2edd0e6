// SPDX-License-Identifier: GPL-2.0

//! `ethtool -G`, `-L` and `-C`. Carrier, groups and the link address outlast them all.

use crate::{
    interface::Interface,
    queues::Sizes, //
};
use kernel::prelude::*;
use net::{
    dim::Direction,
    ethtool::Coalescing,
    Rtnl, //
};

impl Interface {
    pub(crate) fn resize(&self, rtnl: &Rtnl, change: impl FnOnce(&mut Sizes)) -> Result {
        let resized = self.with_control(rtnl, |control, rtnl| {
            let mut sizes = control.resources.queues.basic()?.sizes();
            change(&mut sizes);
            control.resize(rtnl, sizes)
        });
        resized.ok_or(ENODEV)?
    }

    pub(crate) fn set_pacing(&self, rtnl: &Rtnl, coalescing: Coalescing) -> Result {
        self.wire.pacing.set(Direction::Receive, coalescing.receive);
        self.wire.pacing.set(Direction::Transmit, coalescing.send);
        let applied = self.with_control(rtnl, |control, _| {
            control.resources.review_connections();
            control.resources.queues.basic()?.follow_pacing()
        });
        applied.ok_or(ENODEV)?
    }
}
