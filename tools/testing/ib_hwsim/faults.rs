// SPDX-License-Identifier: GPL-2.0

//! The switches that make an adapter misbehave.

use crate::{
    named::named_enum,
    provider::Event, //
};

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
        CreateQp = "create_qp",
        ModifyQp = "modify_qp",
        QueryQp = "query_qp",
        CreateAh = "create_ah",
        AttachMcast = "attach_mcast",
        DetachMcast = "detach_mcast",
        PostSend = "post_send",
        PostRecv = "post_recv",
        QueryPort = "query_port",
        QueryPkey = "query_pkey",
    }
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
    pub(crate) muted: Events,
    /// The adapter has died, for good.
    pub(crate) fatal: bool,
    pub(crate) sa_replies_to_lose: u64,
    /// The verb to fail, and which call of it, counting the next as 1.
    pub(crate) failing: Option<(Verb, u32)>,
}

impl Faults {
    /// Counts a call, and says whether it is the one to fail.
    pub(crate) fn should_fail(&mut self, verb: Verb) -> bool {
        let Some((wanted, calls_left)) = &mut self.failing else {
            return false;
        };
        // The core and sysfs make these two as well, at times that a test cannot predict.
        let clients_only = !matches!(verb, Verb::QueryPort | Verb::QueryPkey);
        if *wanted != verb && !(*wanted == Verb::Any && clients_only) {
            return false;
        }
        *calls_left = calls_left.saturating_sub(1);
        self.failing
            .take_if(|(_, calls_left)| *calls_left == 0)
            .is_some()
    }

    pub(crate) fn should_lose_sa_reply(&mut self) -> bool {
        let lose = self.sa_replies_to_lose > 0;
        self.sa_replies_to_lose -= u64::from(lose);
        lose
    }
}
