// SPDX-License-Identifier: GPL-2.0

//! Extended acknowledgements: telling user space why a netlink request failed.
//!
//! C header: [`include/linux/netlink.h`](srctree/include/linux/netlink.h)

use ffi_bindings as bindings;
use kernel::prelude::*;

/// Why a request is refused: the errno, and the message for `struct netlink_ext_ack`, if any.
pub struct Refusal(pub Error, pub Option<&'static CStr>);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error, None)
    }
}

/// Converts `outcome` to a callback's return value, and leaves its message in `extack`.
///
/// # Safety
///
/// `extack` must be null, or valid for writes.
pub(crate) unsafe fn answer(
    outcome: Result<(), Refusal>,
    extack: *mut bindings::netlink_ext_ack,
) -> c_int {
    let Err(Refusal(error, message)) = outcome else {
        return 0;
    };
    if let (Some(message), false) = (message, extack.is_null()) {
        // SAFETY: `extack` is not null, so it is valid for writes. The message is static.
        unsafe { (*extack)._msg = message.as_char_ptr() };
    }
    error.to_errno()
}
