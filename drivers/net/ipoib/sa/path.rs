// SPDX-License-Identifier: GPL-2.0

//! Finding the way to another port: path records (RFC 4391, section 9.1.2).

use super::{
    request,
    resolver::Service, //
};
use crate::{
    dev_state::Wire,
    route::{
        cache::Directory,
        Route,
        Terms, //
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
        Administrator,
        PathQuery,
        PathRequest,
        Probe, //
    };

pub(crate) struct Paths {
    pub(crate) administrator: Administrator,
    pub(crate) terms: Terms,
}

impl Paths {
    fn read(&self, query: &PathQuery) -> Option<Result<Route, Failure>> {
        Some(query.answer()?.map_err(request::failure).and_then(|path| {
            let handle = path.address_handle(&self.terms.domain);
            Ok(Route {
                path: Some(path.record()),
                ..self.terms.route(handle, path.mtu(), path.lid())?
            })
        }))
    }
}

impl Service for Paths {
    type Request = PathQuery;

    fn directory(wire: &Wire) -> &Directory {
        &wire.paths
    }

    fn ask(&mut self, gid: Gid, _subscribed: bool, timeout: Millis) -> Result<PathQuery> {
        self.administrator.query_path(&PathRequest {
            source: self.terms.own.gid.0,
            destination: gid.0,
            like: Some((self.terms.pkey.get(), self.terms.broadcast.traffic_class())),
            timeout,
        })
    }

    fn probe(&self, timeout: Millis) -> Result<Probe> {
        self.administrator.probe(self.terms.lid, timeout)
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
