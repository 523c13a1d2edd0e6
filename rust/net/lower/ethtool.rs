// SPDX-License-Identifier: GPL-2.0

//! The lower driver's answers to `ethtool`, with the upper driver's added.

use super::{
    DevicePointer,
    Saved,
    Tables,
    UpperDriver, //
};
use crate::{
    ethtool::Table,
    operations::Statistics, //
};
use core::{
    marker::PhantomData,
    slice, //
};
use ffi_bindings as bindings;
use kernel::prelude::*;

const STATS: u32 = bindings::ethtool_stringset_ETH_SS_STATS;

#[derive(Default)]
pub(super) struct Wrapped {
    /// All zeros, if the lower driver has no table.
    theirs: bindings::ethtool_ops,
    combined: bindings::ethtool_ops,
}

/// Makes the table to use in place of `theirs`. It lives as long as `saved`.
pub(super) fn wrap<T: UpperDriver>(
    saved: &mut Saved,
    theirs: Option<&bindings::ethtool_ops>,
) -> *const bindings::ethtool_ops {
    let (wrapped, ours) = (&mut *saved.ethtool, Table::<T>::OPS);
    if let Some(theirs) = theirs {
        (wrapped.theirs, wrapped.combined) = (*theirs, *theirs);
    }
    let table = &mut wrapped.combined;
    table.get_drvinfo = Some(Entries::<T>::get_drvinfo);
    table.get_sset_count = Some(Entries::<T>::get_sset_count);
    table.get_strings = Some(Entries::<T>::get_strings);
    table.get_ethtool_stats = Some(Entries::<T>::get_stats);
    table.get_link_ext_state = ours.get_link_ext_state;
    table.get_link_ksettings = table.get_link_ksettings.or(ours.get_link_ksettings);
    table.get_ts_info = table.get_ts_info.or(ours.get_ts_info);
    if table.get_link.is_none() {
        table.get_link = ours.get_link;
        crate::backport::get_link_needs_rtnl(table);
    }
    table
}

/// Returns the driver name `theirs[ours]`, without what `theirs` had in brackets.
fn joint_name<const N: usize>(theirs: &[u8; N], ours: &[u8; N]) -> [u8; N] {
    let stem = |name: [u8; N]| name.into_iter().take_while(|byte| !b"\0[".contains(byte));
    let mut name = [0; N];
    let text = Iterator::chain(
        Iterator::chain(stem(*theirs), *b"["),
        Iterator::chain(stem(*ours), *b"]"),
    );
    name.iter_mut()
        .take(N.saturating_sub(1))
        .zip(text)
        .for_each(|(to, from)| *to = from);
    name
}

/// The entries of a combined table. The core calls them with registered devices of `T` that have a
/// lower driver, and with the locks that that driver's table asks for.
struct Entries<T>(PhantomData<T>);

impl<T: UpperDriver> Entries<T> {
    /// # Safety
    ///
    /// `dev` must be a registered device of `T` that has a lower driver, throughout `'a`.
    unsafe fn theirs<'a>(dev: DevicePointer) -> &'a bindings::ethtool_ops {
        // SAFETY: By the safety requirements, `dev` is a registered device of `T` with a lower
        // driver.
        &unsafe { Tables::<T>::parts(dev) }.1.ethtool.theirs
    }

    /// How many counters the lower driver has, and how many of ours its totals replace.
    ///
    /// # Safety
    ///
    /// `dev` must be a registered device of `T` that has a lower driver, and the locks that the
    /// lower driver's table asks for must be held.
    unsafe fn counts(dev: DevicePointer) -> (usize, usize) {
        // SAFETY: By the safety requirements, `dev` has a lower driver, and the locks that its
        // callback needs are held.
        let count = unsafe {
            let theirs = Self::theirs(dev);
            let is_complete = theirs.get_strings.is_some() && theirs.get_ethtool_stats.is_some();
            let count = theirs.get_sset_count.filter(|_| is_complete);
            count.map_or(0, |count| count(dev, STATS as c_int))
        };
        match usize::try_from(count) {
            Ok(count @ 1..) => (count, T::TOTALS.min(T::COUNTERS.len())),
            _ => (0, 0),
        }
    }

    /// # Safety
    ///
    /// Only the core may call this, as `get_drvinfo` of a wrapped table.
    unsafe extern "C" fn get_drvinfo(dev: DevicePointer, info: *mut bindings::ethtool_drvinfo) {
        // SAFETY: The core passes a registered device of `T` that has a lower driver, and holds the
        // locks that the lower driver asks for. Both drivers' callbacks get the core's arguments.
        unsafe {
            Table::<T>::get_drvinfo(dev, info);
            let our_name = (*info).driver;
            if let Some(get) = Self::theirs(dev).get_drvinfo {
                get(dev, info);
                (*info).driver = joint_name(&(*info).driver, &our_name);
            }
        }
    }

    /// # Safety
    ///
    /// Only the core may call this, as `get_sset_count` of a wrapped table.
    unsafe extern "C" fn get_sset_count(dev: DevicePointer, set: c_int) -> c_int {
        // SAFETY: The core passes a registered device of `T` that has a lower driver, and holds the
        // locks that the lower driver asks for.
        unsafe {
            if set as u32 != STATS {
                let count = Self::theirs(dev).get_sset_count;
                return count.map_or(EOPNOTSUPP.to_errno(), |count| count(dev, set));
            }
            let (theirs, skipped) = Self::counts(dev);
            (T::COUNTERS.len() - skipped + theirs) as c_int
        }
    }

    /// # Safety
    ///
    /// Only the core may call this, as `get_strings` of a wrapped table.
    unsafe extern "C" fn get_strings(dev: DevicePointer, set: u32, data: *mut u8) {
        // SAFETY: The core passes a registered device of `T` that has a lower driver, and holds the
        // locks that the lower driver asks for. The core has zeroed room for as many names as were
        // counted, under the lock that it still holds.
        unsafe {
            if set == STATS {
                let (theirs, skipped) = Self::counts(dev);
                let after = data.add(theirs * bindings::ETH_GSTRING_LEN as usize);
                crate::ethtool::write_names(&T::COUNTERS[skipped..], after);
                if theirs == 0 {
                    return;
                }
            }
            if let Some(get) = Self::theirs(dev).get_strings {
                get(dev, set, data);
            }
        }
    }

    /// # Safety
    ///
    /// Only the core may call this, as `get_ethtool_stats` of a wrapped table.
    unsafe extern "C" fn get_stats(
        dev: DevicePointer,
        request: *mut bindings::ethtool_stats,
        data: *mut u64,
    ) {
        // SAFETY: The core passes a registered device of `T` that has a lower driver, and holds the
        // locks that the lower driver asks for. The core has zeroed room for as many values as were
        // counted, under the lock that it still holds.
        unsafe {
            let (theirs, skipped) = Self::counts(dev);
            let ours = T::COUNTERS.len() - skipped;
            if ours != 0 {
                let mut totals = Statistics::default();
                Tables::<T>::get_stats64(dev, &mut totals);
                let values = slice::from_raw_parts_mut(data.add(theirs), ours);
                (Tables::<T>::parts(dev).0.driver).counters_after(skipped, &totals, values);
            }
            if let Some(get) = Self::theirs(dev).get_ethtool_stats.filter(|_| theirs != 0) {
                get(dev, request, data);
            }
        }
    }
}
