// SPDX-License-Identifier: GPL-2.0

//! The virtual functions (VFs) of an InfiniBand adapter, as `ip link` manages them.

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

/// A function's settings.
pub type Config = bindings::ifla_vf_info;
/// Its counters.
pub type Counters = bindings::ifla_vf_stats;
/// One of its GUIDs.
pub type Guid = bindings::ifla_vf_guid;

/// Which of a function's GUIDs is meant.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum GuidKind {
    /// That of the node.
    Node = bindings::IFLA_VF_IB_NODE_GUID,
    /// That of the port.
    Port = bindings::IFLA_VF_IB_PORT_GUID,
}

/// The function that a request of the core's is about.
///
/// Providers rely on the core: it reads only functions that exist, and sets none
/// with a negative number.
pub struct Function(c_int);

impl Function {
    /// Its number.
    pub fn number(&self) -> c_int {
        self.0
    }
}

/// The functions behind one port. These may sleep.
pub trait Functions {
    /// Sets an `IFLA_VF_LINK_STATE_*`.
    fn set_link_state(&self, vf: &Function, state: c_int) -> Result;

    /// Reads the settings.
    fn config(&self, vf: &Function, config: &mut Config) -> Result;

    /// Reads the counters.
    fn counters(&self, vf: &Function, counters: &mut Counters) -> Result;

    /// Reads both GUIDs.
    fn guids(&self, vf: &Function, node: &mut Guid, port: &mut Guid) -> Result;

    /// Sets one.
    fn set_guid(&self, vf: &Function, kind: GuidKind, guid: u64) -> Result;
}

/// The entries of `net_device_ops`. The core calls them under RTNL, with devices of `T`'s.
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
    /// `dev` must be a registered device of `T`'s.
    unsafe fn call(
        dev: *mut bindings::net_device,
        f: impl FnOnce(&dyn Functions) -> Result,
    ) -> c_int {
        // SAFETY: The caller vouches for the device.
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
        // SAFETY: See the type's documentation.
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
        // SAFETY: See the type's documentation. The core has initialized `config`, whose
        // address field holds the longest, and RTNL protects the device's address.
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
        // SAFETY: See the type's documentation. The core has zeroed `counters`.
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
        // SAFETY: See the type's documentation. The core has initialized both.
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
        // SAFETY: See the type's documentation.
        unsafe { Self::call(dev, |it| it.set_guid(&Function(vf), kind, guid)) }
    }
}
