// SPDX-License-Identifier: GPL-2.0

//! The operations of a network driver: `struct net_device_ops` and `struct header_ops`.
//!
//! C header: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h)

use crate::{
    backport,
    dim::Direction,
    queue::Transmitting,
    queue_stats::Traffic,
    registration::{
        Private,
        Setup, //
    },
    skb::{
        linear,
        make_room_in_chain,
        offload,
        Segmentation, //
    },
    sriov,
    Features,
    Rtnl,
    SkBuff, //
};
use core::{
    marker::PhantomData,
    mem,
    ptr,
    slice, //
};
use ffi_bindings as bindings;
use kernel::{
    error::{
        from_result,
        VTABLE_DEFAULT_ERROR, //
    },
    prelude::*,
    sync::atomic::{
        atomic_store,
        Relaxed, //
    },
};

/// The standard counters of an interface: `struct rtnl_link_stats64`, of
/// [`include/uapi/linux/if_link.h`](srctree/include/uapi/linux/if_link.h).
pub type Statistics = bindings::rtnl_link_stats64;

/// A driver's private data for one device, and its `struct net_device_ops`.
///
/// Only [`transmit`](Self::transmit) is required. The C callback of a method that is not
/// implemented stays NULL, so the core does what it does for a C driver without it.
///
/// Methods that are given an [`Rtnl`] may sleep; the others must not. The private data is dropped
/// without RTNL once the device is unregistered, but with RTNL if registration fails.
#[vtable]
pub trait Operations: Send + Sync + Sized + 'static {
    /// What every device of this driver starts with.
    const SETUP: Setup;

    /// Returns how many queues to allocate in each direction. A device starts with one in use.
    fn max_queues() -> u32 {
        1
    }

    /// `header_ops::create`: builds the link-layer header, which must have the length given in
    /// [`SETUP`](Self::SETUP). A packet socket may give no destination.
    fn header(_protocol: u16, _destination: Option<&[u8]>) -> impl AsRef<[u8]> {
        [0; 0]
    }

    /// `ndo_open`: the device is being set up.
    fn open(&self, _rtnl: &Rtnl) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// `ndo_stop`: the device is being set down.
    fn stop(&self, _rtnl: &Rtnl) {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// `ndo_uninit`: the device is down and being unregistered, or its registration has failed.
    /// After a failed registration this may run twice.
    fn uninit(&self, _rtnl: &Rtnl) {}

    /// `ndo_start_xmit`: sends or drops a packet, which starts with its link-layer header.
    fn transmit(&self, skb: SkBuff, context: &mut Transmitting);

    /// `ndo_select_queue`: returns the number of TX queues, from the first, among which a packet's
    /// flow hash chooses. A flow then never changes its queue. `None` leaves the choice to
    /// `netdev_pick_tx`, with which a flow follows its sender from CPU to CPU.
    fn hashed_queues(&self) -> Option<usize> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// `ndo_fix_features`: returns the part of `wanted` that the device supports at present.
    fn fix_features(&self, _wanted: Features) -> Features {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// `ndo_features_check`: returns whether the driver will segment a GSO packet of `len` bytes
    /// that start with `linear`. If it will not, the stack segments the packet.
    fn can_segment(&self, _how: &Segmentation, _linear: &[u8], _len: usize) -> bool {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// `ndo_tx_timeout`: a TX queue has been stopped for too long while there was carrier.
    fn transmit_timed_out(&self) {}

    /// `ndo_change_mtu`: checks a new MTU, and returns the one to use.
    fn change_mtu(&self, _rtnl: &Rtnl, _mtu: u32) -> Result<u32> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// `ndo_set_mac_address`: checks and sets a new link-layer address. While the device is up,
    /// the request fails with `EBUSY` before it gets here.
    fn set_address(&self, _rtnl: &Rtnl, _address: &[u8]) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// The device has been registered, or its name or broadcast address may have changed. Called
    /// only while the driver has a [`Notifier`](crate::notifier::Notifier).
    fn changed(&self) {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// `ndo_set_rx_mode`: the multicast list may have changed. The list may be locked meanwhile.
    fn multicast_changed(&self) {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// `ndo_get_stats64`: adds the driver's counts to `statistics`.
    fn statistics(&self, _statistics: &mut Statistics) {}

    /// `struct netdev_stat_ops`: returns the counts of one queue, whether or not it is in use.
    fn traffic(&self, _direction: Direction, _queue: usize) -> Traffic {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Returns what answers the `ndo_*_vf_*` callbacks of a device that
    /// [has virtual functions](crate::registration::Settings::has_functions).
    fn functions(&self) -> &dyn sriov::Functions {
        build_error!(VTABLE_DEFAULT_ERROR)
    }
}

/// The `net_device_ops` and `header_ops` of `T`.
///
/// The core calls each entry with a device that was registered with these
/// tables, and only until it runs that device's `priv_destructor`.
pub(crate) struct Tables<T>(PhantomData<T>);

impl<T: Operations> Tables<T> {
    pub(crate) const DEVICE: &'static bindings::net_device_ops = &Self::ENTRIES;
    pub(crate) const DEVICE_WITH_FUNCTIONS: &'static bindings::net_device_ops =
        &sriov::Entries::<T>::added_to(Self::ENTRIES);

    pub(crate) const ENTRIES: bindings::net_device_ops = backport::with_rx_mode::<T>(Self::COMMON);

    const COMMON: bindings::net_device_ops = bindings::net_device_ops {
        ndo_uninit: entry!(T::HAS_UNINIT, Self::uninit),
        ndo_open: entry!(T::HAS_OPEN, Self::open),
        ndo_stop: entry!(T::HAS_STOP, Self::stop),
        ndo_start_xmit: Some(Self::start_xmit),
        ndo_select_queue: entry!(T::HAS_HASHED_QUEUES, Self::select_queue),
        ndo_features_check: entry!(T::HAS_CAN_SEGMENT, Self::features_check),
        ndo_fix_features: entry!(T::HAS_FIX_FEATURES, Self::fix_features),
        ndo_change_mtu: entry!(T::HAS_CHANGE_MTU, Self::change_mtu),
        ndo_set_mac_address: entry!(T::HAS_SET_ADDRESS, Self::set_mac_address),
        ndo_tx_timeout: entry!(T::HAS_TRANSMIT_TIMED_OUT, Self::tx_timeout),
        ndo_get_stats64: entry!(T::HAS_STATISTICS, Self::get_stats64),
        ndo_get_iflink: Some(Self::get_iflink),
        // SAFETY: The other fields are optional function pointers.
        ..unsafe { mem::zeroed() }
    };

    pub(crate) const HEADER: Option<&'static bindings::header_ops> =
        entry!(T::HAS_HEADER, Self::HEADER_ENTRIES);

    const HEADER_ENTRIES: &'static bindings::header_ops = &bindings::header_ops {
        create: Some(Self::create_header),
        // SAFETY: The other fields are optional function pointers.
        ..unsafe { mem::zeroed() }
    };

    const ADDRESS_LEN: u8 = T::SETUP.link_layer.address_len();
    const HEADER_LEN: u16 = T::SETUP.link_layer.header_len();

    /// # Safety
    ///
    /// `dev` must be a device of `T`. RTNL must be held, and so must the instance lock if the
    /// device's operations need it.
    unsafe fn with_rtnl<R>(dev: *mut bindings::net_device, f: impl FnOnce(&T, &Rtnl) -> R) -> R {
        // SAFETY: By the safety requirements, `dev` is a device of `T` and the locks are held.
        let (driver, rtnl) = unsafe { (Private::<T>::driver(dev), Rtnl::assume_held_with(dev)) };
        f(driver, &rtnl)
    }

    /// # Safety
    ///
    /// Only the core may call this, as `ndo_uninit` of these tables.
    unsafe extern "C" fn uninit(dev: *mut bindings::net_device) {
        // SAFETY: The core calls `ndo_uninit` under RTNL alone.
        unsafe { Private::<T>::driver(dev).uninit(&Rtnl::assume_held()) }
    }

    /// # Safety
    ///
    /// Only the core may call this, as `ndo_open` of these tables.
    unsafe extern "C" fn open(dev: *mut bindings::net_device) -> c_int {
        // SAFETY: The core calls `ndo_open` with RTNL and, if the device needs it, the instance
        // lock.
        from_result(|| unsafe { Self::with_rtnl(dev, T::open) }.map(|()| 0))
    }

    /// # Safety
    ///
    /// Only the core may call this, as `ndo_stop` of these tables.
    unsafe extern "C" fn stop(dev: *mut bindings::net_device) -> c_int {
        // SAFETY: The core calls `ndo_stop` with RTNL and, if the device needs it, the instance
        // lock.
        unsafe { Self::with_rtnl(dev, T::stop) };
        0
    }

    /// # Safety
    ///
    /// Only the core may call this, as `ndo_start_xmit` of these tables.
    unsafe extern "C" fn start_xmit(
        skb: *mut bindings::sk_buff,
        dev: *mut bindings::net_device,
    ) -> bindings::netdev_tx_t {
        let send = |driver: &T, skb, context: &mut Transmitting| {
            driver.transmit(skb, context);
            None
        };
        // SAFETY: The core is calling `ndo_start_xmit`.
        unsafe { Self::transmit(skb, dev, send) }
    }

    /// # Safety
    ///
    /// The core must be calling `ndo_start_xmit` of a device of `T` with these arguments.
    #[inline]
    pub(crate) unsafe fn transmit(
        skb: *mut bindings::sk_buff,
        dev: *mut bindings::net_device,
        send: impl FnOnce(&T, SkBuff, &mut Transmitting) -> Option<SkBuff>,
    ) -> bindings::netdev_tx_t {
        // SAFETY: The core passes a device of `T` whose private data is alive. The core hands over
        // a packet that is not shared. As the device does not set `lltx`, it holds a queue's lock.
        let (driver, context, packet) = unsafe {
            let context = Transmitting::new(dev, (*skb).queue_mapping.into());
            (Private::<T>::driver(dev), context, SkBuff::from_raw(skb))
        };
        match context.and_then(|mut context| send(driver, packet, &mut context)) {
            // The core takes back the packet that it offered, and no other.
            Some(returned) if returned.as_raw() == skb => {
                mem::forget(returned);
                bindings::netdev_tx_NETDEV_TX_BUSY
            }
            _ => bindings::netdev_tx_NETDEV_TX_OK,
        }
    }

    /// # Safety
    ///
    /// Only the core may call this, as `ndo_select_queue` of these tables.
    unsafe extern "C" fn select_queue(
        dev: *mut bindings::net_device,
        skb: *mut bindings::sk_buff,
        subordinate: *mut bindings::net_device,
    ) -> u16 {
        // SAFETY: The core passes a device of `T` whose private data is alive. It lends the packet, and
        // checks the result against the queues in use. `netdev_pick_tx` takes the arguments of this
        // callback.
        unsafe {
            match Private::<T>::driver(dev).hashed_queues() {
                Some(queues) => {
                    let queues = (queues as u64).min((*dev).real_num_tx_queues.into());
                    ((u64::from(bindings::skb_get_hash(skb)) * queues) >> 32) as u16
                }
                None => bindings::netdev_pick_tx(dev, skb, subordinate),
            }
        }
    }

    /// # Safety
    ///
    /// Only the core may call this, as `ndo_features_check` of these tables.
    unsafe extern "C" fn features_check(
        skb: *mut bindings::sk_buff,
        dev: *mut bindings::net_device,
        features: bindings::netdev_features_t,
    ) -> bindings::netdev_features_t {
        // SAFETY: The core passes a device of `T` whose private data is alive. The core lends the
        // packet.
        let is_refused = unsafe {
            offload::segmentation(skb).is_some_and(|how| {
                !Private::<T>::driver(dev).can_segment(&how, linear(skb), (*skb).len as usize)
            })
        };
        match is_refused {
            true => features & !bindings::NETIF_F_GSO_MASK,
            false => features,
        }
    }

    /// # Safety
    ///
    /// Only the core may call this, as `ndo_fix_features` of these tables.
    unsafe extern "C" fn fix_features(
        dev: *mut bindings::net_device,
        features: bindings::netdev_features_t,
    ) -> bindings::netdev_features_t {
        // SAFETY: The core passes a device of `T` whose private data is alive.
        let driver = unsafe { Private::<T>::driver(dev) };
        features & driver.fix_features(Features(features)).0
    }

    /// # Safety
    ///
    /// Only the core may call this, as the entry of these tables for the receive mode.
    pub(crate) unsafe extern "C" fn set_rx_mode(dev: *mut bindings::net_device) {
        // SAFETY: The core passes a device of `T` whose private data is alive.
        unsafe { Private::<T>::driver(dev) }.multicast_changed();
    }

    /// # Safety
    ///
    /// Only the core may call this, as `ndo_change_mtu` of these tables.
    unsafe extern "C" fn change_mtu(dev: *mut bindings::net_device, mtu: c_int) -> c_int {
        from_result(|| {
            let asked = mtu.try_into()?;
            // SAFETY: The core calls `ndo_change_mtu` with RTNL and, if the device needs it, the
            // instance lock.
            let mtu = unsafe { Self::with_rtnl(dev, |it, rtnl| it.change_mtu(rtnl, asked)) }?;
            // SAFETY: The field is this callback's to write; readers use `READ_ONCE`.
            unsafe { atomic_store(&raw mut (*dev).mtu, mtu, Relaxed) };
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// Only the core may call this, as `ndo_set_mac_address` of these tables.
    unsafe extern "C" fn set_mac_address(
        dev: *mut bindings::net_device,
        address: *mut c_void,
    ) -> c_int {
        // SAFETY: The core calls this with RTNL and, if the device needs it, the instance lock,
        // which protect the flags. It passes a `sockaddr_storage`: a family, and an address of the
        // device's length.
        from_result(|| unsafe {
            if (*dev).flags & bindings::net_device_flags_IFF_UP != 0 {
                return Err(EBUSY);
            }
            let address = address.cast::<u8>().add(size_of::<bindings::sa_family_t>());
            let address = slice::from_raw_parts(address, Self::ADDRESS_LEN.into());
            Self::with_rtnl(dev, |it, rtnl| it.set_address(rtnl, address)).map(|()| 0)
        })
    }

    /// # Safety
    ///
    /// Only the core may call this, as `ndo_tx_timeout` of these tables.
    unsafe extern "C" fn tx_timeout(dev: *mut bindings::net_device, _queue: c_uint) {
        // SAFETY: The core passes a device of `T` whose private data is alive.
        unsafe { Private::<T>::driver(dev) }.transmit_timed_out();
    }

    /// # Safety
    ///
    /// Only the core may call this, as `ndo_get_stats64` of these tables.
    unsafe extern "C" fn get_stats64(dev: *mut bindings::net_device, stats: *mut Statistics) {
        // SAFETY: The core passes a device of `T` whose private data is alive. The core has zeroed
        // `stats` for us.
        let (driver, stats) = unsafe { (Private::<T>::driver(dev), &mut *stats) };
        driver.statistics(stats);
    }

    /// # Safety
    ///
    /// Only the core may call this, as `ndo_get_iflink` of these tables.
    unsafe extern "C" fn get_iflink(dev: *const bindings::net_device) -> c_int {
        // SAFETY: The core passes a device of `T` whose private data is alive. A device holds a
        // reference to its link, whose index the core writes with `WRITE_ONCE`.
        unsafe { ptr::read_volatile(&raw const (*Private::<T>::link(dev)).ifindex) }
    }

    /// The bonding driver calls this with its own device, so it must not use the device.
    ///
    /// # Safety
    ///
    /// Only the core may call this, as `create` of these tables.
    unsafe extern "C" fn create_header(
        skb: *mut bindings::sk_buff,
        _dev: *mut bindings::net_device,
        protocol: c_ushort,
        destination: *const c_void,
        _source: *const c_void,
        _len: c_uint,
    ) -> c_int {
        let len = usize::from(Self::HEADER_LEN);
        // SAFETY: The caller owns the packet, and has made its headroom writable. One that GRO
        // has chained comes from the IP layer, which uses none of its bytes after this call.
        let start = unsafe {
            if let Err(error) = make_room_in_chain(skb, len) {
                return error.to_errno();
            }
            if (*skb).data.addr().wrapping_sub((*skb).head.addr()) < len {
                return ENOBUFS.to_errno();
            }
            (*skb).data = (*skb).data.sub(len);
            (*skb).len = (*skb).len.wrapping_add(len as u32);
            (*skb).data
        };
        let write = |destination| {
            let header = T::header(protocol, destination);
            let header = header.as_ref();
            // SAFETY: The packet has just grown by `len` writable bytes at `start`.
            unsafe {
                match header.len() == len {
                    true => ptr::copy_nonoverlapping(header.as_ptr(), start, len),
                    false => start.write_bytes(0, len),
                }
            }
        };
        // Two calls, so that the usual one copies straight into the packet.
        match destination.is_null() {
            true => write(None),
            // SAFETY: The core passes an address of the device's length.
            false => write(Some(unsafe {
                slice::from_raw_parts(destination.cast(), Self::ADDRESS_LEN.into())
            })),
        }
        Self::HEADER_LEN.into()
    }
}
