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
}

/// The C table of `T`. The core calls it only with registered devices of `T`'s.
pub(crate) struct Table<T>(PhantomData<T>);

impl<T: Ethtool> Table<T> {
    pub(crate) const OPS: &'static bindings::ethtool_ops = &bindings::ethtool_ops {
        get_drvinfo: Some(Self::get_drvinfo),
        get_link: Some(bindings::ethtool_op_get_link),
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
    unsafe extern "C" fn get_drvinfo(
        dev: *mut bindings::net_device,
        info: *mut bindings::ethtool_drvinfo,
    ) {
        // SAFETY: See the type's documentation. The core has zeroed `info` for us.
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
            type Name = [u8; bindings::ETH_GSTRING_LEN as usize];
            // SAFETY: The core has zeroed room for as many names as we counted.
            let names =
                unsafe { slice::from_raw_parts_mut(data.cast::<Name>(), T::COUNTERS.len()) };
            for (field, name) in names.iter_mut().zip(T::COUNTERS) {
                copy_text(field, name.as_bytes());
            }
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
