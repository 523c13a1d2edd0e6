// SPDX-License-Identifier: GPL-2.0

//! What `ethtool` asks of a driver.
//!
//! C header: [`include/linux/ethtool.h`](srctree/include/linux/ethtool.h)

mod link_settings;
mod tuning;

pub use link_settings::{
    Connector,
    Duplex,
    LinkSettings, //
};
pub use tuning::{
    Coalescing,
    Pacing,
    Rings, //
};

use crate::{
    extack::Refusal,
    registration::Private,
    Rtnl, //
};
use core::{
    marker::PhantomData,
    slice, //
};
use ffi_bindings as bindings;
use kernel::{
    error::{
        from_result,
        VTABLE_DEFAULT_ERROR, //
    },
    prelude::*, //
};

/// The answer to `ethtool -i`: `struct ethtool_drvinfo`. A text that is too long is truncated.
///
/// C header: [`include/uapi/linux/ethtool.h`](srctree/include/uapi/linux/ethtool.h)
pub struct DriverInfo<'a>(&'a mut bindings::ethtool_drvinfo);

impl DriverInfo<'_> {
    /// Names the driver.
    pub fn set_driver(&mut self, name: &[u8]) {
        copy_text(&mut self.0.driver, name);
    }

    /// Sets the driver's version, in place of the kernel's.
    pub fn set_version(&mut self, version: &[u8]) {
        copy_text(&mut self.0.version, version);
    }

    /// Names the adapter's firmware.
    pub fn set_firmware(&mut self, version: &[u8]) {
        copy_text(&mut self.0.fw_version, version);
    }

    /// Sets the adapter's bus address.
    pub fn set_bus(&mut self, address: &[u8]) {
        copy_text(&mut self.0.bus_info, address);
    }
}

/// Fills `field` with as much of `text` as leaves room for a terminator.
fn copy_text<const N: usize>(field: &mut [u8; N], text: &[u8]) {
    *field = [0; N];
    for (to, from) in field.iter_mut().zip(text).take(N.saturating_sub(1)) {
        *to = *from;
    }
}

/// # Safety
///
/// `data` must have room for all of `names`.
pub(crate) unsafe fn write_names(names: &[&str], data: *mut u8) {
    type Name = [u8; bindings::ETH_GSTRING_LEN as usize];
    // SAFETY: By the safety requirements, `data` has room for `names.len()` names.
    let fields = unsafe { slice::from_raw_parts_mut(data.cast::<Name>(), names.len()) };
    for (field, name) in fields.iter_mut().zip(names) {
        copy_text(field, name.as_bytes());
    }
}

/// Why there is no carrier: the state and substate of `struct ethtool_link_ext_state_info`. Each
/// variant gives the text that `ethtool` prints.
#[derive(Clone, Copy)]
pub enum LinkFault {
    /// "No cable".
    NoCable,
    /// "Autoneg".
    Negotiating,
    /// "Autoneg, No partner detected".
    NoPartner,
    /// "Autoneg, Ack not received".
    NoAnswer,
    /// "Autoneg, No HCD".
    NothingInCommon,
    /// "Link training failure".
    Training,
    /// "Link training failure, KR Link partner did not set receiver ready".
    NoReceiver,
    /// "Logical mismatch".
    Mismatch,
    /// "EEPROM issue".
    Identity,
    /// "Module".
    Hardware,
}

