// SPDX-License-Identifier: GPL-2.0

//! How far a user, a peer or the fabric can make one interface grow.

use crate::time::Millis;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// The bounds of a table of destinations.
pub struct TableLimits {
    /// Entries that sending can create.
    pub entries: usize,
    /// Entries that subscriptions can create, besides those.
    pub subscriptions: usize,
    /// Entries that are kept however idle they are, as the SA may be away when they are
    /// next needed.
    pub kept: usize,
    /// How long any further entry stays without traffic: at least this, at most twice.
    pub idle: Millis,
}

/// Paths. A subnet has at most 49,151 unicast LIDs, but a port may have many GIDs.
pub const PATHS: TableLimits = TableLimits {
    entries: 131_072,
    subscriptions: 0,
    kept: 49_152,
    idle: 600_000,
};

/// Groups. Each holds a multicast LID of the subnet, so idle ones go soon.
pub const GROUPS: TableLimits = TableLimits {
    entries: 8_192,
    subscriptions: 16_384,
    kept: 0,
    idle: 60_000,
};

/// Children of one port.
pub const CHILDREN: usize = 4_096;

/// Channels of an interface, if the machine has as many CPUs.
pub const CHANNELS: usize = 16;

/// The depth with which a UD QP is created, unless a module parameter asks for more. The QP cannot
/// be replaced by a deeper one later, as its number is part of the link address.
pub const QUEUE_CAPACITY: u32 = 1_024;

/// The fewest sends that `ethtool -G` can leave a queue.
pub const LEAST_SENDS: u32 = crate::tso::MAX_SEGMENTS as u32;

/// The fewest receive buffers that `ethtool -G` can leave a queue.
pub const LEAST_RECEIVES: u32 = 32;

/// Entries in a table that have no answer yet, subscriptions aside. That is room for a job
/// that starts on 4,000 nodes at once.
pub const UNRESOLVED_ENTRIES: usize = 6_144;

/// Packets held for one destination.
pub const HELD_PACKETS: usize = 64;

/// The memory that the first packets to many new peers may take together, both while they
/// wait for paths and while they wait for connections.
const FIRST_PACKETS_BYTES: usize = 128 * MIB;

/// Whether another packet may wait for the SA, when `own` packets wait for its destination
/// already, and `total` bytes for all.
///
/// A flood to a few destinations cannot take the room of the others' first three packets.
pub fn may_hold(own: usize, total: usize) -> bool {
    match own {
        0..3 => total < FIRST_PACKETS_BYTES,
        _ => own < HELD_PACKETS && total < 8 * MIB,
    }
}

/// The memory of the packets that wait for their ICMP "too big" error. Further ones get none.
pub const TOO_BIG_BYTES: usize = 8 * MIB;

/// Connections in each direction. Further peers are sent datagrams, or rejected.
pub const CONNECTIONS: usize = 16_384;

/// The channels that send on connections, each with its own to a peer. Further channels use theirs.
/// So [`CONNECTIONS`] is enough for 4,096 peers.
pub const SENDING_CHANNELS: usize = 4;

/// Whether another packet may wait for a connection, when `own` bytes wait for it
/// already, and `total` for all.
///
/// A working connection may queue 8 MiB. One that is stalled or not yet open may queue
/// 2 MiB, or 128 KiB once all together hold 32 MiB, so that dead peers cannot use up the
/// 64 MiB for all. Beyond those, each connection can still queue one packet.
pub fn may_wait(own: usize, total: usize, is_moving: bool) -> bool {
    let has_share = match is_moving {
        true => own < 8 * MIB,
        false => own < 128 * KIB || (own < 2 * MIB && total < 32 * MIB),
    };
    (has_share && total < 64 * MIB) || (own == 0 && total < FIRST_PACKETS_BYTES)
}

/// The receive buffers without which no incoming connection is accepted.
pub const LEAST_CONNECTION_BUFFERS: u32 = 4;

/// The receive buffers, of 64 KiB each, that incoming connections should have after `burst`
/// messages have arrived faster than they were polled. A sender that finds no buffer tries
/// again for 31 ms, which gives the queue time to grow.
pub fn connection_buffers(burst: usize) -> usize {
    burst.saturating_mul(4).max(24)
}

/// The incoming connections of an adapter with no shared receive queue, for the
/// parameter `requested`.
pub fn max_nonsrq_conn_qp(requested: i64) -> u32 {
    requested.clamp(0, 4_096) as u32
}

/// The depth of a send queue for the parameter `requested`.
pub fn send_queue_size(requested: i64) -> u32 {
    queue_size(requested, 128)
}

/// The depth of a receive queue for the parameter `requested`.
pub fn recv_queue_size(requested: i64) -> u32 {
    queue_size(requested, 2)
}

fn queue_size(requested: i64, least: i64) -> u32 {
    (requested.clamp(least, 8_192) as u32).next_power_of_two()
}
