// SPDX-License-Identifier: GPL-2.0

//! The NAPI instances of an open net device.

use super::{
    Incoming,
    InstanceLock, //
};
use crate::provider::bindings as c;
use core::mem::ManuallyDrop;
use kernel::{
    container_of,
    prelude::*,
    sync::Arc,
    types::Opaque, //
};

pub(crate) trait Poll: Send + Sync + 'static {
    /// Returns how many packets it has received, at most `budget`.
    fn poll(&self, channel: usize, napi: &Napi, budget: usize) -> usize;
}

/// An instance that is being polled.
#[repr(transparent)]
pub(crate) struct Napi(Opaque<c::napi_struct>);

impl Napi {
    pub(crate) fn receive(&self, skb: Incoming) {
        // SAFETY: A `&Napi` exists only during its poll, and the call takes over the packet.
        unsafe { c::netif_receive_skb(skb.into_raw()) };
    }

    /// Ends the poll. Returns whether the interrupt is to be armed again.
    pub(crate) fn complete(&self, received: usize) -> bool {
        // SAFETY: A `&Napi` exists only during its poll, which is where this call belongs.
        unsafe { c::napi_complete_done(self.0.get(), received as c_int) }
    }
}

struct Poller {
    napi: Opaque<c::napi_struct>,
    channel: usize,
    handler: Arc<dyn Poll>,
}

impl Poller {
    /// # Safety
    ///
    /// `napi` must be that field of a live `Self`, and be due for a poll.
    unsafe extern "C" fn poll(napi: *mut c::napi_struct, budget: c_int) -> c_int {
        // SAFETY: The caller passes the `napi` field of a live `Self`, and `Napi` is transparent.
        let (this, napi) = unsafe {
            let this = container_of!(Opaque::cast_from(napi), Self, napi);
            (&*this, &*napi.cast::<Napi>())
        };
        let budget = budget.try_into().unwrap_or(0);
        this.handler.poll(this.channel, napi, budget) as c_int
    }
}

/// One NAPI instance for each channel. If dropped between `start` and `stop`, they are leaked.
///
/// # Invariants
///
/// The instances are added to a device, and enabled, if and only if `started`. They never move.
pub(crate) struct Pollers {
    all: ManuallyDrop<KVVec<Poller>>,
    started: bool,
}

// SAFETY: The instances synchronise their own use, and a `Poll` is `Send` and `Sync`.
unsafe impl Send for Pollers {}

impl Pollers {
    pub(crate) fn new(count: usize, handler: &Arc<dyn Poll>) -> Result<Self> {
        let mut all = KVVec::with_capacity(count, GFP_KERNEL)?;
        for channel in 0..count {
            let poller = Poller {
                napi: Opaque::zeroed(),
                channel,
                handler: handler.clone(),
            };
            all.push(poller, GFP_KERNEL)?;
        }
        Ok(Self {
            all: ManuallyDrop::new(all),
            started: false,
        })
    }

    /// Adds and enables the instances. Sockets cannot busy-poll them.
    pub(crate) fn start(&mut self, lock: &InstanceLock) {
        if core::mem::replace(&mut self.started, true) {
            return;
        }
        let device = lock.device;
        for poller in self.all.iter() {
            let (napi, poll) = (poller.napi.get(), Poller::poll);
            // SAFETY: The instance is not in use and stays in place, and the device's lock is held.
            unsafe {
                c::netif_napi_add_tx_locked(device.raw(), napi, Some(poll));
                c::napi_enable_locked(napi);
            }
        }
    }

    /// Schedules a poll of `channel`, if the instances are started. Any context.
    pub(crate) fn schedule(&self, channel: usize) {
        if let Some(poller) = self.all.get(channel).filter(|_| self.started) {
            // SAFETY: By the invariant, the instance is added and enabled, since `started` is set.
            unsafe { c::napi_schedule(poller.napi.get()) };
        }
    }

    /// Waits for the polls to end. `lock` is that of the device that they were started on.
    pub(crate) fn stop(mut self, _lock: &InstanceLock) {
        if !core::mem::take(&mut self.started) {
            return;
        }
        // SAFETY: The instances were enabled and added, and are freed only after a grace period.
        unsafe {
            for poller in self.all.iter() {
                c::napi_disable_locked(poller.napi.get());
                c::__netif_napi_del_locked(poller.napi.get());
            }
            c::synchronize_net();
        }
    }
}

impl Drop for Pollers {
    fn drop(&mut self) {
        if !self.started {
            // SAFETY: No device knows the instances, and the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.all) };
        }
    }
}
