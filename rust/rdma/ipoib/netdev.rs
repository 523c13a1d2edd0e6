// SPDX-License-Identifier: GPL-2.0

//! A provider's own data path for IPoIB: [`struct rdma_netdev`](srctree/include/rdma/ib_verbs.h).
//!
//! The provider, which is the adapter's driver, owns the net device's queues and passes received
//! packets to the stack. Its client, the IPoIB driver, resolves paths and joins multicast groups.

mod send;

pub use send::{
    Peer,
    Routes,
    Unsent, //
};

use crate::{
    ipoib::trace,
    qp::Attacher,
    Port, //
};
use ffi_bindings as bindings;
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{
            atomic_store,
            Relaxed, //
        },
        Arc,
    },
    time::{
        Instant,
        Monotonic, //
    },
};
use net::{
    lower::{
        Lower,
        LowerConfig,
        UpperDriver, //
    },
    AllocSize,
    Rtnl,
    Unregistered, //
};
use send::Queues;

const IPOIB: bindings::rdma_netdev_t = bindings::rdma_netdev_t_RDMA_NETDEV_IPOIB;

/// The bytes of an IPoIB link address that hold the QP number (RFC 4391, section 9.1.1).
const QPN: core::ops::Range<usize> = 1..4;

impl Port {
    /// The private area and the queue counts that a net device must be allocated with to use the
    /// provider's data path, or `None` if the port has no such data path.
    pub fn provider_alloc_size(&self) -> Result<Option<AllocSize>> {
        let device = self.device().as_raw();
        // SAFETY: The port keeps the adapter live, and its operations do not change after
        // registration.
        let Some(ask) = (unsafe { (*device).ops.rdma_netdev_get_params }) else {
            return Ok(None);
        };
        let mut params = bindings::rdma_netdev_alloc_params::default();
        // SAFETY: `ask` is this adapter's operation, the adapter is live and has this port, and
        // `params` is valid for writes.
        match to_result(unsafe { ask(device, self.number(), IPOIB, &mut params) }) {
            Err(EOPNOTSUPP) => return Ok(None),
            answer => answer?,
        }
        Ok(Some(AllocSize {
            private: (params.sizeof_priv.max(size_of::<bindings::rdma_netdev>())).try_into()?,
            tx_queues: params.txqs,
            rx_queues: params.rxqs,
        }))
    }
}

/// Returns the `struct rdma_netdev` at the start of a net device's private area.
///
/// # Safety
///
/// `dev` must be live, and have been allocated as [`Port::provider_alloc_size`] says.
#[inline]
unsafe fn rdma_netdev_of(dev: *mut bindings::net_device) -> *mut bindings::rdma_netdev {
    // SAFETY: `dev` is live and has a private area, so the address is within its allocation.
    unsafe { &raw mut (*dev).priv_ }.cast()
}

/// A reference to a net device whose queues the provider owns.
///
/// Wraps [`struct rdma_netdev`](srctree/include/rdma/ib_verbs.h).
///
/// # Invariants
///
/// The provider of `port` is the net device's lower driver. The device's private area starts with
/// that provider's `rdma_netdev`, whose function pointers do not change. `queues` are that
/// provider's.
#[derive(Clone)]
pub struct Provider {
    queues: Arc<Queues>,
    lower: Lower,
    port: Port,
}

