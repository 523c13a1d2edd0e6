// SPDX-License-Identifier: GPL-2.0

//! An adapter's activity counters and the checker's counts. They outlive the adapter.

use crate::provider::{
    named_enum,
    Named, //
};
use kernel::{
    fmt,
    prelude::*,
    str::CString,
    sync::atomic::{
        Atomic,
        Relaxed, //
    }, //
};

/// After this many violations of one kind, one is logged only each time that the count doubles.
const ALWAYS_LOGGED: u64 = 8;

named_enum! {
    /// A misuse of the verbs.
    pub(crate) enum Violation {
        PostSendBadState = "post_send_bad_state",
        PostRecvBadState = "post_recv_bad_state",
        IllegalTransition = "illegal_transition",
        SendQueueOverrun = "send_queue_overrun",
        RecvQueueOverrun = "recv_queue_overrun",
        StaleRecvCount = "stale_recv_count",
        SrqOverrun = "srq_overrun",
        CqOverrun = "cq_overrun",
        ResetWithWork = "reset_with_work",
        DestroyWithWork = "destroy_with_work",
        BufferReleased = "buffer_released",
        AhReleased = "ah_released",
        BadRequest = "bad_request",
        BadOffload = "bad_offload",
        ObjectLeaked = "object_leaked",
        NetdevBadSetup = "netdev_bad_setup",
        NetdevBadOrder = "netdev_bad_order",
        NetdevDestroyed = "netdev_destroyed",
        NetdevBadLock = "netdev_bad_lock",
        NetdevStalePkey = "netdev_stale_pkey",
        NetdevBadQp = "netdev_bad_qp",
        NetdevBadGroup = "netdev_bad_group",
        NetdevSendClosed = "netdev_send_closed",
        NetdevSendUnlocked = "netdev_send_unlocked",
        NetdevNoQkey = "netdev_no_qkey",
        NetdevBadMtu = "netdev_bad_mtu",
        NetdevUnrung = "netdev_unrung",
        NetdevInFlight = "netdev_in_flight",
    }
}

named_enum! {
    pub(crate) enum Counter {
        QpResets = "qp_resets",
        PostSendCalls = "post_send_calls",
        SendWrs = "send_wrs",
        CsumWrs = "csum_wrs",
        LsoWrs = "lso_wrs",
        LsoTooLong = "lso_too_long",
        PostRecvCalls = "post_recv_calls",
        RecvWrs = "recv_wrs",
        PostSrqRecvCalls = "post_srq_recv_calls",
        SrqWrs = "srq_wrs",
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
        RcSent = "rc_sent",
        RcReceived = "rc_received",
        RcNotReady = "rc_not_ready",
        RcUnanswered = "rc_unanswered",
        CmRequests = "cm_requests",
        CmRejects = "cm_rejects",
        LivePd = "live_pd",
        LiveCq = "live_cq",
        LiveQp = "live_qp",
        LiveAh = "live_ah",
        LiveMcast = "live_mcast",
        LiveRc = "live_rc",
        LiveSrq = "live_srq",
        LiveSrqWrs = "live_srq_wrs",
        VerbsFailed = "verbs_failed",
        SaRequests = "sa_requests",
        SaPathRequests = "sa_path_requests",
        SaJoins = "sa_joins",
        SaLeaves = "sa_leaves",
        SaRepliesLost = "sa_replies_lost",
        NetdevOpens = "netdev_opens",
        NetdevSends = "netdev_sends",
        NetdevReceives = "netdev_receives",
        NetdevDoorbells = "netdev_doorbells",
        NetdevTimeouts = "netdev_timeouts",
        NetdevQkeyExcused = "netdev_qkey_excused",
        LiveNetdev = "live_netdev",
        LiveUnrung = "live_unrung",
    }
}

const OBJECTS: [Counter; 6] = [
    Counter::LivePd,
    Counter::LiveCq,
    Counter::LiveQp,
    Counter::LiveAh,
    Counter::LiveSrq,
    Counter::LiveNetdev,
];

/// The counters that go down as well as up.
fn is_live(counter: &Counter) -> bool {
    counter.name().starts_with("live_")
}

pub(crate) struct Stats {
    name: CString,
    violations: [Atomic<u64>; Violation::ALL.len()],
    counters: [Atomic<u64>; Counter::ALL.len()],
}

impl Stats {
    pub(crate) fn new(name: CString) -> Self {
        Self {
            name,
            violations: core::array::from_fn(|_| Atomic::new(0)),
            counters: core::array::from_fn(|_| Atomic::new(0)),
        }
    }

    pub(crate) fn name(&self) -> &CStr {
        &self.name
    }

    pub(crate) fn is_named(&self, name: &str) -> bool {
        self.name.to_bytes() == name.as_bytes()
    }

    fn counter(&self, counter: Counter) -> &Atomic<u64> {
        // The array has an element for each value.
        &self.counters[counter as usize]
    }

    pub(crate) fn get(&self, counter: Counter) -> u64 {
        self.counter(counter).load(Relaxed)
    }

    pub(crate) fn add(&self, counter: Counter, amount: u64) {
        self.counter(counter).add(amount, Relaxed);
    }

    pub(crate) fn count(&self, counter: Counter) {
        self.add(counter, 1);
    }

    pub(crate) fn uncount(&self, counter: Counter) {
        self.add(counter, 1u64.wrapping_neg());
    }

    #[cold]
    pub(crate) fn violation(&self, kind: Violation, detail: fmt::Arguments<'_>) {
        // The array has an element for each value.
        let count = self.violations[kind as usize]
            .fetch_add(1, Relaxed)
            .wrapping_add(1);
        if count <= ALWAYS_LOGGED || count.is_power_of_two() {
            pr_err!(
                "{}: violation {} #{}: {}\n",
                self.name(),
                kind.name(),
                count,
                detail
            );
        }
    }

    /// Counts every client object that is still alive as leaked.
    pub(crate) fn audit(&self) {
        for kind in OBJECTS {
            let live = self.get(kind);
            for _ in 0..live {
                self.violation(Violation::ObjectLeaked, fmt!("{} is {}", kind.name(), live));
            }
        }
    }

    /// Zeroes the `live_*` counters, for a new adapter that takes over a removed one's name.
    pub(crate) fn forget_objects(&self) {
        Counter::ALL
            .iter()
            .filter(|kind| is_live(kind))
            .for_each(|kind| self.counter(*kind).store(0, Relaxed));
    }

    pub(crate) fn clear(&self) {
        let activity = Counter::ALL.iter().filter(|kind| !is_live(kind));
        activity.for_each(|kind| self.counter(*kind).store(0, Relaxed));
        self.violations
            .iter()
            .for_each(|count| count.store(0, Relaxed));
    }

    pub(crate) fn show_violations(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        show::<Violation>(&self.violations, f)
    }

    pub(crate) fn show_counters(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        show::<Counter>(&self.counters, f)
    }
}

fn show<N: Named>(values: &[Atomic<u64>], f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let mut lines = N::ALL.iter().zip(values);
    lines.try_for_each(|(kind, value)| writeln!(f, "{} {}", kind.name(), value.load(Relaxed)))
}
