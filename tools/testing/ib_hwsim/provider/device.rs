// SPDX-License-Identifier: GPL-2.0

//! An adapter's registration with `ib_core`.

use super::{
    alias,
    bindings as c,
    client::TestNetdev,
    netdev,
    ops::Ops,
    parent::Parent,
    Client,
    DmaMode,
    Identity,
    LinkLayer,
    NetCall,
    NetFlaw,
    Personality,
    PortNotifier,
    Service,
    Verbs, //
};
use core::{
    mem::MaybeUninit,
    ptr::{
        self,
        NonNull, //
    }, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc, //
};

/// Not zero, so that a client that forgets the key is caught.
pub(super) const LOCAL_DMA_LKEY: u32 = 0x0001_0700;

/// An object of the core, `C`, with room for the adapter's own `T`. The core allocates it zeroed.
///
/// # Invariants
///
/// `value` is initialised if `live`.
#[repr(C)]
pub(super) struct Object<C, T> {
    core: C,
    live: bool,
    value: MaybeUninit<T>,
}

impl<C, T> Object<C, T> {
    /// # Safety
    ///
    /// `core` must be the start of a `Self` that nobody else is using.
    pub(super) unsafe fn set(core: *mut C, value: T) {
        let this = core.cast::<Self>();
        // SAFETY: The caller guarantees that `core` starts a `Self` that nobody else is using.
        unsafe {
            (*this).value.write(value);
            (*this).live = true;
        }
    }

    /// # Safety
    ///
    /// `core` must be the start of a `Self` that is neither set, taken nor freed during `'a`.
    pub(super) unsafe fn get<'a>(core: *mut C) -> Result<&'a T> {
        let this = core.cast::<Self>();
        // SAFETY: The caller guarantees that `core` starts a `Self` that stays unchanged during
        // `'a`. By the invariant, `value` is initialised if `live`.
        unsafe { (*this).live.then(|| (*this).value.assume_init_ref()) }.ok_or(EINVAL)
    }

    /// # Safety
    ///
    /// `core` must be the start of a `Self` that nobody else is using.
    pub(super) unsafe fn take(core: *mut C) -> Result<T> {
        let this = core.cast::<Self>();
        // SAFETY: The caller has sole use of the `Self` at `core`, whose `value` is initialised if
        // `live`. Clearing `live` keeps the value from being read twice.
        unsafe { core::mem::take(&mut (*this).live).then(|| (*this).value.assume_init_read()) }
            .ok_or(EINVAL)
    }
}

/// What an `ib_device` of ours holds.
pub(super) struct Provider<T> {
    pub(super) identity: Identity,
    pub(super) verbs: T,
}

/// An adapter's registration with `ib_core`. Dropping it is hot removal, and sleeps until every
/// client has been removed.
///
/// # Invariants
///
/// `device` is an allocated `Object<ib_device, Provider<T>>`, known to the core if `registered`.
pub(crate) struct Registration<T: Verbs> {
    device: NonNull<c::ib_device>,
    registered: bool,
    client: Option<Client>,
    netdev: Option<TestNetdev>,
    events: Arc<PortNotifier>,
    _parent: Parent,
    _verbs: core::marker::PhantomData<T>,
}

// SAFETY: A device, and a client's objects, may be used from any thread. `T` is `Send`.
unsafe impl<T: Verbs> Send for Registration<T> {}

