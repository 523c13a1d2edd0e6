// SPDX-License-Identifier: GPL-2.0

//! The [`shutter`] crate on the kernel's atomics and wait queues.

use crate::wait::Address;
use kernel::{
    prelude::*,
    sync::atomic::{
        Acquire,
        Atomic,
        Full, //
    }, //
};

pub use shutter::Refused;

/// A gate that counts the operations in progress. See [`shutter::Shutter`].
///
/// It needs no pinning, but like any value it is its own [`PinInit`].
pub type Shutter = shutter::Shutter<KernelWord>;

/// Permission to run one operation. May be dropped in any context. See [`shutter::Permit`].
pub type Permit<'a> = shutter::Permit<'a, KernelWord>;

/// Proof that no operation runs. See [`shutter::Shut`].
pub type Shut<'a> = shutter::Shut<'a, KernelWord>;

/// The word of a [`Shutter`].
pub struct KernelWord(Atomic<u32>);

impl shutter::Word for KernelWord {
    type Waker = Address;

    #[inline]
    fn new(value: u32) -> Self {
        Self(Atomic::new(value))
    }

    #[inline]
    fn load(&self) -> u32 {
        self.0.load(Acquire)
    }

    #[inline]
    fn compare_exchange(&self, old: u32, new: u32) -> Result<(), u32> {
        self.0.cmpxchg(old, new, Full).map(drop)
    }

    #[inline]
    fn fetch_sub(&self, value: u32) -> u32 {
        // `Full` is also the barrier that `Address::wake_all` asks for.
        self.0.fetch_sub(value, Full)
    }

    fn sleep_until(&self, done: impl Fn() -> bool) {
        self.waker()
            .sleep_until(done, || pr_warn!("waiting for a shutter's permits\n"));
    }

    #[inline]
    fn waker(&self) -> Address {
        Address::of(self)
    }

    #[inline]
    fn wake_all(waker: Address) {
        waker.wake_all();
    }
}
