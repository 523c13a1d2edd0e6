// SPDX-License-Identifier: GPL-2.0

//! The tracepoints of the system `ipoib`. None is on the data path.

use crate::Gid;
use ffi_bindings as bindings;
use kernel::prelude::*;

/// What a driver has dealings with.
#[derive(Clone, Copy)]
pub enum Subject {
    /// A multicast group: `ipoib_join`.
    Join,
    /// The way to a port: `ipoib_path`.
    Path,
    /// A connection with a port: `ipoib_connection`.
    Connection,
}

impl Subject {
    /// Records what has happened between `device` and `gid`. For any context.
    pub fn trace(self, device: &net::Device, gid: &Gid, event: &CStr) {
        let record = match self {
            Self::Join => bindings::trace_ipoib_join,
            Self::Path => bindings::trace_ipoib_path,
            Self::Connection => bindings::trace_ipoib_connection,
        };
        // SAFETY: All three are valid, and are copied during the call.
        unsafe { record(device.as_raw(), gid.as_ptr(), event.as_char_ptr()) };
    }
}

pub(crate) fn qp_state(qpn: u32, state: bindings::ib_qp_state, status: c_int) {
    let name = match state {
        bindings::ib_qp_state_IB_QPS_RESET => c"RESET",
        bindings::ib_qp_state_IB_QPS_INIT => c"INIT",
        bindings::ib_qp_state_IB_QPS_RTR => c"RTR",
        bindings::ib_qp_state_IB_QPS_RTS => c"RTS",
        _ => c"ERR",
    };
    // SAFETY: The name is a C string.
    unsafe { bindings::trace_ipoib_qp_state(qpn, name.as_char_ptr(), status) };
}

pub(crate) fn shutter(qpn: u32, gate: &CStr, open: bool) {
    // SAFETY: The name is a C string.
    unsafe { bindings::trace_ipoib_shutter(qpn, gate.as_char_ptr(), open) };
}
