// SPDX-License-Identifier: GPL-2.0

//! Joining the broadcast group, and finding out who has refused.
//!
//! Carrier must outlast the death of the subnet manager, and not a refusal by a live one. The
//! RDMA core reports both in the same way, so each refusal is followed by a probe.

use super::request;
use crate::{
    base::port::HcaPort,
    dev_state::DevState, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use proto::{
    address::Gid,
    port::{
        Binding,
        JoinStatus, //
    },
    resolution::Failure,
    sa::Pace, //
};
use rdma::sa::{
    Group,
    JoinRequest,
    JoinState,
    Membership,
    Notify,
    Probe,
    Sa, //
};
use support::loan::Loan;

/// Has the interface's state machine stepped when the SA answers, or the membership is lost.
struct Step(Loan<DevState>);

impl Notify for Step {
    fn notify(&self, _status: Result) {
        self.0.request_step();
    }
}

/// A join of the broadcast group. Dropping it leaves the group, and sleeps.
pub(crate) struct BroadcastJoin {
    membership: Membership,
    probe: Option<Probe>,
    lid: u32,
    sa: Sa,
}

impl BroadcastJoin {
    pub(crate) fn new(
        hca_port: &HcaPort,
        dev: &Loan<DevState>,
        binding: Binding,
        lid: u32,
    ) -> Result<Self> {
        let pkey = binding.partition.pkey.full_member();
        let step = Arc::new(Step(dev.clone()), GFP_KERNEL)?;
        let sa = (hca_port.hca.services.sa_client).sa(&hca_port.port, step);
        Ok(Self {
            membership: sa.join(&JoinRequest {
                group: Gid::broadcast(pkey, binding.scope).0,
                port: binding.gid.0,
                pkey: pkey.get(),
                state: JoinState::Full,
                like: None,
            })?,
            probe: None,
            lid,
            sa,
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
            Some(Err(error)) => request::failure(error),
        };
        if failure != Failure::Refused {
            return JoinStatus::Failed(failure);
        }
        if self.probe.is_none() {
            self.probe = (self.sa.probe(self.lid, Pace::default().timeout())).ok();
        }
        JoinStatus::Failed(match self.probe.as_ref().map(Probe::answer) {
            None => Failure::Local,
            Some(None) => return JoinStatus::Pending,
            Some(Some(Ok(()))) => Failure::Refused,
            Some(Some(Err(_))) => Failure::Unanswered,
        })
    }
}
