// SPDX-License-Identifier: GPL-2.0

//! What an interface has while it is part of the subnet: its routes and groups.

use crate::{
    connected::Connections,
    directory::Route,
    family::Family,
    group::{
        Groups,
        News, //
    },
    path::Paths,
    resolver::Resolver,
    send::Keys,
    wire::Wire,
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use net::napi::Handle;
use proto::{
    address::{
        Gid,
        LinkAddress,
        Pkey,
        Scope, //
    },
    resolution::Failure,
};
use rdma::{
    pd::Domain,
    qp::{
        Attacher,
        Attachment, //
    },
    sa::{
        Group,
        Notify, //
    },
    AddressHandle,
};
use support::{
    loan::Loan,
    new_waker,
    work::Waker, //
};

/// What all requests and routes of a session have in common.
#[derive(Clone)]
pub(crate) struct Terms {
    pub(crate) own: LinkAddress,
    /// With its membership bit set.
    pub(crate) pkey: Pkey,
    pub(crate) pkey_index: u16,
    pub(crate) scope: Scope,
    pub(crate) lid: u32,
    /// The model of every other group, and the limit of every path.
    pub(crate) broadcast: Group,
    pub(crate) max_datagram: u32,
    pub(crate) domain: Domain,
}

impl Terms {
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

struct Wake(Waker);

impl Notify for Wake {
    fn notify(&self, _status: Result) {
        self.0.wake();
    }
}

/// Dropping it sleeps, and leaves every group but the broadcast group.
pub(crate) struct Session {
    /// There are none in enhanced mode.
    connections: Option<Connections>,
    _paths: Resolver,
    _groups: Resolver,
    news: Arc<News>,
    attachment: Option<Attachment>,
    attacher: Attacher,
    terms: Terms,
    wire: Loan<Wire>,
}

impl Session {
    /// Starts the resolvers. Nothing is sent before [`adopt`](Self::adopt).
    #[inline(never)]
    pub(crate) fn start(
        family: &Family,
        wire: &Loan<Wire>,
        terms: Terms,
        attacher: Attacher,
        pollers: Option<KVec<Handle>>,
    ) -> Result<Self> {
        let (globals, port) = (&family.hca.globals, &family.port);

        let waker = new_waker!(&globals.resolver_queue)?;
        let answered = Arc::new(Wake(waker.clone()), GFP_KERNEL)?;
        let paths = Paths {
            administrator: globals.administrators.administrator(port, answered),
            terms: terms.clone(),
        };
        let paths = Resolver::start(wire, &waker, paths)?;

        let news = Arc::new(News::new(new_waker!(&globals.resolver_queue)?), GFP_KERNEL)?;
        let administrator = globals.administrators.administrator(port, news.clone());
        let groups = Groups::new(
            wire,
            terms.clone(),
            attacher.clone(),
            administrator,
            news.clone(),
        );
        let groups = Resolver::start(wire, &news.waker, groups)?;
        news.report_list_change();

        let connect = |pollers| Connections::start(family, wire, &terms, pollers);
        Ok(Self {
            connections: pollers.map(connect).transpose()?,
            _paths: paths,
            _groups: groups,
            news,
            attachment: None,
            attacher,
            terms,
            wire: wire.clone(),
        })
    }

    /// Whether the routes and groups of this session suit `broadcast`.
    pub(crate) fn suits(&self, broadcast: &Group) -> bool {
        self.terms.broadcast.is_like(broadcast)
    }

    /// Starts, or goes on, sending to and receiving from the broadcast group.
    pub(crate) fn adopt(&mut self, broadcast: &Group) -> Result {
        self.attacher
            .attach_broadcast(&mut self.attachment, broadcast)?;
        let route = self.terms.route_to_group(broadcast).map_err(|_| ENOMEM)?;
        self.wire
            .groups
            .pin(Gid::broadcast(self.terms.pkey, self.terms.scope), route)?;
        let keys = Keys {
            pkey: self.terms.pkey,
            qkey: broadcast.qkey(),
        };
        for channel in self.wire.channels() {
            channel.queue.with_state(|it| it.keys = Some(keys));
        }
        Ok(())
    }

    pub(crate) fn review_connections(&self) {
        self.connections.iter().for_each(Connections::review);
    }

    pub(crate) fn multicast_changed(&self) {
        self.news.report_list_change();
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let wire = &*self.wire;
        for channel in wire.channels() {
            channel.queue.with_state(|it| it.leave(wire));
        }
        wire.groups
            .unpin(&Gid::broadcast(self.terms.pkey, self.terms.scope));
    }
}
