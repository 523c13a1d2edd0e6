// SPDX-License-Identifier: GPL-2.0

//! SR-IOV virtual functions (VFs), as `ip link` manages them. Of the `ndo_*_vf_*` callbacks, those
//! for a VF's MAC address, VLAN and rate are not covered.
//!
//! C header: [`include/linux/if_link.h`](srctree/include/linux/if_link.h)

use crate::{
    registration::Private,
    Operations, //
};
use core::{
    marker::PhantomData,
    ptr, //
};
use ffi_bindings as bindings;
use kernel::{
    error::from_result,
    prelude::*, //
};

/// The settings of a VF: `struct ifla_vf_info`.
pub type Config = bindings::ifla_vf_info;
/// The counters of a VF: `struct ifla_vf_stats`.
pub type Counters = bindings::ifla_vf_stats;
/// The node or port GUID of an InfiniBand VF: `struct ifla_vf_guid`.
pub type Guid = bindings::ifla_vf_guid;

/// Which of a VF's GUIDs is meant.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum GuidKind {
    /// `IFLA_VF_IB_NODE_GUID`.
    Node = bindings::IFLA_VF_IB_NODE_GUID,
    /// `IFLA_VF_IB_PORT_GUID`.
    Port = bindings::IFLA_VF_IB_PORT_GUID,
}

/// The VF that a request from the core is about.
///
/// Only a callback can make one, because adapter drivers rely on the core's checks: it reads only
/// VFs that exist, and sets none with a negative number.
pub struct Function(c_int);

impl Function {
    /// Returns the index of the VF.
    pub fn number(&self) -> c_int {
        self.0
    }
}

/// The `ndo_*_vf_*` callbacks of `struct net_device_ops`, for the VFs of one port. They may sleep.
pub trait Functions {
    /// `ndo_set_vf_link_state`: sets a VF's `IFLA_VF_LINK_STATE_*`.
    fn set_link_state(&self, vf: &Function, state: c_int) -> Result;

    /// `ndo_get_vf_config`: reads a VF's settings.
    fn config(&self, vf: &Function, config: &mut Config) -> Result;

    /// `ndo_get_vf_stats`: reads a VF's counters.
    fn counters(&self, vf: &Function, counters: &mut Counters) -> Result;

    /// `ndo_get_vf_guid`: reads a VF's node and port GUIDs.
    fn guids(&self, vf: &Function, node: &mut Guid, port: &mut Guid) -> Result;

    /// `ndo_set_vf_guid`: sets a VF's node or port GUID.
    fn set_guid(&self, vf: &Function, kind: GuidKind, guid: u64) -> Result;
}

/// The VF entries of `net_device_ops`. The core calls them under RTNL, with devices of `T`.
pub(crate) struct Entries<T>(PhantomData<T>);

impl<T: Operations> Entries<T> {
    pub(crate) const fn added_to(others: bindings::net_device_ops) -> bindings::net_device_ops {
        if !T::HAS_FUNCTIONS {
            return others;
        }
        bindings::net_device_ops {
            ndo_set_vf_link_state: Some(Self::set_link_state),
            ndo_get_vf_config: Some(Self::get_config),
            ndo_get_vf_stats: Some(Self::get_stats),
            ndo_get_vf_guid: Some(Self::get_guid),
            ndo_set_vf_guid: Some(Self::set_guid),
            ..others
        }
    }

    /// # Safety
    ///
    /// `dev` must be a registered device of `T`.
    unsafe fn call(
        dev: *mut bindings::net_device,
        f: impl FnOnce(&dyn Functions) -> Result,
    ) -> c_int {
        // SAFETY: By the safety requirements, `dev` is a registered device of `T`.
        let driver = unsafe { Private::<T>::driver(dev) };
        from_result(|| f(driver.functions()).map(|()| 0))
    }

    /// # Safety
    ///
    /// Only the core may call this, as `ndo_set_vf_link_state`.
    unsafe extern "C" fn set_link_state(
        dev: *mut bindings::net_device,
        vf: c_int,
        state: c_int,
    ) -> c_int {
        // SAFETY: The core passes a device of `T` whose private data is alive.
        unsafe { Self::call(dev, |it| it.set_link_state(&Function(vf), state)) }
    }

    /// # Safety
    ///
    /// Only the core may call this, as `ndo_get_vf_config`.
    unsafe extern "C" fn get_config(
        dev: *mut bindings::net_device,
        vf: c_int,
        config: *mut Config,
    ) -> c_int {
        // SAFETY: The core passes a device of `T` whose private data is alive. The core has
        // initialized `config`, whose address field holds the longest, and RTNL protects the
        // device's address.
        unsafe {
            Self::call(dev, |it| {
                let config = &mut *config;
                it.config(&Function(vf), config)?;
                config.vf = vf as u32;
                let len = (*dev).addr_len.into();
                ptr::copy_nonoverlapping((*dev).dev_addr, config.mac.as_mut_ptr(), len);
                Ok(())
            })
        }
    }

    /// # Safety
    ///
    /// Only the core may call this, as `ndo_get_vf_stats`.
    unsafe extern "C" fn get_stats(
        dev: *mut bindings::net_device,
        vf: c_int,
        counters: *mut Counters,
    ) -> c_int {
        // SAFETY: The core passes a device of `T` whose private data is alive. The core has zeroed
        // `counters`.
        unsafe { Self::call(dev, |it| it.counters(&Function(vf), &mut *counters)) }
    }

    /// # Safety
    ///
    /// Only the core may call this, as `ndo_get_vf_guid`.
    unsafe extern "C" fn get_guid(
        dev: *mut bindings::net_device,
        vf: c_int,
        node: *mut Guid,
        port: *mut Guid,
    ) -> c_int {
        // SAFETY: The core passes a device of `T` whose private data is alive. The core has
        // initialized `node` and `port`.
        unsafe { Self::call(dev, |it| it.guids(&Function(vf), &mut *node, &mut *port)) }
    }

    /// # Safety
    ///
    /// Only the core may call this, as `ndo_set_vf_guid`.
    unsafe extern "C" fn set_guid(
        dev: *mut bindings::net_device,
        vf: c_int,
        guid: u64,
        kind: c_int,
    ) -> c_int {
        let kind = match kind as u32 {
            bindings::IFLA_VF_IB_NODE_GUID => GuidKind::Node,
            bindings::IFLA_VF_IB_PORT_GUID => GuidKind::Port,
            _ => return EINVAL.to_errno(),
        };
        // SAFETY: The core passes a device of `T` whose private data is alive.
        unsafe { Self::call(dev, |it| it.set_guid(&Function(vf), kind, guid)) }
    }
}
