// SPDX-License-Identifier: GPL-2.0

//! An adapter's own data path for IP over InfiniBand: `struct rdma_netdev`.
//!
//! The adapter's driver, the provider, owns the device's queues, and hands what it
//! receives to the stack. Its client finds the paths and joins the groups.

mod send;

pub use send::Unsent;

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

/// Where a link address has the number of the queue pair.
const QPN: core::ops::Range<usize> = 1..4;

impl Port {
    /// What a device needs for the provider's data path, if the port has one.
    pub fn provider_alloc_size(&self) -> Result<Option<AllocSize>> {
        let device = self.device().as_raw();
        // SAFETY: The device is valid, and its operations are fixed at registration.
        let Some(ask) = (unsafe { (*device).ops.rdma_netdev_get_params }) else {
            return Ok(None);
        };
        let mut params = bindings::rdma_netdev_alloc_params::default();
        // SAFETY: The device and port are valid.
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

/// # Safety
///
/// `dev` must be valid, and have a provider's room.
#[inline]
unsafe fn rdma_netdev_of(dev: *mut bindings::net_device) -> *mut bindings::rdma_netdev {
    // SAFETY: The caller vouches for the device.
    unsafe { &raw mut (*dev).priv_ }.cast()
}

/// A handle to a device whose queues the provider owns.
///
/// # Invariants
///
/// The provider of `port` is the lower driver. The private area starts with its
/// `rdma_netdev`, whose functions do not change. `queues` are that provider's.
#[derive(Clone)]
pub struct Provider {
    queues: Arc<Queues>,
    lower: Lower,
    port: Port,
}

impl Provider {
    /// Has the provider of `port` set `device` up, which must have its
    /// [room](Port::provider_alloc_size). Sleeps.
    ///
    /// The first device of a port is its parent. Any other must be stacked on that.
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
            // SAFETY: The adapter and port are valid, and the device is new and has the
            // provider's room. The core makes no use of the name or of `setup`.
            unsafe {
                let (name, origin) = ((&raw const (*dev).name).cast(), (*dev).name_assign_type);
                let port = port.number();
                to_result(bindings::rdma_init_netdev(
                    adapter, port, IPOIB, name, origin, None, dev,
                ))?;
                Ok((*rdma_netdev_of(dev)).tx_timeout)
            }
        };
        // SAFETY: The first word is `clnt_priv`, and the port keeps the provider. A parent
        // on mlx5 has `mlx5i_dev_init` and `mlx5i_dev_cleanup`, which a child's
        // operations call too, and which do what `shares_queues` says.
        let lower = unsafe { device.hand_over(config, set_up) }?;
        // SAFETY: The provider has just set the device up, and filled in its functions.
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
        // SAFETY: The device is valid, and its operations are fixed at registration.
        let driver = unsafe { (*port.device().as_raw()).ops.driver_id };
        driver == bindings::rdma_driver_id_RDMA_DRIVER_MLX5
    }

    fn is_opa_netdev(port: &Port) -> bool {
        (port.device()).has(bindings::ib_kernel_cap_flags_IBK_RDMA_NETDEV_OPA)
    }

    /// Whether the client has to run a queue pair of
    /// [this kind](crate::qp::Transport::UdForProvider) while the provider is open, and
    /// have its number in the link address. Datagrams with a route header arrive there.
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
        // SAFETY: By the invariant the device has the provider's room.
        unsafe { rdma_netdev_of(self.lower.device().as_raw()) }
    }

    /// Starts the provider's queues, in the partition at `pkey_index`. Sleeps.
    ///
    /// One that [`close`](Self::close) has left open carries on. If that needs to be
    /// initialized for a new QP, and still has packets at `deadline`, this fails with `EBUSY`.
    pub fn open(&self, rtnl: &Rtnl, pkey_index: u16, deadline: Instant<Monotonic>) -> Result {
        let (known, present) = (
            self.lower.known_address(rtnl),
            self.lower.device().address(rtnl),
        );
        if self.needs_qp() && known.is_none_or(|known| known[QPN] != present[QPN]) {
            if !self.empty_and_close(rtnl, deadline) {
                return Err(EBUSY);
            }
            // SAFETY: The provider is closed. All that its `ndo_uninit` and `ndo_init` do is
            // to file the device under the number in its address.
            unsafe { self.lower.reinitialize(rtnl) }?;
        }
        // SAFETY: By the invariant the function is the provider's. It checks the index.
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
        // SAFETY: The field is the client's to write, and the provider only compares it.
        unsafe { atomic_store(&raw mut (*self.rdma_netdev()).mtu, mtu, Relaxed) };
    }

    /// The means to receive a multicast group's datagrams. `basis` is that of the queue
    /// pair that the provider [needs](Self::needs_qp), if it does.
    pub fn attacher(&self, basis: Option<Attacher>) -> Attacher {
        Attacher::through(self.clone(), basis)
    }

    /// With `qkey`, sends carry that key from now on. Sleeps.
    pub(crate) fn attach(&self, gid: &mut bindings::ib_gid, lid: u16, qkey: Option<u32>) -> Result {
        let (dev, adapter) = (self.lower.device().as_raw(), self.port.device().as_raw());
        let (has_qkey, qkey) = (qkey.is_some().into(), qkey.unwrap_or(0));
        // SAFETY: By the invariant the function is the provider's. It works from the
        // set-up to the destructor, which the handle holds off.
        to_result(unsafe {
            (*self.rdma_netdev()).attach_mcast.ok_or(EOPNOTSUPP)?(
                dev, adapter, gid, lid, has_qkey, qkey,
            )
        })
    }

    /// Sleeps.
    pub(crate) fn detach(&self, gid: &mut bindings::ib_gid, lid: u16) -> Result {
        let (dev, adapter) = (self.lower.device().as_raw(), self.port.device().as_raw());
        // SAFETY: As in `attach`.
        to_result(unsafe {
            (*self.rdma_netdev()).detach_mcast.ok_or(EOPNOTSUPP)?(dev, adapter, gid, lid)
        })
    }
}
