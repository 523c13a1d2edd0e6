// SPDX-License-Identifier: GPL-2.0

//! Protection domains (PDs).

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

/// How many times a verb that frees an object is tried before the object is leaked.
pub(crate) const RELEASE_ATTEMPTS: usize = 3;

/// Owns the `struct ib_pd` that each [`Domain`] is a loan of.
///
/// # Invariants
///
/// `raw` is a live PD of `device`.
struct Allocation {
    raw: *mut bindings::ib_pd,
    device: Device,
    module: &'static ThisModule,
    /// Set once the adapter has refused to destroy an object in this PD, which is then leaked.
    abandoned: AtomicFlag,
}

// SAFETY: An `ib_pd` belongs to no thread, and any thread may free it.
unsafe impl Send for Allocation {}
// SAFETY: Several threads can call verbs on one `ib_pd` at once, and `abandoned` is atomic.
unsafe impl Sync for Allocation {}

impl Drop for Allocation {
    fn drop(&mut self) {
        if !*self.abandoned.get_mut() {
            // SAFETY: `raw` is live. Every object in the PD held a loan of it, and none was leaked,
            // so all of them are destroyed.
            unsafe { bindings::ib_dealloc_pd_user(self.raw, ptr::null_mut()) };
        }
    }
}

/// The owner of a PD. Dropping it sleeps until every [`Domain`] of it has been dropped.
///
/// Wraps [`struct ib_pd`](srctree/include/rdma/ib_verbs.h).
pub struct ProtectionDomain(Lender<Allocation>);

impl ProtectionDomain {
    /// Allocates a PD, which the core lists as owned by `name`. `module` is kept loaded if an
    /// object in the PD ever has to be leaked. Sleeps.
    pub fn new(device: &Device, module: &'static ThisModule, name: &'static CStr) -> Result<Self> {
        // SAFETY: The adapter is live, and `name` is static, so the core may keep it.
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

    /// Returns a reference with which to create QPs, SRQs and AHs in the PD.
    pub fn handle(&self) -> Domain {
        Domain(Lender::lend(&self.0))
    }
}

/// A counted reference to a [`ProtectionDomain`]. It can be dropped in any context.
///
/// Refers to a [`struct ib_pd`](srctree/include/rdma/ib_verbs.h).
#[derive(Clone)]
pub struct Domain(Loan<Allocation>);

impl Domain {
    pub(crate) fn as_raw(&self) -> *mut bindings::ib_pd {
        self.0.raw
    }

    pub(crate) fn device(&self) -> &Device {
        &self.0.device
    }

    /// The name that the core shows as the owner of the objects in the PD.
    pub(crate) fn owner(&self) -> *const c_char {
        // SAFETY: The loan keeps the PD live, and the core sets `kern_name` only at allocation.
        unsafe { (*self.as_raw()).res.kern_name }
    }

    /// The L_Key with which the adapter reaches any memory that is mapped for DMA.
    pub(crate) fn local_dma_lkey(&self) -> u32 {
        // SAFETY: The loan keeps the PD live, and the core sets `local_dma_lkey` only at
        // allocation.
        unsafe { (*self.as_raw()).local_dma_lkey }
    }

    /// Frees an object in the PD with `destroy`, and returns whether it is gone. Sleeps.
    ///
    /// An object that the adapter refuses to destroy is leaked, and so are the PD and its AHs.
    /// Leaked objects point to callbacks and names in this module, which is therefore kept loaded.
    /// If the module is being unloaded already, this retries until the adapter complies.
    pub(crate) fn release(&self, object: &str, mut destroy: impl FnMut() -> bool) -> bool {
        let mut seconds = 0u32;
        while !(0..RELEASE_ATTEMPTS).any(|_| destroy()) {
            // SAFETY: The pointer is null, for built-in code, or is a module that is still in
            // memory, as the reference to it is static.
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
