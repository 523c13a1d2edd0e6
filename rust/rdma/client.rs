// SPDX-License-Identifier: GPL-2.0

//! Being told of adapters as they come and go.

use crate::{
    device::{
        Device,
        RawDevice, //
    },
    Gid,
};
use core::{
    net::IpAddr,
    ptr::{
        self,
        NonNull, //
    },
};
use ffi_bindings as bindings;
use kernel::{
    error::{
        from_result,
        to_result, //
    },
    prelude::*,
    sync::atomic::{
        Acquire,
        Atomic,
        Full,
        Release, //
    },
    types::Opaque,
};
use net::DeviceRef;
use support::loan::Lender;

/// Whom a peer has asked `rdma_cm` to connect to.
pub struct Callee {
    /// The number of the port that the request came to.
    pub port: u32,
    /// Its partition.
    pub pkey: u16,
    /// The GID that it names.
    pub gid: Option<Gid>,
    /// The IP address that it names.
    pub address: Option<IpAddr>,
}

/// # Safety
///
/// `address` must be null, or an address as long as its family says.
unsafe fn ip_address(address: *const bindings::sockaddr) -> Option<IpAddr> {
    // SAFETY: The caller vouches for the address.
    unsafe {
        match u32::from(address.as_ref()?.sa_family) {
            bindings::AF_INET => {
                let address = address.cast::<bindings::sockaddr_in>().read_unaligned();
                Some(address.sin_addr.s_addr.to_ne_bytes().into())
            }
            bindings::AF_INET6 => {
                let address = address.cast::<bindings::sockaddr_in6>().read_unaligned();
                Some(address.sin6_addr.in6_u.u6_addr8.into())
            }
            _ => None,
        }
    }
}

/// A user of RDMA adapters.
pub trait Client: Send + Sync + 'static {
    /// The name that the core knows it by.
    const NAME: &'static CStr;

    /// What it keeps for one adapter. That is dropped when the adapter is
    /// removed, and removal then waits for any handle that is still about.
    type Adapter: Send + Sync;

    /// Takes an adapter into use, or returns `EOPNOTSUPP`. Sleeps.
    fn add(&self, device: Device) -> Result<Self::Adapter>;

    /// The net device that `callee` is on, if it is one of this client's. May
    /// sleep, but not for the connection manager, on whose workqueue it runs.
    fn find_device(adapter: &Self::Adapter, callee: &Callee) -> Option<DeviceRef>;
}

/// The one registered client of this module. `add` is given no context.
static REGISTERED: Atomic<*mut c_void> = Atomic::new(ptr::null_mut());

struct RawClient<C> {
    raw: Opaque<bindings::ib_client>,
    client: C,
}

struct Added<C: Client> {
    /// Dropped first, as it holds handles.
    adapter: C::Adapter,
    _handles: Lender<RawDevice>,
}

/// A registered client. Dropping it removes every adapter from it.
///
/// # Invariants
///
/// `REGISTERED` points to the box's contents.
pub struct Registration<C: Client>(Pin<KBox<RawClient<C>>>);

// SAFETY: The client is `Send` and `Sync`, and only the core touches the rest.
unsafe impl<C: Client> Send for Registration<C> {}
// SAFETY: As above.
unsafe impl<C: Client> Sync for Registration<C> {}

impl<C: Client> Registration<C> {
    /// Registers `client`, and adds the present adapters before returning.
    /// A module can have one client at a time.
    pub fn new(client: C) -> Result<Self> {
        let raw = Opaque::new(bindings::ib_client {
            name: C::NAME.as_char_ptr(),
            add: Some(Self::add),
            remove: Some(Self::remove),
            get_net_dev_by_params: Some(Self::get_net_dev_by_params),
            ..Default::default()
        });
        let registered = KBox::pin(RawClient { raw, client }, GFP_KERNEL)?;
        let address = ptr::from_ref::<RawClient<C>>(&registered).cast_mut().cast();
        REGISTERED
            .cmpxchg(ptr::null_mut(), address, Full)
            .map_err(|_| EBUSY)?;
        // SAFETY: The structure is complete, and stays in place until unregistered.
        to_result(unsafe { bindings::ib_register_client(registered.raw.get()) })
            .inspect_err(|_| REGISTERED.store(ptr::null_mut(), Release))?;
        Ok(Self(registered))
    }

    /// # Safety
    ///
    /// Only the core may call this, as `add` of the registered client.
    unsafe extern "C" fn add(device: *mut bindings::ib_device) -> c_int {
        // SAFETY: The core calls this only while `new`'s structure is registered,
        // and for that long `REGISTERED` points to it.
        let registered = unsafe { &*REGISTERED.load(Acquire).cast::<RawClient<C>>() };
        from_result(|| {
            // The core ignores our error, and the client never hears of the adapter.
            let no_memory = || pr_err!("{}: no memory to add an adapter\n", C::NAME);
            let memory = KBox::<Added<C>>::new_uninit(GFP_KERNEL).inspect_err(|_| no_memory())?;
            // INVARIANT: This is dropped before we fail here, or else in `remove`.
            let handles = Lender::new(RawDevice(NonNull::new(device).ok_or(ENODEV)?))
                .inspect_err(|_| no_memory())?;
            let added = Added {
                adapter: registered.client.add(Device(Lender::lend(&handles)))?,
                _handles: handles,
            };
            let data = KBox::into_raw(KBox::write(memory, added));
            // SAFETY: The core is adding this device to this client.
            unsafe { bindings::ib_set_client_data(device, registered.raw.get(), data.cast()) };
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// Only the core may call this, as `get_net_dev_by_params` of the registered client.
    unsafe extern "C" fn get_net_dev_by_params(
        _device: *mut bindings::ib_device,
        port: u32,
        pkey: u16,
        gid: *const bindings::ib_gid,
        address: *const bindings::sockaddr,
        data: *mut c_void,
    ) -> *mut bindings::net_device {
        // SAFETY: The core passes the data of a successful `add`, holds `remove`
        // back meanwhile, and lends a GID and an address, or null.
        let (added, gid, address) = unsafe {
            (
                &*data.cast::<Added<C>>(),
                gid.as_ref().map(|gid| gid.raw),
                ip_address(address),
            )
        };
        let callee = Callee {
            port,
            pkey,
            gid,
            address,
        };
        C::find_device(&added.adapter, &callee).map_or(ptr::null_mut(), DeviceRef::into_raw)
    }

    /// # Safety
    ///
    /// Only the core may call this, as `remove` of the registered client.
    unsafe extern "C" fn remove(_device: *mut bindings::ib_device, data: *mut c_void) {
        // SAFETY: The core calls this once for each successful `add`, with its data.
        drop(unsafe { KBox::from_raw(data.cast::<Added<C>>()) });
    }
}

impl<C: Client> Drop for Registration<C> {
    fn drop(&mut self) {
        // SAFETY: `new` registered the structure. No callback runs after this.
        unsafe { bindings::ib_unregister_client(self.0.raw.get()) };
        REGISTERED.store(ptr::null_mut(), Release);
    }
}
