// SPDX-License-Identifier: GPL-2.0

//! Relaxed loads and stores for the data path, as `READ_ONCE` and `WRITE_ONCE`.
//!
//! Those of the `kernel` crate cost a call each, unless the kernel inlines its helpers.

use kernel::sync::atomic::Atomic;

/// An atomic that is no wider than a pointer.
pub trait Once<T> {
    /// As `load(Relaxed)`.
    fn read_once(&self) -> T;

    /// As `store(value, Relaxed)`.
    fn write_once(&self, value: T);
}

macro_rules! implement {
    ($($word:ty),*) => {$(
        impl Once<$word> for Atomic<$word> {
            #[inline]
            fn read_once(&self) -> $word {
                // SAFETY: The word is valid and aligned. In the kernel's memory model a
                // volatile access of one is atomic.
                unsafe { self.as_ptr().read_volatile() }
            }

            #[inline]
            fn write_once(&self, value: $word) {
                // SAFETY: As above.
                unsafe { self.as_ptr().write_volatile(value) };
            }
        }
    )*};
}

implement!(u32, usize);
