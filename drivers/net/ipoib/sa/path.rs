// SPDX-License-Identifier: GPL-2.0

//! Path record queries (RFC 4391, section 9.1.2).

use super::{
    request,
    resolver::SaQuery, //
};
use crate::{
    dev_state::DevState,
    route::{
        cache::RouteCache,
        Route,
        SubnetParams, //
    },
};
use core::task::Poll;
use kernel::prelude::*;
use proto::{
    address::Gid,
    resolution::Failure,
    time::Millis, //
};
use rdma::sa::{
    PathQuery,
    PathRequest,
    Probe,
    Sa, //
};

pub(crate) struct Paths {
    pub(crate) sa: Sa,
    pub(crate) params: SubnetParams,
}

impl Paths {
    fn read(&self, query: &PathQuery) -> Option<Result<Route, Failure>> {
        Some(query.answer()?.map_err(request::failure).and_then(|path| {
            let handle = path.address_handle(&self.params.domain);
            Ok(Route {
                path: Some(path.record()),
                ..self.params.route(handle, path.mtu(), path.lid())?
            })
        }))
    }
}

impl SaQuery for Paths {
    type Request = PathQuery;

    fn route_cache(dev: &DevState) -> &RouteCache {
        &dev.paths
    }

    fn ask(&mut self, gid: Gid, _subscribed: bool, timeout: Millis) -> Result<PathQuery> {
        self.sa.query_path(&PathRequest {
            source: self.params.own.gid.0,
            destination: gid.0,
            like: Some((
                self.params.pkey.get(),
                self.params.broadcast.traffic_class(),
            )),
            timeout,
        })
    }

    fn probe(&self, timeout: Millis) -> Result<Probe> {
        self.sa.probe(self.params.lid, timeout)
    }

    fn conclude(
        &mut self,
        _gid: Gid,
        query: &mut Option<PathQuery>,
    ) -> Poll<Result<Route, Failure>> {
        let answer = query.as_ref().and_then(|query| self.read(query));
        answer.map_or(Poll::Pending, Poll::Ready)
    }
}
