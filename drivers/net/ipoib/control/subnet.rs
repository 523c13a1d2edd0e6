// SPDX-License-Identifier: GPL-2.0

//! What an interface has while it is in the subnet: its routes, groups and connections.

use crate::{
    base::port::HcaPort,
    cm::Connections,
    datapath::{
        channel::Channels,
        tx::Keys, //
    },
    route::SubnetParams,
    sa::{
        multicast::{
            Groups,
            McastEvents, //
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

/// Wakes the resolver of paths when the SA answers.
struct Wake(Waker);

impl Notify for Wake {
    fn notify(&self, _status: Result) {
        self.0.wake();
    }
}

/// An interface's presence in the subnet, from its join of the broadcast group on. Dropping it
/// leaves every other group, and sleeps.
pub(crate) struct Subnet {
    /// The connections, once the interface [accepts](Self::accept_connections) any.
    connections: Option<Connections>,
    _paths: Resolver,
    _groups: Resolver,
    attachment: Option<Attachment>,
    attacher: Attacher,
    params: SubnetParams,
    channels: Loan<Channels>,
}

impl Subnet {
    /// Starts the resolvers. Nothing is sent before [`adopt`](Self::adopt).
    #[inline(never)]
    pub(crate) fn start(
        hca_port: &HcaPort,
        channels: &Loan<Channels>,
        params: SubnetParams,
        attacher: Attacher,
    ) -> Result<Self> {
        let (services, port, dev) = (&hca_port.hca.services, &hca_port.port, &channels.dev);

        let waker = new_waker!(&services.resolver_queue)?;
        let answered = Arc::new(Wake(waker.clone()), GFP_KERNEL)?;
        let paths = Paths {
            sa: services.sa_client.sa(port, answered),
            params: params.clone(),
        };
        let paths = Resolver::start(channels, &waker, paths)?;

        let events = Arc::new(
            McastEvents::new(new_waker!(&services.resolver_queue)?),
            GFP_KERNEL,
        )?;
        let sa = services.sa_client.sa(port, events.clone());
        let groups = Groups::new(dev, params.clone(), attacher.clone(), sa, events.clone());
        let groups = Resolver::start(channels, &events.waker, groups)?;
        dev.report_list_change();

        Ok(Self {
            connections: None,
            _paths: paths,
            _groups: groups,
            attachment: None,
            attacher,
            params,
            channels: channels.clone(),
        })
    }

    /// Whether the routes and groups that exist suit the broadcast group `broadcast`.
    pub(crate) fn suits(&self, broadcast: &Group) -> bool {
        self.params.broadcast.is_like(broadcast)
    }

    /// Starts, or goes on, sending to and receiving from the broadcast group.
    pub(crate) fn adopt(&mut self, broadcast: &Group) -> Result {
        self.attacher
            .attach_broadcast(&mut self.attachment, broadcast)?;
        let route = self.params.route_to_group(broadcast).map_err(|_| ENOMEM)?;
        self.channels
            .dev
            .groups
            .pin(self.params.broadcast_gid(), route)?;
        let keys = Keys {
            pkey: self.params.pkey,
            qkey: broadcast.qkey(),
        };
        for channel in self.channels.iter() {
            channel.queue.with_state(|it| it.keys = Some(keys));
        }
        Ok(())
    }

    /// Lets the interface have connections, which the NAPI instances from `pollers` serve.
    pub(crate) fn accept_connections(
        &mut self,
        hca_port: &HcaPort,
        pollers: impl FnOnce() -> Result<KVec<Handle>>,
    ) -> Result {
        if self.connections.is_none() {
            let started = Connections::start(hca_port, &self.channels, &self.params, pollers()?);
            self.connections = Some(started?);
        }
        Ok(())
    }

    pub(crate) fn review_connections(&self) {
        self.connections.iter().for_each(Connections::review);
    }
}

impl Drop for Subnet {
    fn drop(&mut self) {
        let dev = &*self.channels.dev;
        for channel in self.channels.iter() {
            channel.queue.with_state(|it| it.leave_subnet(dev));
        }
        dev.groups.unpin(&self.params.broadcast_gid());
    }
}
