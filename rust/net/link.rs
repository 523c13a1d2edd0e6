// SPDX-License-Identifier: GPL-2.0

//! A link kind: devices that `ip link add` stacks on others of their driver.
//!
//! C header: [`include/net/rtnetlink.h`](srctree/include/net/rtnetlink.h)

use crate::{
    backport,
    device::is_registered,
    ethtool::Ethtool,
    extack::{
        answer,
        Refusal, //
    },
    extension::Extension,
    registration::Private,
    AllocSize,
    Operations,
    Rtnl,
    Unregistered, //
};
use core::{
    marker::PhantomData,
    mem,
    ptr::{
        self,
        NonNull, //
    },
};
use ffi_bindings as bindings;
use kernel::{
    error::{
        from_result,
        to_result,
        VTABLE_DEFAULT_ERROR, //
    },
    prelude::*,
    types::Opaque,
};
use support::loan::Lender;

/// The most attributes that a kind can have.
const MOST_ATTRIBUTES: usize = 7;

/// A kind's attributes, all of 16 bits, indexed by their netlink number.
pub type Attributes = [Option<u16>; MOST_ATTRIBUTES + 1];

/// A driver's `struct rtnl_link_ops`.
#[vtable]
pub trait Kind: Operations + Ethtool {
    /// The word after `type` in `ip link add`.
    const NAME: &'static CStr;

    /// The highest attribute number.
    const LAST_ATTRIBUTE: usize;

    /// `newlink`: registers `device` on top of `self`.
    fn new_link(
        &self,
        rtnl: &Rtnl,
        device: Unregistered<'_, Self>,
        attributes: &Attributes,
    ) -> Result<(), Refusal>;

    /// `changelink`: applies `attributes` to the device. Optional.
    fn change_link(&self, _rtnl: &Rtnl, _attributes: &Attributes) -> Result<(), Refusal> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// `fill_info`: returns the device's attributes. Must not sleep.
    fn attributes(&self) -> Attributes;
}

/// The `rtnl_link_ops` of a kind. Each device of the kind has a loan of it.
pub(crate) struct Table(pub(crate) Opaque<bindings::rtnl_link_ops>);

// SAFETY: Only the core touches the table, under its own locks.
unsafe impl Send for Table {}
// SAFETY: Rust only takes the table's address through a `&Table`, and the core locks its own
// accesses.
unsafe impl Sync for Table {}

/// A registered `struct rtnl_link_ops`.
///
/// `ip link del` deletes a stacked device, and leaves any other alone. Dropping this deletes all
/// stacked devices of the kind, then waits for the driver to have unregistered the others.
pub struct KindRegistration<T: Kind> {
    pub(crate) table: Lender<Table>,
    _driver: PhantomData<fn() -> T>,
}

