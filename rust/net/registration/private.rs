// SPDX-License-Identifier: GPL-2.0

//! What a registered device owns, and how its callbacks find that.

use crate::{
    device::RawDevice,
    extension::Extension,
    link::Table,
    sysfs::Group,
    Device,
    DeviceRef, //
};
use ffi_bindings as bindings;
use kernel::{
    device::Device as BusDevice,
    prelude::*,
    sync::aref::ARef, //
};
use support::loan::{
    Lender,
    Loan, //
};

/// What a device refers to, apart from its driver's state.
pub(crate) struct Holdings {
    /// Dropping this waits for all handles, and then drops the extension, if there is one.
    pub(crate) handles: Lender<RawDevice>,
    pub(crate) link: Option<DeviceRef>,
    pub(super) kind: Option<Loan<Table>>,
    pub(super) parent: Option<ARef<BusDevice>>,
    pub(super) attributes: Option<KBox<Group>>,
}

impl Holdings {
    pub(crate) fn extension(&self) -> Option<&(dyn Extension + 'static)> {
        self.handles.extension.as_ref().map(|boxed| &**boxed)
    }
}

/// What `netdev_priv` points to, from registration until `priv_destructor`.
pub(crate) struct Private<T> {
    /// Dropped first, as it holds handles.
    pub(crate) driver: Lender<T>,
    pub(crate) holdings: Holdings,
    /// The address of [`Holdings::extension`], or null. It saves the transmit path a lookup.
    pub(crate) extension: *const (),
}

impl<T> Private<T> {
    pub(crate) const SLOT_SIZE: usize = size_of::<*mut Self>();

    /// # Safety
    ///
    /// `dev` must have been allocated with a private area of `SLOT_SIZE` bytes.
    #[inline]
    pub(super) unsafe fn slot(dev: *const bindings::net_device) -> *mut *mut Self {
        // SAFETY: By the safety requirements, `dev` is allocated and has a private area.
        unsafe { (&raw const (*dev).priv_) }.cast_mut().cast()
    }

    /// # Safety
    ///
    /// `dev` must have been registered with a `T`, and its `priv_destructor`
    /// must not run during `'a`.
    #[inline]
    pub(crate) unsafe fn of<'a>(dev: *const bindings::net_device) -> &'a Self {
        // SAFETY: `register` filled the slot, and only `destroy` empties it.
        unsafe { &**Self::slot(dev) }
    }

    /// # Safety
    ///
    /// `dev` must have been registered with a `T`, and its `priv_destructor` must not run while the
    /// result is in use.
    #[inline]
    pub(crate) unsafe fn driver<'a>(dev: *const bindings::net_device) -> &'a Lender<T> {
        // SAFETY: By the safety requirements, `dev` has a `T` that outlives the result.
        &unsafe { Self::of(dev) }.driver
    }

    pub(crate) fn device(&self) -> Device {
        Device(Lender::lend(&self.holdings.handles))
    }

    pub(crate) fn kind(&self) -> Option<Loan<Table>> {
        self.holdings.kind.clone()
    }

    /// The device that `dev` is stacked on, or else `dev`.
    ///
    /// # Safety
    ///
    /// `dev` must have been registered with a `T`, and its `priv_destructor` must not run while the
    /// result is in use.
    pub(crate) unsafe fn link(dev: *const bindings::net_device) -> *const bindings::net_device {
        // SAFETY: By the safety requirements, `dev` has a `T` that outlives the result.
        let link = &unsafe { Self::of(dev) }.holdings.link;
        link.as_ref().map_or(dev, |link| link.as_raw())
    }

    /// # Safety
    ///
    /// `register` must have filled the slot, and no callback may run any more.
    pub(super) unsafe extern "C" fn destroy(dev: *mut bindings::net_device) {
        // SAFETY: The slot holds the result of `into_raw`, which nothing else uses now.
        drop(unsafe { KBox::from_raw(*Self::slot(dev)) });
    }
}
