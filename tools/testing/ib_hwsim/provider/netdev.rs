// SPDX-License-Identifier: GPL-2.0

//! The provider's side of `struct rdma_netdev`: a client's net device whose queues are ours.

mod device;
mod napi;
mod ops;
mod skb;

pub(super) use self::ops::get_params;
pub(crate) use self::{
    device::{
        ClientOps,
        InstanceLock,
        Netdev,
        TxQueue, //
    },
    napi::{
        Napi,
        Poll,
        Pollers, //
    },
    skb::{
        Incoming,
        Outgoing,
        PacketType, //
    }, //
};

use super::{
    AhAttr,
    Gid, //
};
use kernel::prelude::*;

/// The most queues of either kind that a net device uses.
pub(crate) const MAX_QUEUES: usize = 16;

/// The misuses of an `rdma_netdev` that this layer detects, before it can call [`RdmaNetdev`].
#[derive(Clone, Copy)]
pub(crate) enum NetdevMisuse {
    SmallPrivateArea,
    NoOpsToWrap,
    AfterDestructor,
}

/// The address handle of a send.
pub(crate) enum SendAh<'a> {
    Live(&'a AhAttr),
    Destroyed,
    /// Null, or of another adapter.
    Foreign,
}

/// How a provider behaves on one net device.
///
/// All but `send`, `tx_timeout` and `set_pkey_index` may sleep.
pub(crate) trait RdmaNetdev: Send + Sync + 'static {
    fn init(&self) -> Result;
    fn uninit(&self);
    fn open(&self) -> Result;
    fn stop(&self) -> Result;
    /// The device's destructor.
    fn destroy(self);

    fn set_pkey_index(&self, index: u16);
    fn attach(&self, gid: Gid, lid: u16, qkey: Option<u32>) -> Result;
    fn detach(&self, gid: Gid, lid: u16) -> Result;
    fn send(&self, skb: Outgoing, handle: SendAh<'_>, qpn: u32);
    fn tx_timeout(&self, queue: u32);
}
