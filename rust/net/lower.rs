// SPDX-License-Identifier: GPL-2.0

//! A second driver beneath a device's own, which owns the device's queues. This is how an RDMA
//! adapter's driver provides a data path for IPoIB (`struct rdma_netdev`). Nothing else in this
//! crate depends on this module.
//!
//! The lower driver sets the device up as if it were alone. Its tables and its destructor are then
//! saved, and those of the upper driver take their place.
//!
//! C header: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h)

mod ethtool;
mod hand_over;
mod listing;
mod tables;

use crate::{
    device::Address,
    ethtool::Ethtool,
    operations::Statistics,
    queue::Transmitting,
    AllocSize,
    Device,
    Operations,
    Rtnl,
    SkBuff, //
};
use core::{
    cell::UnsafeCell,
    mem, //
};
use ffi_bindings as bindings;
use kernel::{
    error::to_result,
    prelude::*,
    sync::atomic::{
        atomic_store,
        Acquire,
        Atomic,
        Relaxed,
        Release, //
    },
};
use listing::Listing;
use tables::Tables;

type DevicePointer = *mut bindings::net_device;

/// What a driver must add to its operations in order to run on top of a lower driver.
pub trait UpperDriver: Operations + Ethtool {
    /// How many of [`Ethtool::COUNTERS`], from the first, are totals. `ethtool -S` leaves them
    /// out if the lower driver has counters, since those include the totals.
    const TOTALS: usize;

    /// `ndo_start_xmit`, in place of [`Operations::transmit`]. If the queue has stopped, it may
    /// return the packet, which the stack then requeues.
    fn transmit_to_lower(&self, skb: SkBuff, context: &mut Transmitting) -> Option<SkBuff>;

    /// Fills in the values of [`Ethtool::COUNTERS`] without the first `skipped`, in place of
    /// [`Ethtool::counters`]. `totals` covers both drivers. May sleep.
    fn counters_after(&self, skipped: usize, totals: &Statistics, values: &mut [u64]);
}

/// What a lower driver needs and how it behaves, which its `struct net_device_ops` does not say.
pub struct LowerConfig {
    /// The private area and the queues that the lower driver needs.
    pub size: AllocSize,
    /// Identifies the adapter: equal for all devices of one adapter, and different for any other.
    pub adapter: usize,
    /// Whether the lower driver looks a stacked device's link up in the device's own namespace.
    pub needs_link_nearby: bool,
    /// Whether a stacked device receives through its link's queues, and is found in a table. If so,
    /// the link's `ndo_init` and `ndo_uninit` take any device of the adapter. `ndo_init` enters it
    /// in that table and reports no failure. `ndo_uninit` resets a closed device's QP, and takes it
    /// out of the table if it is there.
    pub shares_queues: bool,
    /// Keeps the lower driver's module and adapter alive, until its destructor has run.
    pub keeper: KBox<dyn Send + Sync>,
}

/// The `ndo_tx_timeout` of a lower driver, if it has one.
pub type TimeoutHandler = Option<unsafe extern "C" fn(DevicePointer, c_uint)>;

#[derive(Clone, Copy)]
enum Stage {
    Idle,
    /// The lower driver's `ndo_init` has run, and left the device with this address.
    Ready(Address),
    /// The lower driver's `ndo_open` has run too. The address is the one that `ndo_init` left.
    Open(Address),
}

/// The tables and state of a lower driver. Dropping this runs the lower driver's destructor.
///
/// # Invariants
///
/// `dev` outlives this. `ops` and `destructor` are what the lower driver left in
/// it. `stage` is used only under RTNL. Whoever finds `takes_packets` set under a
/// transmit queue's lock finds the stage [`Stage::Open`] until that lock is released.
struct Saved {
    dev: DevicePointer,
    ops: *const bindings::net_device_ops,
    destructor: Option<unsafe extern "C" fn(DevicePointer)>,
    timed_out: TimeoutHandler,
    stage: UnsafeCell<Stage>,
    listing: Option<Listing>,
    mtu: Atomic<u32>,
    takes_packets: Atomic<u32>,
    ethtool: KBox<ethtool::Wrapped>,
    config: LowerConfig,
}

// SAFETY: The tables never change, RTNL protects the stage and the listing, and the
// core may run a destructor on any thread.
unsafe impl Send for Saved {}
// SAFETY: Of the fields that change, `stage` and `listing` are used only under RTNL, and the others
// are atomic.
unsafe impl Sync for Saved {}

