// SPDX-License-Identifier: GPL-2.0

//! The MTU: what the admin chose, within what the port and the subnet carry.

use crate::frame::{
    HEADER_LEN,
    MIN_MTU, //
};

/// The highest MTU of connected mode.
pub const MAX_MTU: u32 = 65_520;

/// The MTU that fits messages of `size` bytes.
#[inline]
pub fn for_datagram(size: u32) -> u32 {
    size.saturating_sub(HEADER_LEN as u32)
}

/// The largest datagram that verbs send on a port that carries `size` bytes. hfi1 keeps the
/// limit as a logarithm, so Omni-Path's 10240 becomes 8192. All other sizes are powers of two.
pub fn largest_through_verbs(size: u32) -> u32 {
    size.checked_ilog2().map_or(0, |bits| 1 << bits)
}

/// An MTU that the port cannot carry, or that IPv4 cannot work with.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct OutOfRange;

/// The limits on an interface's MTU.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Mtu {
    port: u32,
    group: u32,
    chosen: u32,
    /// In connected mode, the MTU that a connection carries. The port and the group then set no
    /// limit.
    connection: Option<u32>,
}

impl Mtu {
    /// Starts at the most that a port with datagrams of `size` bytes carries.
    pub fn new(size: u32) -> Self {
        let port = for_datagram(size);
        Self {
            port,
            group: port,
            chosen: port,
            connection: None,
        }
    }

    /// The MTU to use.
    pub fn get(&self) -> u32 {
        self.chosen.min(self.connection.unwrap_or(self.group))
    }

    /// The MTU of the latest broadcast group, as far as the port carries it.
    pub fn of_group(&self) -> u32 {
        self.group
    }

    /// Records the admin's choice. One above the group's takes effect if that grows.
    pub fn choose(&mut self, mtu: u32) -> Result<(), OutOfRange> {
        if !(MIN_MTU..=self.connection.unwrap_or(self.port)).contains(&mtu) {
            return Err(OutOfRange);
        }
        self.chosen = mtu;
        Ok(())
    }

    /// Records a choice of the admin's that cannot be refused, clamped to what is possible.
    pub fn choose_nearest(&mut self, mtu: u32) {
        self.chosen = mtu.min(self.connection.unwrap_or(self.port)).max(MIN_MTU);
    }

    /// Enters connected mode, with messages of `size` bytes, at its highest MTU.
    pub fn connect(&mut self, size: u32) {
        self.chosen = for_datagram(size);
        self.connection = Some(self.chosen);
    }

    /// Goes back to datagram mode.
    pub fn disconnect(&mut self) {
        self.chosen = self.chosen.min(self.port);
        self.connection = None;
    }

    /// Notes that the broadcast group has datagrams of `size` bytes. An MTU that equalled the
    /// group's goes on following it.
    pub fn follow_group(&mut self, size: u32) {
        let group = for_datagram(size).min(self.port);
        if self.chosen == self.group && self.connection.is_none() {
            self.chosen = self.port;
        }
        self.group = group;
    }
}

/// What an interface asks of receive buffers that it shares with others.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Demand {
    /// The interface is in no broadcast group.
    None,
    /// The interface is joining its broadcast group, whose MTU it does not know yet.
    Pending,
    /// The MTU of its broadcast group, which no peer exceeds.
    Group(u32),
}

impl Demand {
    /// Whether this keeps buffers for an MTU of `present` from shrinking.
    pub fn needs_all_of(self, present: u32) -> bool {
        self != Self::None && for_shared_buffers(present, [self]) >= present
    }
}

/// The MTU to size shared receive buffers for, if they now suit `present`.
///
/// Larger buffers cost more for each packet, and each change loses packets. So they
/// do not shrink while a join is pending, or while no group is joined.
pub fn for_shared_buffers(present: u32, demands: impl IntoIterator<Item = Demand>) -> u32 {
    let sizes = demands.into_iter().filter_map(|demand| match demand {
        Demand::None => None,
        Demand::Pending => Some(present),
        Demand::Group(mtu) => Some(mtu),
    });
    sizes.max().unwrap_or(present)
}
