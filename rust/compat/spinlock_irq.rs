// SPDX-License-Identifier: GPL-2.0

//! A spinlock that masks interrupts, for the simulator.
//!
//! Unlike 7.3's, it does not count: nested guards have to be dropped innermost first, or
//! interrupts come back on too early.

use kernel::{
    bindings,
    ffi,
    sync::lock::{
        Backend,
        Lock, //
    }, //
};

/// Creates a [`SpinLockIrq`] initialiser with a lock class of its own.
#[macro_export]
macro_rules! new_spinlock_irq {
    ($inner:expr) => {
        $crate::sync::SpinLockIrq::new(
            $inner,
            $crate::optional_name!(),
            $crate::static_lock_class!(),
        )
    };
}

/// A spinlock that may be shared with an interrupt handler.
pub type SpinLockIrq<T> = Lock<T, IrqSave>;

/// The backend of [`SpinLockIrq`].
pub struct IrqSave;

// SAFETY: The C spinlock gives mutual exclusion. Without `PREEMPT_RT`, a `spinlock_t` is a
// `raw_spinlock_t`.
unsafe impl Backend for IrqSave {
    type State = bindings::spinlock_t;
    type GuardState = ffi::c_ulong;

    #[inline]
    unsafe fn init(
        lock: *mut Self::State,
        name: *const ffi::c_char,
        key: *mut bindings::lock_class_key,
    ) {
        // SAFETY: The caller gives a writable lock, and a name and a key that outlive it.
        unsafe { bindings::__spin_lock_init(lock, name, key) }
    }

    #[inline]
    unsafe fn lock(lock: *mut Self::State) -> Self::GuardState {
        // SAFETY: The caller has initialised the lock.
        unsafe { bindings::_raw_spin_lock_irqsave(lock.cast()) }
    }

    /// Always fails, as a `try_lock` may: C has this one only as a macro.
    #[inline]
    unsafe fn try_lock(_: *mut Self::State) -> Option<Self::GuardState> {
        None
    }

    #[inline]
    unsafe fn unlock(lock: *mut Self::State, flags: &Self::GuardState) {
        // SAFETY: The caller holds the lock, and `flags` came from taking it.
        unsafe { bindings::_raw_spin_unlock_irqrestore(lock.cast(), *flags) }
    }

    #[inline]
    unsafe fn assert_is_held(lock: *mut Self::State) {
        // SAFETY: The caller has initialised the lock.
        unsafe { bindings::spin_assert_is_held(lock) }
    }
}