impl Saved {
    /// Has `set_up` install a lower driver, and takes out again what that put in place.
    ///
    /// # Safety
    ///
    /// `dev` must be unregistered, for this thread alone, have the size that `config` names, and
    /// outlive the result. If `set_up` succeeds, it must have left a complete driver in the device
    /// that has no use for the first private word. `link` must be of the device that it is stacked
    /// on, if any, and of the same adapter.
    unsafe fn new(
        dev: DevicePointer,
        config: LowerConfig,
        link: Option<&Self>,
        set_up: impl FnOnce(DevicePointer) -> Result<TimeoutHandler>,
    ) -> Result<Self> {
        let ethtool = KBox::new(ethtool::Wrapped::default(), GFP_KERNEL)?;
        let timed_out = set_up(dev)?;
        // SAFETY: By the safety requirements, `dev` is valid and only this thread uses it.
        unsafe {
            (*dev).needs_free_netdev = false;
            let (ops, of_link) = ((*dev).netdev_ops, link.and_then(|it| it.listing.as_ref()));
            Ok(Self {
                dev,
                ops,
                destructor: (*dev).priv_destructor.take(),
                timed_out,
                stage: UnsafeCell::new(Stage::Idle),
                listing: config.shares_queues.then(|| Listing::new(ops, of_link)),
                mtu: Atomic::new((*dev).mtu),
                takes_packets: Atomic::new(0),
                ethtool,
                config,
            })
        }
    }

    #[inline]
    fn ops(&self) -> &bindings::net_device_ops {
        // SAFETY: The table is static in the lower driver's module, which `config.keeper` keeps
        // loaded.
        unsafe { &*self.ops }
    }

    fn stage(&self, _rtnl: &Rtnl) -> Stage {
        // SAFETY: RTNL is held, and no reference to the stage is ever made.
        unsafe { *self.stage.get() }
    }

    fn set_stage(&self, _rtnl: &Rtnl, stage: Stage) {
        // SAFETY: RTNL is held, and no reference to the stage is ever made.
        unsafe { *self.stage.get() = stage };
    }

    /// # Safety
    ///
    /// The stage must be idle, and the device be registered or in its `ndo_init`.
    unsafe fn init(&self, device: &Device, rtnl: &Rtnl) -> Result {
        if let Some(init) = self.ops().ndo_init {
            // SAFETY: The lower driver is idle, the device is registered or in its `ndo_init`, and
            // RTNL is held.
            to_result(unsafe { init(self.dev) })?;
        }
        self.set_stage(rtnl, Stage::Ready(device.address(rtnl)));
        Ok(())
    }

    /// Returns once no sender is inside the lower driver, and none will enter it.
    fn shut(&self, _rtnl: &Rtnl) {
        if self.takes_packets.xchg(0, Relaxed) != 0 {
            // SAFETY: The C function has no preconditions. A queue's lock is held with bottom
            // halves off, so this waits for each sender that may have found the flag set.
            unsafe { bindings::synchronize_net() };
        }
    }

    /// # Safety
    ///
    /// The lower driver must survive its `ndo_stop` with the packets that it still has, or never be
    /// opened again.
    unsafe fn close(&self, device: &Device, rtnl: &Rtnl) {
        let Stage::Open(address) = self.stage(rtnl) else {
            return;
        };
        // SAFETY: The device is valid. `netif_tx_disable` takes each queue's lock, so it cuts no
        // `xmit_more` batch short.
        unsafe { bindings::netif_tx_disable(self.dev) };
        self.shut(rtnl);
        if let Some(stop) = self.ops().ndo_stop {
            // SAFETY: The lower driver is open, nothing is sending, and RTNL and any instance lock
            // that it needs are held.
            device.with_ops_lock(rtnl, |_| unsafe { stop(self.dev) });
        }
        self.set_stage(rtnl, Stage::Ready(address));
    }

    /// # Safety
    ///
    /// The lower driver must survive its `ndo_stop` with the packets that it still has, or never be
    /// opened again.
    unsafe fn uninit(&self, device: &Device, rtnl: &Rtnl) {
        // SAFETY: By the safety requirements, the lower driver survives its `ndo_stop`, or is
        // never opened again.
        unsafe { self.close(device, rtnl) };
        let (Stage::Ready(known_as), present) = (self.stage(rtnl), device.address(rtnl)) else {
            return;
        };
        if let Some(uninit) = self.ops().ndo_uninit {
            // The lower driver may have filed the device under the address that it had at
            // `ndo_init`.
            device.overwrite_address(rtnl, &known_as);
            // SAFETY: The lower driver's `ndo_init` has run, it is closed, and RTNL is held.
            unsafe { uninit(self.dev) };
            device.overwrite_address(rtnl, &present);
        }
        self.set_stage(rtnl, Stage::Idle);
    }
}

impl Drop for Saved {
    fn drop(&mut self) {
        if let Some(destructor) = mem::take(&mut self.destructor) {
            // SAFETY: The device is still there, and its handles are gone. It was
            // never registered, or has been through `ndo_uninit`.
            unsafe { destructor(self.dev) };
        }
    }
}

/// A handle to a `struct net_device` that has a lower driver.
///
/// # Invariants
///
/// The device's extension is a `Saved`, and is at `saved`.
#[derive(Clone)]
pub struct Lower {
    device: Device,
    saved: *const Saved,
}

// SAFETY: A `Device` is `Send`, and `saved` is a shared reference to a `Saved`, which is `Sync` and
// lives as long as the handle.
unsafe impl Send for Lower {}
// SAFETY: A `&Lower` gives access only to a `Device` and a `Saved`, which are both `Sync`.
unsafe impl Sync for Lower {}

