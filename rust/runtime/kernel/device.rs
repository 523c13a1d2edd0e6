// SPDX-License-Identifier: GPL-2.0

//! A counted `struct device`. The kernel's own module needs private headers of the driver core.

use crate::{
    sync::aref::AlwaysRefCounted,
    types::Opaque, //
};
use core::ptr::NonNull;

/// A `struct device`.
#[repr(transparent)]
pub struct Device(Opaque<bindings::device>);

// SAFETY: Any thread may drop the last reference to a device.
unsafe impl Send for Device {}
// SAFETY: A shared device offers nothing but its reference count, which is atomic.
unsafe impl Sync for Device {}

impl Device {
    /// # Safety
    ///
    /// `raw` must be a device that has a reference for all of `'a`.
    pub unsafe fn from_raw<'a>(raw: *mut bindings::device) -> &'a Self {
        // SAFETY: `Self` is transparent, and by the safety requirements the device lives for `'a`.
        unsafe { &*raw.cast() }
    }
}

// SAFETY: A device lives for as long as `get_device` has counted a reference.
unsafe impl AlwaysRefCounted for Device {
    fn inc_ref(&self) {
        // SAFETY: `self` shows that the count is not zero.
        unsafe { bindings::get_device(self.0.get()) };
    }

    unsafe fn dec_ref(this: NonNull<Self>) {
        // SAFETY: The caller gives up a reference that it owns.
        unsafe { bindings::put_device(this.as_ptr().cast()) };
    }
}

// The prelude exports these macros. They match no real use.

#[macro_export]
macro_rules! dev_alert {
    () => {};
}

#[macro_export]
macro_rules! dev_crit {
    () => {};
}

#[macro_export]
macro_rules! dev_dbg {
    () => {};
}

#[macro_export]
macro_rules! dev_emerg {
    () => {};
}

#[macro_export]
macro_rules! dev_err {
    () => {};
}

#[macro_export]
macro_rules! dev_info {
    () => {};
}

#[macro_export]
macro_rules! dev_notice {
    () => {};
}

#[macro_export]
macro_rules! dev_warn {
    () => {};
}
