// SPDX-License-Identifier: GPL-2.0

//! The admin's choice of interrupt moderation (`ethtool -C`).

use kernel::sync::atomic::{
    Atomic,
    Relaxed, //
};
use net::{
    dim::{
        Direction,
        Moderation, //
    },
    ethtool::Pacing, //
};

/// The moderation of each direction, packed so that NAPI can read it without a lock.
pub(crate) struct Coalesce([Atomic<u64>; 2]);

impl Coalesce {
    pub(crate) fn new() -> Self {
        Self([const { Atomic::new(0) }; 2])
    }

    #[inline]
    pub(crate) fn get(&self, direction: Direction) -> Pacing {
        let packed = self.0[direction as usize].load(Relaxed);
        Pacing {
            fixed: Moderation {
                micros: packed as u16,
                frames: (packed >> 16) as u16,
            },
            adaptive: packed >> 32 != 0,
        }
    }

    pub(crate) fn set(&self, direction: Direction, Pacing { fixed, adaptive }: Pacing) {
        let packed =
            u64::from(fixed.micros) | u64::from(fixed.frames) << 16 | u64::from(adaptive) << 32;
        self.0[direction as usize].store(packed, Relaxed);
    }
}
