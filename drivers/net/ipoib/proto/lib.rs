// SPDX-License-Identifier: GPL-2.0

//! The decisions of IP over InfiniBand: wire formats and state machines.
//!
//! Nothing here knows a kernel type or reads a clock, so host tests can run
//! these very files, lose any reply and jump ahead in time.

#![forbid(unsafe_code)]

pub mod address;
pub mod connection;
pub mod frame;
pub mod handshake;
pub mod limits;
pub mod mtu;
pub mod partition;
pub mod port;
pub mod resolution;
pub mod sa;
pub mod time;
pub mod timeouts;
pub mod tso;
pub mod turns;
