// SPDX-License-Identifier: GPL-2.0

//! Transmit queues, and driver state under their lock.
//!
//! C header: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h)

use crate::{
    napi,
    Device, //
};
use core::{
    cell::UnsafeCell,
    marker::PhantomData,
    ptr::{
        self,
        NonNull, //
    },
};
use ffi_bindings as bindings;
use kernel::prelude::*;
use support::rcu_map::ReadSection;

/// Proof that bottom halves are off on this CPU.
pub struct BhDisabled(PhantomData<*mut ()>);

// SAFETY: A grace period waits for each region in which bottom halves are off. The type is neither
// `Send` nor `Sync`, and is only ever lent within such a region.
unsafe impl ReadSection for BhDisabled {}

/// Proof that the lock of a `struct netdev_queue` is held with bottom halves off, as in
/// `ndo_start_xmit`.
pub struct Transmitting(*mut bindings::netdev_queue, usize);

#[cold]
#[inline(never)]
fn search(count: usize, is_locked: impl Fn(&usize) -> bool) -> Option<usize> {
    (0..count).find(is_locked)
}

impl Transmitting {
    /// Finds the queue that the core has locked. That is the packet's `queue_mapping`, unless a
    /// qdisc's filter has changed the mapping of a packet that is dequeued in a batch.
    ///
    /// # Safety
    ///
    /// The core must be calling `ndo_start_xmit` of `dev`, and the result not outlive
    /// that. There must be one result for each call.
    #[inline]
    pub(crate) unsafe fn new(dev: *mut bindings::net_device, named: usize) -> Option<Self> {
        // SAFETY: The core is transmitting on `dev`, whose queues are made with it.
        let (queues, count) = unsafe { ((*dev)._tx, (*dev).num_tx_queues as usize) };
        let is_locked = move |&index: &usize| {
            // SAFETY: The queue exists, and bottom halves are off.
            index < count && unsafe { bindings::netif_tx_owned_here(queues.add(index)) }
        };
        let at = |index| Self(queues.wrapping_add(index), index);
        match is_locked(&named) {
            true => Some(at(named)),
            false => search(count, is_locked).map(at),
        }
    }

    /// Runs `f` with a proof that lets it read under RCU without taking the read lock.
    #[inline(always)]
    pub fn with_rcu<R>(&mut self, f: impl FnOnce(&mut Self, &BhDisabled) -> R) -> R {
        f(self, &BhDisabled(PhantomData))
    }

    /// Returns the index of the queue.
    #[inline]
    pub fn queue(&self) -> usize {
        self.1
    }

    /// The queue's device.
    #[inline]
    pub fn device(&self) -> *mut bindings::net_device {
        // SAFETY: The queue is valid, and its device fixed.
        unsafe { (*self.0).dev }
    }

    /// Whether the queue is among those that the stack chooses from.
    #[inline]
    pub fn is_in_use(&self) -> bool {
        // SAFETY: The queue's device is valid. The core reads this without a lock too.
        let count = unsafe { ptr::read_volatile(&raw const (*self.device()).real_num_tx_queues) };
        self.1 < count as usize
    }

    /// Whether the queue's driver has stopped it.
    #[inline]
    pub fn is_stopped(&self) -> bool {
        const STOPPED: c_ulong = 1 << bindings::netdev_queue_state_t___QUEUE_STATE_DRV_XOFF;
        // SAFETY: The queue is valid. The core reads its state without a lock too.
        let state = unsafe { ptr::read_volatile(&raw const (*self.0).state) };
        state & STOPPED != 0
    }

    /// `xmit_more`: whether another packet follows at once, unless the queue is stopped.
    #[inline]
    pub fn more_to_come(&self) -> bool {
        // SAFETY: Bottom halves are off during `ndo_start_xmit`.
        unsafe { bindings::netdev_xmit_more() }
    }

    /// Sets what [`more_to_come`](Self::more_to_come) tells a lower driver.
    #[inline]
    pub fn promise_more(&self, more: bool) {
        // SAFETY: Bottom halves are off, and the core sets this anew for each packet.
        unsafe { bindings::netdev_xmit_set_more(more) };
    }
}

/// A `struct netdev_queue`, with driver state `S` that the queue's own lock protects.
///
/// The core holds that lock around `ndo_start_xmit` in any case, so there the
/// state costs nothing to reach. If a lower driver owns the queue, waking it and
/// counting its bytes do nothing.
///
/// # Invariants
///
/// `raw` is a queue of `device`. `state` is used only under its lock.
pub struct TxQueue<S> {
    raw: NonNull<bindings::netdev_queue>,
    state: UnsafeCell<S>,
    device: Device,
}

// SAFETY: The state moves with the queue, and the C queue is for any thread.
unsafe impl<S: Send> Send for TxQueue<S> {}
// SAFETY: The lock lets one thread at a time at the state.
unsafe impl<S: Send> Sync for TxQueue<S> {}

impl<S> TxQueue<S> {
    /// Pairs `state` with queue `index` of `device`.
    pub fn new(device: &Device, index: u32, state: S) -> Result<Self> {
        let dev = device.as_raw();
        // SAFETY: The handle keeps the device allocated, whose queues are made with it.
        let (queues, count) = unsafe { ((*dev)._tx, (*dev).num_tx_queues) };
        if index >= count {
            return Err(EINVAL);
        }
        Ok(Self {
            raw: NonNull::new(queues.wrapping_add(index as usize)).ok_or(EINVAL)?,
            state: UnsafeCell::new(state),
            device: device.clone(),
        })
    }

