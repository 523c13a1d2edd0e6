// SPDX-License-Identifier: GPL-2.0

//! The ethtool tables of the mlx5 personality, under the same contract as its other entries.

#![expect(clippy::missing_safety_doc)]

use super::{
    ops::NetdevOps,
    Change,
    Coalescing,
    RdmaNetdev,
    Settings,
    MAX_RING, //
};
use crate::provider::{
    bindings as c,
    ops::status,
    Verbs, //
};
use kernel::{
    error::from_result,
    prelude::*, //
};

/// The statistics start with these.
const TOTALS: [&CStr; 4] = [c"rx_packets", c"rx_bytes", c"tx_packets", c"tx_bytes"];

/// Then each channel has these.
const NAMES: [&CStr; 2] = [c"rx%u_packets", c"tx%u_packets"];

impl<T: Verbs> NetdevOps<T> {
    pub(super) const CHILD_ETHTOOL: &'static c::ethtool_ops = &c::ethtool_ops {
        op_needs_rtnl: c::ETHTOOL_CHILD_NEEDS_RTNL,
        get_drvinfo: Some(Self::get_drvinfo),
        get_link: Some(c::ethtool_op_get_link),
        get_ts_info: Some(Self::get_ts_info),
        // SAFETY: The other fields are integers and optional functions.
        ..unsafe { core::mem::zeroed() }
    };

    pub(super) const PARENT_ETHTOOL: &'static c::ethtool_ops = &c::ethtool_ops {
        op_needs_rtnl: c::ETHTOOL_PARENT_NEEDS_RTNL,
        supported_coalesce_params: c::ETHTOOL_COALESCE_MLX5,
        get_sset_count: Some(Self::get_sset_count),
        get_strings: Some(Self::get_strings),
        get_ethtool_stats: Some(Self::get_ethtool_stats),
        get_ringparam: Some(Self::get_ringparam),
        set_ringparam: Some(Self::set_ringparam),
        get_channels: Some(Self::get_channels),
        set_channels: Some(Self::set_channels),
        get_coalesce: Some(Self::get_coalesce),
        set_coalesce: Some(Self::set_coalesce),
        get_rx_ring_count: Some(Self::get_rx_ring_count),
        get_link_ksettings: Some(Self::get_link_ksettings),
        ..*Self::CHILD_ETHTOOL
    };

    /// All zero once the device or its adapter is gone.
    unsafe fn settings(device: *mut c::net_device) -> Settings {
        // SAFETY: By the contract.
        let interface = unsafe { Self::interface(device) };
        interface.and_then(RdmaNetdev::settings).unwrap_or_default()
    }

    unsafe fn change(device: *mut c::net_device, change: Change) -> c_int {
        // SAFETY: By the contract.
        status(|| unsafe { Self::interface(device) }?.change(change))
    }

    unsafe extern "C" fn get_drvinfo(_: *mut c::net_device, info: *mut c::ethtool_drvinfo) {
        // SAFETY: By the contract.
        let info = unsafe { &mut *info };
        for (field, text) in [
            (&mut info.driver, c"ib_hwsim[ib_ipoib]"),
            (&mut info.fw_version, c"1.0.0 (hwsim)"),
        ] {
            let bytes = text.to_bytes_with_nul();
            field
                .iter_mut()
                .zip(bytes)
                .for_each(|(to, from)| *to = *from);
        }
    }

    unsafe extern "C" fn get_ts_info(
        _: *mut c::net_device,
        info: *mut c::kernel_ethtool_ts_info,
    ) -> c_int {
        /// A bit each for off and on, or for none and all.
        const BOTH: u32 = 0b11;

        // SAFETY: By the contract.
        let info = unsafe { &mut *info };
        info.so_timestamping = c::SOF_TIMESTAMPING_MLX5;
        (info.tx_types, info.rx_filters) = (BOTH, BOTH);
        0
    }

    unsafe extern "C" fn get_sset_count(device: *mut c::net_device, set: c_int) -> c_int {
        from_result(|| {
            if set != c::ETH_SS_STATS {
                return Err(EOPNOTSUPP);
            }
            // SAFETY: By the contract.
            let channels = unsafe { Self::settings(device) }.max_channels;
            Ok((TOTALS.len() + channels * NAMES.len()) as c_int)
        })
    }

    unsafe extern "C" fn get_strings(device: *mut c::net_device, set: u32, mut out: *mut u8) {
        if set != c::ETH_SS_STATS as u32 {
            return;
        }
        for name in TOTALS {
            // SAFETY: There is room for these, and no name holds a conversion.
            unsafe { c::ethtool_sprintf(&mut out, name.as_char_ptr()) };
        }
        // SAFETY: By the contract.
        for channel in 0..unsafe { Self::settings(device) }.max_channels {
            for name in NAMES {
                // SAFETY: There is room for as many names as `get_sset_count` said, a number that
                // never grows. Each format takes one unsigned integer.
                unsafe { c::ethtool_sprintf(&mut out, name.as_char_ptr(), channel as c_uint) };
            }
        }
    }

    unsafe extern "C" fn get_ethtool_stats(
        device: *mut c::net_device,
        _: *mut c::ethtool_stats,
        out: *mut u64,
    ) {
        // SAFETY: By the contract.
        let Ok(interface) = (unsafe { Self::interface(device) }) else {
            return;
        };
        let mut totals = [0u64; TOTALS.len()];
        let channels = out.wrapping_add(TOTALS.len()).cast::<[u64; NAMES.len()]>();
        for channel in 0..interface.settings().unwrap_or_default().max_channels {
            let traffic = interface.traffic(channel).unwrap_or_default();
            // SAFETY: There is room for as many values as `get_sset_count` said.
            unsafe {
                channels
                    .add(channel)
                    .write([traffic.rx_packets, traffic.tx_packets])
            };
            let share = [
                traffic.rx_packets,
                traffic.rx_bytes,
                traffic.tx_packets,
                traffic.tx_bytes,
            ];
            for (total, amount) in totals.iter_mut().zip(share) {
                *total = total.wrapping_add(amount);
            }
        }
        // SAFETY: As above.
        unsafe { out.cast::<[u64; TOTALS.len()]>().write(totals) };
    }

    unsafe extern "C" fn get_ringparam(
        device: *mut c::net_device,
        rings: *mut c::ethtool_ringparam,
        _: *mut c::kernel_ethtool_ringparam,
        _: *mut c::netlink_ext_ack,
    ) {
        // SAFETY: By the contract.
        let (settings, rings) = unsafe { (Self::settings(device), &mut *rings) };
        (rings.rx_max_pending, rings.tx_max_pending) = (MAX_RING as u32, MAX_RING as u32);
        (rings.rx_pending, rings.tx_pending) = (settings.rx_ring as u32, settings.tx_ring as u32);
    }

    unsafe extern "C" fn set_ringparam(
        device: *mut c::net_device,
        rings: *mut c::ethtool_ringparam,
        _: *mut c::kernel_ethtool_ringparam,
        _: *mut c::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: By the contract.
        unsafe {
            let (rx, tx) = ((*rings).rx_pending as usize, (*rings).tx_pending as usize);
            Self::change(device, Change::Rings { rx, tx })
        }
    }

    unsafe extern "C" fn get_channels(device: *mut c::net_device, out: *mut c::ethtool_channels) {
        // SAFETY: By the contract.
        let (settings, out) = unsafe { (Self::settings(device), &mut *out) };
        out.max_combined = settings.max_channels as u32;
        out.combined_count = settings.channels as u32;
    }

    unsafe extern "C" fn set_channels(
        device: *mut c::net_device,
        wanted: *mut c::ethtool_channels,
    ) -> c_int {
        // SAFETY: By the contract.
        unsafe { Self::change(device, Change::Channels((*wanted).combined_count as usize)) }
    }

    unsafe extern "C" fn get_rx_ring_count(device: *mut c::net_device) -> u32 {
        // SAFETY: By the contract.
        unsafe { Self::settings(device) }.channels as u32
    }

    unsafe extern "C" fn get_coalesce(
        device: *mut c::net_device,
        out: *mut c::ethtool_coalesce,
        _: *mut c::kernel_ethtool_coalesce,
        _: *mut c::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: By the contract.
        let (settings, out) = unsafe { (Self::settings(device), &mut *out) };
        let (rx, tx) = (settings.rx_coalescing, settings.tx_coalescing);
        (out.rx_coalesce_usecs, out.rx_max_coalesced_frames) = (rx.microseconds, rx.frames);
        (out.tx_coalesce_usecs, out.tx_max_coalesced_frames) = (tx.microseconds, tx.frames);
        out.use_adaptive_rx_coalesce = rx.adaptive.into();
        out.use_adaptive_tx_coalesce = tx.adaptive.into();
        0
    }

    unsafe extern "C" fn set_coalesce(
        device: *mut c::net_device,
        wanted: *mut c::ethtool_coalesce,
        _: *mut c::kernel_ethtool_coalesce,
        _: *mut c::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: By the contract.
        let wanted = unsafe { &*wanted };
        let rx = Coalescing {
            microseconds: wanted.rx_coalesce_usecs,
            frames: wanted.rx_max_coalesced_frames,
            adaptive: wanted.use_adaptive_rx_coalesce != 0,
        };
        let tx = Coalescing {
            microseconds: wanted.tx_coalesce_usecs,
            frames: wanted.tx_max_coalesced_frames,
            adaptive: wanted.use_adaptive_tx_coalesce != 0,
        };
        // SAFETY: By the contract.
        unsafe { Self::change(device, Change::Coalescing { rx, tx }) }
    }

    unsafe extern "C" fn get_link_ksettings(
        device: *mut c::net_device,
        out: *mut c::ethtool_link_ksettings,
    ) -> c_int {
        status(|| {
            // SAFETY: By the contract.
            let (interface, base) = unsafe { (Self::interface(device)?, &mut (*out).base) };
            base.speed = interface.speed()?;
            base.duplex = c::DUPLEX_FULL as u8;
            base.port = c::PORT_OTHER as u8;
            base.autoneg = c::AUTONEG_DISABLE as u8;
            Ok(())
        })
    }
}
