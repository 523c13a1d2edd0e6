// SPDX-License-Identifier: GPL-2.0

//! Sending on a provider's queues.

use crate::AddressHandle;
use ffi_bindings as bindings;
use kernel::prelude::*;
use net::{
    lower,
    queue::Transmitting,
    SkBuff, //
};

pub(super) struct Outlet {
    pub(super) send: unsafe extern "C" fn(
        *mut bindings::net_device,
        *mut bindings::sk_buff,
        *mut bindings::ib_ah,
        u32,
    ) -> c_int,
    /// The address of the `ib_device`.
    pub(super) adapter: usize,
}

/// A provider's transmit queue, with state `S` that the queue's lock protects.
///
/// # Invariants
///
/// `outlet` is that of the provider whose queue this is.
pub struct Queue<S> {
    pub(super) queue: lower::Queue<S>,
    pub(super) outlet: Outlet,
}

impl<S> Queue<S> {
    /// As [`lower::Queue::passage`].
    #[inline(always)]
    pub fn passage<'a>(
        &'a self,
        context: &'a mut Transmitting,
    ) -> Option<(&'a mut S, Passage<'a>)> {
        let (state, passage) = self.queue.passage(context)?;
        Some((state, Passage(passage, &self.outlet)))
    }

    /// As [`lower::Queue::ahead_of_the_stack`].
    pub fn ahead_of_the_stack<R>(&self, f: impl FnOnce(&mut Transmitting) -> R) -> R {
        self.queue.ahead_of_the_stack(f)
    }

    /// As [`lower::Queue::with_state`].
    pub fn with_state<R>(&self, f: impl FnOnce(&mut S) -> R) -> R {
        self.queue.with_state(f)
    }
}

/// One packet's chance to reach the provider.
pub struct Passage<'a>(lower::Passage<'a>, &'a Outlet);

impl Passage<'_> {
    /// Sends what follows the first `skip` bytes of `skb`. Gives it back if the provider
    /// is closed or has no room, or if `handle` is of another adapter.
    #[inline(always)]
    pub fn send(
        self,
        skb: SkBuff,
        skip: usize,
        handle: &AddressHandle,
        qpn: u32,
    ) -> Result<(), SkBuff> {
        let Self(passage, outlet) = self;
        if handle.adapter().addr() != outlet.adapter {
            return Err(skb);
        }
        passage.pass(skb, skip, |dev, skb| {
            // SAFETY: The queue is locked as for `ndo_start_xmit`, and the provider is open and
            // has room. It takes the packet, and reads the handle only during the call.
            unsafe { (outlet.send)(dev, skb, handle.as_raw(), qpn) };
        })
    }
}
