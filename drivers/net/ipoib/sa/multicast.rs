// SPDX-License-Identifier: GPL-2.0

//! Joining and leaving multicast groups (RFC 4391, section 10).

use super::{
    request,
    resolver::{
        Requests,
        SaQuery, //
    },
};
use crate::{
    base::clock,
    dev_state::DevState,
    route::{
        cache::RouteCache,
        Route,
        SubnetParams, //
    },
};
use core::task::Poll;
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode, //
    },
    sync::{
        atomic::{
            AtomicFlag,
            Full,
            Relaxed,
            Release, //
        },
        Arc, //
    },
};
use proto::{
    address::{
        Gid,
        LinkAddress, //
    },
    limits,
    resolution::Failure,
    time::{
        Backoff,
        Millis,
        Time, //
    },
};
use rdma::{
    qp::{
        Attacher,
        Attachment, //
    },
    sa::{
        Group,
        JoinRequest,
        JoinState,
        Membership,
        Notify,
        Probe,
        Sa, //
    },
};
use support::{
    loan::Loan,
    work::Waker, //
};

/// How soon the stack's multicast list is read again after a failure.
const LIST_RETRY: Millis = 1_000;

/// What the stack and the RDMA core tell the resolver of multicast groups.
pub(crate) struct McastEvents {
    pub(crate) waker: Waker,
    membership_lost: AtomicFlag,
}

impl McastEvents {
    pub(crate) fn new(waker: Waker) -> Self {
        Self {
            waker,
            membership_lost: AtomicFlag::new(false),
        }
    }
}

impl Notify for McastEvents {
    fn notify(&self, status: Result) {
        if status == Err(ENETRESET) {
            self.membership_lost.store(true, Release);
        }
        self.waker.wake();
    }
}

/// A group that has been joined. The QP stays attached after a membership is lost, as the switches
/// go on forwarding.
#[derive(Default)]
struct Joined {
    attachment: Option<Attachment>,
    join: Option<Join>,
}

/// Marks a subscription that the stack's list still has, while the two are compared.
struct Listed(bool);

pub(crate) struct Join {
    membership: Membership,
    state: JoinState,
}

/// The multicast groups of an interface, other than the broadcast group.
pub(crate) struct Groups {
    joined: RBTree<Gid, Joined>,
    /// The groups that the stack receives from.
    subscribed: RBTree<Gid, Listed>,
    next_reading: Time,
    /// When to renew the joins as a send-only non-member, if there may be any.
    next_renewal: Option<Time>,
    attacher: Attacher,
    sa: Sa,
    params: SubnetParams,
    events: Arc<McastEvents>,
    dev: Loan<DevState>,
}

impl Groups {
    pub(crate) fn new(
        dev: &Loan<DevState>,
        params: SubnetParams,
        attacher: Attacher,
        sa: Sa,
        events: Arc<McastEvents>,
    ) -> Self {
        Self {
            joined: RBTree::new(),
            subscribed: RBTree::new(),
            next_reading: Time::default(),
            next_renewal: None,
            attacher,
            sa,
            params,
            events,
            dev: dev.clone(),
        }
    }

    fn join(&self, gid: Gid, state: JoinState) -> Result<Join> {
        let membership = self.sa.join(&JoinRequest {
            group: gid.0,
            port: self.params.own.gid.0,
            pkey: self.params.pkey.get(),
            state,
            like: Some(&self.params.broadcast),
        })?;
        Ok(Join { membership, state })
    }

    /// Keeps a membership, in place of any earlier one.
    fn keep(&mut self, gid: Gid, join: Join, group: &Group) -> Result {
        if self.joined.get(&gid).is_none() {
            self.joined
                .try_create_and_insert(gid, Joined::default(), GFP_KERNEL)?;
        }
        let joined = self.joined.get_mut(&gid).ok_or(ENOENT)?;
        let state = joined.join.insert(join).state;
        if state == JoinState::SendOnlyNonMember {
            let due = clock::now().jittered(Backoff::LONGEST);
            clock::wake_at(&self.events.waker, *self.next_renewal.get_or_insert(due));
        } else if state == JoinState::Full {
            self.attacher
                .attach(&mut joined.attachment, group)
                .inspect_err(|error| {
                    self.dev
                        .warn(format_args!("cannot attach to group {gid}: {error:?}"));
                })?;
        }
        Ok(())
    }

    /// Ends the joins for which `void` holds. They are made again if they are still needed.
    fn renew(&mut self, void: impl Fn(&mut Join) -> bool) {
        for (gid, joined) in &mut self.joined {
            if joined.join.take_if(&void).is_some() {
                self.dev.groups.revoke(gid);
            }
        }
    }

