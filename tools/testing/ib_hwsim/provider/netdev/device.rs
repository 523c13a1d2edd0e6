// SPDX-License-Identifier: GPL-2.0

//! What a provider may do to its client's net device.

use crate::provider::{
    bindings as c,
    Gid, //
};
use core::{
    marker::PhantomData,
    ptr::NonNull, //
};
use kernel::{
    error::to_result,
    prelude::*, //
};

/// A net device that a client has handed to `rdma_init_netdev`.
///
/// Like DMA, this type trusts the client, which must call the destructor before it frees the
/// device. The adapter drops every copy of this value in the destructor.
///
/// # Invariants
///
/// The device is allocated, and its private area begins with a `struct rdma_netdev`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Netdev(NonNull<c::net_device>);

// SAFETY: A net device may be used from any thread.
unsafe impl Send for Netdev {}
// SAFETY: A shared `Netdev` gives only a copy of the pointer, which any thread may use.
unsafe impl Sync for Netdev {}

/// Reads a field that others may write meanwhile.
macro_rules! read {
    ($device:expr, $field:ident) => {{
        let raw = $device.raw();
        // SAFETY: The device is allocated, and every value of the field is valid.
        unsafe { (&raw const (*raw).$field).read_volatile() }
    }};
}

impl Netdev {
    /// # Safety
    ///
    /// `raw` must satisfy the type's invariants until the provider's destructor has run.
    pub(super) unsafe fn new(raw: NonNull<c::net_device>) -> Self {
        Self(raw)
    }

    pub(super) fn raw(self) -> *mut c::net_device {
        self.0.as_ptr()
    }

    pub(crate) fn rx_queues(self) -> usize {
        read!(self, num_rx_queues) as usize
    }

    pub(crate) fn tx_queues(self) -> usize {
        read!(self, num_tx_queues) as usize
    }

    pub(crate) fn tx_queue_len(self) -> usize {
        read!(self, tx_queue_len) as usize
    }

    /// The P_Key in the broadcast address.
    pub(crate) fn pkey(self) -> u16 {
        let broadcast = read!(self, broadcast);
        u16::from_be_bytes([broadcast[8], broadcast[9]])
    }

    pub(crate) fn is_broadcast(self, gid: &Gid) -> bool {
        read!(self, broadcast)[4..20] == *gid
    }

    /// The QP number in the device's address.
    pub(crate) fn qpn(self) -> u32 {
        let address = read!(self, dev_addr);
        // SAFETY: A device's address always has room for `MAX_ADDR_LEN` bytes.
        u32::from_be_bytes(unsafe { address.cast::<[u8; 4]>().read_volatile() }) & 0xff_ffff
    }

    /// `rdma_netdev::mtu`, which the client keeps.
    pub(crate) fn client_mtu(self) -> c_int {
        // SAFETY: By the invariant, the private area begins with a `struct rdma_netdev`.
        unsafe {
            let shared = (&raw const (*self.raw()).priv_).cast::<c::rdma_netdev>();
            (&raw const (*shared).mtu).read_volatile()
        }
    }

    /// Sets how many queues are in use. A registered device needs the RTNL and the instance lock.
    pub(crate) fn set_real_queues(self, tx: usize, rx: usize) -> Result {
        // SAFETY: The device is allocated, and the counts are checked against its queues.
        to_result(unsafe { c::netif_set_real_num_queues(self.raw(), tx as u32, rx as u32) })
    }

    pub(crate) fn tx_queue(self, index: usize) -> Option<TxQueue> {
        // INVARIANT: The device has that many queues.
        (index < self.tx_queues()).then(|| TxQueue(read!(self, _tx).wrapping_add(index)))
    }

    pub(crate) fn holds_instance_lock(self) -> bool {
        // SAFETY: The device is allocated.
        unsafe { c::netdev_is_locked_here(self.raw()) }
    }

    /// Takes the lock, unless the caller has it. Sleeps.
    pub(crate) fn instance_lock(self) -> InstanceLock {
        let taken = !self.holds_instance_lock();
        if taken {
            // SAFETY: The device is allocated.
            unsafe { c::netdev_lock(self.raw()) };
        }
        InstanceLock {
            device: self,
            taken,
            _task: PhantomData,
        }
    }

