// SPDX-License-Identifier: GPL-2.0

//! Address handles: where a datagram goes, in the adapter's terms.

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

/// # Invariants
///
/// `raw` is an address handle in `domain`, for an InfiniBand port.
struct RawAh {
    raw: *mut bindings::ib_ah,
    service_level: u8,
    domain: Domain,
}

// SAFETY: A handle is never changed, and can be destroyed on any thread.
unsafe impl Send for RawAh {}
// SAFETY: As above.
unsafe impl Sync for RawAh {}

impl Drop for RawAh {
    fn drop(&mut self) {
        if !self.domain.is_abandoned() {
            // SAFETY: A send queue keeps a reference until the sends that name the
            // handle have completed. Without the sleepable flag this cannot sleep.
            unsafe { bindings::rdma_destroy_ah_user(self.raw, 0, ptr::null_mut()) };
        }
    }
}

/// A counted reference to an address handle. It can be dropped in any context.
#[derive(Clone)]
pub struct AddressHandle(Arc<RawAh>);

impl AddressHandle {
    /// Makes a handle from the attributes that `describe` fills in. Sleeps.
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
        // SAFETY: The caller vouches for the attributes. The handle takes its own
        // reference to the GID that they name, and theirs is released once.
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
        // SAFETY: The handle is valid, and its adapter fixed.
        unsafe { (*self.0.raw).device }
    }

    pub(crate) fn service_level(&self) -> u8 {
        self.0.service_level
    }

    pub(crate) fn is_in(&self, domain: *mut bindings::ib_pd) -> bool {
        self.0.domain.as_raw() == domain
    }
}
