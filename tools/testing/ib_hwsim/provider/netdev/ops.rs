// SPDX-License-Identifier: GPL-2.0

//! `struct rdma_netdev` and `struct net_device_ops`, in terms of [`RdmaNetdev`].
//!
//! Every function here has the same safety requirement. Its caller, the core or a client, calls it
//! as the entry of that name, with valid arguments, on a net device that `set_up` has accepted for
//! a `Registration::<T>`, and not during that device's destructor. After the destructor, the
//! adapter must still be registered.

#![expect(clippy::missing_safety_doc)]

use super::{
    ClientOps,
    Netdev,
    NetdevMisuse,
    Outgoing,
    RdmaNetdev,
    SendAh, //
};
use crate::provider::{
    bindings as c,
    device::{
        Object,
        Provider, //
    },
    ops::status,
    Verbs, //
};
use core::{
    marker::PhantomData,
    ptr::NonNull, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// The start of the net device's private area.
#[repr(C)]
struct Shared {
    public: c::rdma_netdev,
    /// Our own copy, since the client may write to `public`.
    adapter: *mut c::ib_device,
}

type Private<T> = Object<Shared, <T as Verbs>::Interface>;

/// The size of the private area. Large, so that a client that does not allocate it is caught.
const PRIVATE_SIZE: usize = 4096;

pub(in crate::provider) unsafe extern "C" fn get_params<T: Verbs>(
    adapter: *mut c::ib_device,
    port: u32,
    kind: c::rdma_netdev_t,
    params: *mut c::rdma_netdev_alloc_params,
) -> c_int {
    const TX_QUEUES: u32 = 4;

    const { assert!(size_of::<Private<T>>() <= PRIVATE_SIZE) };
    status(|| {
        // SAFETY: The core calls this only on a live adapter of `T`, which holds a `Provider<T>`.
        let identity = &unsafe { Object::<_, Provider<T>>::get(adapter) }?.identity;
        if kind != c::rdma_netdev_t_RDMA_NETDEV_IPOIB || !identity.is_infiniband(port) {
            return Err(EOPNOTSUPP);
        }
        // SAFETY: The caller passes room for the answer.
        unsafe {
            params.write(c::rdma_netdev_alloc_params {
                sizeof_priv: PRIVATE_SIZE,
                txqs: TX_QUEUES,
                rxqs: identity.model.channels.into(),
                param: core::ptr::null_mut(),
                initialize_rdma_netdev: Some(NetdevOps::<T>::set_up),
            })
        };
        Ok(())
    })
}

struct NetdevOps<T>(PhantomData<T>);

impl<T: Verbs> NetdevOps<T> {
    const OPS: &'static c::net_device_ops = &c::net_device_ops {
        ndo_init: Some(Self::init),
        ndo_uninit: Some(Self::uninit),
        ndo_open: Some(Self::open),
        ndo_stop: Some(Self::stop),
        // SAFETY: The other fields are optional functions and pointers.
        ..unsafe { core::mem::zeroed() }
    };

    unsafe fn shared(device: *mut c::net_device) -> *mut Shared {
        // SAFETY: The device is allocated.
        unsafe { &raw mut (*device).priv_ }.cast()
    }

    #[cold]
    unsafe fn note_late_call(device: *mut c::net_device) {
        // SAFETY: `set_up` stored the adapter in the device, and the adapter is still registered.
        let provider = unsafe { Object::<_, Provider<T>>::get((*Self::shared(device)).adapter) };
        if let Ok(provider) = provider {
            provider.verbs.netdev_misused(NetdevMisuse::AfterDestructor);
        }
    }

    unsafe fn interface<'a>(device: *mut c::net_device) -> Result<&'a T::Interface> {
        // SAFETY: `set_up` put a `Private<T>` in the device, and its destructor is not running.
        unsafe {
            Private::<T>::get(Self::shared(device)).inspect_err(|_| Self::note_late_call(device))
        }
    }

    /// Called through `rdma_init_netdev`, on a device that is not yet registered.
    unsafe extern "C" fn set_up(
        adapter: *mut c::ib_device,
        port: u32,
        raw: *mut c::net_device,
        _: *mut c_void,
    ) -> c_int {
        status(|| {
            // SAFETY: The adapter is the live one that gave out this function.
            let provider = unsafe { Object::<_, Provider<T>>::get(adapter) }?;
            let refuse = |misuse| {
                provider.verbs.netdev_misused(misuse);
                EINVAL
            };
            let pointer = NonNull::new(raw).ok_or(EINVAL)?;
            // SAFETY: The device is allocated.
            if (unsafe { (*raw).priv_len } as usize) < PRIVATE_SIZE {
                return Err(refuse(NetdevMisuse::SmallPrivateArea));
            }
            // SAFETY: The private area is large enough, and the client calls the destructor.
            let device = unsafe { Netdev::new(pointer) };
            let client = ClientOps::of(device).ok_or_else(|| refuse(NetdevMisuse::NoOpsToWrap))?;
            let interface = provider
                .verbs
                .set_up_netdev(device, port.try_into()?, client)?;
            // SAFETY: Nobody else uses the device yet, and its private area is ours to fill.
            unsafe {
                let shared = Self::shared(raw);
                (*shared).adapter = adapter;
                Self::install(raw, adapter, port);
                Private::<T>::set(shared, interface);
            }
            Ok(())
        })
    }

    /// Writes the fields that hfi1 does, and no others. For `set_up`.
    unsafe fn install(raw: *mut c::net_device, adapter: *mut c::ib_device, port: u32) {
        // SAFETY: Nobody else uses the device yet.
        unsafe {
            let public = &mut (*Self::shared(raw)).public;
            public.hca = adapter;
            public.send = Some(Self::send);
            public.set_id = Some(Self::set_id);
            public.attach_mcast = Some(Self::attach_mcast);
            public.detach_mcast = Some(Self::detach_mcast);
            public.tx_timeout = Some(Self::tx_timeout);
            public.port_num = port;
            public.mtu = (*raw).mtu as c_int;
            (*raw).netdev_ops = Self::OPS;
            (*raw).priv_destructor = Some(Self::destructor);
            (*raw).needs_free_netdev = true;
            c::netdev_use_tstats(raw);
        }
    }

    unsafe extern "C" fn destructor(device: *mut c::net_device) {
        // SAFETY: `set_up` put a `Private<T>` in the device, and no other op runs during this one.
        match unsafe { Private::<T>::take(Self::shared(device)) } {
            Ok(interface) => interface.destroy(),
            // SAFETY: The caller passes a device that `set_up` has accepted.
            Err(_) => unsafe { Self::note_late_call(device) },
        }
    }

    unsafe extern "C" fn init(device: *mut c::net_device) -> c_int {
        // SAFETY: The caller passes a device that `set_up` has accepted.
        status(|| unsafe { Self::interface(device) }?.init())
    }

    unsafe extern "C" fn uninit(device: *mut c::net_device) {
        // SAFETY: The caller passes a device that `set_up` has accepted.
        if let Ok(interface) = unsafe { Self::interface(device) } {
            interface.uninit();
        }
    }

    unsafe extern "C" fn open(device: *mut c::net_device) -> c_int {
        // SAFETY: The caller passes a device that `set_up` has accepted.
        status(|| unsafe { Self::interface(device) }?.open())
    }

    unsafe extern "C" fn stop(device: *mut c::net_device) -> c_int {
        // SAFETY: The caller passes a device that `set_up` has accepted.
        status(|| unsafe { Self::interface(device) }?.stop())
    }

    unsafe extern "C" fn set_id(device: *mut c::net_device, index: c_int) {
        // SAFETY: The caller passes a device that `set_up` has accepted.
        if let Ok(interface) = unsafe { Self::interface(device) } {
            interface.set_pkey_index(index as u16);
        }
    }

    unsafe extern "C" fn attach_mcast(
        device: *mut c::net_device,
        _: *mut c::ib_device,
        gid: *mut c::ib_gid,
        lid: u16,
        set_qkey: c_int,
        qkey: u32,
    ) -> c_int {
        let qkey = (set_qkey != 0).then_some(qkey);
        // SAFETY: `set_up` has accepted the device, and `gid` points to a GID's plain bytes.
        status(|| unsafe { Self::interface(device)?.attach((*gid).raw, lid, qkey) })
    }

    unsafe extern "C" fn detach_mcast(
        device: *mut c::net_device,
        _: *mut c::ib_device,
        gid: *mut c::ib_gid,
        lid: u16,
    ) -> c_int {
        // SAFETY: `set_up` has accepted the device, and `gid` points to a GID's plain bytes.
        status(|| unsafe { Self::interface(device)?.detach((*gid).raw, lid) })
    }

    unsafe extern "C" fn send(
        device: *mut c::net_device,
        skb: *mut c::sk_buff,
        ah: *mut c::ib_ah,
        qpn: u32,
    ) -> c_int {
        // SAFETY: The caller of `send` gives up its reference to a valid packet.
        let skb = NonNull::new(skb).map(|skb| unsafe { Outgoing::new(skb) });
        // SAFETY: The caller passes a device that `set_up` has accepted.
        if let (Some(skb), Ok(interface)) = (skb, unsafe { Self::interface(device) }) {
            // SAFETY: The caller keeps a handle that is not null valid during the call. A handle of
            // our adapter holds an `Arc<T::Ah>`.
            let handle = unsafe {
                if ah.is_null() || (*ah).device != (*Self::shared(device)).adapter {
                    SendAh::Foreign
                } else {
                    let address = Object::<_, Arc<T::Ah>>::get(ah);
                    address.map_or(SendAh::Destroyed, |live| SendAh::Live((**live).as_ref()))
                }
            };
            interface.send(skb, handle, qpn);
        }
        0
    }

    unsafe extern "C" fn tx_timeout(device: *mut c::net_device, queue: c_uint) {
        // SAFETY: The caller passes a device that `set_up` has accepted.
        if let Ok(interface) = unsafe { Self::interface(device) } {
            interface.tx_timeout(queue);
        }
    }
}
