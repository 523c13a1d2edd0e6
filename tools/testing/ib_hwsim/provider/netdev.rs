// SPDX-License-Identifier: GPL-2.0

//! The provider's side of `struct rdma_netdev`: a client's net device whose queues are ours.

mod device;
mod ethtool;
mod napi;
mod ops;
mod skb;

pub(super) use self::ops::get_params;
pub(crate) use self::{
    device::{
        ClientOps,
        InstanceLock,
        Linked,
        Netdev,
        TxQueue, //
    },
    napi::{
        Napi,
        Poll,
        Pollers, //
    },
    skb::{
        Audience,
        Incoming,
        Outgoing, //
    }, //
};

use super::{
    AhAttr,
    Gid, //
};
use kernel::prelude::*;

/// The most queues of either kind that a net device uses.
pub(crate) const MAX_QUEUES: usize = 16;

/// Which of its driver's tables a net device has.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Mlx5Parent,
    Mlx5Child,
    Hfi1,
}

/// What a client may get wrong before a call has found its interface.
#[derive(Clone, Copy)]
pub(crate) enum NetdevMisuse {
    SmallPrivateArea,
    NoOpsToWrap,
    AfterDestructor,
}

/// The address handle of a send.
pub(crate) enum Handle<'a> {
    Live(&'a AhAttr),
    Destroyed,
    /// Null, or of another adapter.
    Foreign,
}

/// What one channel has carried.
#[derive(Clone, Copy, Default)]
pub(crate) struct Traffic {
    pub(crate) rx_packets: u64,
    pub(crate) rx_bytes: u64,
    pub(crate) tx_packets: u64,
    pub(crate) tx_bytes: u64,
    pub(crate) tx_dropped: u64,
}

/// One direction's values of `ethtool -C`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Coalescing {
    pub(crate) microseconds: u32,
    pub(crate) frames: u32,
    pub(crate) adaptive: bool,
}

/// The values of `struct hwtstamp_config`, as switches.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stamping {
    pub(crate) tx: bool,
    pub(crate) rx: bool,
}

/// What an admin can set.
#[derive(Clone, Copy, Default)]
pub(crate) struct Settings {
    pub(crate) channels: usize,
    pub(crate) max_channels: usize,
    pub(crate) rx_ring: usize,
    pub(crate) tx_ring: usize,
    pub(crate) mtu: u32,
    pub(crate) rx_coalescing: Coalescing,
    pub(crate) tx_coalescing: Coalescing,
    pub(crate) stamping: Stamping,
}

pub(crate) const MAX_RING: usize = 8192;

#[derive(Clone, Copy)]
pub(crate) enum Change {
    Mtu(u32),
    Channels(usize),
    Rings { rx: usize, tx: usize },
    Coalescing { rx: Coalescing, tx: Coalescing },
    Stamping(Stamping),
}

/// How a provider behaves on one net device.
///
/// All but `send`, `tx_timeout`, `set_pkey_index` and `traffic` may sleep.
pub(crate) trait RdmaNetdev: Send + Sync + 'static {
    fn role(&self) -> Role;

    fn init(&self) -> Result;
    fn uninit(&self);
    fn open(&self) -> Result;
    fn stop(&self) -> Result;
    /// The device's destructor.
    fn destroy(self);

    fn set_pkey_index(&self, index: u16);
    fn attach(&self, gid: Gid, lid: u16, qkey: Option<u32>) -> Result;
    fn detach(&self, gid: Gid, lid: u16) -> Result;
    fn send(&self, skb: Outgoing, handle: Handle<'_>, qpn: u32);
    fn tx_timeout(&self, queue: u32);

    fn settings(&self) -> Result<Settings>;
    fn change(&self, change: Change) -> Result;
    /// `None` past the last channel that there can be.
    fn traffic(&self, channel: usize) -> Option<Traffic>;
    /// In Mbit/s.
    fn speed(&self) -> Result<u32>;
}
