// SPDX-License-Identifier: GPL-2.0

//! The entries of `struct ib_device_ops` for virtual functions. The safety requirement of the
//! parent module applies to each.

use super::{
    c,
    status,
    Ops, //
};
use crate::provider::verbs::*;
use kernel::prelude::*;

impl<T: Verbs> Ops<T> {
    /// Added to the table of an adapter that has virtual functions.
    pub(in crate::provider) const VF_TABLE: &'static c::ib_device_ops = &c::ib_device_ops {
        get_vf_config: Some(Self::get_vf_config),
        get_vf_stats: Some(Self::get_vf_stats),
        get_vf_guid: Some(Self::get_vf_guid),
        set_vf_guid: Some(Self::set_vf_guid),
        set_vf_link_state: Some(Self::set_vf_link_state),
        // SAFETY: The other fields are integers, pointers and optional functions.
        ..unsafe { core::mem::zeroed() }
    };

    unsafe fn with_vf(
        device: *mut c::ib_device,
        vf: c_int,
        port: u32,
        verb: VfVerb,
        action: impl FnOnce(&mut Vf) -> Result,
    ) -> c_int {
        status(|| {
            // SAFETY: The core passes a live device of ours, which holds a `Provider<T>`.
            if !unsafe { Self::is_infiniband(device, port) } {
                return Err(EINVAL);
            }
            // SAFETY: The core passes a live device of ours, which holds a `Provider<T>`.
            unsafe { Self::verbs(device) }?.with_vf(vf.try_into()?, verb, action)
        })
    }

    /// Like mlx5, it zeroes all but the link state, even the function's number.
    unsafe extern "C" fn get_vf_config(
        device: *mut c::ib_device,
        vf: c_int,
        port: u32,
        info: *mut c::ifla_vf_info,
    ) -> c_int {
        // SAFETY: The core passes a live device of ours, and an `info` that is valid for writes.
        unsafe {
            Self::with_vf(device, vf, port, VfVerb::GetConfig, |vf| {
                info.write(c::ifla_vf_info {
                    linkstate: vf.link_state,
                    ..Default::default()
                });
                Ok(())
            })
        }
    }

    unsafe extern "C" fn get_vf_stats(
        device: *mut c::ib_device,
        vf: c_int,
        port: u32,
        out: *mut c::ifla_vf_stats,
    ) -> c_int {
        // SAFETY: The core passes a live device of ours, and an `out` that is valid for writes.
        unsafe {
            Self::with_vf(device, vf, port, VfVerb::GetStats, |vf| {
                [
                    (*out).rx_packets,
                    (*out).tx_packets,
                    (*out).rx_bytes,
                    (*out).tx_bytes,
                    (*out).multicast,
                ] = vf.stats;
                Ok(())
            })
        }
    }

    unsafe extern "C" fn get_vf_guid(
        device: *mut c::ib_device,
        vf: c_int,
        port: u32,
        node_guid: *mut c::ifla_vf_guid,
        port_guid: *mut c::ifla_vf_guid,
    ) -> c_int {
        // SAFETY: The core passes a live device of ours, and two GUIDs that are valid for writes.
        unsafe {
            Self::with_vf(device, vf, port, VfVerb::GetGuid, |vf| {
                ((*node_guid).guid, (*port_guid).guid) = (vf.node_guid, vf.port_guid);
                Ok(())
            })
        }
    }

    unsafe extern "C" fn set_vf_guid(
        device: *mut c::ib_device,
        vf: c_int,
        port: u32,
        guid: u64,
        kind: c_int,
    ) -> c_int {
        let set = |vf: &mut Vf| {
            match kind {
                c::VF_NODE_GUID => vf.node_guid = guid,
                c::VF_PORT_GUID => vf.port_guid = guid,
                _ => return Err(EINVAL),
            }
            Ok(())
        };
        // SAFETY: The core passes a live device of ours.
        unsafe { Self::with_vf(device, vf, port, VfVerb::SetGuid, set) }
    }

    unsafe extern "C" fn set_vf_link_state(
        device: *mut c::ib_device,
        vf: c_int,
        port: u32,
        state: c_int,
    ) -> c_int {
        let set = |vf: &mut Vf| {
            if !(0..c::VF_LINK_STATES).contains(&state) {
                return Err(EINVAL);
            }
            vf.link_state = state as u32;
            Ok(())
        };
        // SAFETY: The core passes a live device of ours.
        unsafe { Self::with_vf(device, vf, port, VfVerb::SetLinkState, set) }
    }
}
