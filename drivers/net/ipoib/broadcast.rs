// SPDX-License-Identifier: GPL-2.0

//! Joining the broadcast group, and finding out who has refused.
//!
//! Once a subnet manager has died, the kernel of its host turns down each request
//! in its place, and the RDMA core reports that like a refusal by the SA. Carrier
//! must outlast the one, and not the other. Only an SA can grant a request, so
//! after a refusal we ask for what any would grant: the path to our own port.

use crate::{
    family::Family,
    path,
    resolver,
    wire::Wire, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use proto::{
    address::Gid,
    port::{
        Binding,
        Facts,
        JoinStatus, //
    },
    resolution::Failure,
};
use rdma::sa::{
    Administrator,
    Group,
    JoinRequest,
    JoinState,
    Membership,
    Notify,
    PathQuery, //
};
use support::loan::Loan;

/// Has the machine stepped when the status changes.
struct Step(Loan<Wire>);

impl Notify for Step {
    fn notify(&self, _status: Result) {
        self.0.raise(Facts::NONE);
    }
}

/// Dropping it leaves the group, and sleeps.
pub(crate) struct BroadcastJoin {
    membership: Membership,
    probe: Option<PathQuery>,
    port: Gid,
    administrator: Administrator,
}

impl BroadcastJoin {
    pub(crate) fn new(family: &Family, wire: &Loan<Wire>, binding: Binding) -> Result<Self> {
        let pkey = binding.partition.pkey.full_member();
        let step = Arc::new(Step(wire.clone()), GFP_KERNEL)?;
        let administrator = (family.hca.globals.administrators).administrator(&family.port, step);
        Ok(Self {
            membership: administrator.join(&JoinRequest {
                group: Gid::broadcast(pkey).0,
                port: binding.gid.0,
                pkey: pkey.get(),
                state: JoinState::Full,
                like: None,
            })?,
            probe: None,
            port: Gid(family.port.gid(0)?),
            administrator,
        })
    }

    /// The group, while we are a member.
    pub(crate) fn group(&self) -> Option<Group> {
        self.membership.answer()?.ok()
    }

    pub(crate) fn status(&mut self) -> JoinStatus {
        let failure = match self.membership.answer() {
            None => return JoinStatus::Pending,
            Some(Ok(_)) => return JoinStatus::Member,
            Some(Err(ENETRESET)) => return JoinStatus::Lost,
            Some(Err(error)) => resolver::failure(error),
        };
        if failure != Failure::Refused {
            return JoinStatus::Failed(failure);
        }
        if self.probe.is_none() {
            self.probe = path::probe(&self.administrator, self.port).ok();
        }
        let verdict = self
            .probe
            .as_ref()
            .map_or(Some(Failure::Local), path::verdict);
        verdict.map_or(JoinStatus::Pending, JoinStatus::Failed)
    }
}