    /// Adds to the per-CPU statistics, which only a registered device has. For NAPI.
    pub(crate) fn count_software(self, sent: bool, bytes: usize) {
        // SAFETY: The device is allocated, and the statistics are looked for before they are used.
        unsafe {
            if (*self.raw()).__bindgen_anon_2.tstats.is_null() {
                return;
            }
            c::dev_sw_netstats_add(self.raw(), sent, bytes as u32);
        }
    }

    /// Counts a failed send in `net_device::stats`.
    pub(crate) fn count_tx_error(self, dropped: bool) {
        // SAFETY: The device is allocated.
        unsafe { c::dev_stats_inc_tx_errors(self.raw(), dropped) };
    }
}

/// Proof that this task holds a device's instance lock.
pub(crate) struct InstanceLock {
    pub(super) device: Netdev,
    taken: bool,
    _task: PhantomData<*mut ()>,
}

impl Drop for InstanceLock {
    fn drop(&mut self) {
        if self.taken {
            // SAFETY: This task took the lock.
            unsafe { c::netdev_unlock(self.device.raw()) };
        }
    }
}

/// A transmit queue.
///
/// # Invariants
///
/// It is a queue of a [`Netdev`].
#[derive(Clone, Copy)]
pub(crate) struct TxQueue(*mut c::netdev_queue);

// SAFETY: A queue may be used from any thread.
unsafe impl Send for TxQueue {}

impl TxQueue {
    pub(crate) fn is_locked_here(self) -> bool {
        // SAFETY: By the invariant, the pointer is to a queue of an allocated net device.
        unsafe { c::netif_tx_owned_here(self.0) }
    }

    pub(crate) fn stop(self) {
        // SAFETY: By the invariant, the pointer is to a queue of an allocated net device.
        unsafe { c::netif_tx_stop_queue(self.0) };
    }

    pub(crate) fn wake(self) {
        // SAFETY: By the invariant, the pointer is to a queue of an allocated net device.
        unsafe { c::netif_tx_wake_queue(self.0) };
    }

    /// Whether the stack has promised another packet at once.
    pub(crate) fn more_follows(self) -> bool {
        // SAFETY: This function has no preconditions.
        unsafe { c::netdev_xmit_more() }
    }
}

type Op<R> = unsafe extern "C" fn(*mut c::net_device) -> R;

/// The entries that a device had before the provider replaced its table.
///
/// # Invariants
///
/// They are the client's, for `device`.
pub(crate) struct ClientOps {
    device: Netdev,
    init: Op<c_int>,
    uninit: Op<()>,
    open: Op<c_int>,
    stop: Op<c_int>,
}

impl ClientOps {
    /// Copies the device's current ops. `None` if one of the four is missing.
    pub(super) fn of(device: Netdev) -> Option<Self> {
        let ops = read!(device, netdev_ops);
        // SAFETY: A device's table is null or valid.
        let ops = unsafe { ops.as_ref() }?;
        Some(Self {
            device,
            init: ops.ndo_init?,
            uninit: ops.ndo_uninit?,
            open: ops.ndo_open?,
            stop: ops.ndo_stop?,
        })
    }

    pub(crate) fn init(&self) -> Result {
        // SAFETY: By the invariant, this is the client's op for this device. The client expects it
        // to be called from within the provider's.
        to_result(unsafe { (self.init)(self.device.raw()) })
    }

    pub(crate) fn uninit(&self) {
        // SAFETY: By the invariant, this is the client's op for this device. The client expects it
        // to be called from within the provider's.
        unsafe { (self.uninit)(self.device.raw()) }
    }

    pub(crate) fn open(&self) -> Result {
        // SAFETY: By the invariant, this is the client's op for this device. The client expects it
        // to be called from within the provider's.
        to_result(unsafe { (self.open)(self.device.raw()) })
    }

    pub(crate) fn stop(&self) -> Result {
        // SAFETY: By the invariant, this is the client's op for this device. The client expects it
        // to be called from within the provider's.
        to_result(unsafe { (self.stop)(self.device.raw()) })
    }
}
