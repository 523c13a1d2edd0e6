// SPDX-License-Identifier: GPL-2.0

// The bindings that a kernel lacks, and that C cannot stand in for.

#[cfg(LACKS_SYSTEM_DFL_WQ)]
pub use {
    system_unbound_wq as system_dfl_wq,
    system_wq as system_percpu_wq, //
};
