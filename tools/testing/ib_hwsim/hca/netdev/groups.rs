// SPDX-License-Identifier: GPL-2.0

//! The multicast groups of a net device.

use crate::{
    hca::{
        GroupKey,
        Hca, //
    },
    provider::{
        Gid,
        QpId,
        QpState, //
    },
    queue::qp::NetdevId,
    stats::{
        Counter,
        Violation, //
    }, //
};
use kernel::{
    prelude::*,
    rbtree::RBTreeNodeReservation, //
};

impl Hca {
    fn group_key(&self, id: NetdevId, gid: Gid, lid: u16) -> Result<GroupKey> {
        Ok(GroupKey {
            by_netdev: true,
            ..GroupKey::new(gid, lid, self.lookup_qp(id)?)
        })
    }

    /// Attaches the device to a multicast group. As on hfi1, the Q_Key is kept even if that fails.
    pub(crate) fn attach_netdev(
        &mut self,
        id: NetdevId,
        (gid, lid): (Gid, u16),
        qkey: Option<u32>,
        room: RBTreeNodeReservation<GroupKey, u32>,
    ) -> Result {
        // No violation: a client that is resetting its QP can try again.
        let qp = self.netdev(id)?.qp.and_then(|qp| self.qps.get(qp.0));
        if qp.is_some_and(|qp| qp.attr.state == QpState::Reset) {
            return Err(EINVAL);
        }
        let key = self.group_key(id, gid, lid)?;
        if let Some(qkey) = qkey {
            self.netdev(id)?.qkey = Some(qkey);
        }
        self.attach(&key, room.into_node(key, 1))?;
        self.netdev(id)?.groups += 1;
        Ok(())
    }

    pub(crate) fn detach_netdev(&mut self, id: NetdevId, gid: Gid, lid: u16) -> Result {
        let key = self.group_key(id, gid, lid)?;
        let state = self.netdevs.get_mut(id.0).ok_or(ENODEV)?;
        if self.groups.get(&key).is_none() {
            return Err(state.violation(&self.stats, Violation::NetdevBadGroup, "not attached"));
        }
        // Count the detach now: if `fail` makes the verb fail, the client is not to blame.
        state.groups = state.groups.saturating_sub(1);
        self.detach(&key)
    }

    /// The `detach_mcast` verb. hfi1 attaches the client's own QP, so the verb can also undo a net
    /// device's attachment, in any QP state. Returns whether it was a net device's.
    pub(crate) fn detach_qp(&mut self, qp: QpId, gid: Gid, lid: u16) -> Result<bool> {
        let mut key = GroupKey::new(gid, lid, qp);
        let netdev = self.qps.get(qp.0).and_then(|qp| qp.netdev);
        if let Some(id) = netdev.filter(|_| self.groups.get(&key).is_none()) {
            key.by_netdev = true;
            self.groups.get(&key).ok_or(EINVAL)?;
            let groups = &mut self.netdev(id)?.groups;
            *groups = groups.saturating_sub(1);
        }
        self.detach(&key).map(|()| key.by_netdev)
    }

    /// Ends the multicast attachments that are left when a net device is unbound from its QP.
    pub(super) fn leave_groups(&mut self, id: NetdevId) {
        let Some(state) = self.netdevs.get_mut(id.0) else {
            return;
        };
        if state.groups > 0 {
            state.violation(&self.stats, Violation::NetdevBadGroup, "still attached");
            state.groups = 0;
        }
        let mut cursor = self.groups.cursor_front_mut();
        while let Some(place) = cursor {
            let (key, count) = place.current();
            if !key.by_netdev || Some(key.qp) != state.qp {
                cursor = place.move_next();
                continue;
            }
            let ended = u64::from(*count);
            self.stats.add(Counter::LiveMcast, ended.wrapping_neg());
            cursor = place.remove_current().0;
        }
    }
}