impl LinkFault {
    fn codes(self) -> (bindings::ethtool_link_ext_state, u32) {
        use bindings::*;
        let autoneg = |detail| {
            (
                ethtool_link_ext_state_ETHTOOL_LINK_EXT_STATE_AUTONEG,
                detail,
            )
        };
        match self {
            Self::NoCable => (ethtool_link_ext_state_ETHTOOL_LINK_EXT_STATE_NO_CABLE, 0),
            Self::Negotiating => autoneg(0),
            Self::NoPartner => autoneg(
                ethtool_link_ext_substate_autoneg_ETHTOOL_LINK_EXT_SUBSTATE_AN_NO_PARTNER_DETECTED,
            ),
            Self::NoAnswer => autoneg(
                ethtool_link_ext_substate_autoneg_ETHTOOL_LINK_EXT_SUBSTATE_AN_ACK_NOT_RECEIVED,
            ),
            Self::NothingInCommon => {
                autoneg(ethtool_link_ext_substate_autoneg_ETHTOOL_LINK_EXT_SUBSTATE_AN_NO_HCD)
            }
            Self::Training => (
                ethtool_link_ext_state_ETHTOOL_LINK_EXT_STATE_LINK_TRAINING_FAILURE,
                0,
            ),
            Self::NoReceiver => (
                ethtool_link_ext_state_ETHTOOL_LINK_EXT_STATE_LINK_TRAINING_FAILURE,
                ethtool_link_ext_substate_link_training_ETHTOOL_LINK_EXT_SUBSTATE_LT_KR_LINK_PARTNER_DID_NOT_SET_RECEIVER_READY,
            ),
            Self::Mismatch => (
                ethtool_link_ext_state_ETHTOOL_LINK_EXT_STATE_LINK_LOGICAL_MISMATCH,
                0,
            ),
            Self::Identity => (
                ethtool_link_ext_state_ETHTOOL_LINK_EXT_STATE_EEPROM_ISSUE,
                0,
            ),
            Self::Hardware => (ethtool_link_ext_state_ETHTOOL_LINK_EXT_STATE_MODULE, 0),
        }
    }
}