impl<T: Verbs> Registration<T> {
    /// Registers an adapter. Its verbs are called, by the core and by clients, before this returns.
    pub(crate) fn new(
        module: &'static ThisModule,
        name: &CStr,
        identity: Identity,
        events: Arc<PortNotifier>,
        verbs: T,
    ) -> Result<Self> {
        let parent = Parent::new(identity.index, identity.model.vfs)?;
        let dma_device = match identity.model.dma {
            DmaMode::Virtual => ptr::null_mut(),
            // SAFETY: The parent is valid.
            DmaMode::Real => unsafe { c::platform_dev(parent.platform) },
        };
        let size = size_of::<Object<c::ib_device, Provider<T>>>();
        // SAFETY: `size` covers an `ib_device`, and the parent is dropped after the device.
        let device = unsafe { c::ib_alloc_device(size, parent.platform) };
        // INVARIANT: The device has just been allocated at that size.
        let mut this = Self {
            device: NonNull::new(device).ok_or(ENOMEM)?,
            registered: false,
            client: None,
            netdev: None,
            events,
            _parent: parent,
            _verbs: core::marker::PhantomData,
        };

        // SAFETY: The device is valid and still ours alone. `Ops<T>` expects just this object.
        unsafe {
            Object::set(device, Provider { identity, verbs });
            c::ib_set_device_ops(device, Ops::<T>::TABLE);
            if identity.model.vfs > 0 {
                c::ib_set_device_ops(device, Ops::<T>::VF_TABLE);
            }
            (*device).ops.owner = module.as_ptr().cast();
            if identity.model.max_cq_period == 0 {
                (*device).ops.modify_cq = None;
            }
            if !identity.model.has_srqs {
                (*device).ops.create_srq = None;
            }
            if identity.model.personality == Personality::Hfi1 {
                (*device).ops.rdma_netdev_get_params = Some(netdev::get_params::<T>);
            }
            (*device).node_type = c::RDMA_NODE_IB_CA as u8;
            (*device).node_guid = identity.node_guid.to_be();
            (*device).phys_port_cnt = identity.port_count().into();
            (*device).num_comp_vectors = super::COMP_VECTORS as c_int;
            (*device).local_dma_lkey = LOCAL_DMA_LKEY;
            for (to, from) in (*device).node_desc.iter_mut().zip(name.to_bytes()) {
                *to = *from;
            }
        }
        // SAFETY: The device is filled in, and `dma_device` is null or outlives it.
        to_result(unsafe { c::ib_register_device(device, name.as_char_ptr(), dma_device) })?;
        this.registered = true;
        // SAFETY: `drop` closes the notifier before it unregisters the device.
        unsafe { this.events.open(this.device) };
        Ok(this)
    }

    /// Asks the SA to set GUID `index` of the port that has `lid`, or with a `guid` of 0 to drop
    /// it.
    pub(crate) fn request_alias(&self, port: u8, lid: u16, index: usize, guid: u64) -> Result {
        let device = self.device.as_ptr();
        // SAFETY: By the invariant, `device` starts such an object, whose value stays until `drop`.
        let provider = unsafe { Object::<_, Provider<T>>::get(device) }?;
        if provider.identity.link(port) != Some(LinkLayer::InfiniBand) {
            return Err(EINVAL);
        }
        // SAFETY: The device is registered, and has that port.
        unsafe { alias::request(device, port, lid, index, guid) }
    }

    /// Gives the adapter a test client on port 1, which sends to `lid`.
    pub(crate) fn open_client(&mut self, service: Service, cq_depth: u32, lid: u16) -> Result {
        if self.client.is_some() {
            return Err(EEXIST);
        }
        // SAFETY: The device is ours and registered. The client cannot be moved out of `self`, and
        // `drop` closes it first.
        self.client = Some(unsafe { Client::open(self.device.as_ptr(), service, cq_depth, lid) }?);
        Ok(())
    }

    pub(crate) fn client(&self) -> Result<&Client> {
        self.client.as_ref().ok_or(ENOENT)
    }

    pub(crate) fn close_client(&mut self) {
        self.client = None;
    }

    /// Gives the test client a net device.
    pub(crate) fn set_up_netdev(&mut self, flaw: Option<NetFlaw>) -> Result {
        let client = self.client.as_ref().ok_or(ENOENT)?;
        if self.netdev.is_some() {
            return Err(EEXIST);
        }
        // SAFETY: The net device cannot be moved out of `self`, and `drop` frees it first.
        self.netdev = Some(unsafe { TestNetdev::new(client, flaw) }?);
        Ok(())
    }

    pub(crate) fn call_netdev(&mut self, call: NetCall, flaw: Option<NetFlaw>) -> Result {
        let netdev = self.netdev.as_mut().ok_or(ENOENT)?;
        netdev.call(call, flaw, self.client.as_ref())
    }

    pub(crate) fn free_netdev(&mut self) {
        self.netdev = None;
    }
}

impl<T: Verbs> Drop for Registration<T> {
    fn drop(&mut self) {
        let device = self.device.as_ptr();
        self.free_netdev();
        self.close_client();
        // 1. No event is dispatched after this.
        self.events.close();
        if self.registered {
            // 2. No verb is called after this.
            // SAFETY: By the invariant, the device is known to the core, since `registered` is set.
            unsafe { c::ib_unregister_device(device) };
        }
        // SAFETY: The device is allocated, and nobody uses it any more.
        unsafe {
            drop(Object::<_, Provider<T>>::take(device));
            c::ib_dealloc_device(device);
        }
    }
}
