// SPDX-License-Identifier: GPL-2.0

//! The RTNL lock, which serializes the configuration of all network devices.
//!
//! C header: [`include/linux/rtnetlink.h`](srctree/include/linux/rtnetlink.h)

use core::{
    ops::Deref,
    ptr, //
};
use ffi_bindings as bindings;

/// Proof that this thread holds the RTNL lock, `rtnl_mutex`.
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
        // SAFETY: The C function has no preconditions.
        unsafe { bindings::rtnl_lock() };
        RtnlGuard(Self::ALONE)
    }

    pub(crate) fn try_lock() -> Option<RtnlGuard> {
        // SAFETY: The C function has no preconditions.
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
    /// For as long as the result lives, this thread must hold RTNL, and also the instance lock of
    /// `dev` if the device's operations need it.
    pub(crate) unsafe fn assume_held_with(dev: *mut bindings::net_device) -> Self {
        Self { locked: dev }
    }

    pub(crate) fn has_locked(&self, dev: *mut bindings::net_device) -> bool {
        self.locked == dev
    }
}

/// A guard of the RTNL lock: `rtnl_lock` when it is made, `rtnl_unlock` when it is dropped.
///
/// Dropping it also runs the destructors of the devices that were unregistered meanwhile, and so
/// waits for every handle to them.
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
