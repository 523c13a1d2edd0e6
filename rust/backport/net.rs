// SPDX-License-Identifier: GPL-2.0

//! The entries of the kernel's tables that are not the same in all kernels.
//!
//! Each function fills in what Linux 7.3 has, unless `rust/backport/probes` has found that lacking.

use crate::{
    link::{
        Kind,
        KindRegistration, //
    },
    operations::{
        Operations,
        Tables, //
    },
};
use ffi_bindings as bindings;
use kernel::prelude::*;

type DevicePointer = *mut bindings::net_device;

/// Adds the entry that tells `T` of a change to the multicast list.
pub(crate) const fn with_rx_mode<T: Operations>(
    mut ops: bindings::net_device_ops,
) -> bindings::net_device_ops {
    /// # Safety
    ///
    /// Only the core may call this, as `ndo_set_rx_mode_async` of a device of `T`.
    #[cfg(not(LACKS_RX_MODE_ASYNC))]
    unsafe extern "C" fn set_rx_mode<T: Operations>(
        dev: DevicePointer,
        _unicast: *mut bindings::netdev_hw_addr_list,
        _multicast: *mut bindings::netdev_hw_addr_list,
    ) -> c_int {
        // SAFETY: The core is calling the entry for the receive mode of a device of `T`.
        unsafe { Tables::<T>::set_rx_mode(dev) };
        0
    }

    #[cfg(not(LACKS_RX_MODE_ASYNC))]
    if T::HAS_MULTICAST_CHANGED {
        ops.ndo_set_rx_mode_async = Some(set_rx_mode::<T>);
    }
    #[cfg(LACKS_RX_MODE_ASYNC)]
    if T::HAS_MULTICAST_CHANGED {
        ops.ndo_set_rx_mode = Some(Tables::<T>::set_rx_mode);
    }
    ops
}

/// What `newlink` is told of a request.
#[cfg(not(LACKS_NEWLINK_PARAMS))]
pub(crate) type LinkRequest = bindings::rtnl_newlink_params;

/// What `newlink` is told of a request.
#[cfg(LACKS_NEWLINK_PARAMS)]
pub(crate) struct LinkRequest {
    pub(crate) src_net: *mut bindings::net,
    pub(crate) link_net: *mut bindings::net,
    pub(crate) tb: *mut *mut bindings::nlattr,
    pub(crate) data: *mut *mut bindings::nlattr,
}

/// Sets the entry that makes a link of the kind `T`.
pub(crate) fn set_newlink<T: Kind>(ops: &mut bindings::rtnl_link_ops) {
    /// # Safety
    ///
    /// Only the core may call this, as `newlink` of the kind `T`.
    #[cfg(LACKS_NEWLINK_PARAMS)]
    unsafe extern "C" fn newlink<T: Kind>(
        src_net: *mut bindings::net,
        dev: DevicePointer,
        tb: *mut *mut bindings::nlattr,
        data: *mut *mut bindings::nlattr,
        extack: *mut bindings::netlink_ext_ack,
    ) -> c_int {
        let mut request = LinkRequest {
            src_net,
            // If the request names the link's namespace, the core has passed that as `src_net`.
            link_net: core::ptr::null_mut(),
            tb,
            data,
        };
        // SAFETY: The core is calling `newlink`, and `request` holds its arguments.
        unsafe { KindRegistration::<T>::newlink(dev, &mut request, extack) }
    }

    #[cfg(not(LACKS_NEWLINK_PARAMS))]
    let entry = KindRegistration::<T>::newlink;
    #[cfg(LACKS_NEWLINK_PARAMS)]
    let entry = newlink::<T>;
    ops.newlink = Some(entry);
}

/// Has the core hold RTNL around `get_link`. A kernel that cannot be asked always does.
pub(crate) fn get_link_needs_rtnl(_ops: &mut bindings::ethtool_ops) {
    #[cfg(not(LACKS_OP_NEEDS_RTNL))]
    {
        _ops.op_needs_rtnl |= bindings::ETHTOOL_OP_NEEDS_RTNL_FOR_LINK;
    }
}

type Show = unsafe extern "C" fn(
    *mut bindings::device,
    *mut bindings::device_attribute,
    *mut c_char,
) -> isize;

type Store = unsafe extern "C" fn(
    *mut bindings::device,
    *mut bindings::device_attribute,
    *const c_char,
    usize,
) -> isize;

/// Sets the handlers of a file in sysfs.
pub(crate) const fn set_handlers(
    attribute: &mut bindings::device_attribute,
    show: Option<Show>,
    store: Option<Store>,
) {
    #[cfg(not(LACKS_SHOW_CONST))]
    {
        attribute.__bindgen_anon_1.show = show;
        attribute.__bindgen_anon_2.store = store;
    }
    #[cfg(LACKS_SHOW_CONST)]
    {
        attribute.show = show;
        attribute.store = store;
    }
}

/// Sets the list of a group's attributes, which the core only reads.
pub(crate) fn set_attributes(
    group: &mut bindings::attribute_group,
    list: *const *const bindings::attribute,
) {
    #[cfg(not(LACKS_ATTRS_CONST))]
    {
        group.__bindgen_anon_2.attrs_const = list;
    }
    #[cfg(LACKS_ATTRS_CONST)]
    {
        group.attrs = list.cast_mut().cast();
    }
}

/// Gets or sets the time stamping of a lower driver that has only `ndo_eth_ioctl` for it, as mlx5 has
/// in Linux 6.12. The headers do not show which a driver has.
///
/// # Safety
///
/// The core must be calling `ndo_hwtstamp_get` or `ndo_hwtstamp_set` with `dev` and `config`, for
/// `command`. `lower` must be the table of that device's lower driver.
pub(crate) unsafe fn hwtstamp_by_ioctl(
    lower: &bindings::net_device_ops,
    dev: DevicePointer,
    config: *mut bindings::kernel_hwtstamp_config,
    command: u32,
) -> c_int {
    // SAFETY: The core lends `config`, which has the user's request if that was an ioctl. The lower
    // driver gets that request under the core's locks, and answers the user by itself.
    unsafe {
        let (Some(ioctl), false) = (lower.ndo_eth_ioctl, (*config).ifr.is_null()) else {
            return EOPNOTSUPP.to_errno();
        };
        (*config).copied_to_user = true;
        ioctl(dev, (*config).ifr, command as c_int)
    }
}
