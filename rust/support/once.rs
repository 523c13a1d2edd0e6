// SPDX-License-Identifier: GPL-2.0

//! Relaxed loads and stores for the data path, as `READ_ONCE` and `WRITE_ONCE`.
//!
//! The `kernel` crate's atomic loads and stores cost a call each, unless the kernel is built to
//! inline its helpers.

use kernel::sync::atomic::Atomic;

/// An atomic that is no wider than a pointer.
pub trait Once<T> {
    /// Reads the value as `load(Relaxed)` does, but inline.
    fn read_once(&self) -> T;

    /// Writes the value as `store(value, Relaxed)` does, but inline.
    fn write_once(&self, value: T);
}

macro_rules! implement {
    ($($word:ty),*) => {$(
        impl Once<$word> for Atomic<$word> {
            #[inline]
            fn read_once(&self) -> $word {
                // SAFETY: `self` is a valid and aligned word. In the kernel's memory model a
                // volatile read of one is atomic.
                unsafe { self.as_ptr().read_volatile() }
            }

            #[inline]
            fn write_once(&self, value: $word) {
                // SAFETY: `self` is a valid and aligned word with interior mutability. In the
                // kernel's memory model a volatile write of one is atomic.
                unsafe { self.as_ptr().write_volatile(value) };
            }
        }
    )*};
}

implement!(u32, usize);
