// SPDX-License-Identifier: GPL-2.0

//! A client of `rdma_netdev` that calls the provider in whatever order it is told.
//!
//! Its device is registered, so that it has statistics, but the stack never reaches the
//! provider through it.

use super::{
    c,
    Client,
    GROUP,
    GROUP_LID,
    PORT,
    QKEY, //
};
use core::ptr;
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    types::ScopeGuard, //
};

const ADDRESS_LEN: u8 = 20;
const MTU: c_int = 2044;
const PACKET_LEN: u32 = 64;

/// A call into the provider.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NetCall {
    Init,
    Uninit,
    Open,
    Stop,
    Destructor,
    SetId,
    Attach,
    Detach,
    Send,
    Timeout,
}

/// How a set-up or a call differs from the usual.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NetFlaw {
    Small,
    NoOps,
    Lock,
    NoQkey,
    Mtu,
    More,
}

extern "C" fn succeed(_: *mut c::net_device) -> c_int {
    0
}

extern "C" fn do_nothing(_: *mut c::net_device) {}

/// # Safety
///
/// The caller must give up the packet.
unsafe extern "C" fn discard(skb: *mut c::sk_buff, _: *mut c::net_device) -> c::netdev_tx_t {
    // SAFETY: The caller gives up its reference to the packet.
    unsafe { c::dev_kfree_skb_any(skb) };
    0
}

const OPS: &c::net_device_ops = &c::net_device_ops {
    ndo_init: Some(succeed),
    ndo_uninit: Some(do_nothing),
    ndo_open: Some(succeed),
    ndo_stop: Some(succeed),
    ndo_start_xmit: Some(discard),
    // SAFETY: The other fields are optional functions and pointers.
    ..unsafe { core::mem::zeroed() }
};

/// # Safety
///
/// `device` must be allocated.
unsafe fn shared(device: *mut c::net_device) -> *mut c::rdma_netdev {
    // SAFETY: The caller guarantees that the device is allocated; only an address is computed.
    unsafe { &raw mut (*device).priv_ }.cast()
}

fn rtnl() -> ScopeGuard<(), impl FnOnce(())> {
    // SAFETY: This function has no preconditions.
    unsafe { c::rtnl_lock() };
    // SAFETY: The lock has just been taken.
    ScopeGuard::new(|| unsafe { c::rtnl_unlock() })
}

/// # Invariants
///
/// It owns `device`, whose private area begins with a `struct rdma_netdev`. Once `new` has
/// returned, `provider` and `destructor` are what an adapter of ours, still registered, put there.
pub(crate) struct TestNetdev {
    device: *mut c::net_device,
    provider: *const c::net_device_ops,
    destructor: Option<unsafe extern "C" fn(*mut c::net_device)>,
    registered: bool,
    destroyed: bool,
}

impl TestNetdev {
    /// Sets up and registers a net device whose address holds the QPN of the client's QP.
    ///
    /// # Safety
    ///
    /// The client's adapter must stay registered until the result is dropped.
    pub(in crate::provider) unsafe fn new(client: &Client, flaw: Option<NetFlaw>) -> Result<Self> {
        const IPOIB: c::rdma_netdev_t = c::rdma_netdev_t_RDMA_NETDEV_IPOIB;

        let name = c"hwsim%d".as_char_ptr();
        // SAFETY: The QP is live.
        let (adapter, qpn) = unsafe { ((*client.qp).device, (*client.qp).qp_num.to_be_bytes()) };
        // SAFETY: The adapter is registered, and the name is a string.
        let device = from_err_ptr(unsafe {
            if flaw == Some(NetFlaw::Small) {
                let size = size_of::<c::rdma_netdev>() as c_int;
                c::alloc_netdev_mqs(size, name, 0, Some(do_nothing), 1, 1)
            } else {
                c::rdma_alloc_netdev(adapter, PORT, IPOIB, name, 0, Some(do_nothing))
            }
        })?;
        if device.is_null() {
            return Err(ENOMEM);
        }
        let mut this = Self {
            device,
            provider: ptr::null(),
            destructor: None,
            registered: false,
            destroyed: false,
        };
        // SAFETY: The device is ours alone until it is registered, which needs the RTNL.
        unsafe {
            (*device).type_ = c::ARPHRD_NONE as u16;
            (*device).addr_len = ADDRESS_LEN;
            (*device).broadcast[8..10].fill(0xff);
            c::dev_addr_mod(device, 0, qpn.as_ptr().cast(), qpn.len());
            if flaw != Some(NetFlaw::NoOps) {
                (*device).netdev_ops = OPS;
            }
            (*device).tx_queue_len = 16;
            let setup: Option<unsafe extern "C" fn(_)> = Some(do_nothing);
            to_result(c::rdma_init_netdev(
                adapter, PORT, IPOIB, name, 0, setup, device,
            ))?;

            this.provider = ptr::replace(&raw mut (*device).netdev_ops, OPS);
            this.destructor = (*device).priv_destructor.take();
            (*device).needs_free_netdev = false;
            let _rtnl = rtnl();
            to_result(c::register_netdevice(device))?;
        }
        this.registered = true;
        Ok(this)
    }

