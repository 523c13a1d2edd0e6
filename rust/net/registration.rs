// SPDX-License-Identifier: GPL-2.0

//! Making a device, and giving it and its driver's state to the core.

mod owned;
mod private;
mod settings;
mod setup;

pub use owned::Registration;
pub(crate) use private::Private;
pub use settings::Settings;
pub use setup::{
    Flags,
    LinkLayer,
    Setup,
    ARPHRD_INFINIBAND, //
};

use crate::{
    device::{
        Namespace,
        RawDevice, //
    },
    ethtool::Ethtool,
    link::{
        Kind,
        KindRegistration,
        Table, //
    },
    operations::Tables,
    sysfs::{
        Attribute,
        Group, //
    },
    AllocSize,
    Device,
    DeviceRef,
    Operations,
    Rtnl, //
};
use core::{
    marker::PhantomData,
    mem,
    ptr::{
        self,
        NonNull, //
    },
};
use ffi_bindings as bindings;
use kernel::{
    device::Device as BusDevice,
    error::to_result,
    prelude::*,
    sync::SetOnce, //
};
use private::Holdings;
use support::loan::{
    Lender,
    Loan, //
};

/// Frees a device that was allocated here and never came to be registered.
struct Allocation(NonNull<bindings::net_device>);

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: The device is ours, and its handles are gone: `Unregistered` drops `holdings`,
        // which waits for them, before this.
        unsafe { bindings::free_netdev(self.0.as_ptr()) };
    }
}

/// A `struct net_device` that is allocated and not yet registered. It has one queue in use in each
/// direction, and no carrier. Dropping it sleeps until its handles are gone.
///
/// C header: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h)
///
/// # Invariants
///
/// Only this value and its handles use the device, whose private area has room for a pointer.
pub struct Unregistered<'a, T> {
    /// Dropped before `allocation`.
    pub(crate) holdings: Holdings,
    /// `None` if the core made the device and frees it on failure.
    allocation: Option<Allocation>,
    /// A lower driver has failed to set the device up, and may have left anything behind.
    pub(crate) is_spoilt: bool,
    /// A handle to the link, if another driver owns the link's queues.
    pub(crate) extended_link: Option<Device>,
    /// The `net_device_ops` to install if the device turns out to have virtual functions.
    pub(crate) sriov_ops: &'static bindings::net_device_ops,
    /// Dropped last, to tell the `newlink` callback that the device is no longer in use.
    pub(crate) leash: Option<Loan<()>>,
    _borrows: PhantomData<(&'a (), T)>,
}

impl<'a, T: Operations + Ethtool> Unregistered<'a, T> {
    /// Allocates a device. A `%d` in `name` becomes the first free number.
    pub fn new(name: &CStr) -> Result<Self> {
        Self::with_size(name, None)
    }

    /// Allocates a device as [`new`](Self::new) does, but with `size` if that is given, for a
    /// device that is to be shared with a lower driver.
    pub fn with_size(name: &CStr, size: Option<AllocSize>) -> Result<Self> {
        let size = size.unwrap_or(AllocSize::plain(T::max_queues()));
        if name.to_bytes_with_nul().len() > bindings::IFNAMSIZ as usize || !size.is_valid() {
            return Err(EINVAL);
        }
        let origin = bindings::NET_NAME_UNKNOWN as c_uchar;
        // SAFETY: The name fits.
        let raw = unsafe { Self::allocate(name.as_char_ptr(), origin, size) };
        let allocation = Allocation(raw.ok_or(ENOMEM)?);
        // SAFETY: The device is new, and `allocation` outlives the holdings.
        let mut this = unsafe {
            size.fit(allocation.0.as_ptr())?;
            Self::from_raw(allocation.0)?
        };
        this.allocation = Some(allocation);
        Ok(this)
    }

    /// # Safety
    ///
    /// `name` must be a C string that fits an interface's name.
    pub(crate) unsafe fn allocate(
        name: *const c_char,
        origin: c_uchar,
        size: AllocSize,
    ) -> Option<NonNull<bindings::net_device>> {
        let (size, tx, rx) = (size.private as c_int, size.tx_queues, size.rx_queues);
        // SAFETY: `name` is a C string that fits an interface's name, and `setup` suits a new
        // device.
        NonNull::new(unsafe {
            bindings::alloc_netdev_mqs(size, name, origin, Some(setup::setup::<T>), tx, rx)
        })
    }

