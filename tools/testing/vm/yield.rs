// SPDX-License-Identifier: GPL-2.0

//! A QEMU plugin that gives up the host's core while an emulated CPU spins.
//!
//! A kernel executes `PAUSE` in a loop while it waits for another CPU. If the guests have more CPUs
//! than the host has cores, that other CPU may not be running, and the wait would use up a whole
//! time slice of the host. KVM detects such loops itself; emulation does not.

mod plugin;

use plugin::Block;
use std::{
    cell::Cell,
    ffi::{
        c_int,
        c_uint,
        c_void, //
    },
    thread, //
};

const PAUSE: u64 = 0x90f3;

/// Some microseconds of spinning, so that most waits for a running CPU end without a system call.
const PAUSES_PER_YIELD: u32 = 32;

thread_local! {
    /// Each emulated CPU has a thread of its own.
    static PAUSES: Cell<u32> = const { Cell::new(0) };
}

extern "C" fn on_pause(_: c_uint, _: *mut c_void) {
    PAUSES.set((PAUSES.get() + 1) % PAUSES_PER_YIELD);
    if PAUSES.get() == 0 {
        thread::yield_now();
    }
}

extern "C" fn watch_pauses(block: &Block, _: *mut c_void) {
    for instruction in block.instructions().filter(|it| it.code() == PAUSE) {
        instruction.on_execution(on_pause);
    }
}

#[no_mangle]
extern "C" fn qemu_plugin_install(id: u64, _: *const c_void, _: c_int, _: *const c_void) -> c_int {
    plugin::on_translation(id, watch_pauses);
    0
}
