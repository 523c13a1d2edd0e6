// SPDX-License-Identifier: GPL-2.0

//! The time that the whole machine spends on some work.
//!
//! Under QEMU's `-icount shift=0` a nanosecond is one instruction, except that idle time is
//! skipped, so it has to be left out.

use std::{
    fs,
    time::Instant, //
};

use crate::Result;

/// The kernel reports idle time in hundredths of a second.
const NANOSECONDS_PER_TICK: u128 = 10_000_000;

fn idle_nanoseconds() -> Result<u128> {
    let uptime = fs::read_to_string("/proc/uptime")?;
    let idle = uptime.split_whitespace().nth(1).ok_or("no idle time")?;
    Ok(idle.replace('.', "").parse::<u128>()? * NANOSECONDS_PER_TICK)
}

/// Runs `work` and, if `enabled`, prints how long a single CPU was busy meanwhile.
pub(crate) fn measure(enabled: bool, work: impl FnOnce() -> Result) -> Result {
    if !enabled {
        return work();
    }
    let idle = idle_nanoseconds()?;
    let start = Instant::now();
    work()?;
    let elapsed = start.elapsed().as_nanos();
    println!("{}", elapsed.saturating_sub(idle_nanoseconds()? - idle));
    Ok(())
}
