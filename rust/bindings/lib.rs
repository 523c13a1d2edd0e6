// SPDX-License-Identifier: GPL-2.0

//! The kernel's bindings, plus those for net devices and RDMA, which it lacks.
//!
//! Only the abstractions in the sibling crates may use this one.

#![allow(
    clippy::all,
    clippy::as_underscore,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]

// A definition below shadows the kernel's opaque one of the same name.
pub use kernel::bindings::*;

pub type __kernel_size_t = usize;
pub type __kernel_ssize_t = isize;
pub type __kernel_ptrdiff_t = isize;

include!(env!("GENERATED_BINDINGS"));