impl<T: Kind> KindRegistration<T> {
    const POLICY: &'static [bindings::nla_policy] = &[bindings::nla_policy {
        type_: bindings::NLA_U16 as u8,
        // SAFETY: Zero means no further validation.
        ..unsafe { mem::zeroed() }
    }; MOST_ATTRIBUTES + 1];

    /// Registers the kind. Fails with `EEXIST` if another driver has its name.
    pub fn new() -> Result<Self> {
        const { assert!(T::LAST_ATTRIBUTE <= MOST_ATTRIBUTES) };
        let mut ops = bindings::rtnl_link_ops {
            kind: T::NAME.as_char_ptr(),
            priv_size: Private::<T>::SLOT_SIZE,
            alloc: Some(Self::alloc),
            netns_refund: true,
            maxtype: T::LAST_ATTRIBUTE as c_uint,
            policy: Self::POLICY.as_ptr(),
            changelink: entry!(T::HAS_CHANGE_LINK, Self::changelink),
            dellink: Some(Self::dellink),
            get_size: Some(Self::get_size),
            fill_info: Some(Self::fill_info),
            get_link_net: Some(Self::get_link_net),
            ..Default::default()
        };
        backport::set_newlink::<T>(&mut ops);
        let table = Lender::new(Table(Opaque::new(ops)))?;
        // SAFETY: The table is complete, and stays in place until unregistered.
        to_result(unsafe { bindings::rtnl_link_register(table.0.get()) })?;
        Ok(Self {
            table,
            _driver: PhantomData,
        })
    }

    /// A device gets as many queues as its link has, whatever was asked for.
    ///
    /// # Safety
    ///
    /// Only the core may call this, as `alloc` of this kind.
    unsafe extern "C" fn alloc(
        _request: *mut *mut bindings::nlattr,
        name: *const c_char,
        name_assign_type: c_uchar,
        _tx_queues: c_uint,
        _rx_queues: c_uint,
    ) -> *mut bindings::net_device {
        let size = AllocSize::plain(T::max_queues()).for_any_link();
        // SAFETY: The core has checked the name.
        unsafe { Unregistered::<T>::allocate(name, name_assign_type, size) }
            .map_or(ENOMEM.to_ptr(), NonNull::as_ptr)
    }

    /// # Safety
    ///
    /// Only the core may call this, as `newlink` of this kind.
    pub(crate) unsafe extern "C" fn newlink(
        dev: *mut bindings::net_device,
        params: *mut backport::LinkRequest,
        extack: *mut bindings::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: The core holds RTNL, and lends the validated request.
        let (rtnl, params) = unsafe { (Rtnl::assume_held(), &*params) };
        let create = || {
            // SAFETY: The device is new, and the request validated.
            let link = unsafe { Self::find_link(dev, params, &rtnl) }?;
            // SAFETY: The core validated the attributes against our policy.
            let attributes = unsafe { Self::read_attributes(params.data) };
            let size = link.holdings.extension().map(Extension::alloc_size);
            // SAFETY: The device is new.
            unsafe { size.unwrap_or(AllocSize::plain(T::max_queues())).fit(dev) }?;
            let leash = Lender::new(())?;
            // SAFETY: The device comes from `alloc`. The core frees it only if we fail,
            // and dropping the leash waits until the result is registered or dropped.
            let mut device = unsafe { Unregistered::from_raw(NonNull::new_unchecked(dev)) }?;
            device.leash = Some(Lender::lend(&leash));
            device.hold_kind(link.kind());
            link.driver.new_link(&rtnl, device, &attributes)
        };
        let outcome = create();
        // What the core does next must fit the device, whatever the driver says.
        // SAFETY: The core has not freed the device.
        let outcome = match unsafe { is_registered(dev, &rtnl) } {
            true => Ok(()),
            false => outcome.and(Err(ENODEV.into())),
        };
        // SAFETY: The core passes a valid extack, or none.
        unsafe { answer(outcome, extack) }
    }

    /// # Safety
    ///
    /// `dev` and `params` must be the arguments of `newlink`.
    unsafe fn find_link<'a>(
        dev: *mut bindings::net_device,
        params: &backport::LinkRequest,
        _rtnl: &'a Rtnl,
    ) -> Result<&'a Private<T>, Refusal> {
        // SAFETY: The table has an entry for each `IFLA_*`, and `IFLA_LINK` has 32 bits.
        let index = unsafe { payload::<c_int>(*params.tb.add(bindings::IFLA_LINK as usize)) };
        let index = index.ok_or(Refusal(EINVAL, Some(c"A parent link is required")))?;
        let net = NonNull::new(params.link_net).map_or(params.src_net, NonNull::as_ptr);
        // SAFETY: The request holds the namespace, and RTNL is held.
        let link = unsafe { bindings::__dev_get_by_index(net, index) };
        if link.is_null() {
            return Err(Refusal(ENODEV, Some(c"The parent link does not exist")));
        }
        // SAFETY: Both devices are valid. One of this kind has a `T`, and stays
        // registered for as long as `rtnl` is borrowed, unless its driver says otherwise;
        // even then its state lives until RTNL is released.
        unsafe {
            if (*link).rtnl_link_ops != (*dev).rtnl_link_ops {
                return Err(Refusal(
                    ENODEV,
                    Some(c"The parent link belongs to another driver"),
                ));
            }
            Ok(Private::of(link))
        }
    }

    /// # Safety
    ///
    /// `data` must be null, or a table that was validated against our policy.
    unsafe fn read_attributes(data: *mut *mut bindings::nlattr) -> Attributes {
        core::array::from_fn(|number| {
            let known = !data.is_null() && (1..=T::LAST_ATTRIBUTE).contains(&number);
            // SAFETY: The table has an entry for each known number, of 16 bits.
            known.then(|| unsafe { payload(*data.add(number)) })?
        })
    }

    /// # Safety
    ///
    /// Only the core may call this, as `changelink` of this kind.
    unsafe extern "C" fn changelink(
        dev: *mut bindings::net_device,
        _request: *mut *mut bindings::nlattr,
        data: *mut *mut bindings::nlattr,
        extack: *mut bindings::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: The core holds RTNL, and passes a registered device of this
        // kind, validated attributes, and a valid extack or none.
        unsafe {
            let attributes = Self::read_attributes(data);
            let outcome = Private::<T>::driver(dev).change_link(&Rtnl::assume_held(), &attributes);
            answer(outcome, extack)
        }
    }

    /// # Safety
    ///
    /// Only the core may call this, as `dellink` of this kind.
    unsafe extern "C" fn dellink(dev: *mut bindings::net_device, list: *mut bindings::list_head) {
        // SAFETY: The core holds RTNL, and passes a registered device of this kind.
        unsafe {
            if !ptr::eq(Private::<T>::link(dev), dev) {
                bindings::unregister_netdevice_queue(dev, list);
            }
        }
    }

    extern "C" fn get_size(_dev: *const bindings::net_device) -> usize {
        // A header of four bytes, and the value padded to four.
        T::LAST_ATTRIBUTE * 8
    }

    /// # Safety
    ///
    /// Only the core may call this, as `fill_info` of this kind.
    unsafe extern "C" fn fill_info(
        skb: *mut bindings::sk_buff,
        dev: *const bindings::net_device,
    ) -> c_int {
        // SAFETY: The core passes a device of this kind whose destructor has not run.
        let attributes = unsafe { Private::<T>::driver(dev) }.attributes();
        from_result(|| {
            for (number, value) in (0..=T::LAST_ATTRIBUTE as c_int).zip(&attributes).skip(1) {
                if let Some(value) = value {
                    // SAFETY: The message is ours to fill, and `value` has two bytes.
                    to_result(unsafe {
                        bindings::nla_put(skb, number, 2, ptr::from_ref(value).cast())
                    })?;
                }
            }
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// Only the core may call this, as `get_link_net` of this kind.
    unsafe extern "C" fn get_link_net(dev: *const bindings::net_device) -> *mut bindings::net {
        // SAFETY: The core passes a device of this kind whose destructor has not run, and a device
        // holds a reference to its link.
        unsafe { bindings::dev_net(Private::<T>::link(dev)) }
    }
}

impl<T: Kind> Drop for KindRegistration<T> {
    fn drop(&mut self) {
        // SAFETY: `new` registered the table.
        unsafe { bindings::rtnl_link_unregister(self.table.0.get()) };
    }
}

/// # Safety
///
/// `attribute` must be null, or an attribute whose payload holds a `V`.
unsafe fn payload<V>(attribute: *const bindings::nlattr) -> Option<V> {
    // SAFETY: The payload follows the header.
    (!attribute.is_null()).then(|| unsafe { attribute.add(1).cast::<V>().read_unaligned() })
}
