// SPDX-License-Identifier: GPL-2.0

//! The RTNL lock, which serializes the configuration of all network devices.

use core::{
    ops::Deref,
    ptr, //
};
use ffi_bindings as bindings;

/// Proof that this thread holds the RTNL lock.
pub struct Rtnl {
    /// A device whose instance lock this thread holds too, if its operations need that.
    locked: *mut bindings::net_device,
}

impl Rtnl {
    const ALONE: Self = Self {
        locked: ptr::null_mut(),
    };

    /// Takes the lock. Sleeps.
    pub fn lock() -> RtnlGuard {
        // SAFETY: No preconditions.
        unsafe { bindings::rtnl_lock() };
        RtnlGuard(Self::ALONE)
    }

    pub(crate) fn try_lock() -> Option<RtnlGuard> {
        // SAFETY: No preconditions.
        (unsafe { bindings::rtnl_trylock() } != 0).then(|| RtnlGuard(Self::ALONE))
    }

    /// # Safety
    ///
    /// This thread must hold the lock for as long as the result lives.
    pub(crate) unsafe fn assume_held() -> Self {
        Self::ALONE
    }

    /// # Safety
    ///
    /// The same, and for the instance lock of `dev`, if its operations need that.
    pub(crate) unsafe fn assume_held_with(dev: *mut bindings::net_device) -> Self {
        Self { locked: dev }
    }

    pub(crate) fn has_locked(&self, dev: *mut bindings::net_device) -> bool {
        self.locked == dev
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
