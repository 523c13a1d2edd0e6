// SPDX-License-Identifier: GPL-2.0

//! A spinlock for data that threads share with bottom halves.

use crate::bindings;
use kernel::{
    prelude::*,
    sync::lock::{
        spinlock::SpinLockBackend,
        Backend,
        Guard,
        Lock, //
    }, //
};

/// Creates a [`BhLock`] initialiser with a lock class of its own and, optionally, a name.
#[macro_export]
macro_rules! new_bh_lock {
    ($inner:expr $(, $name:literal)? $(,)?) => {
        $crate::lock::BhLock::new(
            $inner,
            ::kernel::optional_name!($($name)?),
            ::kernel::static_lock_class!(),
        )
    };
}
pub use new_bh_lock;

/// A spinlock that keeps bottom halves off this CPU while it is held, as `spin_lock_bh` does.
///
/// Wraps [`spinlock_t`](srctree/include/linux/spinlock_types.h).
///
/// It may also be taken with hard interrupts off, as they are when netpoll transmits. It must not
/// be taken by a hard interrupt handler that could interrupt a holder: that deadlocks.
pub type BhLock<T> = Lock<T, BhBackend>;

/// The guard of a [`BhLock`].
pub type BhGuard<'a, T> = Guard<'a, T, BhBackend>;

/// The [`Backend`] of a [`BhLock`].
pub struct BhBackend;

// SAFETY: The `spinlock_t` ensures mutual exclusion. `relock` is the default, which calls `lock`
// and keeps the new guard state.
unsafe impl Backend for BhBackend {
    type State = bindings::spinlock_t;

    /// Whether locking disabled bottom halves. With hard interrupts off it does not: none can run,
    /// and enabling them again there is not allowed.
    type GuardState = bool;

    #[inline]
    unsafe fn init(ptr: *mut Self::State, name: *const c_char, key: *mut bindings::lock_class_key) {
        // SAFETY: By the safety requirements, `ptr` is valid for writes, and `name` and `key` stay
        // valid for ever.
        unsafe { SpinLockBackend::init(ptr, name, key) }
    }

    #[inline]
    unsafe fn lock(ptr: *mut Self::State) -> bool {
        // SAFETY: By the safety requirements, `ptr` is an initialised lock.
        unsafe { bindings::spin_lock_bh_if_irqs_on(ptr) }
    }

    #[inline]
    unsafe fn try_lock(ptr: *mut Self::State) -> Option<bool> {
        // SAFETY: By the safety requirements, `ptr` is an initialised lock.
        unsafe {
            if bindings::hard_irqs_disabled() {
                SpinLockBackend::try_lock(ptr).map(|()| false)
            } else {
                (bindings::spin_trylock_bh(ptr) != 0).then_some(true)
            }
        }
    }

    #[inline]
    unsafe fn unlock(ptr: *mut Self::State, disabled_bh: &bool) {
        // SAFETY: By the safety requirements the caller holds the lock, and `disabled_bh` tells
        // how it was taken.
        unsafe {
            if *disabled_bh {
                bindings::spin_unlock_bh(ptr)
            } else {
                SpinLockBackend::unlock(ptr, &())
            }
        }
    }

    #[inline]
    unsafe fn assert_is_held(ptr: *mut Self::State) {
        // Without lockdep the check is empty, but would still cost a call for every guard.
        if cfg!(CONFIG_LOCKDEP) {
            // SAFETY: By the safety requirements, `ptr` is an initialised lock.
            unsafe { SpinLockBackend::assert_is_held(ptr) }
        }
    }
}
