// SPDX-License-Identifier: GPL-2.0

//! A QEMU plugin that counts the instructions between two markers. With several CPUs the count is
//! not exact, as the others run on while one passes a marker.
//!
//! Its one argument is `directory=PATH`. At each closing marker it writes three files there:
//! `instructions` has the total, `busiest` the most of any CPU, and `blocks` a line `ADDRESS COUNT`
//! for each block of code that ran. All of user space is one block, at address 0.

#[path = "../traffic/marker.rs"]
mod marker;
#[path = "../vm/plugin.rs"]
mod plugin;

use plugin::Block;
use std::{
    collections::BTreeMap,
    ffi::{
        c_char,
        c_int,
        c_uint,
        c_void,
        CStr, //
    },
    fs,
    io,
    ops::Range,
    path::PathBuf,
    process,
    sync::{
        Mutex,
        MutexGuard,
        OnceLock,
        PoisonError, //
    }, //
};

const KERNEL_START: u64 = 1 << 63;
const INLINE_ADD: c_int = 0;

/// `qemu_plugin_u64`: a number that translated code can add to. None is ever freed.
#[repr(C)]
#[derive(Clone, Copy)]
struct Counter {
    scoreboard: *mut c_void,
    offset: usize,
}

// SAFETY: A scoreboard belongs to no thread.
unsafe impl Send for Counter {}

unsafe extern "C" {
    safe fn qemu_plugin_num_vcpus() -> c_int;
    safe fn qemu_plugin_scoreboard_new(size: usize) -> *mut c_void;
    safe fn qemu_plugin_tb_vaddr(block: &Block) -> u64;
    fn qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu(
        block: &Block,
        operation: c_int,
        counter: Counter,
        operand: u64,
    );
    fn qemu_plugin_u64_get(counter: Counter, cpu: c_uint) -> u64;
    fn qemu_plugin_u64_set(counter: Counter, cpu: c_uint, value: u64);
}

static DIRECTORY: OnceLock<PathBuf> = OnceLock::new();

/// By the address of the block.
fn counters() -> MutexGuard<'static, BTreeMap<u64, Counter>> {
    static COUNTERS: Mutex<BTreeMap<u64, Counter>> = Mutex::new(BTreeMap::new());
    COUNTERS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn cpus() -> Range<c_uint> {
    0..qemu_plugin_num_vcpus().unsigned_abs()
}

extern "C" fn start(_: c_uint, _: *mut c_void) {
    for &counter in counters().values() {
        // SAFETY: The counter is live, and QEMU has that CPU.
        cpus().for_each(|cpu| unsafe { qemu_plugin_u64_set(counter, cpu, 0) });
    }
}

fn save() -> io::Result<()> {
    let (mut totals, mut blocks) = (vec![0; cpus().len()], String::new());
    for (address, &counter) in counters().iter() {
        let mut count = 0;
        for (cpu, total) in cpus().zip(&mut totals) {
            // SAFETY: The counter is live, and QEMU has that CPU.
            let own = unsafe { qemu_plugin_u64_get(counter, cpu) };
            (count, *total) = (count + own, *total + own);
        }
        if count != 0 {
            blocks += &format!("{address:x} {count}\n");
        }
    }
    let (total, busiest) = (totals.iter().sum::<u64>(), totals.iter().max());
    let directory = DIRECTORY.get().ok_or(io::ErrorKind::NotFound)?;
    fs::write(directory.join("blocks"), blocks)?;
    let busiest = busiest.unwrap_or(&0);
    fs::write(directory.join("busiest"), format!("{busiest}\n"))?;
    fs::write(directory.join("instructions"), format!("{total}\n"))
}

extern "C" fn stop(_: c_uint, _: *mut c_void) {
    if let Err(error) = save() {
        // Or the guest would read the count before this one.
        eprintln!("error: cannot save the count of instructions: {error}");
        process::abort();
    }
}

extern "C" fn count_block(block: &Block, _: *mut c_void) {
    let mut address = qemu_plugin_tb_vaddr(block);
    if address < KERNEL_START {
        address = 0;
        for instruction in block.instructions() {
            match instruction.code() {
                marker::START => instruction.on_execution(start),
                marker::STOP => instruction.on_execution(stop),
                _ => {}
            }
        }
    }
    let counter = *counters().entry(address).or_insert_with(|| Counter {
        scoreboard: qemu_plugin_scoreboard_new(size_of::<u64>()),
        offset: 0,
    });
    let length = block.instructions().count() as u64;
    // SAFETY: The counter is never freed, and so outlives the block.
    unsafe {
        qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu(block, INLINE_ADD, counter, length)
    };
}

/// # Safety
///
/// `arguments` must point to `count` C strings.
#[no_mangle]
unsafe extern "C" fn qemu_plugin_install(
    id: u64,
    _: *const c_void,
    count: c_int,
    arguments: *const *const c_char,
) -> c_int {
    // SAFETY: There is a first argument, by the requirement above.
    let argument = (count == 1).then(|| unsafe { CStr::from_ptr(*arguments) });
    let Some(directory) = argument.and_then(|text| text.to_str().ok()?.strip_prefix("directory="))
    else {
        eprintln!("error: the counter takes one argument, directory=PATH");
        return 1;
    };
    DIRECTORY.get_or_init(|| directory.into());
    plugin::on_translation(id, count_block);
    0
}
