// SPDX-License-Identifier: GPL-2.0

//! The `net_device_ops` of a device with a lower driver.

use super::{
    DevicePointer,
    Saved,
    UpperDriver, //
};
use crate::{
    backport,
    operations::{
        self,
        Statistics, //
    },
    registration::Private,
    sriov,
    Rtnl, //
};
use core::{
    marker::PhantomData,
    mem, //
};
use ffi_bindings as bindings;
use kernel::{
    error::from_result,
    prelude::*, //
};

/// The `net_device_ops` that the lower driver finds in the device. A lower driver may call these
/// from its own callbacks. They do nothing, as the upper driver does that work before or after.
pub(super) const BENEATH: &bindings::net_device_ops = {
    extern "C" fn succeed(_dev: DevicePointer) -> c_int {
        0
    }
    extern "C" fn ignore(_dev: DevicePointer) {}

    &bindings::net_device_ops {
        ndo_init: Some(succeed),
        ndo_uninit: Some(ignore),
        ndo_open: Some(succeed),
        ndo_stop: Some(succeed),
        // SAFETY: The other fields are optional function pointers.
        ..unsafe { mem::zeroed() }
    }
};

/// The `net_device_ops` of `T` on top of a lower driver. The core calls each entry with a device of
/// `T` that has a lower driver, and only until it runs that device's `priv_destructor`.
pub(super) struct Tables<T>(PhantomData<T>);

impl<T: UpperDriver> Tables<T> {
    pub(super) const DEVICE: &'static bindings::net_device_ops = &Self::ENTRIES;
    pub(super) const DEVICE_WITH_FUNCTIONS: &'static bindings::net_device_ops =
        &sriov::Entries::<T>::added_to(Self::ENTRIES);

    const ENTRIES: bindings::net_device_ops = bindings::net_device_ops {
        ndo_init: Some(Self::init),
        ndo_uninit: Some(Self::uninit),
        ndo_start_xmit: Some(Self::start_xmit),
        ndo_features_check: None,
        ndo_fix_features: None,
        ndo_tx_timeout: Some(Self::tx_timeout),
        ndo_get_stats64: Some(Self::get_stats64),
        ndo_hwtstamp_get: Some(Self::hwtstamp_get),
        ndo_hwtstamp_set: Some(Self::hwtstamp_set),
        ..operations::Tables::<T>::ENTRIES
    };

    /// # Safety
    ///
    /// `dev` must be a device of `T` that has a lower driver, and its `priv_destructor` must not
    /// run during `'a`.
    #[inline]
    pub(super) unsafe fn parts<'a>(dev: DevicePointer) -> (&'a Private<T>, &'a Saved) {
        // SAFETY: By the safety requirements, the private data is alive and has an extension, which
        // `hand_over` made from a `Saved`.
        unsafe {
            let private = Private::<T>::of(dev);
            (private, &*private.extension.cast::<Saved>())
        }
    }

    /// # Safety
    ///
    /// Only the core may call this, as `ndo_init` of these tables.
    unsafe extern "C" fn init(dev: DevicePointer) -> c_int {
        // SAFETY: The core calls this once, under RTNL. Nothing has left the idle stage.
        from_result(|| unsafe {
            let (private, saved) = Self::parts(dev);
            saved.init(&private.device(), &Rtnl::assume_held())?;
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// Only the core may call this, as `ndo_uninit` of these tables.
    unsafe extern "C" fn uninit(dev: DevicePointer) {
        // SAFETY: The core passes a live device of `T` that has a lower driver. The core holds RTNL
        // alone.
        let ((private, saved), rtnl) = unsafe { (Self::parts(dev), Rtnl::assume_held()) };
        // SAFETY: A device that is on its way out is never opened again, so no late completion
        // meets a reused ring. If an adapter has been stuck through an earlier attempt to close
        // it, it may still read packets that are freed here; unregistration cannot be refused.
        unsafe { saved.uninit(&private.device(), &rtnl) };
        private.driver.uninit(&rtnl);
    }

    /// # Safety
    ///
    /// Only the core may call this, as `ndo_start_xmit` of these tables.
    unsafe extern "C" fn start_xmit(
        skb: *mut bindings::sk_buff,
        dev: DevicePointer,
    ) -> bindings::netdev_tx_t {
        // SAFETY: The core is calling `ndo_start_xmit`.
        unsafe { operations::Tables::<T>::transmit(skb, dev, T::transmit_to_lower) }
    }

    /// # Safety
    ///
    /// Only the core may call this, as `ndo_tx_timeout` of these tables.
    unsafe extern "C" fn tx_timeout(dev: DevicePointer, queue: c_uint) {
        // SAFETY: The core passes a live device of `T` that has a lower driver. The lower driver's
        // callback gets the core's arguments, in the core's context.
        unsafe {
            let (private, saved) = Self::parts(dev);
            match saved.timed_out {
                Some(timed_out) => timed_out(dev, queue),
                None => private.driver.transmit_timed_out(),
            }
        }
    }

    /// # Safety
    ///
    /// Only the core may call this, as `ndo_get_stats64` of these tables.
    pub(super) unsafe extern "C" fn get_stats64(dev: DevicePointer, stats: *mut Statistics) {
        const TSTATS: u32 = bindings::netdev_stat_type_NETDEV_PCPU_STAT_TSTATS;

        // SAFETY: The core passes a live device of `T` that has a lower driver. The core has zeroed
        // `stats` for us. The counters of each CPU are there for as long as the device can be
        // found.
        unsafe {
            let (private, saved) = Self::parts(dev);
            match saved.ops().ndo_get_stats64 {
                Some(get) => get(dev, stats),
                None if (*dev).pcpu_stat_type() == TSTATS => bindings::dev_get_tstats64(dev, stats),
                None => bindings::netdev_stats_to_stats64(stats, &raw const (*dev).stats),
            }
            private.driver.statistics(&mut *stats);
        }
    }

    /// # Safety
    ///
    /// Only the core may call this, as `ndo_hwtstamp_get` of these tables.
    unsafe extern "C" fn hwtstamp_get(
        dev: DevicePointer,
        config: *mut bindings::kernel_hwtstamp_config,
    ) -> c_int {
        // SAFETY: The core passes a live device of `T` that has a lower driver. The lower driver's
        // callback gets the core's arguments, in the core's context.
        unsafe {
            let ops = Self::parts(dev).1.ops();
            match ops.ndo_hwtstamp_get {
                Some(get) => get(dev, config),
                None => backport::hwtstamp_by_ioctl(ops, dev, config, bindings::SIOCGHWTSTAMP),
            }
        }
    }

    /// # Safety
    ///
    /// Only the core may call this, as `ndo_hwtstamp_set` of these tables.
    unsafe extern "C" fn hwtstamp_set(
        dev: DevicePointer,
        config: *mut bindings::kernel_hwtstamp_config,
        extack: *mut bindings::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: The core passes a live device of `T` that has a lower driver. The lower driver's
        // callback gets the core's arguments, in the core's context.
        unsafe {
            let ops = Self::parts(dev).1.ops();
            match ops.ndo_hwtstamp_set {
                Some(set) => set(dev, config, extack),
                None => backport::hwtstamp_by_ioctl(ops, dev, config, bindings::SIOCSHWTSTAMP),
            }
        }
    }
}
