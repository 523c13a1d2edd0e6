// SPDX-License-Identifier: GPL-2.0

//! The part of QEMU's plugin interface that both `yield.rs` and `bench/counter.rs` use.

use std::{
    ffi::{
        c_int,
        c_uint,
        c_void, //
    },
    ptr, //
};

/// The version of the plugin interface in QEMU 11.1.
#[export_name = "qemu_plugin_version"]
static VERSION: c_int = 7;

const NO_REGISTERS: c_int = 0;

/// `struct qemu_plugin_tb`: a block of the guest's code that QEMU is translating. A reference to
/// one comes only from QEMU, and lasts for the callback that gets it.
#[repr(C)]
pub(crate) struct Block([u8; 0]);

/// `struct qemu_plugin_insn`, which lasts as long as its block.
#[repr(C)]
pub(crate) struct Instruction([u8; 0]);

type OnTranslation = extern "C" fn(&Block, *mut c_void);
type OnExecution = extern "C" fn(c_uint, *mut c_void);

unsafe extern "C" {
    safe fn qemu_plugin_register_vcpu_tb_trans_cb(
        id: u64,
        callback: OnTranslation,
        data: *mut c_void,
    );
    safe fn qemu_plugin_register_vcpu_insn_exec_cb(
        instruction: &Instruction,
        callback: OnExecution,
        flags: c_int,
        data: *mut c_void,
    );
    safe fn qemu_plugin_tb_get_insn(block: &Block, index: usize) -> Option<&Instruction>;
    fn qemu_plugin_insn_data(instruction: &Instruction, to: *mut u8, room: usize) -> usize;
}

/// Has QEMU call `callback` for each block that it translates.
pub(crate) fn on_translation(id: u64, callback: OnTranslation) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, callback, ptr::null_mut());
}

impl Block {
    pub(crate) fn instructions(&self) -> impl Iterator<Item = &Instruction> {
        (0..).map_while(|index| qemu_plugin_tb_get_insn(self, index))
    }
}

impl Instruction {
    /// Its first eight bytes, as a little-endian number.
    pub(crate) fn code(&self) -> u64 {
        let mut bytes = [0; size_of::<u64>()];
        // SAFETY: `bytes` has that much room.
        unsafe { qemu_plugin_insn_data(self, bytes.as_mut_ptr(), bytes.len()) };
        u64::from_le_bytes(bytes)
    }

    /// Has the emulated CPU call `callback` before it executes the instruction.
    pub(crate) fn on_execution(&self, callback: OnExecution) {
        qemu_plugin_register_vcpu_insn_exec_cb(self, callback, NO_REGISTERS, ptr::null_mut());
    }
}
