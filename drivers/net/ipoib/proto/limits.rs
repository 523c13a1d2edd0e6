// SPDX-License-Identifier: GPL-2.0

//! How far a user, a peer or the fabric can make one interface grow.

use crate::time::Millis;

/// The bounds of a table of destinations.
pub struct TableLimits {
    /// Entries that sending can create.
    pub entries: usize,
    /// Entries that subscriptions can fill the table up to.
    pub entries_with_subscriptions: usize,
    /// How long an entry stays without traffic: at least this, at most twice.
    pub idle: Millis,
}

/// Paths. A subnet has at most 49,151 unicast LIDs, but a port may have many GIDs.
pub const PATHS: TableLimits = TableLimits {
    entries: 131_072,
    entries_with_subscriptions: 0,
    idle: 600_000,
};

/// Groups. Each holds a multicast LID of the subnet, so idle ones go soon.
pub const GROUPS: TableLimits = TableLimits {
    entries: 8_192,
    entries_with_subscriptions: 16_384,
    idle: 60_000,
};

/// Children of one port.
pub const CHILDREN: usize = 4_096;

/// Channels of an interface, if the machine has as many CPUs.
pub const CHANNELS: usize = 16;

/// What a datagram queue is made to hold, unless its parameter asks for more. It
/// cannot grow later, as its number is part of the link address.
pub const QUEUE_ROOM: u32 = 1_024;

/// The fewest sends that `ethtool -G` can leave a queue.
pub const LEAST_SENDS: u32 = crate::offload::MAX_SEGMENTS as u32;

/// The fewest receive buffers.
pub const LEAST_RECEIVES: u32 = 32;

/// Entries in a table that have no answer yet, subscriptions aside.
pub const UNRESOLVED_ENTRIES: usize = 2_048;

/// Packets held for one destination.
pub const HELD_PACKETS: usize = 64;

/// Memory of all packets held in a table.
pub const HELD_BYTES: usize = 2 << 20;

/// Requests that a table has at the subnet administrator at once.
pub const OPEN_REQUESTS: usize = 32;

/// Connections in each direction. Further peers are sent datagrams, or rejected.
pub const CONNECTIONS: usize = 16_384;

/// Requests for connections that are under way at once.
pub const OPEN_CONNECTS: usize = 128;

/// Whether another packet may wait for a connection, when `own` bytes wait for it
/// already, and `total` for all.
///
/// One that is not moving gets little, and no more than its first packets of the
/// upper half, so that dead peers leave room for live ones.
pub fn may_wait(own: usize, total: usize, is_moving: bool) -> bool {
    const KIB: usize = 1 << 10;
    const MIB: usize = 1 << 20;

    total < 64 * MIB
        && match is_moving {
            true => own < 8 * MIB,
            false => own < 128 * KIB || (own < 2 * MIB && total < 32 * MIB),
        }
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
