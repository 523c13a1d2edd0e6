// SPDX-License-Identifier: GPL-2.0

//! Finding the way to another port: path records (RFC 4391, section 9.1.2).

use crate::{
    directory::{
        Directory,
        Route, //
    },
    resolver::{
        self,
        Service, //
    },
    session::Terms,
    wire::Wire,
};
use core::task::Poll;
use kernel::prelude::*;
use proto::{
    address::Gid,
    resolution::Failure, //
};
use rdma::sa::{
    Administrator,
    PathQuery,
    PathRequest, //
};

pub(crate) struct Paths {
    pub(crate) administrator: Administrator,
    pub(crate) terms: Terms,
}

impl Service for Paths {
    type Request = PathQuery;

    fn directory(wire: &Wire) -> &Directory {
        &wire.paths
    }

    fn ask(&mut self, gid: Gid, _subscribed: bool) -> Result<PathQuery> {
        self.administrator.query_path(&PathRequest {
            source: self.terms.own.gid.0,
            destination: gid.0,
            like: Some((self.terms.pkey.get(), self.terms.broadcast.traffic_class())),
        })
    }

    fn conclude(&mut self, _: Gid, query: &mut Option<PathQuery>) -> Poll<Result<Route, Failure>> {
        let Some(answer) = query.as_ref().and_then(PathQuery::answer) else {
            return Poll::Pending;
        };
        Poll::Ready(answer.map_err(resolver::failure).and_then(|path| {
            let handle = path.address_handle(&self.terms.domain);
            Ok(Route {
                path: Some(path.record()),
                ..self.terms.route(handle, path.mtu(), path.lid())?
            })
        }))
    }
}
