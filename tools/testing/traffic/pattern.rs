// SPDX-License-Identifier: GPL-2.0

//! An endless stream of bytes that both ends can compute.

/// The most that [`Pattern::at`] returns.
pub(crate) const CHUNK: usize = 128 << 10;

/// A prime, so that data moved by whole packets or pages does not match.
const PERIOD: usize = 65521;

pub(crate) struct Pattern(Vec<u8>);

impl Pattern {
    pub(crate) fn new() -> Self {
        let mut state = 1u32;
        let period: Vec<u8> = (0..PERIOD)
            .map(|_| {
                state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                state.to_be_bytes()[0]
            })
            .collect();
        Self(period.repeat(2 + CHUNK / PERIOD))
    }

    pub(crate) fn at(&self, offset: usize, length: usize) -> &[u8] {
        &self.0[offset % PERIOD..][..length]
    }
}
