// SPDX-License-Identifier: GPL-2.0

//! The bindings of the kernel that the module is built for, under the names of Linux 7.3.

#![no_std]

use pin_init::{
    MaybeZeroable,
    Zeroable, //
};

pub type __kernel_size_t = usize;
pub type __kernel_ssize_t = isize;
pub type __kernel_ptrdiff_t = isize;

// SAFETY: A unit of bit fields is nothing but its storage.
unsafe impl<T: Zeroable> Zeroable for __BindgenBitfieldUnit<T> {}

include!(concat!(env!("OBJTREE"), "/bindings.rs"));
include!("../backport/bindings.rs");
