// SPDX-License-Identifier: GPL-2.0

//! Making a device, and giving it and its driver's state to the core.

use crate::{
    device::{
        Namespace,
        RawDevice, //
    },
    ethtool::{
        self,
        Ethtool, //
    },
    link::{
        Kind,
        KindRegistration,
        Table, //
    },
    lower::{
        self,
        Lower,
        Room,
        Saved,
        Terms,
        TimeoutHandler, //
    },
    operations::Tables,
    queue_stats,
    sysfs::{
        Attribute,
        Group, //
    },
    Device,
    Held,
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
    sync::{
        aref::ARef,
        atomic::{
            atomic_store,
            Relaxed, //
        },
        SetOnce,
    },
    time::{
        msecs_to_jiffies,
        Msecs, //
    },
};
use support::loan::{
    Lender,
    Loan, //
};

/// What a device refers to, apart from its driver's state.
struct Holdings {
    /// Dropping this waits for all handles, and then runs a lower driver's destructor.
    handles: Lender<RawDevice>,
    link: Option<Held>,
    kind: Option<Loan<Table>>,
    parent: Option<ARef<BusDevice>>,
    attributes: Option<KBox<Group>>,
}

/// What `netdev_priv` points to, from registration until `priv_destructor`.
pub(crate) struct Private<T> {
    /// Dropped first, as it holds handles.
    pub(crate) driver: Lender<T>,
    holdings: Holdings,
}

impl<T> Private<T> {
    pub(crate) const SLOT_SIZE: usize = size_of::<*mut Self>();

    /// # Safety
    ///
    /// `dev` must have been allocated with a private area of `SLOT_SIZE` bytes.
    #[inline]
    unsafe fn slot(dev: *const bindings::net_device) -> *mut *mut Self {
        // SAFETY: The caller vouches for the device.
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
    /// As for [`of`](Self::of).
    #[inline]
    pub(crate) unsafe fn driver<'a>(dev: *const bindings::net_device) -> &'a Lender<T> {
        // SAFETY: The caller vouches for the device.
        &unsafe { Self::of(dev) }.driver
    }

    pub(crate) fn device(&self) -> Device {
        Device(Lender::lend(&self.holdings.handles))
    }

    #[inline]
    pub(crate) fn lower(&self) -> Option<&Saved> {
        self.holdings.handles.lower.as_ref()
    }

    pub(crate) fn kind(&self) -> Option<Loan<Table>> {
        self.holdings.kind.clone()
    }

    /// The device that `dev` is stacked on, or else `dev`.
    ///
    /// # Safety
    ///
    /// As for [`of`](Self::of).
    pub(crate) unsafe fn link(dev: *const bindings::net_device) -> *const bindings::net_device {
        // SAFETY: The caller vouches for the device.
        let link = &unsafe { Self::of(dev) }.holdings.link;
        link.as_ref().map_or(dev, |link| link.as_raw())
    }

    /// # Safety
    ///
    /// `register` must have filled the slot, and no callback may run any more.
    unsafe extern "C" fn destroy(dev: *mut bindings::net_device) {
        // SAFETY: The slot holds the result of `into_raw`, which nothing else uses now.
        drop(unsafe { KBox::from_raw(*Self::slot(dev)) });
    }
}

/// Frees a device that was allocated here and never came to be registered.
struct Allocation(NonNull<bindings::net_device>);

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: The device is ours, and its handles are gone: see `Unregistered`.
        unsafe { bindings::free_netdev(self.0.as_ptr()) };
    }
}

/// What a driver says of a device before registering it.
pub struct Settings {
    /// The MTU to begin with.
    pub mtu: u32,
    /// The highest MTU that the core lets through to the driver.
    pub max_mtu: u32,
    /// How long a queue may stay stopped.
    pub watchdog: Msecs,
    /// Which port of the adapter this is, counted from zero.
    pub port: u16,
    /// Whether packets may come in fragments.
    pub scatter_gather: bool,
    /// The most TCP segments that a packet may stand for. It needs fragments too.
    pub max_segments: u16,
    /// Whether the adapter verifies the checksums of what it receives.
    pub receive_checksums: bool,
    /// Whether the port can have virtual functions.
    pub has_functions: bool,
}

impl Settings {
    fn offloads(&self) -> bindings::netdev_features_t {
        let only_if = |wanted, features| if wanted { features } else { 0 };
        bindings::NETIF_F_TCP_UDP_CSUM
            | only_if(self.scatter_gather, bindings::NETIF_F_PLAIN_TSO)
            | only_if(self.receive_checksums, bindings::NETIF_F_RXCSUM)
    }
}

