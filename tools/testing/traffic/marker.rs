// SPDX-License-Identifier: GPL-2.0

//! The instructions at which `bench/counter.rs` starts and stops counting.
//!
//! Each is a `nopl` with a displacement that no compiler emits.

pub(crate) const START: u64 = marker(*b"ibGO");
pub(crate) const STOP: u64 = marker(*b"ibNO");

/// The eight bytes of the instruction, as a little-endian number.
const fn marker([a, b, c, d]: [u8; 4]) -> u64 {
    u64::from_le_bytes([0x0f, 0x1f, 0x84, 0x00, a, b, c, d])
}
