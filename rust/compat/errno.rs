// SPDX-License-Identifier: GPL-2.0

//! The error codes, mostly of networking, that 7.2 lacks.

use kernel::error::Error;

macro_rules! declare {
    ($($name:ident)*) => {$(
        #[doc = concat!("C's `", stringify!($name), "`.")]
        // SAFETY: An `Error` is a negative errno. The compiler checks its size and validity here.
        pub const $name: Error = unsafe { core::mem::transmute(-(kernel::bindings::$name as i32)) };
    )*};
}

declare! {
    ECONNRESET EHOSTUNREACH EISCONN ENETDOWN ENETRESET ENOBUFS ENODATA ENOTUNIQ EOPNOTSUPP EPROTO
    ESHUTDOWN
}