/// A driver's `struct ethtool_ops`.
///
/// Every method is optional, and may sleep. The C callback of one that is not implemented stays
/// NULL. `get_link` always reports the carrier.
#[vtable]
pub trait Ethtool {
    /// The names of the counters of `ethtool -S`.
    const COUNTERS: &'static [&'static str] = &[];

    /// Whether `get_ts_info` reports software time stamps. A driver that says so must call
    /// [`SkBuff::stamp`](crate::SkBuff::stamp) for each packet that it sends.
    const SOFTWARE_TIMESTAMPS: bool = false;

    /// `get_drvinfo`: answers `ethtool -i`.
    fn driver_info(&self, _info: &mut DriverInfo<'_>) {}

    /// `get_link_ksettings`: returns the speed and other properties of the link.
    fn link_settings(&self) -> Result<LinkSettings> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// `get_link_ext_state`: returns why there is no carrier, if that is known.
    fn link_fault(&self) -> Option<LinkFault> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// `get_ethtool_stats`: fills in one value for each of [`COUNTERS`](Self::COUNTERS).
    fn counters(&self, _values: &mut [u64]) {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// `get_ringparam`: returns the ring sizes in use, and the largest possible.
    fn rings(&self, _rtnl: &Rtnl) -> (Rings, Rings) {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// `set_ringparam`: resizes the rings, whether the device is up or down. The core has refused
    /// sizes above the largest that [`rings`](Self::rings) reports.
    fn set_rings(&self, _rtnl: &Rtnl, _rings: Rings) -> Result<(), Refusal> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// `set_channels`: has the driver and the stack use `count` combined channels. This also
    /// installs `get_channels`, which reports the device's TX queues; the core refuses more.
    fn set_channels(&self, _rtnl: &Rtnl, _count: usize) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// `get_coalesce`: returns the interrupt coalescing in use.
    fn coalescing(&self) -> Coalescing {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// `set_coalesce`: changes the interrupt coalescing.
    fn set_coalescing(&self, _rtnl: &Rtnl, _coalescing: Coalescing) -> Result<(), Refusal> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }
}

/// The `ethtool_ops` of `T`. The core calls it only with registered devices of `T`.
pub(crate) struct Table<T>(PhantomData<T>);

impl<T: Ethtool> Table<T> {
    pub(crate) const OPS: &'static bindings::ethtool_ops = &bindings::ethtool_ops {
        get_drvinfo: entry!(T::HAS_DRIVER_INFO, Self::get_drvinfo),
        get_link: Some(bindings::ethtool_op_get_link),
        get_link_ext_state: entry!(T::HAS_LINK_FAULT, Self::get_link_ext_state),
        get_link_ksettings: entry!(T::HAS_LINK_SETTINGS, Self::get_link_ksettings),
        get_ts_info: entry!(T::SOFTWARE_TIMESTAMPS, bindings::ethtool_op_get_ts_info),
        get_sset_count: entry!(T::HAS_COUNTERS, Self::get_sset_count),
        get_strings: entry!(T::HAS_COUNTERS, Self::get_strings),
        get_ethtool_stats: entry!(T::HAS_COUNTERS, Self::get_stats),
        ..tuning::Entries::<T>::OPS
    };

    /// # Safety
    ///
    /// Only the core may call this, as `get_drvinfo` of this table.
    pub(crate) unsafe extern "C" fn get_drvinfo(
        dev: *mut bindings::net_device,
        info: *mut bindings::ethtool_drvinfo,
    ) {
        // SAFETY: The core passes a device of `T` whose private data is alive. The core has
        // initialized `info`.
        let (driver, info) = unsafe { (Private::<T>::driver(dev), &mut *info) };
        driver.driver_info(&mut DriverInfo(info));
    }

    /// # Safety
    ///
    /// Only the core may call this, as `get_link_ksettings` of this table.
    unsafe extern "C" fn get_link_ksettings(
        dev: *mut bindings::net_device,
        settings: *mut bindings::ethtool_link_ksettings,
    ) -> c_int {
        // SAFETY: The core passes a device of `T` whose private data is alive. The core has zeroed
        // `settings` for us.
        let (driver, link) = unsafe { (Private::<T>::driver(dev), &mut (*settings).base) };
        from_result(|| {
            driver.link_settings()?.write_to(link);
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// Only the core may call this, as `get_link_ext_state` of this table.
    unsafe extern "C" fn get_link_ext_state(
        dev: *mut bindings::net_device,
        info: *mut bindings::ethtool_link_ext_state_info,
    ) -> c_int {
        // SAFETY: The core passes a device of `T` whose private data is alive. The core has zeroed
        // `info` for us.
        let (driver, info) = unsafe { (Private::<T>::driver(dev), &mut *info) };
        from_result(|| {
            let (state, detail) = driver.link_fault().ok_or(ENODATA)?.codes();
            info.link_ext_state = state;
            info.__bindgen_anon_1.__link_ext_substate = detail;
            Ok(0)
        })
    }

    extern "C" fn get_sset_count(_dev: *mut bindings::net_device, set: c_int) -> c_int {
        match set as u32 {
            bindings::ethtool_stringset_ETH_SS_STATS => T::COUNTERS.len() as c_int,
            _ => EOPNOTSUPP.to_errno(),
        }
    }

    /// # Safety
    ///
    /// Only the core may call this, as `get_strings` of this table.
    unsafe extern "C" fn get_strings(_dev: *mut bindings::net_device, set: u32, data: *mut u8) {
        if set == bindings::ethtool_stringset_ETH_SS_STATS {
            // SAFETY: The core has zeroed room for as many names as we counted.
            unsafe { write_names(T::COUNTERS, data) };
        }
    }

    /// # Safety
    ///
    /// Only the core may call this, as `get_ethtool_stats` of this table.
    unsafe extern "C" fn get_stats(
        dev: *mut bindings::net_device,
        _request: *mut bindings::ethtool_stats,
        data: *mut u64,
    ) {
        if T::COUNTERS.is_empty() {
            return;
        }
        // SAFETY: The core has zeroed room for as many values as we counted.
        let values = unsafe { slice::from_raw_parts_mut(data, T::COUNTERS.len()) };
        // SAFETY: The core passes a device of `T` whose private data is alive.
        unsafe { Private::<T>::driver(dev) }.counters(values);
    }
}
