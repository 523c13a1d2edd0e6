// SPDX-License-Identifier: GPL-2.0

//! The counts that tests read, under the names that Documentation/hwsim.rst gives them.

macro_rules! named {
    ($(#[$doc:meta])* $kind:ident { $($variant:ident = $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(crate) enum $kind {
            $($variant,)*
        }

        impl $kind {
            pub(crate) const NAMES: &[&str] = &[$($name,)*];
        }
    };
}

named! {
    /// Something that happened to a client's objects.
    Counter {
        QpResets = "qp_resets",
        SendWrs = "send_wrs",
        RecvWrs = "recv_wrs",
        CsumWrs = "csum_wrs",
        LsoWrs = "lso_wrs",
        LsoTooLong = "lso_too_long",
        SrqWrs = "srq_wrs",
        Doorbells = "doorbells",
        Completions = "completions",
        Flushes = "flushes",
        Interrupts = "interrupts",
        ModerationTimeouts = "moderation_timeouts",
        Events = "events",
        TxPackets = "tx_packets",
        RxPackets = "rx_packets",
        RxCsumOk = "rx_csum_ok",
        DropLinkDown = "drop_link_down",
        DropNoRoute = "drop_no_route",
        DropTooLong = "drop_too_long",
        DropNoQp = "drop_no_qp",
        DropPkey = "drop_pkey",
        DropQkey = "drop_qkey",
        DropNoBuffer = "drop_no_buffer",
        DropSteering = "drop_steering",
        RcSent = "rc_sent",
        RcReceived = "rc_received",
        RcNotReady = "rc_not_ready",
        RcUnanswered = "rc_unanswered",
        CmRequests = "cm_requests",
        CmRejects = "cm_rejects",
        Commands = "commands",
        VerbsFailed = "verbs_failed",
        SaRepliesLost = "sa_replies_lost",
        SaRequests = "sa_requests",
        SaPathRequests = "sa_path_requests",
        SaJoins = "sa_joins",
        SaLeaves = "sa_leaves",
        NetdevOpens = "netdev_opens",
        NetdevSends = "netdev_sends",
        NetdevReceives = "netdev_receives",
        NetdevDoorbells = "netdev_doorbells",
    }
}

named! {
    /// Something that a driver should not have done.
    Violation {
        PostSendBadState = "post_send_bad_state",
        PostRecvBadState = "post_recv_bad_state",
        IllegalTransition = "illegal_transition",
        SendQueueOverrun = "send_queue_overrun",
        CqOverrun = "cq_overrun",
        EqOverrun = "eq_overrun",
        ResetWithWork = "reset_with_work",
        DestroyWithWork = "destroy_with_work",
        DestroyWhileAttached = "destroy_while_attached",
        BadRequest = "bad_request",
        BadOffload = "bad_offload",
        BadDoorbell = "bad_doorbell",
        CommandRefused = "command_refused",
        ObjectLeaked = "object_leaked",
        DmaFault = "dma_fault",
    }
}

pub(crate) struct Stats {
    pub(crate) counters: [u64; Counter::NAMES.len()],
    pub(crate) violations: [u64; Violation::NAMES.len()],
}

impl Default for Stats {
    fn default() -> Self {
        Self {
            counters: [0; Counter::NAMES.len()],
            violations: [0; Violation::NAMES.len()],
        }
    }
}

impl Stats {
    pub(crate) fn count(&mut self, counter: Counter) {
        self.add(counter, 1);
    }

    pub(crate) fn add(&mut self, counter: Counter, amount: u64) {
        self.counters[counter as usize] += amount;
    }
}
