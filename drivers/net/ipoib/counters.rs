// SPDX-License-Identifier: GPL-2.0

//! What an interface counts.

use kernel::sync::atomic::{
    Atomic,
    Relaxed, //
};
use net::operations::Statistics;
use support::Padded;

macro_rules! counters {
    ($($variant:ident: $name:literal,)*) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Counter {
            $($variant,)*
        }

        /// For `ethtool -S`, in the order of [`Counter`].
        pub(crate) const NAMES: &[&str] = &[$($name,)*];
    };
}

// The first eight are those of the C driver.
counters! {
    RxPackets: "rx_packets",
    TxPackets: "tx_packets",
    RxBytes: "rx_bytes",
    TxBytes: "tx_bytes",
    TxErrors: "tx_errors",
    RxDropped: "rx_dropped",
    TxDropped: "tx_dropped",
    Multicast: "multicast",
    RxDropShort: "rx_drop_short",
    RxDropOwnMulticast: "rx_drop_own_multicast",
    RxDropError: "rx_drop_error",
    RxAllocFailed: "rx_alloc_failed",
    TxDropShort: "tx_drop_short",
    TxDropProtocol: "tx_drop_protocol",
    TxDropDestination: "tx_drop_destination",
    TxDropOversize: "tx_drop_oversize",
    TxDropUnresolved: "tx_drop_unresolved",
    TxDropHeldLimit: "tx_drop_held_limit",
    TxDropDown: "tx_drop_down",
    TxDropDma: "tx_drop_dma",
    TxFlushed: "tx_flushed",
    QpResets: "qp_resets",
    QpForcedResets: "qp_forced_resets",
    PathQueries: "path_queries",
    PathFailures: "path_failures",
    Joins: "joins",
    JoinFailures: "join_failures",
    Connects: "connects",
    ConnectFailures: "connect_failures",
    ConnectionsLost: "connections_lost",
    Accepts: "accepts",
    Rejects: "rejects",
    TxDropConnectionLimit: "tx_drop_connection_limit",
}

impl Counter {
    /// The totals that this cause adds to.
    #[inline]
    fn totals(self) -> &'static [Self] {
        match self {
            Self::RxDropShort | Self::RxDropError | Self::RxAllocFailed => &[Self::RxDropped],
            Self::TxDropOversize | Self::TxDropDma => &[Self::TxDropped, Self::TxErrors],
            Self::TxDropShort
            | Self::TxDropProtocol
            | Self::TxDropDestination
            | Self::TxDropUnresolved
            | Self::TxDropHeldLimit
            | Self::TxDropConnectionLimit
            | Self::TxDropDown
            | Self::TxFlushed => &[Self::TxDropped],
            _ => &[],
        }
    }
}

/// The pollers add a batch at a time, each to cache lines of its own.
pub(crate) struct Counters([Padded<Atomic<u64>>; NAMES.len()]);

impl Counters {
    pub(crate) fn new() -> Self {
        Self([const { Padded(Atomic::new(0)) }; NAMES.len()])
    }

    #[inline]
    pub(crate) fn add(&self, counter: Counter, amount: u64) {
        if amount != 0 {
            for &total in counter.totals() {
                self.0[total as usize].add(amount, Relaxed);
            }
            self.0[counter as usize].add(amount, Relaxed);
        }
    }

    pub(crate) fn count(&self, counter: Counter) {
        self.add(counter, 1);
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = u64> + '_ {
        self.0.iter().map(|value| value.load(Relaxed))
    }

    pub(crate) fn fill(&self, statistics: &mut Statistics) {
        let get = |counter: Counter| self.0[counter as usize].load(Relaxed);
        statistics.rx_packets = get(Counter::RxPackets);
        statistics.tx_packets = get(Counter::TxPackets);
        statistics.rx_bytes = get(Counter::RxBytes);
        statistics.tx_bytes = get(Counter::TxBytes);
        statistics.tx_errors = get(Counter::TxErrors);
        statistics.rx_dropped = get(Counter::RxDropped);
        statistics.tx_dropped = get(Counter::TxDropped);
        statistics.multicast = get(Counter::Multicast);
    }
}