    /// The groups in the stack's list.
    fn read_list(&self) -> Result<KVVec<Gid>> {
        let device = &self.dev.netdev;
        let mut count = 0;
        device.for_each_multicast_address(|_| count += 1);
        let most = limits::GROUPS.subscriptions;
        if count > most {
            self.dev.warn(format_args!(
                "joining only the first {most} multicast groups"
            ));
        }
        let mut list = KVVec::with_capacity(count.min(most), GFP_KERNEL)?;
        device.for_each_multicast_address(|address| {
            let address = address.first_chunk().map(LinkAddress::from_bytes);
            if let Some(gid) =
                address.and_then(|it| it.subscription(self.params.pkey, self.params.scope))
            {
                // A list that has grown since it was counted is reported again.
                let _ = list.push_within_capacity(gid);
            }
        });
        Ok(list)
    }

    fn subscribe(&mut self, gid: Gid) -> Result {
        let is_for_others = self.dev.user_multicast.load(Relaxed)
            && self.joined.get(&gid).is_none()
            && self.sa.is_joined(gid.0);
        if !is_for_others {
            let node = RBTreeNode::new(gid, Listed(false), GFP_KERNEL)?;
            self.dev.groups.subscribe(gid)?;
            self.subscribed.insert(node);
        }
        Ok(())
    }

    /// Leaves the groups that are no longer listed, and then joins the new ones.
    /// Returns how many are listed.
    fn follow_list(&mut self, requests: &mut Requests<Self>) -> Result<usize> {
        let list = self.read_list()?;
        for gid in &list {
            if let Some(listed) = self.subscribed.get_mut(gid) {
                listed.0 = true;
            }
        }
        let mut next = self.subscribed.cursor_front_mut();
        while let Some(mut cursor) = next {
            let (gid, listed) = cursor.current_mut();
            next = if core::mem::take(&mut listed.0) {
                cursor.move_next()
            } else {
                requests.cancel(gid);
                self.joined.remove(gid);
                cursor.remove_current().0
            };
        }
        for gid in &list {
            if self.subscribed.get(gid).is_none() {
                self.subscribe(*gid)?;
            }
        }
        Ok(list.len())
    }
}

impl SaQuery for Groups {
    type Request = Join;

    fn route_cache(dev: &DevState) -> &RouteCache {
        &dev.groups
    }

    fn ask(&mut self, gid: Gid, subscribed: bool, _timeout: Millis) -> Result<Join> {
        match subscribed {
            true => self.join(gid, JoinState::Full),
            false => self.join(gid, JoinState::SendOnlyFull),
        }
    }

    fn probe(&self, timeout: Millis) -> Result<Probe> {
        self.sa.probe(self.params.lid, timeout)
    }

    fn conclude(&mut self, gid: Gid, open: &mut Option<Join>) -> Poll<Result<Route, Failure>> {
        let answer = open.as_ref().and_then(|join| join.membership.answer());
        let Some((answer, join)) = answer.and_then(|answer| Some((answer, open.take()?))) else {
            return Poll::Pending;
        };
        Poll::Ready(match (answer.map_err(request::failure), join.state) {
            (Ok(group), _) => match self.keep(gid, join, &group) {
                Ok(()) => self.params.route_to_group(&group),
                Err(_) => Err(Failure::Local),
            },
            // An older SA refuses a send-only full member, so the join is retried as RFC 4391 has
            // it.
            (Err(Failure::Refused), JoinState::SendOnlyFull) => {
                *open = self.join(gid, JoinState::SendOnlyNonMember).ok();
                if open.is_some() {
                    return Poll::Pending;
                }
                Err(Failure::Local)
            }
            (Err(failure), _) => Err(failure),
        })
    }

    fn forget(&mut self, gid: &Gid) {
        self.joined.remove(gid);
    }

    fn prepare(&mut self, requests: &mut Requests<Self>) {
        if self.events.membership_lost.xchg(false, Full) {
            self.renew(|join| matches!(join.membership.answer(), Some(Err(_))));
        }
        // A group ends with its last full member, and no event tells the non-members.
        if self
            .next_renewal
            .take_if(|due| clock::time() >= *due)
            .is_some()
        {
            self.renew(|join| join.state == JoinState::SendOnlyNonMember);
        } else if let Some(due) = self.next_renewal {
            clock::wake_at(&self.events.waker, due);
        }
        if !self.dev.list_changed.load(Relaxed) {
            return;
        }
        if clock::time() >= self.next_reading {
            self.dev.list_changed.xchg(false, Full);
            if let Ok(listed) = self.follow_list(requests) {
                // A longer list is read less often, which keeps the work linear.
                self.next_reading = clock::time().after(listed as Millis / 16);
                return;
            }
            self.dev.list_changed.store(true, Relaxed);
            self.next_reading = clock::time().after(LIST_RETRY);
        }
        clock::wake_at(&self.events.waker, self.next_reading);
    }
}
