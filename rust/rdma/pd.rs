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
    time::{
        delay::fsleep,
        Delta, //
    },
};
use support::loan::{
    Lender,
    Loan, //
};

/// How often a verb that frees something is tried before that is leaked.
pub(crate) const RELEASE_ATTEMPTS: usize = 3;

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
    pub(crate) fn local_dma_lkey(&self) -> u32 {
        // SAFETY: As in `owner`.
        unsafe { (*self.as_raw()).local_dma_lkey }
    }

    /// Frees an object in the domain with `destroy`, and returns whether it is gone. Sleeps.
    ///
    /// An object that the adapter will not give up is leaked, and so are the domain and its
    /// address handles. They have callbacks and names in this module, which therefore stays
    /// loaded. If it is being unloaded already, this waits for the adapter instead.
    pub(crate) fn release(&self, object: &str, mut destroy: impl FnMut() -> bool) -> bool {
        let mut seconds = 0u32;
        while !(0..RELEASE_ATTEMPTS).any(|_| destroy()) {
            // SAFETY: The module is running this code. Null stands for built in.
            if self.is_abandoned() || unsafe { bindings::try_module_get(self.0.module.as_ptr()) } {
                self.0.abandoned.store(true, Relaxed);
                pr_err!("the adapter will not give up {object}; leaking it\n");
                return false;
            }
            if seconds % 60 == 0 {
                pr_err!("the adapter will not give up {object}; unloading waits for that\n");
            }
            seconds = seconds.wrapping_add(1);
            fsleep(Delta::from_secs(1));
        }
        true
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.0.abandoned.load(Relaxed)
    }
}
