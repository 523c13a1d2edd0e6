// SPDX-License-Identifier: GPL-2.0

//! What a network driver needs from the core kernel, and the `kernel` crate lacks.
//!
//! Nothing here knows of networks or RDMA. The common theme is teardown: an owner that is dropped
//! waits until nothing uses it any more, so that a device can be removed and the module unloaded.
//!
//! # Examples
//!
//! Deferred work that borrows some state, and is gone before that state is:
//!
//! ```ignore
//! let queue = work::Queue::new(c"example", false)?;
//! let runs = Lender::new(Atomic::new(0u32))?;
//! let waker = new_waker!(&queue)?;
//!
//! let loan = Lender::lend(&runs);
//! let worker = Worker::start(&waker, move || loan.add(1, Relaxed))?;
//! waker.wake();
//!
//! // Waits for a running handler and drops it, which returns the loan.
//! drop(worker);
//! ```

pub mod debugfs;
pub mod loan;
pub mod lock;
pub mod log;
pub mod module;
pub mod once;
pub mod parameter;
pub mod rcu_map;
pub mod shutter;
mod wait;
pub mod work;

use core::ops::{
    Deref,
    DerefMut, //
};
use ffi_bindings as bindings;

const __LOG_PREFIX: &[u8] = b"support\0";

/// Returns a random number. May be called in any context.
#[inline]
pub fn random() -> u32 {
    // SAFETY: `get_random_u32` has no requirements.
    unsafe { bindings::get_random_u32() }
}

/// Returns the milliseconds since boot, less any spent suspended. May be called in any context.
pub fn uptime_millis() -> u64 {
    // SAFETY: `ktime_get` has no requirements.
    unsafe { bindings::ktime_get() }.unsigned_abs() / 1_000_000
}

/// Runs `f` so that its allocations start no I/O (`memalloc_noio_save`). For tasks that I/O may be
/// waiting for, which would otherwise deadlock in reclaim.
pub fn without_io<R>(f: impl FnOnce() -> R) -> R {
    // SAFETY: `memalloc_noio_save` has no requirements: it only sets a flag of the current task.
    let flags = unsafe { bindings::memalloc_noio_save() };
    let result = f();
    // SAFETY: `flags` is what `memalloc_noio_save` returned above, in the same task.
    unsafe { bindings::memalloc_noio_restore(flags) };
    result
}

/// A value that shares no cache line with its neighbours.
#[derive(Default)]
#[cfg_attr(CONFIG_PPC64, repr(align(128)))]
#[cfg_attr(not(CONFIG_PPC64), repr(align(64)))]
pub struct Padded<T>(pub T);

impl<T> Deref for Padded<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Padded<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
