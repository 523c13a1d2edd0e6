// SPDX-License-Identifier: GPL-2.0

//! Protection domains.

use crate::Device;
use core::ptr;
use ffi_bindings as bindings;
use kernel::{
    error::from_err_ptr,
    prelude::*,
    sync::atomic::{
        AtomicFlag,
        Relaxed, //
    },
};
use support::loan::{
    Lender,
    Loan, //
};

/// # Invariants
///
/// `raw` is a protection domain of `device`.
struct Allocation {
    raw: *mut bindings::ib_pd,
    device: Device,
    module: &'static ThisModule,
    /// The adapter has refused to give up something in this domain.
    abandoned: AtomicFlag,
}

// SAFETY: Verbs can be called from any thread, and from several at once.
unsafe impl Send for Allocation {}
// SAFETY: As above.
unsafe impl Sync for Allocation {}

impl Drop for Allocation {
    fn drop(&mut self) {
        if !*self.abandoned.get_mut() {
            // SAFETY: Everything in the domain held a handle, so all of it is gone.
            unsafe { bindings::ib_dealloc_pd_user(self.raw, ptr::null_mut()) };
        }
    }
}

/// A protection domain. Dropping it sleeps until its handles are gone.
pub struct ProtectionDomain(Lender<Allocation>);

impl ProtectionDomain {
    /// Allocates a domain in the name of `module`, called `name`. Sleeps.
    pub fn new(device: &Device, module: &'static ThisModule, name: &'static CStr) -> Result<Self> {
        // SAFETY: The device is valid, and the core may keep the static name.
        let raw = from_err_ptr(unsafe {
            bindings::__ib_alloc_pd(device.as_raw(), 0, name.as_char_ptr())
        })?;
        let allocation = Allocation {
            raw,
            device: device.clone(),
            module,
            abandoned: AtomicFlag::new(false),
        };
        Ok(Self(Lender::new(allocation)?))
    }

    /// A handle to make things with.
    pub fn handle(&self) -> Domain {
        Domain(Lender::lend(&self.0))
    }
}

/// A handle to a [`ProtectionDomain`]. It can be dropped in any context.
#[derive(Clone)]
pub struct Domain(Loan<Allocation>);

impl Domain {
    pub(crate) fn as_raw(&self) -> *mut bindings::ib_pd {
        self.0.raw
    }

    pub(crate) fn device(&self) -> &Device {
        &self.0.device
    }

    /// The name that the core shows as the owner of things in the domain.
    pub(crate) fn owner(&self) -> *const c_char {
        // SAFETY: The domain is valid, and the core set this when it was made.
        unsafe { (*self.as_raw()).res.kern_name }
    }

    /// The key under which the adapter reaches any mapped memory.
    pub(crate) fn local_key(&self) -> u32 {
        // SAFETY: As in `owner`.
        unsafe { (*self.as_raw()).local_dma_lkey }
    }

    /// Gives up on ever freeing the domain or its address handles, as a queue
    /// pair in it could not be destroyed. That has callbacks, so the module stays.
    pub(crate) fn abandon(&self) {
        if !self.0.abandoned.xchg(true, Relaxed) {
            // SAFETY: The module is running this code. Null stands for built in.
            unsafe { bindings::__module_get(self.0.module.as_ptr()) };
        }
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.0.abandoned.load(Relaxed)
    }
}
