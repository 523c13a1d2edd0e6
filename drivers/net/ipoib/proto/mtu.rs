// SPDX-License-Identifier: GPL-2.0

//! The MTU: what the admin chose, within what the port and the subnet carry.

use crate::frame::{
    HEADER_LEN,
    MIN_MTU, //
};

/// The MTU that fits datagrams of `size` bytes.
#[inline]
pub fn for_datagram(size: u32) -> u32 {
    size.saturating_sub(HEADER_LEN as u32)
}

/// An MTU that the port cannot carry, or that IPv4 cannot work with.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct OutOfRange;

/// The three limits on an interface's MTU.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Mtu {
    port: u32,
    group: u32,
    chosen: u32,
}

impl Mtu {
    /// Starts at the most that a port with datagrams of `size` bytes carries.
    pub fn new(size: u32) -> Self {
        let port = for_datagram(size);
        Self {
            port,
            group: port,
            chosen: port,
        }
    }

    /// The MTU to use.
    pub fn get(&self) -> u32 {
        self.chosen.min(self.group)
    }

    /// Records the admin's choice. One above the group's takes effect if that grows.
    pub fn choose(&mut self, mtu: u32) -> Result<(), OutOfRange> {
        if !(MIN_MTU..=self.port).contains(&mtu) {
            return Err(OutOfRange);
        }
        self.chosen = mtu;
        Ok(())
    }

    /// The broadcast group has datagrams of `size` bytes. A choice that was the
    /// group's MTU stays the group's.
    pub fn follow_group(&mut self, size: u32) {
        let group = for_datagram(size).min(self.port);
        if self.chosen == self.group {
            self.chosen = self.port;
        }
        self.group = group;
    }
}
