// SPDX-License-Identifier: GPL-2.0

//! The tracepoints of the trace system `ipoib`. None is on the data path.
//!
//! They are defined in `rust/bindings/helpers/trace.h`.

use crate::Gid;
use ffi_bindings as bindings;
use kernel::prelude::*;

/// Selects one of the tracepoints that record an event about a GID.
#[derive(Clone, Copy)]
pub enum Subject {
    /// The membership of a multicast group: `ipoib_join`.
    Join,
    /// The path record of a remote port: `ipoib_path`.
    Path,
    /// An RC connection with a remote port: `ipoib_connection`.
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
        // SAFETY: `device` is live, `gid` has 16 bytes and `event` is a C string. The tracepoint
        // copies what it needs during the call.
        unsafe { record(device.as_raw(), gid.as_ptr(), event.as_char_ptr()) };
    }
}

/// Records a QP's transition to `state`, and the verb's result: `ipoib_qp_state`.
pub(crate) fn qp_state(qpn: u32, state: bindings::ib_qp_state, status: c_int) {
    let name = match state {
        bindings::ib_qp_state_IB_QPS_RESET => c"RESET",
        bindings::ib_qp_state_IB_QPS_INIT => c"INIT",
        bindings::ib_qp_state_IB_QPS_RTR => c"RTR",
        bindings::ib_qp_state_IB_QPS_RTS => c"RTS",
        _ => c"ERR",
    };
    // SAFETY: `name` is a C string, which the tracepoint copies.
    unsafe { bindings::trace_ipoib_qp_state(qpn, name.as_char_ptr(), status) };
}

/// Records that the shutter called `gate` has been opened or shut: `ipoib_shutter`.
pub(crate) fn shutter(qpn: u32, gate: &CStr, open: bool) {
    // SAFETY: `gate` is a C string, which the tracepoint copies.
    unsafe { bindings::trace_ipoib_shutter(qpn, gate.as_char_ptr(), open) };
}
