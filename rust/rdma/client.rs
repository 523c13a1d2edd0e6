// SPDX-License-Identifier: GPL-2.0

//! Registration with the RDMA core, which then reports adapters as they are added and removed.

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

/// The local address that an incoming `rdma_cm` connection request is for.
///
/// These are the arguments of `get_net_dev_by_params` in
/// [`struct ib_client`](srctree/include/rdma/ib_verbs.h).
pub struct Callee {
    /// The number of the port that the request came to.
    pub port: u32,
    /// The P_Key of the request.
    pub pkey: u16,
    /// The local GID that the request names, if any.
    pub gid: Option<Gid>,
    /// The local IP address that the request names, if any.
    pub address: Option<IpAddr>,
}

/// Converts an IPv4 or IPv6 `struct sockaddr`.
///
/// # Safety
///
/// `address` must be null, or an address as long as its family says.
unsafe fn ip_address(address: *const bindings::sockaddr) -> Option<IpAddr> {
    // SAFETY: `address` is null, which `as_ref` catches, or is as long as its family says. Each arm
    // reads the structure of that family, without assuming alignment.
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

/// A user of RDMA adapters: the callbacks of [`struct ib_client`](srctree/include/rdma/ib_verbs.h).
pub trait Client: Send + Sync + 'static {
    /// The name under which the client is registered with the RDMA core.
    const NAME: &'static CStr;

    /// The client's state for one adapter. It is dropped when the adapter is removed, and the
    /// removal then waits until every [`Device`] of that adapter has been dropped.
    type Adapter: Send + Sync;

    /// Takes an adapter into use, or returns `EOPNOTSUPP`. Sleeps.
    fn add(&self, device: Device) -> Result<Self::Adapter>;

    /// Returns the net device that has the address `callee`, if it is one of this client's. It runs
    /// on the CM's workqueue, so it may sleep but must not wait for the CM.
    fn find_device(adapter: &Self::Adapter, callee: &Callee) -> Option<DeviceRef>;
}

/// Points to the module's one `RawClient`. The `add` callback has no context argument, so it finds
/// the client here.
static REGISTERED: Atomic<*mut c_void> = Atomic::new(ptr::null_mut());

struct RawClient<C> {
    raw: Opaque<bindings::ib_client>,
    client: C,
}

/// The client data of one adapter.
struct Added<C: Client> {
    /// Declared first so that it is dropped first: it holds loans that `_handles` waits for.
    adapter: C::Adapter,
    _handles: Lender<RawDevice>,
}

/// A registered client. Dropping it removes every adapter from it.
///
/// Wraps [`struct ib_client`](srctree/include/rdma/ib_verbs.h).
///
/// # Invariants
///
/// `REGISTERED` points to the box's contents.
pub struct Registration<C: Client>(Pin<KBox<RawClient<C>>>);

// SAFETY: `C` is `Send`, and the core lets any thread unregister an `ib_client`.
unsafe impl<C: Client> Send for Registration<C> {}
// SAFETY: `C` is `Sync`, and only the core touches the `ib_client`, under its own locks.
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
        // SAFETY: The `ib_client` has its name and callbacks, and is pinned until `drop`
        // unregisters it.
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
            // The core ignores an error from `add`, and the client has not yet seen the adapter, so
            // nobody else would log this failure.
            let no_memory = || pr_err!("{}: no memory to add an adapter\n", C::NAME);
            let memory = KBox::<Added<C>>::new_uninit(GFP_KERNEL).inspect_err(|_| no_memory())?;
            // INVARIANT: The `RawDevice` is dropped before this callback fails, or else in
            // `remove`.
            let handles = Lender::new(RawDevice(NonNull::new(device).ok_or(ENODEV)?))
                .inspect_err(|_| no_memory())?;
            let added = Added {
                adapter: registered.client.add(Device(Lender::lend(&handles)))?,
                _handles: handles,
            };
            let data = KBox::into_raw(KBox::write(memory, added));
            // SAFETY: The core is adding `device` to this client, so both are live and the client's
            // data slot exists.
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
        // SAFETY: The core passes the `Added<C>` that a successful `add` stored, and delays
        // `remove` until this returns. `gid` and `address` are each null or valid for the call.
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
        // SAFETY: `data` is the box that a successful `add` leaked, and the core calls `remove`
        // once for it.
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