    /// Calls one op of the provider. A send uses the address handle and the QPN of `client`.
    pub(crate) fn call(
        &mut self,
        call: NetCall,
        flaw: Option<NetFlaw>,
        client: Option<&Client>,
    ) -> Result {
        let (device, _rtnl) = (self.device, rtnl());
        let mut group = c::ib_gid { raw: GROUP };
        self.destroyed |= call == NetCall::Destructor;
        // SAFETY: By the invariant, the device is ours and its ops are those of a registered
        // adapter of ours, which accepts any order of calls and either state of the instance lock.
        to_result(unsafe {
            let (ops, public) = (&*self.provider, &*shared(device));
            let takes_lock =
                matches!(call, NetCall::Open | NetCall::Stop) && flaw == Some(NetFlaw::Lock);
            let _lock = takes_lock.then(|| {
                c::netdev_lock(device);
                ScopeGuard::new(move || c::netdev_unlock(device))
            });
            let set_qkey = (flaw != Some(NetFlaw::NoQkey)).into();
            match call {
                NetCall::Init => ops.ndo_init.map(|op| op(device)),
                NetCall::Open => ops.ndo_open.map(|op| op(device)),
                NetCall::Stop => ops.ndo_stop.map(|op| op(device)),
                NetCall::Uninit => ops.ndo_uninit.map(|op| op(device)).and(Some(0)),
                NetCall::Destructor => self.destructor.map(|op| op(device)).and(Some(0)),
                NetCall::SetId => public.set_id.map(|op| op(device, 0)).and(Some(0)),
                NetCall::Attach => (public.attach_mcast)
                    .map(|op| op(device, public.hca, &mut group, GROUP_LID, set_qkey, QKEY)),
                NetCall::Detach => {
                    (public.detach_mcast).map(|op| op(device, public.hca, &mut group, GROUP_LID))
                }
                NetCall::Timeout => public.tx_timeout.map(|op| op(device, 0)).and(Some(0)),
                NetCall::Send => return self.send(flaw, client.ok_or(ENOENT)?),
            }
            .ok_or(EOPNOTSUPP)?
        })
    }

    fn send(&self, flaw: Option<NetFlaw>, client: &Client) -> Result {
        let (device, locked) = (self.device, flaw != Some(NetFlaw::Lock));
        // SAFETY: By their invariants, `self` owns the device, and the client's QP is live. The
        // packet has room for its bytes, and `send` takes it over. A device has at least one queue.
        unsafe {
            let public = shared(device);
            let send = (*public).send.ok_or(EOPNOTSUPP)?;
            (*public).mtu = if flaw == Some(NetFlaw::Mtu) { 0 } else { MTU };
            let skb = c::netdev_alloc_skb(device, PACKET_LEN);
            if skb.is_null() {
                return Err(ENOMEM);
            }
            let bytes = c::skb_put(skb, PACKET_LEN).cast::<u8>();
            bytes.write_bytes(0, PACKET_LEN as usize);
            if locked {
                c::netif_tx_lock_bh((*device)._tx, flaw == Some(NetFlaw::More));
            }
            send(device, skb, client.ah.get(), (*client.qp).qp_num);
            if locked {
                c::netif_tx_unlock_bh((*device)._tx);
            }
        }
        Ok(())
    }
}

impl Drop for TestNetdev {
    fn drop(&mut self) {
        let rtnl = rtnl();
        // SAFETY: By the invariant, the device is ours and the destructor is its provider's. The
        // destructor closes the device if nobody has.
        unsafe {
            if let Some(destructor) = self.destructor.filter(|_| !self.destroyed) {
                destructor(self.device);
            }
            if self.registered {
                c::unregister_netdevice_queue(self.device, ptr::null_mut());
            }
        }
        // Unlocking the RTNL completes the unregistration.
        drop(rtnl);
        // SAFETY: The device is ours and is not registered, so nothing else refers to it.
        unsafe { c::free_netdev(self.device) };
    }
}
