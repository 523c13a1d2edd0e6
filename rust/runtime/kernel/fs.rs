// SPDX-License-Identifier: GPL-2.0

//! Not built, but `uaccess.rs` and `debugfs.rs` use the name.

pub mod file {
    pub type Offset = bindings::loff_t;
}
