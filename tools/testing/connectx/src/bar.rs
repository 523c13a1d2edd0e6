// SPDX-License-Identifier: GPL-2.0

//! BAR 0: the initialization segment, and the doorbells in the UAR pages.

use crate::{
    bytes::be32,
    hca::{
        Hca,
        Health, //
    }, //
};

/// The pages below this one are the initialization segment and MSI-X.
pub(crate) const FIRST_UAR: u32 = 16;
pub(crate) const CLOCK_MHZ: u32 = 125;

const FIRMWARE: [u32; 3] = [16, 35, 4030];

// `struct mlx5_init_seg`.
const FIRMWARE_VERSION: usize = 0x00;
const INTERFACE_VERSION: usize = 0x04;
pub(crate) const CMDQ_HIGH: usize = 0x10;
pub(crate) const CMDQ_LOW: usize = 0x14;
pub(crate) const CMDQ_DOORBELL: usize = 0x18;
const HEALTH_BUFFER: usize = 0x200;
const HEALTH_BUFFER_END: usize = 0x240;
const TIMER_HIGH: usize = 0x1000;
const TIMER_LOW: usize = 0x1004;
const HEALTH_COUNTER: usize = 0x1010;

// A UAR page.
pub(crate) const ARM_CQ: usize = 0x20;
pub(crate) const ARM_EQ: usize = 0x40;
const UPDATE_EQ: usize = 0x48;
pub(crate) const BLUEFLAME: usize = 0x800;

impl Hca {
    /// The free-running counter, which also stamps CQEs.
    pub(crate) fn clock(&self) -> u64 {
        self.now.as_nanos() as u64 / u64::from(1000 / CLOCK_MHZ)
    }

    fn register(&self, at: usize) -> u32 {
        match at {
            FIRMWARE_VERSION => (FIRMWARE[1] << 16) | FIRMWARE[0],
            INTERFACE_VERSION => (5 << 16) | FIRMWARE[2],
            // Whether the adapter is disabled, and room for 32 commands of 64 bytes.
            CMDQ_LOW => (u32::from(!self.is_alive()) << 8) | 0x56,
            // mlx5 takes this for a dead bus, and waits for it to return or for its own removal.
            HEALTH_BUFFER..HEALTH_BUFFER_END if self.health == Health::Dead => u32::MAX,
            TIMER_HIGH => (self.clock() >> 32) as u32,
            TIMER_LOW => self.clock() as u32,
            HEALTH_COUNTER => (self.clock() >> 20) as u32 & 0xff_ffff,
            _ => 0,
        }
    }

    pub(crate) fn read_bar(&self, at: u32, len: usize) -> impl Iterator<Item = u8> + '_ {
        let words = (at as usize & !3..).step_by(4);
        let bytes = words.flat_map(|at| self.register(at).to_be_bytes());
        bytes.skip(at as usize & 3).take(len)
    }

    pub(crate) fn write_bar(&mut self, at: u32, data: &[u8]) {
        let (word, second) = (be32(data, 0), be32(data, 4));
        match (at >> 12, at as usize & 0xfff, data.len()) {
            (0, CMDQ_HIGH, 4) if self.health != Health::Dead => {
                self.reset();
                self.fw.cmdq = u64::from(word) << 32;
            }
            (0, CMDQ_LOW, 4) => self.fw.cmdq |= u64::from(word & !0xfff),
            (0, CMDQ_DOORBELL, 4) if self.is_alive() => self.run_commands(word),
            (FIRST_UAR.., ARM_CQ, 8) => self.arm_cq(second & 0xff_ffff, word),
            (FIRST_UAR.., ARM_EQ, 4) => self.update_eq(word, true),
            (FIRST_UAR.., UPDATE_EQ, 4) => self.update_eq(word, false),
            // The rest of a BlueFlame write repeats the WQE, which is in memory too.
            (FIRST_UAR.., offset @ BLUEFLAME.., 8) if offset % 0x100 == 0 => {
                self.ring_send(second >> 8)
            }
            _ => {}
        }
    }
}
