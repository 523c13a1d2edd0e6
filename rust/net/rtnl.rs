// SPDX-License-Identifier: GPL-2.0

//! The RTNL lock, which serializes the configuration of all network devices.

use core::ops::Deref;
use ffi_bindings as bindings;
use kernel::types::NotThreadSafe;

/// Proof that this thread holds the RTNL lock.
pub struct Rtnl(NotThreadSafe);

impl Rtnl {
    /// Takes the lock. Sleeps.
    pub fn lock() -> RtnlGuard {
        // SAFETY: No preconditions.
        unsafe { bindings::rtnl_lock() };
        RtnlGuard(Self(NotThreadSafe))
    }

    pub(crate) fn try_lock() -> Option<RtnlGuard> {
        // SAFETY: No preconditions.
        (unsafe { bindings::rtnl_trylock() } != 0).then(|| RtnlGuard(Self(NotThreadSafe)))
    }

    /// # Safety
    ///
    /// This thread must hold the lock for as long as the result lives.
    pub(crate) unsafe fn assume_held() -> Self {
        Self(NotThreadSafe)
    }
}

/// The RTNL lock, held.
///
/// Dropping it also finishes off the devices that were unregistered meanwhile,
/// and so waits for every handle to them.
pub struct RtnlGuard(Rtnl);

impl Deref for RtnlGuard {
    type Target = Rtnl;

    fn deref(&self) -> &Rtnl {
        &self.0
    }
}

impl Drop for RtnlGuard {
    fn drop(&mut self) {
        // SAFETY: This thread took the lock when it made the guard.
        unsafe { bindings::rtnl_unlock() };
    }
}
