// SPDX-License-Identifier: GPL-2.0

//! The bus device under an adapter.

use super::bindings as c;
use core::ptr;
use kernel::{
    container_of,
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    str::CString,
    types::Opaque, //
};

/// A bus for one adapter: the kernel asks a device's bus how many virtual functions it has.
///
/// # Invariants
///
/// `raw` is registered.
#[pin_data(PinnedDrop)]
struct Bus {
    vfs: u8,
    name: CString,
    #[pin]
    raw: Opaque<c::bus_type>,
}

impl Bus {
    fn new(index: u8, vfs: u8) -> Result<Pin<KBox<Self>>> {
        let name = CString::try_from_fmt(fmt!("ib_hwsim.{}", index))?;
        let raw = c::bus_type {
            name: name.as_char_ptr(),
            num_vf: Some(Self::num_vf),
            ..Default::default()
        };
        let init = try_pin_init!(Self {
            vfs,
            name,
            // SAFETY: `slot` is valid for writes and pinned. The name's bytes last as long as it.
            raw <- Opaque::try_ffi_init(|slot: *mut c::bus_type| unsafe {
                slot.write(raw);
                to_result(c::bus_register(slot))
            }),
        });
        KBox::pin_init(init, GFP_KERNEL)
    }

    /// # Safety
    ///
    /// `device` must be on a live bus of this type.
    unsafe extern "C" fn num_vf(device: *mut c::device) -> c_int {
        // SAFETY: The caller passes a device whose `bus` is the `raw` field of a live `Bus`.
        unsafe {
            (*container_of!(Opaque::cast_from((*device).bus), Self, raw))
                .vfs
                .into()
        }
    }

    /// Adds a platform device to this bus in place of its own.
    fn add_device(&self, index: u8) -> Result<*mut c::platform_device> {
        // SAFETY: The name is a string, which is copied.
        let platform = unsafe { c::platform_device_alloc(c"ib_hwsim".as_char_ptr(), index.into()) };
        if platform.is_null() {
            return Err(ENOMEM);
        }
        // SAFETY: The device is initialised and ours alone, and the bus is registered.
        unsafe {
            let device = c::platform_dev(platform);
            (*device).bus = self.raw.get();
            (*device).init_name = self.name.as_char_ptr();
            to_result(c::device_add(device)).inspect_err(|_| c::put_device(device))?;
        }
        Ok(platform)
    }
}

#[pinned_drop]
impl PinnedDrop for Bus {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the invariant, `raw` is registered.
        unsafe { c::bus_unregister(self.raw.get()) };
    }
}

/// The parent of an adapter's `ib_device`. A page pool may keep it after this module has unloaded,
/// so it is always a platform device: that embeds its DMA mask and parameters, and the kernel's own
/// code frees it.
///
/// # Invariants
///
/// This value has registered `platform`: on `bus` if there is one.
pub(super) struct Parent {
    pub(super) platform: *mut c::platform_device,
    bus: Option<Pin<KBox<Bus>>>,
}

impl Parent {
    pub(super) fn new(index: u8, vfs: u8) -> Result<Self> {
        let bus = (vfs > 0).then(|| Bus::new(index, vfs)).transpose()?;
        let platform = match &bus {
            Some(bus) => bus.add_device(index)?,
            // SAFETY: This function has no preconditions.
            None => from_err_ptr(unsafe { c::platform_device_register_simple(index.into()) })?,
        };
        let this = Self { platform, bus };
        // SAFETY: The device is valid.
        to_result(unsafe { c::platform_set_dma_mask(platform, u64::MAX) })?;
        Ok(this)
    }
}

impl Drop for Parent {
    fn drop(&mut self) {
        // SAFETY: By the invariant, this value registered `platform`, on `bus` if there is one. A
        // device that outlives its bus no longer points to it.
        unsafe {
            if self.bus.is_none() {
                return c::platform_device_unregister(self.platform);
            }
            let device = c::platform_dev(self.platform);
            c::device_del(device);
            (*device).bus = ptr::null();
            c::put_device(device);
        }
    }
}
