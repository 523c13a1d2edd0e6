// SPDX-License-Identifier: GPL-2.0

//! Routes: the address handle and the MTU for each port and group that an interface sends to.

pub(crate) mod cache;
mod table;

use kernel::prelude::*;
use proto::{
    address::{
        Gid,
        LinkAddress,
        Pkey,
        Scope, //
    },
    resolution::Failure, //
};
use rdma::{
    pd::Domain,
    sa::{
        Group,
        PathRecord, //
    },
    AddressHandle, //
};

/// What it takes to send to a port or a multicast group.
pub(crate) struct Route {
    pub(crate) handle: AddressHandle,
    pub(crate) max_datagram: u32,
    pub(crate) lid: u32,
    /// The path record, if the destination is a port. A connection to that port follows it.
    pub(crate) path: Option<PathRecord>,
}

/// What all SA requests and routes of an interface have in common, for as long as it stays in the
/// broadcast group.
#[derive(Clone)]
pub(crate) struct SubnetParams {
    pub(crate) own: LinkAddress,
    /// The P_Key, with its membership bit set.
    pub(crate) pkey: Pkey,
    pub(crate) pkey_index: u16,
    pub(crate) scope: Scope,
    pub(crate) lid: u32,
    /// The broadcast group. Other groups are created with its parameters, and its MTU limits every
    /// path.
    pub(crate) broadcast: Group,
    pub(crate) max_datagram: u32,
    pub(crate) domain: Domain,
}

impl SubnetParams {
    pub(crate) fn broadcast_gid(&self) -> Gid {
        Gid::broadcast(self.pkey, self.scope)
    }

    pub(crate) fn route(
        &self,
        handle: Result<AddressHandle>,
        max_datagram: Option<u32>,
        lid: u32,
    ) -> Result<Route, Failure> {
        Ok(Route {
            handle: handle.map_err(|_| Failure::Local)?,
            max_datagram: max_datagram.unwrap_or(u32::MAX).min(self.max_datagram),
            lid,
            path: None,
        })
    }

    pub(crate) fn route_to_group(&self, group: &Group) -> Result<Route, Failure> {
        self.route(
            group.address_handle(&self.domain),
            group.mtu(),
            group.lid().into(),
        )
    }
}