    /// Returns the state, if this is the queue that the core is transmitting on.
    #[inline]
    pub fn state<'a>(&'a self, context: &'a mut Transmitting) -> Option<&'a mut S> {
        self.state_and_context(context).map(|(state, _)| state)
    }

    /// Returns the state, if this is the queue that the core is transmitting on, and a shared
    /// `context`, through which the state cannot be reached again.
    #[inline]
    pub fn state_and_context<'a>(
        &'a self,
        context: &'a mut Transmitting,
    ) -> Option<(&'a mut S, &'a Transmitting)> {
        // SAFETY: The core holds our lock, and the only proof of that is borrowed for as
        // long as the result. A shared one does not reach the state.
        (context.0 == self.raw.as_ptr()).then(|| (unsafe { &mut *self.state.get() }, &*context))
    }

    /// Runs `f`, which must not sleep, under the lock. For process context.
    pub fn with_state<R>(&self, f: impl FnOnce(&mut S) -> R) -> R {
        // SAFETY: The calls are paired, and bottom halves are off in between.
        unsafe {
            bindings::local_bh_disable();
            let result = self.locked(f);
            bindings::local_bh_enable();
            result
        }
    }

    /// Locks the queue as the core does for `ndo_start_xmit`, with no further packet
    /// promised, and runs `f`, which must not sleep. For process context.
    pub fn as_transmitter<R>(&self, f: impl FnOnce(&mut Transmitting) -> R) -> R {
        let raw = self.raw.as_ptr();
        // SAFETY: By the type invariants, `raw` is in the device's array of queues. The calls are
        // paired, so the one proof ends before the lock is released and bottom halves are on.
        unsafe {
            let index = raw.offset_from((*self.device.as_raw())._tx) as usize;
            bindings::local_bh_disable();
            bindings::netif_tx_lock_queue(raw);
            bindings::netdev_xmit_set_more(false);
            let result = f(&mut Transmitting(raw, index));
            bindings::netif_tx_unlock_queue(raw);
            bindings::local_bh_enable();
            result
        }
    }

    /// Runs `f`, which must not sleep, under the lock. For a poll.
    #[inline]
    pub fn with_state_in<R>(&self, _poll: &napi::Context, f: impl FnOnce(&mut S) -> R) -> R {
        // SAFETY: A poll runs with bottom halves or interrupts off.
        unsafe { self.locked(f) }
    }

    /// # Safety
    ///
    /// Bottom halves or interrupts must be off.
    #[inline]
    unsafe fn locked<R>(&self, f: impl FnOnce(&mut S) -> R) -> R {
        // SAFETY: The queue is valid, and its lock is held while `f` has the state.
        unsafe {
            bindings::netif_tx_lock_queue(self.raw.as_ptr());
            let result = f(&mut *self.state.get());
            bindings::netif_tx_unlock_queue(self.raw.as_ptr());
            result
        }
    }

    /// Stops the queue, so that the stack holds its packets back.
    #[inline]
    pub fn stop(&self) {
        // SAFETY: The queue is valid, and its state is changed atomically.
        unsafe { bindings::netif_tx_stop_queue(self.raw.as_ptr()) };
    }

    /// Wakes the queue, so that the stack sends again.
    #[inline]
    pub fn wake(&self) {
        if self.is_ours_to_run() {
            // SAFETY: The queue is valid, and has a qdisc to schedule.
            unsafe { bindings::netif_tx_wake_queue(self.raw.as_ptr()) };
        }
    }

    /// Counts bytes against the byte queue limit (BQL), before the adapter gets them. Call it under
    /// the queue's lock.
    #[inline]
    pub fn count_sent(&self, bytes: u32) {
        if !self.device.has_foreign_queues() {
            // SAFETY: The queue is valid. A race would spoil nothing but the counts.
            unsafe { bindings::netdev_tx_sent_queue(self.raw.as_ptr(), bytes) };
        }
    }

    /// Reports completed packets and bytes to BQL. Only one poller may do so.
    #[inline]
    pub fn count_completed(&self, _poll: &napi::Context, packets: u32, bytes: u32) {
        let raw = self.raw.as_ptr();
        // The core has a `BUG_ON` for completing more bytes than were queued.
        #[cfg(CONFIG_BQL)]
        // SAFETY: The queue is valid, and the transmit side writes its count with `WRITE_ONCE`.
        let bytes = bytes.min(unsafe {
            let queued = ptr::read_volatile(&raw const (*raw).dql.num_queued);
            queued.wrapping_sub((*raw).dql.num_completed)
        });
        if self.is_ours_to_run() {
            // SAFETY: The queue is valid, and has a qdisc to schedule.
            unsafe { bindings::netdev_tx_completed_queue(raw, packets, bytes) };
        }
    }

    /// Resets the BQL counts. No poller may be running.
    pub fn reset_count(&self) {
        if !self.device.has_foreign_queues() {
            // SAFETY: The queue is valid.
            unsafe { bindings::netdev_tx_reset_queue(self.raw.as_ptr()) };
        }
    }

    /// Whether the queue has a qdisc, as it does from registration on, and no lower driver.
    #[inline]
    fn is_ours_to_run(&self) -> bool {
        // SAFETY: The queue is valid, and the core publishes the pointer for RCU.
        !unsafe { ptr::read_volatile(&raw const (*self.raw.as_ptr()).qdisc) }.is_null()
            && !self.device.has_foreign_queues()
    }

    /// Whether the driver has stopped the queue.
    #[inline]
    pub fn is_stopped(&self) -> bool {
        // SAFETY: The queue is valid, and its state is read atomically.
        unsafe { bindings::netif_tx_queue_stopped(self.raw.as_ptr()) }
    }
}