impl Lower {
    fn of(device: Device) -> Option<Self> {
        // INVARIANT: `hand_over` is the only source of extensions, and installs a `Saved`.
        let saved = core::ptr::from_ref(&**device.0.extension.as_ref()?).cast();
        Some(Self { device, saved })
    }

    #[inline]
    fn saved(&self) -> &Saved {
        // SAFETY: By the type invariants, `saved` points to the device's extension, which the
        // handle keeps alive.
        unsafe { &*self.saved }
    }

    /// Returns the device.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Returns the private area and the queues that the lower driver needs.
    pub fn alloc_size(&self) -> AllocSize {
        self.saved().config.size
    }

    /// Returns the link-layer address that the lower driver saw in its `ndo_init`, or `None` if it
    /// is not initialized.
    pub fn known_address(&self, rtnl: &Rtnl) -> Option<Address> {
        match self.saved().stage(rtnl) {
            Stage::Idle => None,
            Stage::Ready(address) | Stage::Open(address) => Some(address),
        }
    }

    /// Closes the lower driver, and initializes it again with the present address.
    ///
    /// # Safety
    ///
    /// The lower driver must allow that while the device is registered, and the
    /// requirement of [`close`](Self::close) must hold.
    pub unsafe fn reinitialize(&self, rtnl: &Rtnl) -> Result {
        self.device.check_registered(rtnl)?;
        // SAFETY: By the safety requirements, the lower driver survives being closed. After
        // `uninit` it is idle, and the device is registered.
        unsafe {
            self.saved().uninit(&self.device, rtnl);
            self.saved().init(&self.device, rtnl)
        }
    }

    /// Opens the lower driver, unless it is only [shut](Self::shut), and lets packets in.
    pub fn open(&self, rtnl: &Rtnl) -> Result {
        let saved = self.saved();
        self.device.check_registered(rtnl)?;
        let address = match saved.stage(rtnl) {
            Stage::Idle => return Err(EINVAL),
            Stage::Ready(address) => address,
            Stage::Open(_) => {
                saved.takes_packets.store(1, Release);
                return Ok(());
            }
        };
        if let Some(open) = saved.ops().ndo_open {
            // SAFETY: The lower driver is initialized and closed, and RTNL and any instance lock
            // that it needs are held.
            self.device.with_ops_lock(rtnl, |rtnl| unsafe {
                saved.guard_open(rtnl, || to_result(open(saved.dev)))
            })?;
        }
        saved.set_stage(rtnl, Stage::Open(address));
        // Pairs with the load in `takes_packets`.
        saved.takes_packets.store(1, Release);
        // SAFETY: The device is registered, so each queue has a qdisc to schedule.
        unsafe {
            bindings::local_bh_disable();
            bindings::netif_tx_wake_all_queues(saved.dev);
            bindings::local_bh_enable();
        }
        Ok(())
    }

    /// Whether the lower driver may be given a packet. For a caller who holds a transmit queue's
    /// lock, the lower driver stays open for as long as the lock is held.
    #[inline]
    pub fn takes_packets(&self) -> bool {
        // Pairs with the store in `open`, so that a sender sees the queues that were made.
        self.saved().takes_packets.load(Acquire) != 0
    }

    /// Whether the lower driver is open, even if it is [shut](Self::shut).
    pub fn is_open(&self, rtnl: &Rtnl) -> bool {
        matches!(self.saved().stage(rtnl), Stage::Open(_))
    }

    /// Keeps further packets from the lower driver, which stays open. Sleeps.
    pub fn shut(&self, rtnl: &Rtnl) {
        self.saved().shut(rtnl);
    }

    /// Stops the stack's queues, waits for senders, and closes the lower driver. That may
    /// take the carrier away. Sleeps.
    ///
    /// # Safety
    ///
    /// The lower driver must survive its `ndo_stop` with the packets that it still has.
    pub unsafe fn close(&self, rtnl: &Rtnl) {
        // SAFETY: By the safety requirements, the lower driver survives its `ndo_stop`.
        unsafe { self.saved().close(&self.device, rtnl) };
    }

    /// The MTU that the lower driver has sized its buffers for.
    pub fn mtu(&self) -> u32 {
        self.saved().mtu.load(Relaxed)
    }

    /// Has the lower driver size its buffers for `mtu`. The MTU that the stack sees stays as it is.
    pub fn set_mtu(&self, rtnl: &Rtnl, mtu: u32) -> Result {
        self.device.check_registered(rtnl)?;
        let (saved, shown) = (self.saved(), self.device.mtu());
        if let Some(change) = saved.ops().ndo_change_mtu.filter(|_| mtu != self.mtu()) {
            let mtu = mtu.try_into()?;
            // SAFETY: The device is registered, and RTNL and any instance lock that it needs are
            // held. They protect the field, whose readers use `READ_ONCE`.
            to_result(self.device.with_ops_lock(rtnl, |_| unsafe {
                let status = change(saved.dev, mtu);
                atomic_store(&raw mut (*saved.dev).mtu, shown, Relaxed);
                status
            }))?;
        }
        saved.mtu.store(mtu, Relaxed);
        Ok(())
    }
}
