// SPDX-License-Identifier: GPL-2.0

//! What `ethtool` can change: ring sizes, channels and interrupt coalescing.
//!
//! C header: [`include/uapi/linux/ethtool.h`](srctree/include/uapi/linux/ethtool.h)

use super::Ethtool;
use crate::{
    dim::Moderation,
    extack::{
        answer,
        Refusal, //
    },
    registration::Private,
    Rtnl,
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

/// The ring sizes of `struct ethtool_ringparam`.
#[derive(Clone, Copy, Eq, PartialEq)]
pub struct Rings {
    /// The entries of each RX ring.
    pub receive: u32,
    /// The entries of each TX ring.
    pub send: u32,
}

/// The interrupt coalescing of one direction: half of a `struct ethtool_coalesce`.
#[derive(Clone, Copy, Default, Eq, PartialEq)]
pub struct Pacing {
    /// The time and the frame count that the admin chose.
    pub fixed: Moderation,
    /// Whether the driver adapts the time and the frame count to the traffic.
    pub adaptive: bool,
}

/// The interrupt coalescing of a device: `struct ethtool_coalesce`.
#[derive(Clone, Copy, Default, Eq, PartialEq)]
pub struct Coalescing {
    /// The coalescing of RX completions.
    pub receive: Pacing,
    /// The coalescing of TX completions.
    pub send: Pacing,
}

/// The entries for rings, channels and coalescing. The core calls them with registered devices of
/// `T`. It holds RTNL, as the device does not ask for its instance lock.
pub(super) struct Entries<T>(PhantomData<T>);

impl<T: Ethtool> Entries<T> {
    pub(super) const OPS: bindings::ethtool_ops = bindings::ethtool_ops {
        supported_coalesce_params: match T::HAS_SET_COALESCING {
            true => bindings::ETHTOOL_COALESCE_PACING,
            false => 0,
        },
        get_ringparam: entry!(T::HAS_RINGS, Self::get_ringparam),
        set_ringparam: entry!(T::HAS_SET_RINGS, Self::set_ringparam),
        get_channels: entry!(T::HAS_SET_CHANNELS, Self::get_channels),
        set_channels: entry!(T::HAS_SET_CHANNELS, Self::set_channels),
        get_coalesce: entry!(T::HAS_COALESCING, Self::get_coalesce),
        set_coalesce: entry!(T::HAS_SET_COALESCING, Self::set_coalesce),
        // SAFETY: The other fields are integers and optional function pointers.
        ..unsafe { mem::zeroed() }
    };

    /// # Safety
    ///
    /// Only the core may call this, as `get_ringparam`.
    unsafe extern "C" fn get_ringparam(
        dev: *mut bindings::net_device,
        rings: *mut bindings::ethtool_ringparam,
        _more: *mut bindings::kernel_ethtool_ringparam,
        _extack: *mut bindings::netlink_ext_ack,
    ) {
        // SAFETY: The core passes a registered device of `T`, and holds RTNL. The core has
        // initialized `rings`.
        let ((used, most), rings) = unsafe {
            (
                Private::<T>::driver(dev).rings(&Rtnl::assume_held()),
                &mut *rings,
            )
        };
        (rings.rx_pending, rings.rx_max_pending) = (used.receive, most.receive);
        (rings.tx_pending, rings.tx_max_pending) = (used.send, most.send);
    }

    /// # Safety
    ///
    /// Only the core may call this, as `set_ringparam`.
    unsafe extern "C" fn set_ringparam(
        dev: *mut bindings::net_device,
        rings: *mut bindings::ethtool_ringparam,
        _more: *mut bindings::kernel_ethtool_ringparam,
        extack: *mut bindings::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: The core passes a registered device of `T`, and holds RTNL. The core lends
        // `rings`, and an extack or none.
        unsafe {
            let rings = Rings {
                receive: (*rings).rx_pending,
                send: (*rings).tx_pending,
            };
            let outcome = Private::<T>::driver(dev).set_rings(&Rtnl::assume_held(), rings);
            answer(outcome, extack)
        }
    }

    /// # Safety
    ///
    /// Only the core may call this, as `get_channels`.
    unsafe extern "C" fn get_channels(
        dev: *mut bindings::net_device,
        channels: *mut bindings::ethtool_channels,
    ) {
        // SAFETY: The core lends `dev` and `channels`, and RTNL protects the number of queues in
        // use.
        unsafe {
            (*channels).max_combined = (*dev).num_tx_queues;
            (*channels).combined_count = (*dev).real_num_tx_queues;
        }
    }

    /// # Safety
    ///
    /// Only the core may call this, as `set_channels`.
    unsafe extern "C" fn set_channels(
        dev: *mut bindings::net_device,
        channels: *mut bindings::ethtool_channels,
    ) -> c_int {
        // SAFETY: The core passes a registered device of `T`, and holds RTNL. The core lends
        // `channels`.
        from_result(|| unsafe {
            let count = (*channels).combined_count as usize;
            Private::<T>::driver(dev).set_channels(&Rtnl::assume_held(), count)?;
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// Only the core may call this, as `get_coalesce`.
    unsafe extern "C" fn get_coalesce(
        dev: *mut bindings::net_device,
        raw: *mut bindings::ethtool_coalesce,
        _more: *mut bindings::kernel_ethtool_coalesce,
        _extack: *mut bindings::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: The core passes a registered device of `T`, and holds RTNL. The core has
        // initialized `raw`.
        let (driver, raw) = unsafe { (Private::<T>::driver(dev), &mut *raw) };
        let Coalescing { receive, send } = driver.coalescing();
        raw.rx_coalesce_usecs = receive.fixed.micros.into();
        raw.rx_max_coalesced_frames = receive.fixed.frames.into();
        raw.use_adaptive_rx_coalesce = receive.adaptive.into();
        raw.tx_coalesce_usecs = send.fixed.micros.into();
        raw.tx_max_coalesced_frames = send.fixed.frames.into();
        raw.use_adaptive_tx_coalesce = send.adaptive.into();
        0
    }

    /// # Safety
    ///
    /// Only the core may call this, as `set_coalesce`.
    unsafe extern "C" fn set_coalesce(
        dev: *mut bindings::net_device,
        raw: *mut bindings::ethtool_coalesce,
        _more: *mut bindings::kernel_ethtool_coalesce,
        extack: *mut bindings::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: The core passes a registered device of `T`, and holds RTNL. The core lends `raw`.
        let (driver, rtnl, raw) =
            unsafe { (Private::<T>::driver(dev), Rtnl::assume_held(), &*raw) };
        let change = || {
            let coalescing = Coalescing {
                receive: pacing(
                    raw.rx_coalesce_usecs,
                    raw.rx_max_coalesced_frames,
                    raw.use_adaptive_rx_coalesce,
                )?,
                send: pacing(
                    raw.tx_coalesce_usecs,
                    raw.tx_max_coalesced_frames,
                    raw.use_adaptive_tx_coalesce,
                )?,
            };
            driver.set_coalescing(&rtnl, coalescing)
        };
        let outcome = change();
        // SAFETY: The core passes a valid extack, or none.
        unsafe { answer(outcome, extack) }
    }
}

fn pacing(micros: u32, frames: u32, adaptive: u32) -> Result<Pacing, Refusal> {
    let (Ok(micros), Ok(frames)) = (micros.try_into(), frames.try_into()) else {
        return Err(Refusal(
            EINVAL,
            Some(c"Times and frame counts end at 65535"),
        ));
    };
    Ok(Pacing {
        fixed: Moderation { micros, frames },
        adaptive: adaptive != 0,
    })
}