/// A broadcast device with one queue in use, no carrier and no VLAN support,
/// which the stack does not know yet. Dropping it sleeps until its handles are gone.
///
/// # Invariants
///
/// Only this and its handles use the device, whose private area has room for a pointer.
pub struct Unregistered<'a, T> {
    /// Dropped before `allocation`.
    holdings: Holdings,
    /// Nothing if the core made the device and frees it on failure.
    allocation: Option<Allocation>,
    /// A lower driver has failed to set it up, and may have left anything behind.
    is_spoilt: bool,
    /// The adapter of the link's lower driver.
    link_adapter: Option<usize>,
    /// Dropped last, to tell the core's side that the device is no longer in use.
    pub(crate) leash: Option<Loan<()>>,
    _borrows: PhantomData<(&'a (), T)>,
}

impl<'a, T: Operations + Ethtool> Unregistered<'a, T> {
    /// Allocates a device. A `%d` in `name` becomes the first free number.
    pub fn new(name: &CStr) -> Result<Self> {
        Self::with_room(name, None)
    }

    /// The same, with the room that a lower driver needs, if there is to be one.
    pub fn with_room(name: &CStr, room: Option<Room>) -> Result<Self> {
        let room = room.unwrap_or(Room::plain(T::max_queues()));
        if name.to_bytes_with_nul().len() > bindings::IFNAMSIZ as usize || !room.is_valid() {
            return Err(EINVAL);
        }
        let origin = bindings::NET_NAME_UNKNOWN as c_uchar;
        // SAFETY: The name fits.
        let raw = unsafe { Self::allocate(name.as_char_ptr(), origin, room) };
        let allocation = Allocation(raw.ok_or(ENOMEM)?);
        // SAFETY: The device is new, and `allocation` outlives the holdings.
        let mut this = unsafe {
            room.fit(allocation.0.as_ptr())?;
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
        room: Room,
    ) -> Option<NonNull<bindings::net_device>> {
        let (size, tx, rx) = (room.private as c_int, room.tx_queues, room.rx_queues);
        // SAFETY: The caller vouches for the name, and `setup` suits a new device.
        NonNull::new(unsafe {
            bindings::alloc_netdev_mqs(size, name, origin, Some(Self::setup), tx, rx)
        })
    }

    /// # Safety
    ///
    /// `raw` must be a new device from `allocate`, that a room has been fitted to.
    /// Unless registered, it must outlive the result.
    pub(crate) unsafe fn from_raw(raw: NonNull<bindings::net_device>) -> Result<Self> {
        Ok(Self {
            holdings: Holdings {
                handles: Lender::new(RawDevice {
                    raw,
                    lower: SetOnce::new(),
                })?,
                link: None,
                kind: None,
                parent: None,
                attributes: None,
            },
            allocation: None,
            is_spoilt: false,
            link_adapter: None,
            leash: None,
            _borrows: PhantomData,
        })
    }

    /// # Safety
    ///
    /// `dev` must be a device that `alloc_netdev_mqs` is setting up.
    unsafe extern "C" fn setup(dev: *mut bindings::net_device) {
        const { assert!(T::ADDRESS_LEN as u32 <= bindings::MAX_ADDR_LEN) };
        // SAFETY: Nothing else knows the device yet, and the tables are static.
        unsafe {
            (*dev).netdev_ops = Tables::<T>::DEVICE;
            (*dev).header_ops = Tables::<T>::HEADER;
            (*dev).ethtool_ops = ethtool::Table::<T>::OPS;
            (*dev).stat_ops = queue_stats::Table::<T>::OPS;
            (*dev).type_ = T::LINK_TYPE;
            (*dev).addr_len = T::ADDRESS_LEN;
            (*dev).hard_header_len = T::HEADER_LEN;
            (*dev).flags =
                bindings::net_device_flags_IFF_BROADCAST | bindings::net_device_flags_IFF_MULTICAST;
            (*dev).tx_queue_len = 1000;
            (*dev).features = bindings::NETIF_F_VLAN_CHALLENGED | bindings::NETIF_F_HIGHDMA;
            // `SkBuff` relies on this: the core then counts each packet's route.
            bindings::netif_keep_dst(dev);
            bindings::netif_carrier_off(dev);
        }
    }

    fn as_raw(&self) -> *mut bindings::net_device {
        self.holdings.handles.raw.as_ptr()
    }

    /// A handle to the device.
    pub fn device(&self) -> Device {
        Device(Lender::lend(&self.holdings.handles))
    }

    /// Has `set_up` install a lower driver. The device must have been allocated with
    /// the room for that, and have its link if it is to have one.
    ///
    /// # Safety
    ///
    /// `terms` must be true. If `set_up` succeeds, it must have left a complete driver in
    /// the device that has no use for the first word of the private area.
    pub unsafe fn hand_over(
        &mut self,
        terms: Terms,
        set_up: impl FnOnce(*mut bindings::net_device) -> Result<TimeoutHandler>,
    ) -> Result<Lower> {
        let (dev, room) = (self.as_raw(), terms.room);
        let link_fits = self.holdings.link.is_none() || self.link_adapter == Some(terms.adapter);
        // SAFETY: By the invariant only handles can get at the device, and they leave
        // these fields alone, but for reading the MTU. The holdings go before the device.
        unsafe {
            let queues = ((*dev).num_tx_queues, (*dev).num_rx_queues);
            let has_room =
                (*dev).priv_len >= room.private && queues == (room.tx_queues, room.rx_queues);
            if !has_room || !link_fits || self.is_spoilt || self.lower().is_some() {
                return Err(EINVAL);
            }
            let (mtu, ours) = ((*dev).mtu, ((*dev).netdev_ops, (*dev).ethtool_ops));
            ((*dev).real_num_tx_queues, (*dev).real_num_rx_queues) = queues;
            ((*dev).netdev_ops, (*dev).ethtool_ops) = (lower::BENEATH, ptr::null());
            let saved = Saved::new(dev, terms, set_up);
            let theirs = (*dev).ethtool_ops.as_ref();
            ((*dev).netdev_ops, (*dev).ethtool_ops) = ours;
            atomic_store(&raw mut (*dev).mtu, mtu, Relaxed);

            let mut saved = saved.inspect_err(|_| self.is_spoilt = true)?;
            (*dev).ethtool_ops = lower::wrap_ethtool::<T>(&mut saved, theirs);
            (*dev).netdev_ops = lower::Tables::<T>::DEVICE;
            (*dev).stat_ops = ptr::null();
            self.holdings.handles.lower.populate(saved);
        }
        room.remember();
        Lower::of(self.device()).ok_or(EINVAL)
    }

    fn lower(&self) -> Option<&Saved> {
        self.holdings.handles.lower.as_ref()
    }

    /// Applies `settings`. A lower driver chooses the offloads by itself.
    pub fn configure(&mut self, settings: &Settings) {
        let (dev, has_lower) = (self.as_raw(), self.lower().is_some());
        // SAFETY: By the invariant only handles can get at the device. They read
        // none of these fields but the MTU, which is written atomically.
        unsafe {
            atomic_store(&raw mut (*dev).mtu, settings.mtu, Relaxed);
            (*dev).max_mtu = settings.max_mtu;
            (*dev).watchdog_timeo = msecs_to_jiffies(settings.watchdog) as c_int;
            (*dev).dev_port = settings.port;
            (*dev).dev_id = settings.port;
            if settings.scatter_gather {
                (*dev).features |= bindings::NETIF_F_SG;
                bindings::netif_set_tso_max_segs(dev, settings.max_segments.into());
            }
            if !has_lower {
                (*dev).hw_features = settings.offloads();
            }
            (*dev).features |= (*dev).hw_features;
            if settings.has_functions {
                (*dev).netdev_ops = match has_lower {
                    true => lower::Tables::<T>::DEVICE_WITH_FUNCTIONS,
                    false => Tables::<T>::DEVICE_WITH_FUNCTIONS,
                };
            }
        }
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
        if self.lower().is_some() {
            return Err(EBUSY);
        }
        // SAFETY: The device is registered.
        self.holdings.link = Some(unsafe { Held::new(link.0.raw) });
        self.link_adapter = link.0.lower.as_ref().map(|saved| saved.terms.adapter);
        Ok(())
    }

    /// Some lower drivers take whatever has the link's index in the device's namespace
    /// for that link. Netlink's choice of namespace stands, or is refused with `EXDEV`.
    fn keep_link_nearby(&self, rtnl: &Rtnl) -> Result {
        let is_needed = self.lower().is_some_and(|it| it.terms.needs_link_nearby);
        let Some(link) = self.holdings.link.as_ref().filter(|_| is_needed) else {
            return Ok(());
        };
        // SAFETY: The device is ours. The link is held, and while it is registered and
        // RTNL is held, its namespace lives.
        unsafe {
            if !crate::device::is_registered(link.as_raw(), rtnl) {
                return Err(ENODEV);
            }
            let wanted = bindings::dev_net(link.as_raw());
            if self.allocation.is_some() {
                bindings::dev_net_set(self.as_raw(), wanted);
            }
            (bindings::dev_net(self.as_raw()) == wanted)
                .then_some(())
                .ok_or(EXDEV)
        }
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

    /// Registers the device, which from now on owns `driver`.
    ///
    /// Loans of `driver` and handles to the device must be gone by the time RTNL
    /// is released after unregistration. If this fails there must be none
    /// outside `driver` once [`Operations::uninit`] has run, as it does then too.
    pub fn register(self, rtnl: &Rtnl, driver: Lender<T>) -> Result {
        let dev = self.as_raw();
        let prepare = || match self.is_spoilt {
            true => Err(EINVAL),
            false => (self.keep_link_nearby(rtnl))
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
        let Self {
            holdings,
            allocation,
            ..
        } = self;
        let private = KBox::into_raw(KBox::write(memory, Private { driver, holdings }));
        // SAFETY: By the invariant the slot exists. With it filled, the tables
        // that `setup` installed can be called. RTNL is held.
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
