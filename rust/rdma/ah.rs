// SPDX-License-Identifier: GPL-2.0

//! Address handles (AHs): the destination of a UD send, as the adapter stores it.

use crate::{
    pd::Domain,
    Port, //
};
use core::ptr;
use ffi_bindings as bindings;
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::Arc,
};

/// Owns a `struct ib_ah`, and destroys it when the last [`AddressHandle`] is dropped.
///
/// # Invariants
///
/// `raw` is a live AH in the PD `domain`, for an InfiniBand port.
struct RawAh {
    raw: *mut bindings::ib_ah,
    service_level: u8,
    domain: Domain,
}

// SAFETY: The core lets any thread destroy an AH.
unsafe impl Send for RawAh {}
// SAFETY: An AH is never modified after its creation, so shared access only reads it.
unsafe impl Sync for RawAh {}

impl Drop for RawAh {
    fn drop(&mut self) {
        if !self.domain.is_abandoned() {
            // SAFETY: `raw` is live, and this is its last reference: a send ring keeps one until
            // the work requests that name the AH have completed. Without
            // `RDMA_DESTROY_AH_SLEEPABLE` the verb does not sleep.
            unsafe { bindings::rdma_destroy_ah_user(self.raw, 0, ptr::null_mut()) };
        }
    }
}

/// A counted reference to an AH. It can be dropped in any context.
///
/// Wraps [`struct ib_ah`](srctree/include/rdma/ib_verbs.h).
#[derive(Clone)]
pub struct AddressHandle(Arc<RawAh>);

impl AddressHandle {
    /// Creates an AH from the attributes that `describe` fills in. Sleeps.
    ///
    /// # Safety
    ///
    /// If `describe` returns zero, it must have initialized the attributes for
    /// `port`. Otherwise they must need no release.
    pub(crate) unsafe fn new(
        domain: &Domain,
        port: &Port,
        describe: impl FnOnce(&mut bindings::rdma_ah_attr) -> c_int,
    ) -> Result<Self> {
        if port.device().as_raw() != domain.device().as_raw() {
            return Err(EINVAL);
        }
        let mut attributes = bindings::rdma_ah_attr::default();
        to_result(describe(&mut attributes))?;
        let flags = bindings::rdma_create_ah_flags_RDMA_CREATE_AH_SLEEPABLE;
        // SAFETY: The PD is live. `describe` returned zero, so it has initialized the attributes
        // for a port of the PD's adapter. The AH takes its own reference to the source GID, and the
        // attributes' reference is released exactly once.
        let raw = from_err_ptr(unsafe {
            let raw = bindings::rdma_create_ah(domain.as_raw(), &mut attributes, flags);
            bindings::rdma_destroy_ah_attr(&mut attributes);
            raw
        })?;
        let ah = RawAh {
            raw,
            service_level: attributes.sl,
            domain: domain.clone(),
        };
        Ok(Self(Arc::new(ah, GFP_KERNEL)?))
    }

    /// Makes a handle for `port` itself, with this one's PD and service level. Sleeps.
    pub(crate) fn to_own_port(&self, port: &Port) -> Result<Self> {
        let (device, lid) = (port.device().as_raw(), port.attributes()?.lid);
        // SAFETY: The device and port are valid. The attributes start as zeros, and without a
        // GRH they hold no reference.
        unsafe {
            Self::new(&self.0.domain, port, |attributes| {
                bindings::rdma_ah_init_local(
                    attributes,
                    device,
                    port.number(),
                    lid,
                    self.service_level(),
                );
                0
            })
        }
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> *mut bindings::ib_ah {
        self.0.raw
    }

    #[inline]
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    #[inline]
    pub(crate) fn adapter(&self) -> *mut bindings::ib_device {
        // SAFETY: By the invariant of `RawAh` the AH is live, and its `device` never changes.
        unsafe { (*self.0.raw).device }
    }

    pub(crate) fn service_level(&self) -> u8 {
        self.0.service_level
    }

    pub(crate) fn is_in(&self, domain: *mut bindings::ib_pd) -> bool {
        self.0.domain.as_raw() == domain
    }
}