impl Provider {
    /// Has the provider of `port` set up `device`, which must have been allocated as
    /// [`Port::provider_alloc_size`] says. Sleeps.
    ///
    /// The first net device of a port is the parent. Any other must be stacked on the parent.
    pub fn new<T: UpperDriver>(device: &mut Unregistered<'_, T>, port: &Port) -> Result<Self> {
        let adapter = port.device().as_raw();
        let is_omni_path = Self::is_opa_netdev(port);
        let config = LowerConfig {
            size: port.provider_alloc_size()?.ok_or(EOPNOTSUPP)?,
            adapter: adapter.addr(),
            needs_link_nearby: !is_omni_path,
            shares_queues: Self::is_mlx5(port),
            keeper: KBox::new(port.clone(), GFP_KERNEL)?,
        };
        let set_up = |dev: *mut bindings::net_device| {
            // SAFETY: The adapter is live and has this port. The net device is new, and has the
            // private area and the queues that the provider asked for. `rdma_init_netdev` uses
            // neither the name nor `setup`.
            unsafe {
                let (name, origin) = ((&raw const (*dev).name).cast(), (*dev).name_assign_type);
                let port = port.number();
                to_result(bindings::rdma_init_netdev(
                    adapter, port, IPOIB, name, origin, None, dev,
                ))?;
                Ok((*rdma_netdev_of(dev)).tx_timeout)
            }
        };
        // SAFETY: The first word of an `rdma_netdev` is `clnt_priv`, which is the client's, and the
        // `Port` in `keeper` keeps the provider's adapter live. On mlx5 a parent has
        // `mlx5i_dev_init` and `mlx5i_dev_cleanup`, which a child's operations call too, and which
        // behave as `shares_queues` describes.
        let lower = unsafe { device.hand_over(config, set_up) }?;
        // SAFETY: The provider has just set the net device up for `adapter`, and filled in its
        // `rdma_netdev`, so `send` is its function.
        let queues = unsafe {
            let send = (*rdma_netdev_of(lower.device().as_raw())).send;
            Queues::new(
                lower.device(),
                send.ok_or(EOPNOTSUPP)?,
                adapter,
                is_omni_path,
            )?
        };
        Ok(Self {
            queues: Arc::new(queues, GFP_KERNEL)?,
            lower,
            port: port.clone(),
        })
    }

    fn is_mlx5(port: &Port) -> bool {
        // SAFETY: The port keeps the adapter live, and its operations do not change after
        // registration.
        let driver = unsafe { (*port.device().as_raw()).ops.driver_id };
        driver == bindings::rdma_driver_id_RDMA_DRIVER_MLX5
    }

    fn is_opa_netdev(port: &Port) -> bool {
        (port.device()).has(bindings::ib_kernel_cap_flags_IBK_RDMA_NETDEV_OPA)
    }

    /// Whether the client must run a UD QP of the kind
    /// [`UdForProvider`](crate::qp::Transport::UdForProvider) while the provider is open, and have
    /// that QP's number in the link address. Datagrams with a GRH arrive on that QP. This is so on
    /// hfi1.
    pub fn needs_qp(&self) -> bool {
        Self::is_opa_netdev(&self.port)
    }

    /// Whether children receive through their parent's queues, as on mlx5. The parent's
    /// [MTU](Lower::set_mtu) then sizes the buffers of all.
    pub fn shares_queues(&self) -> bool {
        Self::is_mlx5(&self.port)
    }

    /// The only Q_Key that the provider receives with, if it cannot be told another.
    pub fn fixed_qkey(&self) -> Option<u32> {
        const OF_MLX5_UNDERLAY_QP: u32 = 0xb1b;
        Self::is_mlx5(&self.port).then_some(OF_MLX5_UNDERLAY_QP)
    }

    /// The provider as the device's lower driver.
    pub fn lower(&self) -> &Lower {
        &self.lower
    }

    #[inline]
    fn rdma_netdev(&self) -> *mut bindings::rdma_netdev {
        // SAFETY: By the type invariants the net device is live, and its private area starts with
        // an `rdma_netdev`.
        unsafe { rdma_netdev_of(self.lower.device().as_raw()) }
    }

