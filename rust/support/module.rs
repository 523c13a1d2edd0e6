// SPDX-License-Identifier: GPL-2.0

//! What the module that this crate is linked into is called.

use crate::bindings;
use kernel::prelude::*;

/// Returns the name under which the module is loaded. The same code can be linked under several.
pub fn name() -> &'static CStr {
    // SAFETY: The name is a string in `struct module`, which outlives the module's code.
    unsafe { CStr::from_char_ptr(bindings::this_module_name()) }
}

/// Returns the module's version, which is empty if it has none.
pub fn version() -> &'static CStr {
    // SAFETY: The loader copies the string before the module's code runs, and frees it afterwards.
    unsafe { CStr::from_char_ptr(bindings::this_module_version()) }
}
