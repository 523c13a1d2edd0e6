// SPDX-License-Identifier: GPL-2.0

//! The instructions that the whole machine executes for some work.
//!
//! They are counted from outside, by the QEMU plugin that `boot --icount` loads.

use std::{
    arch::asm,
    fs, //
};

use crate::{
    marker,
    Result, //
};

/// The plugin writes this file on the host, at the second marker.
const COUNT: &str = "/run/vm/instructions";

fn mark<const INSTRUCTION: u64>() {
    // SAFETY: Both markers are no-ops, which touch no register, flag or memory.
    unsafe { asm!(".quad {}", const INSTRUCTION, options(nostack, preserves_flags)) };
}

/// Runs `work` and, if `enabled`, prints how many instructions the guest executed meanwhile.
pub(crate) fn measure(enabled: bool, work: impl FnOnce() -> Result) -> Result {
    if !enabled {
        return work();
    }
    mark::<{ marker::START }>();
    work()?;
    mark::<{ marker::STOP }>();
    let count = fs::read_to_string(COUNT)
        .map_err(|error| format!("measure=1 needs a guest booted with --icount: {error}"))?;
    print!("{count}");
    Ok(())
}