    /// Starts the provider's queues, with the P_Key at `pkey_index` of the port's table. Sleeps.
    ///
    /// A provider that [`close`](Self::close) has left open carries on. If it has to be
    /// reinitialized for a new QP number, and still has packets at `deadline`, this fails with
    /// `EBUSY`.
    pub fn open(&self, rtnl: &Rtnl, pkey_index: u16, deadline: Instant<Monotonic>) -> Result {
        let (known, present) = (
            self.lower.known_address(rtnl),
            self.lower.device().address(rtnl),
        );
        if self.needs_qp() && known.is_none_or(|known| known[QPN] != present[QPN]) {
            if !self.empty_and_close(rtnl, deadline) {
                return Err(EBUSY);
            }
            // SAFETY: `empty_and_close` has just closed the provider. Only hfi1 gets here, and its
            // `ndo_uninit` and `ndo_init` only file the net device under the QP number in its link
            // address.
            unsafe { self.lower.reinitialize(rtnl) }?;
        }
        // SAFETY: By the type invariants `set_id` is the function of this net device's provider. It
        // takes any index: mlx5 only stores it, and hfi1 also looks it up with `ib_query_pkey`,
        // which checks it.
        unsafe {
            if let Some(set_id) = (*self.rdma_netdev()).set_id {
                set_id(self.lower.device().as_raw(), pkey_index.into());
            }
        }
        self.lower.open(rtnl)?;
        self.trace_shutter(rtnl, true);
        Ok(())
    }

    /// Stops the provider's queues. Sleeps.
    ///
    /// hfi1 cannot be closed while it has packets. If it still has some at `deadline`, it
    /// gets no more but stays open, and this fails with `EBUSY`. It then keeps a reference
    /// to the client's QP, which cannot be destroyed before the next `open` or `close`
    /// succeeds, or the device is unregistered.
    pub fn close(&self, rtnl: &Rtnl, deadline: Instant<Monotonic>) -> Result {
        self.trace_shutter(rtnl, false);
        let is_closed = self.empty_and_close(rtnl, deadline);
        is_closed.then_some(()).ok_or(EBUSY)
    }

    fn trace_shutter(&self, rtnl: &Rtnl, open: bool) {
        let [_, high, middle, low, ..] = self.lower.device().address(rtnl);
        trace::shutter(
            u32::from_be_bytes([0, high, middle, low]),
            c"provider",
            open,
        );
    }

    /// Tells the provider the MTU of the broadcast group.
    pub fn set_group_mtu(&self, mtu: u32) {
        let mtu = mtu.min(u16::MAX.into()) as c_int;
        // SAFETY: By the type invariants the `rdma_netdev` is live. Its `mtu` is the client's to
        // write, and the provider only compares it.
        unsafe { atomic_store(&raw mut (*self.rdma_netdev()).mtu, mtu, Relaxed) };
    }

    /// Returns an [`Attacher`] that attaches to multicast groups through the provider. If the
    /// provider [needs a QP](Self::needs_qp), `basis` is the attacher of that QP.
    pub fn attacher(&self, basis: Option<Attacher>) -> Attacher {
        Attacher::through(self.clone(), basis)
    }

    /// Attaches the provider to a multicast group. If `qkey` is given, the provider's sends carry
    /// that Q_Key from now on. Sleeps.
    pub(crate) fn attach(&self, gid: &mut bindings::ib_gid, lid: u16, qkey: Option<u32>) -> Result {
        let (dev, adapter) = (self.lower.device().as_raw(), self.port.device().as_raw());
        let (has_qkey, qkey) = (qkey.is_some().into(), qkey.unwrap_or(0));
        // SAFETY: By the type invariants `attach_mcast` is the function of this net device's
        // provider. It may be called until the device's destructor runs, which `lower` delays.
        to_result(unsafe {
            (*self.rdma_netdev()).attach_mcast.ok_or(EOPNOTSUPP)?(
                dev, adapter, gid, lid, has_qkey, qkey,
            )
        })
    }

    /// Detaches the provider from a multicast group. Sleeps.
    pub(crate) fn detach(&self, gid: &mut bindings::ib_gid, lid: u16) -> Result {
        let (dev, adapter) = (self.lower.device().as_raw(), self.port.device().as_raw());
        // SAFETY: By the type invariants `detach_mcast` is the function of this net device's
        // provider. It may be called until the device's destructor runs, which `lower` delays.
        to_result(unsafe {
            (*self.rdma_netdev()).detach_mcast.ok_or(EOPNOTSUPP)?(dev, adapter, gid, lid)
        })
    }
}
