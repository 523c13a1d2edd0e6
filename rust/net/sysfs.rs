// SPDX-License-Identifier: GPL-2.0

//! A driver's own files in `/sys/class/net/<interface>/`.
//!
//! C header: [`include/linux/device.h`](srctree/include/linux/device.h)

use crate::{
    backport,
    device::is_registered,
    registration::Private,
    Rtnl, //
};
use core::{
    mem,
    ptr,
    slice, //
};
use ffi_bindings as bindings;
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    time::{
        delay::fsleep,
        Delta, //
    },
};

/// How long a write that finds RTNL taken sleeps before it starts again.
const RETRY_PAUSE: Delta = Delta::from_millis(1);

/// The page that the `show` of a `struct device_attribute` fills.
pub struct Contents<'a> {
    page: &'a mut [u8],
    len: usize,
}

impl Contents<'_> {
    /// Appends bytes, which need not be UTF-8.
    pub fn push(&mut self, bytes: &[u8]) -> Result {
        let rest = self.page.get_mut(self.len..).ok_or(EFBIG)?;
        rest.get_mut(..bytes.len())
            .ok_or(EFBIG)?
            .copy_from_slice(bytes);
        self.len += bytes.len();
        Ok(())
    }
}

impl core::fmt::Write for Contents<'_> {
    fn write_str(&mut self, text: &str) -> core::fmt::Result {
        self.push(text.as_bytes()).map_err(|_| core::fmt::Error)
    }
}

/// Produces a file's contents. It runs without RTNL, and must not take it.
pub type Show<T> = fn(&T, &mut Contents<'_>) -> Result;

/// Takes what was written to a file, without the white space around it.
///
/// It must not unregister a device: finishing an unregistration needs RTNL again, which a thread
/// that is waiting to remove this file may hold by then. It may return `ERESTARTNOINTR`, to be
/// called again after RTNL has been released.
pub type Store<T> = fn(&T, &Rtnl, &str) -> Result;

/// A `struct device_attribute` of a net device. Its [`Store`] runs under RTNL, and only while the
/// device is registered.
#[repr(C)]
pub struct Attribute<T> {
    /// The first field, so that the handlers can cast its pointer to `Self`.
    raw: bindings::device_attribute,
    show: Option<Show<T>>,
    store: Option<Store<T>>,
}

// SAFETY: An attribute is never written, and points only to code and static text.
unsafe impl<T> Sync for Attribute<T> {}

impl<T> Attribute<T> {
    /// A file that all can read if there is `show`, and that a network admin can
    /// write if there is `store`.
    pub const fn new(name: &'static CStr, show: Option<Show<T>>, store: Option<Store<T>>) -> Self {
        // SAFETY: The structure holds integers, pointers and optional functions.
        let mut raw: bindings::device_attribute = unsafe { mem::zeroed() };
        raw.attr.name = kernel::str::as_char_ptr_in_const_context(name);
        if show.is_some() {
            raw.attr.mode |= 0o444;
        }
        if store.is_some() {
            raw.attr.mode |= 0o200;
        }
        backport::set_handlers(
            &mut raw,
            entry!(show.is_some(), Self::read),
            entry!(store.is_some(), Self::write),
        );
        Self { raw, show, store }
    }

    /// # Safety
    ///
    /// sysfs must be calling a handler of `attribute`, a `Self`, for `dev`.
    unsafe fn handle(
        dev: *mut bindings::device,
        attribute: *mut bindings::device_attribute,
        run: impl FnOnce(&Self, *mut bindings::net_device, &T) -> Result<usize>,
    ) -> isize {
        // SAFETY: Only `set_attributes` installs these files, on a net device of `T`.
        // Unregistration waits for running handlers before the driver's state is dropped.
        let result = unsafe {
            let dev = kernel::container_of!(dev, bindings::net_device, dev);
            run(&*attribute.cast(), dev, Private::<T>::driver(dev))
        };
        match result {
            Ok(len) => len as isize,
            Err(ERESTARTNOINTR) => {
                fsleep(RETRY_PAUSE);
                // SAFETY: The C function has no preconditions.
                unsafe { bindings::restart_syscall() as isize }
            }
            Err(error) => error.to_errno() as isize,
        }
    }

    /// # Safety
    ///
    /// Only the core may call this, as `show` of a `Self`.
    unsafe extern "C" fn read(
        dev: *mut bindings::device,
        attribute: *mut bindings::device_attribute,
        buffer: *mut c_char,
    ) -> isize {
        // SAFETY: sysfs lends a zeroed page, and wants its last byte left alone.
        let page = unsafe { slice::from_raw_parts_mut(buffer, PAGE_SIZE - 1) };
        let run = |this: &Self, _, driver: &T| {
            let mut contents = Contents { page, len: 0 };
            this.show.ok_or(EIO)?(driver, &mut contents)?;
            Ok(contents.len)
        };
        // SAFETY: sysfs is calling this handler.
        unsafe { Self::handle(dev, attribute, run) }
    }

    /// # Safety
    ///
    /// Only the core may call this, as `store` of a `Self`.
    unsafe extern "C" fn write(
        dev: *mut bindings::device,
        attribute: *mut bindings::device_attribute,
        buffer: *const c_char,
        count: usize,
    ) -> isize {
        // SAFETY: sysfs lends `count` bytes.
        let written = unsafe { slice::from_raw_parts(buffer, count) };
        let run = |this: &Self, dev: *mut bindings::net_device, driver: &T| {
            // Unregistration waits for running handlers while it holds RTNL.
            let rtnl = Rtnl::try_lock().ok_or(ERESTARTNOINTR)?;
            // SAFETY: The device is not freed while a handler runs.
            if !unsafe { is_registered(dev, &rtnl) } {
                return Err(ENODEV);
            }
            let admin = bindings::CAP_NET_ADMIN as c_int;
            // SAFETY: A registered device stays in its namespace while RTNL is held.
            if !unsafe { bindings::ns_capable((*bindings::dev_net(dev)).user_ns, admin) } {
                return Err(EPERM);
            }
            let text = core::str::from_utf8(written).map_err(|_| EINVAL)?;
            let text = text.trim_matches(|c: char| c == '\0' || c.is_ascii_whitespace());
            this.store.ok_or(EIO)?(driver, &rtnl, text)?;
            Ok(count)
        };
        // SAFETY: sysfs is calling this handler.
        unsafe { Self::handle(dev, attribute, run) }
    }
}

/// A `struct attribute_group` and the list that it points to.
pub(crate) struct Group {
    raw: bindings::attribute_group,
    _list: KVec<*const bindings::attribute>,
}

impl Group {
    pub(crate) fn new<T>(attributes: &[&'static Attribute<T>]) -> Result<KBox<Self>> {
        let mut list = KVec::with_capacity(attributes.len() + 1, GFP_KERNEL)?;
        for &attribute in attributes {
            list.push(ptr::from_ref(attribute).cast(), GFP_KERNEL)?;
        }
        list.push(ptr::null(), GFP_KERNEL)?;
        let mut raw = bindings::attribute_group::default();
        backport::set_attributes(&mut raw, list.as_ptr());
        Ok(KBox::new(Self { raw, _list: list }, GFP_KERNEL)?)
    }

    pub(crate) fn as_raw(&self) -> *const bindings::attribute_group {
        &self.raw
    }
}