    /// # Safety
    ///
    /// `raw` must be a new device from `allocate`, on which [`AllocSize::fit`] has succeeded.
    /// Unless registered, it must outlive the result.
    pub(crate) unsafe fn from_raw(raw: NonNull<bindings::net_device>) -> Result<Self> {
        Ok(Self {
            holdings: Holdings {
                handles: Lender::new(RawDevice {
                    raw,
                    extension: SetOnce::new(),
                })?,
                link: None,
                kind: None,
                parent: None,
                attributes: None,
            },
            allocation: None,
            is_spoilt: false,
            extended_link: None,
            sriov_ops: Tables::<T>::DEVICE_WITH_FUNCTIONS,
            leash: None,
            _borrows: PhantomData,
        })
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::net_device {
        self.holdings.handles.raw.as_ptr()
    }

    /// Returns a handle to the device.
    pub fn device(&self) -> Device {
        Device(Lender::lend(&self.holdings.handles))
    }

    /// Places the device under `parent` in sysfs.
    pub fn set_parent(&mut self, parent: &BusDevice) {
        // SAFETY: The device is ours, `BusDevice` is a transparent `struct
        // device`, and the holdings keep a reference to it.
        unsafe { (*self.as_raw()).dev.parent = ptr::from_ref(parent).cast_mut().cast() };
        self.holdings.parent = Some(parent.into());
    }

    /// Has the device registered in `namespace`, not in the initial one.
    pub fn set_namespace(&mut self, namespace: &'a Namespace) {
        // SAFETY: The device is ours, and the namespace lives until it is registered.
        unsafe { bindings::dev_net_set(self.as_raw(), namespace.as_raw()) };
    }

    /// Stacks the device on `link`, whose unregistration then waits for this one's.
    pub fn set_link(&mut self, rtnl: &Rtnl, link: &Device) -> Result {
        link.check_registered(rtnl)?;
        if self.holdings.extension().is_some() {
            return Err(EBUSY);
        }
        // SAFETY: The device is registered.
        self.holdings.link = Some(unsafe { DeviceRef::new(link.0.raw) });
        self.extended_link = link.has_foreign_queues().then(|| link.clone());
        Ok(())
    }

    /// Gives the device a link kind. Unregistering the kind deletes the device.
    pub fn set_kind(&mut self, kind: &KindRegistration<T>)
    where
        T: Kind,
    {
        // SAFETY: The device is ours, and the holdings keep the table.
        unsafe { (*self.as_raw()).rtnl_link_ops = kind.table.0.get() };
        self.hold_kind(Some(Lender::lend(&kind.table)));
    }

    pub(crate) fn hold_kind(&mut self, kind: Option<Loan<Table>>) {
        self.holdings.kind = kind;
    }

    /// Adds files to the device's sysfs directory.
    pub fn set_attributes(&mut self, attributes: &[&'static Attribute<T>]) -> Result {
        let group = self
            .holdings
            .attributes
            .insert(Group::new(attributes)?)
            .as_raw();
        // SAFETY: The device is ours, and the core leaves it the first group.
        // The holdings keep the group until the files have been removed.
        unsafe { (*self.as_raw()).sysfs_groups[0] = group };
        Ok(())
    }

    fn check_link(&self, rtnl: &Rtnl) -> Result {
        let (Some(extension), Some(link)) = (self.holdings.extension(), &self.holdings.link) else {
            return Ok(());
        };
        // SAFETY: By the type invariants, the device is unregistered and only `self` configures it.
        unsafe { extension.check_link(rtnl, link, self.allocation.is_some()) }
    }

    /// Registers the device, which from now on owns `driver`.
    ///
    /// Loans of `driver` and handles to the device must be gone by the time RTNL is released after
    /// unregistration. If this fails there must be none outside `driver` once
    /// [`Operations::uninit`] has run, which it does after a failure too.
    pub fn register(self, rtnl: &Rtnl, driver: Lender<T>) -> Result {
        let dev = self.as_raw();
        let prepare = || match self.is_spoilt {
            true => Err(EINVAL),
            false => self
                .check_link(rtnl)
                .and_then(|()| Ok(KBox::<Private<T>>::new_uninit(GFP_KERNEL)?)),
        };
        let memory = match prepare() {
            Ok(memory) => memory,
            Err(error) => {
                driver.uninit(rtnl);
                drop(driver);
                return Err(error);
            }
        };
        let extension =
            (self.holdings.extension()).map_or(ptr::null(), |it| ptr::from_ref(it).cast());
        let Self {
            holdings,
            allocation,
            ..
        } = self;
        let private = KBox::into_raw(KBox::write(
            memory,
            Private {
                driver,
                holdings,
                extension,
            },
        ));
        // SAFETY: By the type invariants, the slot exists. With it filled, the tables that `setup`
        // installed can be called. RTNL is held.
        let result = to_result(unsafe {
            *Private::slot(dev) = private;
            bindings::register_netdevice(dev)
        });
        // SAFETY: RTNL is still held, so nothing has freed the device.
        let state = u32::from(unsafe { (*dev).reg_state });

        // A device that a notifier refused has been visible. It takes the normal
        // way out, and `free_netdev` merely notes that it is to be freed then.
        if result.is_ok() || state == bindings::netdev_reg_state_NETREG_UNREGISTERING {
            // SAFETY: The core reads both fields only after RTNL is released.
            unsafe {
                (*dev).priv_destructor = Some(Private::<T>::destroy);
                (*dev).needs_free_netdev = true;
            }
            mem::forget(allocation);
        } else {
            // SAFETY: The device was never visible, so no callback is running.
            unsafe {
                Private::<T>::driver(dev).uninit(rtnl);
                Private::<T>::destroy(dev);
            }
        }
        result
    }
}
