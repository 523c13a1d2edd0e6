// SPDX-License-Identifier: GPL-2.0

//! What an interface counts.

use kernel::sync::atomic::{
    Atomic,
    AtomicFlag,
    Relaxed, //
};
use net::{
    dim::Direction,
    operations::Statistics,
    queue_stats::Traffic,
    skb::DropReason, //
};
use support::Padded;

macro_rules! counters {
    ($($variant:ident: $name:literal,)*) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Counter {
            $($variant,)*
        }

        /// The names for `ethtool -S`: the channels' totals, and then each [`Counter`].
        pub(crate) const NAMES: &[&str] =
            &["rx_packets", "tx_packets", "rx_bytes", "tx_bytes", $($name,)*];

        const COUNT: usize = [$($name,)*].len();
    };
}

// The first eight names are those of the C driver.
counters! {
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
    TxDropOffload: "tx_drop_offload",
    ResetLinkDown: "reset_link_down",
    ResetPortChange: "reset_port_change",
    ResetTuning: "reset_tuning",
    ResetQpError: "reset_qp_error",
    ResetCqError: "reset_cq_error",
    ResetTxTimeout: "reset_tx_timeout",
    PathRefused: "path_refused",
    PathUnanswered: "path_unanswered",
    PathLocalError: "path_local_error",
    JoinRefused: "join_refused",
    JoinUnanswered: "join_unanswered",
    JoinLocalError: "join_local_error",
}

/// How many of [`NAMES`] are the channels' totals.
pub(crate) const TOTALS: usize = 4;

impl Counter {
    /// The `skb_drop_reason` of a drop with this cause.
    pub(crate) fn reason(self) -> DropReason {
        match self {
            Self::TxDropShort => DropReason::Truncated,
            Self::TxDropProtocol => DropReason::Protocol,
            Self::TxDropDestination => DropReason::Header,
            Self::TxDropOversize => DropReason::TooBig,
            Self::TxDropUnresolved => DropReason::Unresolved,
            Self::TxDropHeldLimit => DropReason::TooManyWaiting,
            Self::TxDropConnectionLimit => DropReason::QueueFull,
            Self::TxDropOffload => DropReason::Offload,
            Self::TxDropDma => DropReason::NoMemory,
            _ => DropReason::NotReady,
        }
    }

    /// The totals that this cause adds to.
    #[inline]
    fn totals(self) -> &'static [Self] {
        match self {
            Self::RxDropShort | Self::RxDropError | Self::RxAllocFailed => &[Self::RxDropped],
            Self::TxDropOversize | Self::TxDropDma | Self::TxDropOffload => {
                &[Self::TxDropped, Self::TxErrors]
            }
            Self::TxDropShort
            | Self::TxDropProtocol
            | Self::TxDropDestination
            | Self::TxDropUnresolved
            | Self::TxDropHeldLimit
            | Self::TxDropConnectionLimit
            | Self::TxDropDown
            | Self::TxFlushed => &[Self::TxDropped],
            Self::ResetLinkDown
            | Self::ResetPortChange
            | Self::ResetTuning
            | Self::ResetQpError
            | Self::ResetCqError
            | Self::ResetTxTimeout => &[Self::QpResets],
            Self::PathRefused | Self::PathUnanswered | Self::PathLocalError => {
                &[Self::PathFailures]
            }
            Self::JoinRefused | Self::JoinUnanswered | Self::JoinLocalError => {
                &[Self::JoinFailures]
            }
            _ => &[],
        }
    }
}

/// An interface's counters. They can share cache lines, since in fault-free operation only the
/// first channel's NAPI poll adds to one.
pub(crate) struct Counters(Padded<[Atomic<u64>; COUNT]>);

impl Counters {
    pub(crate) fn new() -> Self {
        Self(Padded([const { Atomic::new(0) }; COUNT]))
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
}

/// The fields of `rtnl_link_stats64` that the first eight [`NAMES`] stand for.
pub(crate) fn standard_fields(statistics: &mut Statistics) -> [&mut u64; 8] {
    [
        &mut statistics.rx_packets,
        &mut statistics.tx_packets,
        &mut statistics.rx_bytes,
        &mut statistics.tx_bytes,
        &mut statistics.tx_errors,
        &mut statistics.rx_dropped,
        &mut statistics.tx_dropped,
        &mut statistics.multicast,
    ]
}

/// The packets and bytes of one direction of a channel. NAPI adds a batch at a time.
pub(crate) struct Meter {
    packets: Atomic<u64>,
    bytes: Atomic<u64>,
}

impl Meter {
    fn new() -> Self {
        Self {
            packets: Atomic::new(0),
            bytes: Atomic::new(0),
        }
    }

    #[inline]
    pub(crate) fn add(&self, packets: u64, bytes: u64) {
        if packets != 0 {
            self.packets.add(packets, Relaxed);
            self.bytes.add(bytes, Relaxed);
        }
    }
}

/// A channel's counters, and the flags that give its NAPI poll further work.
pub(crate) struct ChannelState {
    pub(crate) sent: Meter,
    pub(crate) received: Meter,
    /// The transmitter has deferred work for the poll.
    pub(crate) work_due: AtomicFlag,
    /// A connection of this channel may have completions.
    pub(crate) connections_due: AtomicFlag,
}

impl ChannelState {
    pub(crate) fn new() -> Padded<Self> {
        Padded(Self {
            sent: Meter::new(),
            received: Meter::new(),
            work_due: AtomicFlag::new(false),
            connections_due: AtomicFlag::new(false),
        })
    }

    pub(crate) fn traffic(&self, direction: Direction) -> Traffic {
        let meter = match direction {
            Direction::Receive => &self.received,
            Direction::Transmit => &self.sent,
        };
        Traffic {
            packets: meter.packets.load(Relaxed),
            bytes: meter.bytes.load(Relaxed),
        }
    }
}
