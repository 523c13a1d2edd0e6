// SPDX-License-Identifier: GPL-2.0

//! Walking through a directory while it is in use.

use super::Directory;
use kernel::sync::rcu;
use proto::{
    address::Gid,
    time::Time, //
};
use rdma::sa::PathRecord;

/// An entry, as it was a moment ago.
#[derive(Default)]
pub(crate) struct Listing {
    pub(crate) gid: Gid,
    pub(crate) created: Time,
    /// The number of packets that wait.
    pub(crate) held: usize,
    pub(crate) is_resolved: bool,
    pub(crate) is_subscribed: bool,
    pub(crate) is_failing: bool,
    /// With its LID.
    pub(crate) path: Option<(PathRecord, u32)>,
}

impl Directory {
    /// One entry at a time, so that sending is not kept waiting for the lock.
    pub(crate) fn list(&self) -> impl Iterator<Item = Listing> + '_ {
        core::iter::successors(self.list_first(0), |last| {
            self.list_first(u128::from_be_bytes(last.gid.0).checked_add(1)?)
        })
    }

    fn list_first(&self, from: u128) -> Option<Listing> {
        self.with_table(|table| {
            let (gid, entry) = table.first_from(&Gid(from.to_be_bytes()))?;
            let readers = rcu::read_lock();
            let route = self.routes.get(&gid.0, &readers).map(|it| &it.route);
            Some(Listing {
                gid,
                created: entry.created,
                held: entry.held.len(),
                is_resolved: entry.resolution.is_resolved(),
                is_subscribed: entry.resolution.is_subscribed(),
                is_failing: entry.resolution.is_failing(),
                path: route.and_then(|route| Some((route.path?, route.lid))),
            })
        })
    }

    /// The same for a route that has no entry.
    pub(crate) fn list_pinned(&self, gid: Gid) -> Option<Listing> {
        self.routes.get(&gid.0, &rcu::read_lock())?;
        Some(Listing {
            gid,
            is_resolved: true,
            is_subscribed: true,
            ..Default::default()
        })
    }
}
