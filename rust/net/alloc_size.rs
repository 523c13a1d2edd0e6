// SPDX-License-Identifier: GPL-2.0

//! How large a device has to be.

use ffi_bindings as bindings;
use kernel::{
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    },
};

/// The size arguments of `alloc_netdev_mqs`: the private area and the queues of a
/// `struct net_device`.
///
/// C header: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h)
#[derive(Clone, Copy)]
pub struct AllocSize {
    /// The bytes of `netdev_priv`. The first word is reserved for this crate.
    pub private: u32,
    /// The number of transmit queues.
    pub tx_queues: u32,
    /// The number of receive queues.
    pub rx_queues: u32,
}

/// The largest private area, TX queue count and RX queue count that any device has needed.
static LARGEST: [Atomic<u32>; 3] = [const { Atomic::new(0) }; 3];

impl AllocSize {
    /// Returns the size of a device that has one driver, with `queues` in each direction.
    pub(crate) fn plain(queues: u32) -> Self {
        Self {
            private: size_of::<usize>() as u32,
            tx_queues: queues,
            rx_queues: queues,
        }
    }

    fn amounts(self) -> [u32; 3] {
        [self.private, self.tx_queues, self.rx_queues]
    }

    pub(crate) fn is_valid(self) -> bool {
        let has_slot = (size_of::<usize>() as u32..=c_int::MAX as u32).contains(&self.private);
        has_slot && self.tx_queues != 0 && self.rx_queues != 0
    }

    /// Has [`for_any_link`](Self::for_any_link) cover this size from now on.
    pub(crate) fn remember(self) {
        for (largest, amount) in LARGEST.iter().zip(self.amounts()) {
            let mut seen = 0;
            while seen < amount {
                seen = largest
                    .cmpxchg(seen, amount, Relaxed)
                    .unwrap_or_else(|it| it);
            }
        }
    }

    /// Returns a size that suits a device on top of any link. rtnetlink allocates a device before
    /// it says which link the device is stacked on.
    pub(crate) fn for_any_link(self) -> Self {
        let largest = |index: usize| self.amounts()[index].max(LARGEST[index].load(Relaxed));
        Self {
            private: largest(0),
            tx_queues: largest(1),
            rx_queues: largest(2),
        }
    }

    /// Leaves `dev` with exactly this many queues, and one in use in each direction.
    ///
    /// # Safety
    ///
    /// `dev` must be a new device, to which there is no handle.
    pub(crate) unsafe fn fit(self, dev: *mut bindings::net_device) -> Result {
        // SAFETY: Nothing else knows the device. Spare queues hold nothing, and are
        // freed with the others.
        unsafe {
            let present = [(*dev).priv_len, (*dev).num_tx_queues, (*dev).num_rx_queues];
            let mut pairs = present.into_iter().zip(self.amounts());
            if !self.is_valid() || pairs.any(|(has, needs)| has < needs) {
                return Err(EAGAIN);
            }
            ((*dev).num_tx_queues, (*dev).real_num_tx_queues) = (self.tx_queues, 1);
            ((*dev).num_rx_queues, (*dev).real_num_rx_queues) = (self.rx_queues, 1);
        }
        Ok(())
    }
}
