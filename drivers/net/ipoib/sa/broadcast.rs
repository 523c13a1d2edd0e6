// SPDX-License-Identifier: GPL-2.0

//! Joining the broadcast group, and finding out who has refused.
//!
//! Carrier must outlast the death of the subnet manager, and not a refusal by a live one. The
//! RDMA core reports both in the same way, so each refusal is followed by a probe.

use super::request;
use crate::{
    base::port::HcaPort,
    dev_state::Wire, //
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
    sa::Pace, //
};
use rdma::sa::{
        Administrator,
        Group,
        JoinRequest,
        JoinState,
        Membership,
        Notify,
        Probe, //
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
    probe: Option<Probe>,
    lid: u32,
    administrator: Administrator,
}

impl BroadcastJoin {
    pub(crate) fn new(
        hca_port: &HcaPort,
        wire: &Loan<Wire>,
        binding: Binding,
        lid: u32,
    ) -> Result<Self> {
        let pkey = binding.partition.pkey.full_member();
        let step = Arc::new(Step(wire.clone()), GFP_KERNEL)?;
        let administrator = (hca_port.hca.services.sa).administrator(&hca_port.port, step);
        Ok(Self {
            membership: administrator.join(&JoinRequest {
                group: Gid::broadcast(pkey, binding.scope).0,
                port: binding.gid.0,
                pkey: pkey.get(),
                state: JoinState::Full,
                like: None,
            })?,
            probe: None,
            lid,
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
            Some(Err(error)) => request::failure(error),
        };
        if failure != Failure::Refused {
            return JoinStatus::Failed(failure);
        }
        if self.probe.is_none() {
            self.probe = (self
                .administrator
                .probe(self.lid, Pace::default().timeout()))
            .ok();
        }
        JoinStatus::Failed(match self.probe.as_ref().map(Probe::answer) {
            None => Failure::Local,
            Some(None) => return JoinStatus::Pending,
            Some(Some(Ok(()))) => Failure::Refused,
            Some(Some(Err(_))) => Failure::Unanswered,
        })
    }
}
