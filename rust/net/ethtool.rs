// SPDX-License-Identifier: GPL-2.0

//! What `ethtool` asks of a driver.

mod tuning;

pub use tuning::{
    Coalescing,
    Pacing,
    Rings,
    Tuning, //
};

use crate::registration::Private;
use core::{
    marker::PhantomData,
    slice, //
};
use ffi_bindings as bindings;
use kernel::{
    error::from_result,
    prelude::*, //
};

/// The answer to `ethtool -i`. A text that is too long is cut.
pub struct DriverInfo<'a>(&'a mut bindings::ethtool_drvinfo);

impl DriverInfo<'_> {
    /// Names the driver.
    pub fn set_driver(&mut self, name: &[u8]) {
        copy_text(&mut self.0.driver, name);
    }

    /// Names the adapter's firmware.
    pub fn set_firmware(&mut self, version: &[u8]) {
        copy_text(&mut self.0.fw_version, version);
    }

    /// Says where the adapter is.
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
    // SAFETY: The caller vouches for the room.
    let fields = unsafe { slice::from_raw_parts_mut(data.cast::<Name>(), names.len()) };
    for (field, name) in fields.iter_mut().zip(names) {
        copy_text(field, name.as_bytes());
    }
}

/// Why there is no carrier, in the words that `ethtool` has.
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

/// A driver's answers to `ethtool`. These may sleep.
pub trait Ethtool: Tuning {
    /// The names for `ethtool -S`.
    const COUNTERS: &'static [&'static str];

    /// Answers `ethtool -i`.
    fn driver_info(&self, info: &mut DriverInfo<'_>);

    /// The speed of the link in Mb/s, if there is a link.
    fn speed(&self) -> Result<Option<u32>>;

    /// Fills in one value for each of [`COUNTERS`](Self::COUNTERS).
    fn counters(&self, values: &mut [u64]);

    /// Why there is no carrier, if that is known.
    fn link_fault(&self) -> Option<LinkFault>;
}

/// The C table of `T`. The core calls it only with registered devices of `T`'s.
pub(crate) struct Table<T>(PhantomData<T>);

impl<T: Ethtool> Table<T> {
    pub(crate) const OPS: &'static bindings::ethtool_ops = &bindings::ethtool_ops {
        get_drvinfo: Some(Self::get_drvinfo),
        get_link: Some(bindings::ethtool_op_get_link),
        get_link_ext_state: Some(Self::get_link_ext_state),
        get_link_ksettings: Some(Self::get_link_ksettings),
        get_ts_info: Some(bindings::ethtool_op_get_ts_info),
        get_sset_count: Some(Self::get_sset_count),
        get_strings: Some(Self::get_strings),
        get_ethtool_stats: Some(Self::get_stats),
        ..tuning::Entries::<T>::OPS
    };

    /// # Safety
    ///
    /// Only the core may call this, as `get_drvinfo` of this table.
    pub(crate) unsafe extern "C" fn get_drvinfo(
        dev: *mut bindings::net_device,
        info: *mut bindings::ethtool_drvinfo,
    ) {
        // SAFETY: See the type's documentation. The core has initialized `info`.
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
        // SAFETY: See the type's documentation. The core has zeroed `settings` for us.
        let (driver, link) = unsafe { (Private::<T>::driver(dev), &mut (*settings).base) };
        from_result(|| {
            let speed = driver.speed()?;
            link.speed = speed.unwrap_or(bindings::SPEED_UNKNOWN as u32);
            link.duplex = bindings::DUPLEX_UNKNOWN as u8;
            if speed.is_some() {
                link.duplex = bindings::DUPLEX_FULL as u8;
                link.autoneg = bindings::AUTONEG_ENABLE as u8;
                link.port = bindings::PORT_OTHER as u8;
                link.phy_address = u8::MAX;
            }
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
        // SAFETY: See the type's documentation. The core has zeroed `info` for us.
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
        // SAFETY: See the type's documentation.
        unsafe { Private::<T>::driver(dev) }.counters(values);
    }
}
