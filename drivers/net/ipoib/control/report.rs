// SPDX-License-Identifier: GPL-2.0

//! Saying in the log why there is no carrier.

use net::device::Level;
use proto::{
    address::Pkey,
    port::LinkState,
    resolution::Failure, //
};
use support::log::RateLimit;

/// Logs each change of the link state once. A later step logs one that the rate limit has held
/// back.
pub(crate) struct Reporter {
    logged: LinkState,
    limit: RateLimit,
}

impl Reporter {
    pub(crate) fn new() -> Self {
        Self {
            logged: LinkState::Closed,
            limit: RateLimit::new(),
        }
    }

    /// Whether `state` has yet to be logged, because the rate limit held it back.
    pub(crate) fn owes(&self, state: LinkState) -> bool {
        state != self.logged && state != LinkState::Joining
    }

    pub(crate) fn report(&mut self, device: &net::Device, state: LinkState, pkey: Pkey) {
        if state == self.logged {
            return;
        }
        let cause = match state {
            LinkState::Joining => return,
            LinkState::Closed => return self.logged = state,
            // Carrier is logged only when it ends a fault.
            LinkState::Connected if self.logged == LinkState::Closed => return self.logged = state,
            LinkState::Connected => None,
            LinkState::DeviceFailed => Some("the adapter has failed; check its driver's log"),
            LinkState::NoLink => Some("the port is down; check the cable and the switch"),
            LinkState::NoManager => {
                Some("no subnet manager has activated the port; check that one is running")
            }
            LinkState::NoGuid => {
                Some("the port lacks the GUID in the link address; check the address")
            }
            LinkState::NoPartition => Some("the port has no such P_Key; check the partitions"),
            LinkState::NoParent => {
                Some("the parent, which receives for it, is down or cannot start; check that")
            }
            LinkState::QueuesFailed => {
                Some("the adapter gives us no working queue pair; check its driver's log")
            }
            LinkState::JoinFailed(Failure::Refused) => {
                Some("the broadcast group is missing or refused; check the partition's ipoib flag")
            }
            LinkState::JoinFailed(Failure::Unanswered) => Some(
                "the subnet manager does not answer the join of the broadcast group; check its log",
            ),
            LinkState::JoinFailed(Failure::Local) => {
                Some("cannot join the broadcast group; check the lines above")
            }
        };
        if !self.limit.allow() {
            return;
        }
        self.logged = state;
        match cause {
            Some(cause) => device.log(
                Level::Warning,
                format_args!("no carrier on P_Key {:#06x}: {cause}", pkey.get()),
            ),
            None => device.log(Level::Info, format_args!("carrier is back")),
        }
    }
}
