// SPDX-License-Identifier: GPL-2.0

//! The module's name and parameters.

use kernel::prelude::*;
use proto::limits;

support::parameters! {
    /// Number of descriptors in the send queue
    send_queue_size: u32 = 128, adjust = limits::send_queue_size;
    /// Number of descriptors in the receive queue
    recv_queue_size: u32 = 256, adjust = limits::recv_queue_size;
    /// Incoming connections of an interface whose adapter has no shared receive queue
    max_nonsrq_conn_qp: u32 = 128, adjust = limits::max_nonsrq_conn_qp;
    /// Use the adapter driver's own queues where it offers them
    ipoib_enhanced: u32 = 1;
}

// Beside the C driver, `ip link add ... type ipoib` on one of our interfaces goes to that
// driver, which takes it for its own and crashes. So no installed module has the parameter.
#[cfg(IPOIB_COEXIST)]
support::parameters! {
    /// Load beside ib_ipoib, for trials only
    coexist: bool = false;
}

#[cfg(IPOIB_COEXIST)]
pub(crate) fn may_coexist() -> bool {
    coexist.get()
}

#[cfg(not(IPOIB_COEXIST))]
pub(crate) fn may_coexist() -> bool {
    false
}

pub(crate) const NAME: &CStr = c"ib_ipoib_rs";
