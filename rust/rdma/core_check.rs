// SPDX-License-Identifier: GPL-2.0

//! Whether the RDMA core that is loaded is the one that this module was built for.
//!
//! DOCA and MLNX_OFED replace the kernel's RDMA modules with ones that have the same names and other
//! structures. The module loader need not notice: it compares symbol versions only on some kernels,
//! and can be told not to.

use core::slice;
use ffi_bindings as bindings;
use kernel::prelude::*;

/// The modules whose structures this crate uses, in the order of their build IDs.
const MODULES: [&CStr; 2] = [c"ib_core", c"ib_cm"];

/// The bytes in the build ID of a module, which is a SHA-1 hash.
const BUILD_ID_LEN: usize = 20;

fn parse_build_id(hex: &str) -> Option<[u8; BUILD_ID_LEN]> {
    let mut id = [0; BUILD_ID_LEN];
    for (index, byte) in id.iter_mut().enumerate() {
        *byte = u8::from_str_radix(hex.get(2 * index..2 * index + 2)?, 16).ok()?;
    }
    Some(id)
}

/// Whether the module `name`, which `this` uses, has the build ID `wanted`. With none, it has to be
/// the kernel's own.
fn is_as_wanted(this: &ThisModule, name: &CStr, wanted: Option<&str>) -> bool {
    // SAFETY: `this` is null or a module, which is in sysfs before its `init` runs. This crate
    // imports symbols of each of `MODULES`, so those stay loaded and their read-only data mapped.
    unsafe {
        let module = bindings::module_used_by(this.as_ptr(), name.as_char_ptr());
        let Some(wanted) = wanted else {
            return module.is_null() || !bindings::module_is_out_of_tree(module);
        };
        let (Some(wanted), false) = (parse_build_id(wanted), module.is_null()) else {
            return false;
        };
        // The kernel keeps a module's build ID only in its notes, among its read-only data.
        let mut len = 0;
        let data = bindings::module_read_only_data(module, &mut len);
        (slice::from_raw_parts(data, len).windows(BUILD_ID_LEN)).any(|bytes| bytes == wanted)
    }
}

/// Fails with `ENOEXEC`, and logs why, unless the RDMA core is the one whose headers this module was
/// built with. Call it from the module's `init`, before anything else in this crate.
pub fn check_core(this: &ThisModule) -> Result {
    // SAFETY: The shim returns a string literal.
    let ids = unsafe { CStr::from_char_ptr(bindings::rdma_build_ids()) }.to_str()?;
    let mut ids = ids.split_terminator(',');
    for name in MODULES {
        if !is_as_wanted(this, name, ids.next()) {
            pr_err!(
                "{} is not the one that this module was built for; build it again, with OFA_DIR \
                 for DOCA or MLNX_OFED\n",
                name
            );
            return Err(ENOEXEC);
        }
    }
    Ok(())
}
