// SPDX-License-Identifier: GPL-2.0

//! Statistics of each queue, as the `netdev` netlink family shows them.
//!
//! C header: [`include/net/netdev_queues.h`](srctree/include/net/netdev_queues.h)

use crate::{
    dim::Direction,
    registration::Private,
    Operations, //
};
use core::marker::PhantomData;
use ffi_bindings as bindings;
use kernel::prelude::*;

/// The `packets` and `bytes` of `struct netdev_queue_stats_rx` or `struct netdev_queue_stats_tx`.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    /// The number of packets.
    pub packets: u64,
    /// The number of bytes.
    pub bytes: u64,
}

impl core::iter::Sum for Traffic {
    fn sum<I: Iterator<Item = Self>>(queues: I) -> Self {
        queues.fold(Self::default(), |total, queue| Self {
            packets: total.packets.wrapping_add(queue.packets),
            bytes: total.bytes.wrapping_add(queue.bytes),
        })
    }
}

/// The `netdev_stat_ops` of `T`. The core calls it under RTNL, with registered devices of `T`.
pub(crate) struct Table<T>(PhantomData<T>);

impl<T: Operations> Table<T> {
    pub(crate) const OPS: Option<&'static bindings::netdev_stat_ops> =
        entry!(T::HAS_TRAFFIC, Self::ENTRIES);

    const ENTRIES: &'static bindings::netdev_stat_ops = &bindings::netdev_stat_ops {
        get_queue_stats_rx: Some(Self::received),
        get_queue_stats_tx: Some(Self::sent),
        get_base_stats: Some(Self::of_unused_queues),
    };

    /// # Safety
    ///
    /// Only the core may call this, as `get_queue_stats_rx` of this table.
    unsafe extern "C" fn received(
        dev: *mut bindings::net_device,
        index: c_int,
        stats: *mut bindings::netdev_queue_stats_rx,
    ) {
        // SAFETY: The core passes a device of `T` whose private data is alive. The core lends
        // `stats`, filled with ones.
        let (driver, stats) = unsafe { (Private::<T>::driver(dev), &mut *stats) };
        let traffic = driver.traffic(Direction::Receive, index as usize);
        (stats.packets, stats.bytes) = (traffic.packets, traffic.bytes);
    }

    /// # Safety
    ///
    /// Only the core may call this, as `get_queue_stats_tx` of this table.
    unsafe extern "C" fn sent(
        dev: *mut bindings::net_device,
        index: c_int,
        stats: *mut bindings::netdev_queue_stats_tx,
    ) {
        // SAFETY: The core passes a device of `T` whose private data is alive. The core lends
        // `stats`, filled with ones.
        let (driver, stats) = unsafe { (Private::<T>::driver(dev), &mut *stats) };
        let traffic = driver.traffic(Direction::Transmit, index as usize);
        (stats.packets, stats.bytes) = (traffic.packets, traffic.bytes);
    }

    /// # Safety
    ///
    /// Only the core may call this, as `get_base_stats` of this table.
    unsafe extern "C" fn of_unused_queues(
        dev: *mut bindings::net_device,
        rx: *mut bindings::netdev_queue_stats_rx,
        tx: *mut bindings::netdev_queue_stats_tx,
    ) {
        // SAFETY: The core passes a device of `T` whose private data is alive. The core lends `rx`
        // and `tx`, filled with ones, and RTNL protects the number of queues in use.
        let (driver, unused, rx, tx) = unsafe {
            let unused = (*dev).real_num_tx_queues as usize..(*dev).num_tx_queues as usize;
            (Private::<T>::driver(dev), unused, &mut *rx, &mut *tx)
        };
        let total = |direction| {
            let queues = unused.clone().map(|index| driver.traffic(direction, index));
            let Traffic { packets, bytes } = queues.sum();
            (packets, bytes)
        };
        (rx.packets, rx.bytes) = total(Direction::Receive);
        (tx.packets, tx.bytes) = total(Direction::Transmit);
    }
}
