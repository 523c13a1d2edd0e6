// SPDX-License-Identifier: GPL-2.0

//! What an interface has while it is part of the subnet: its routes and groups.

use crate::{
    base::port::HcaPort,
    cm::Connections,
    datapath::{
        channel::Channels,
        tx::Keys, //
    },
    route::Terms,
    sa::{
        multicast::{
            Groups,
            News, //
        },
        path::Paths,
        resolver::Resolver, //
    },
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use net::napi::Handle;
use proto::address::Gid;
use rdma::{
    qp::{
        Attacher,
        Attachment, //
    },
    sa::{
        Group,
        Notify, //
    },
};
use support::{
    loan::Loan,
    new_waker,
    work::Waker, //
};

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
    channels: Loan<Channels>,
}

impl Session {
    /// Starts the resolvers. Nothing is sent before [`adopt`](Self::adopt).
    #[inline(never)]
    pub(crate) fn start(
        hca_port: &HcaPort,
        channels: &Loan<Channels>,
        terms: Terms,
        attacher: Attacher,
        pollers: Option<KVec<Handle>>,
    ) -> Result<Self> {
        let (services, port, wire) = (&hca_port.hca.services, &hca_port.port, &channels.wire);

        let waker = new_waker!(&services.resolver_queue)?;
        let answered = Arc::new(Wake(waker.clone()), GFP_KERNEL)?;
        let paths = Paths {
            administrator: services.sa.administrator(port, answered),
            terms: terms.clone(),
        };
        let paths = Resolver::start(channels, &waker, paths)?;

        let news = Arc::new(News::new(new_waker!(&services.resolver_queue)?), GFP_KERNEL)?;
        let administrator = services.sa.administrator(port, news.clone());
        let groups = Groups::new(
            wire,
            terms.clone(),
            attacher.clone(),
            administrator,
            news.clone(),
        );
        let groups = Resolver::start(channels, &news.waker, groups)?;
        news.report_list_change();

        let connect = |pollers| Connections::start(hca_port, channels, &terms, pollers);
        Ok(Self {
            connections: pollers.map(connect).transpose()?,
            _paths: paths,
            _groups: groups,
            news,
            attachment: None,
            attacher,
            terms,
            channels: channels.clone(),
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
        self.channels.wire
            .groups
            .pin(Gid::broadcast(self.terms.pkey, self.terms.scope), route)?;
        let keys = Keys {
            pkey: self.terms.pkey,
            qkey: broadcast.qkey(),
        };
        for channel in self.channels.iter() {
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
        let wire = &*self.channels.wire;
        for channel in self.channels.iter() {
            channel.queue.with_state(|it| it.leave(wire));
        }
        wire.groups
            .unpin(&Gid::broadcast(self.terms.pkey, self.terms.scope));
    }
}
