// SPDX-License-Identifier: GPL-2.0

//! Waiting for a variable to change.
//!
//! The wait queue is one of the kernel's own, chosen by the variable's address. So a waiter may
//! free the variable as soon as it sees the change, even while the wake-up is still under way.
//!
//! C header: [`include/linux/wait_bit.h`](srctree/include/linux/wait_bit.h)

use crate::bindings;
use core::ptr;
use kernel::{
    prelude::*,
    time::msecs_to_jiffies, //
};

const WARN_EVERY_MS: u32 = 10_000;

/// The address of a variable. It is only ever hashed and compared.
#[derive(Clone, Copy)]
pub struct Address(*mut c_void);

impl Address {
    #[inline]
    pub(crate) fn of<T>(variable: &T) -> Self {
        Self(ptr::from_ref(variable).cast_mut().cast())
    }

    /// Wakes every thread that waits on this address. May be called in any context.
    ///
    /// A full barrier must lie between the change to the variable and this call.
    #[inline]
    pub(crate) fn wake_all(self) {
        // SAFETY: `wake_up_var` does not dereference its argument.
        unsafe { bindings::wake_up_var(self.0) }
    }

    /// Sleeps until `done`, which must not sleep, returns `true`.
    ///
    /// Giving up would free something that is in use, so a long wait calls `warn` now and then.
    pub(crate) fn sleep_until<F: Fn() -> bool>(self, done: F, warn: impl Fn()) {
        /// # Safety
        ///
        /// `done` must point to a live `F`.
        unsafe extern "C" fn ask<F: Fn() -> bool>(done: *const c_void) -> bool {
            // SAFETY: `done` points to a live `F`: the one on the stack of `sleep_until`.
            unsafe { (*done.cast::<F>())() }
        }

        let done = ptr::from_ref(&done).cast();
        let timeout = msecs_to_jiffies(WARN_EVERY_MS);
        // SAFETY: The address is not dereferenced. `ask` is called with `done`, which points to an
        // `F`, on this thread and only until the call returns.
        while !unsafe { bindings::wait_var_event_timeout(self.0, Some(ask::<F>), done, timeout) } {
            warn();
        }
    }
}
