// SPDX-License-Identifier: GPL-2.0

//! Tests of the driver's wire formats and state machines.

mod address;
mod connection;
mod explore;
mod frame;
mod handshake;
mod limits;
mod mtu;
pub mod parsers;
mod partition;
mod port;
mod resolution;
mod sa;
mod time;
mod timeouts;
mod tso;
mod turns;

use proptest::test_runner::{
    Config,
    RngSeed, //
};

/// Every run tries the same cases.
fn seeded() -> Config {
    Config {
        cases: 1_000,
        failure_persistence: None,
        rng_seed: RngSeed::Fixed(4391),
        ..Config::default()
    }
}
