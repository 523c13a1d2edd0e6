// SPDX-License-Identifier: GPL-2.0

//! The faults that a test has turned on for an adapter.

pub(crate) mod cm;

use crate::{
    faults::cm::CmFaults,
    provider::{
        named_enum,
        Event, //
    },
    stats::{
        Counter,
        Stats, //
    }, //
};
use kernel::prelude::*;

named_enum! {
    /// What an adapter withholds from its clients.
    #[derive(Default)]
    pub(crate) enum Hold {
        #[default]
        None = "none",
        Sends = "sends",
        Completions = "completions",
        Flushes = "flushes",
    }
}

named_enum! {
    /// A verb that can be made to fail.
    pub(crate) enum Verb {
        Any = "any",
        AllocPd = "alloc_pd",
        CreateCq = "create_cq",
        ModifyCq = "modify_cq",
        CreateQp = "create_qp",
        CreateSrq = "create_srq",
        ModifyQp = "modify_qp",
        QueryQp = "query_qp",
        CreateAh = "create_ah",
        AttachMcast = "attach_mcast",
        DetachMcast = "detach_mcast",
        PostSend = "post_send",
        PostRecv = "post_recv",
        PostSrqRecv = "post_srq_recv",
        ReqNotifyCq = "req_notify_cq",
        SendWr = "send_wr",
        RecvWr = "recv_wr",
        QueryPort = "query_port",
        QueryPkey = "query_pkey",
        QueryGid = "query_gid",
        GetVfConfig = "get_vf_config",
        GetVfStats = "get_vf_stats",
        GetVfGuid = "get_vf_guid",
        SetVfGuid = "set_vf_guid",
        SetVfLinkState = "set_vf_link_state",
        NetdevSetup = "netdev_setup",
        NetdevInit = "netdev_init",
        NetdevOpen = "netdev_open",
    }
}

impl Verb {
    /// Whether `fail any` counts this verb. Work requests would count each post twice, and the
    /// core, sysfs and netlink query ports and virtual functions at times that a test cannot
    /// predict.
    fn counts_as_any(self) -> bool {
        !matches!(
            self,
            Self::SendWr
                | Self::RecvWr
                | Self::QueryPort
                | Self::QueryPkey
                | Self::QueryGid
                | Self::GetVfConfig
                | Self::GetVfStats
                | Self::GetVfGuid
        )
    }
}

/// Which calls are to fail.
#[derive(Clone, Copy)]
pub(crate) struct Failure {
    pub(crate) verb: Verb,
    /// How many calls succeed first.
    pub(crate) skip: u32,
    pub(crate) always: bool,
    pub(crate) error: Error,
}

/// A set of events.
#[derive(Clone, Copy, Default)]
pub(crate) struct Events(u32);

impl Events {
    pub(crate) fn insert(&mut self, event: Event) {
        self.0 |= 1 << event as u32;
    }

    pub(crate) fn contains(self, event: Event) -> bool {
        self.0 & 1 << event as u32 != 0
    }
}

#[derive(Default)]
pub(crate) struct Faults {
    pub(crate) hold: Hold,
    /// Sends of client UD QPs with this SL stay queued.
    pub(crate) congested_sl: Option<u8>,
    pub(crate) muted: Events,
    /// The adapter has died, for good.
    pub(crate) fatal: bool,
    pub(crate) sa_replies_to_lose: u64,
    pub(crate) failure: Option<Failure>,
    /// The adapter does not respond to RC messages.
    pub(crate) deaf: bool,
    /// The SA does not know the join state of a send-only full member.
    pub(crate) old_sa: bool,
    pub(crate) cm: CmFaults,
}

impl Faults {
    /// Counts a call of `verb` towards `fail`, and returns the error if this call is to fail.
    #[inline]
    pub(crate) fn check(&mut self, verb: Verb, stats: &Stats) -> Result {
        let Some(failure) = &mut self.failure else {
            return Ok(());
        };
        if failure.verb != verb && !(failure.verb == Verb::Any && verb.counts_as_any()) {
            return Ok(());
        }
        if let Some(skip) = failure.skip.checked_sub(1) {
            failure.skip = skip;
            return Ok(());
        }
        let error = failure.error;
        self.failure.take_if(|failure| !failure.always);
        stats.count(Counter::VerbsFailed);
        Err(error)
    }

    pub(crate) fn should_lose_sa_reply(&mut self) -> bool {
        let lose = self.sa_replies_to_lose > 0;
        self.sa_replies_to_lose -= u64::from(lose);
        lose
    }
}
