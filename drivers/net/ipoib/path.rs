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
use support::loan::Loan;

/// Asks for what any SA would grant, and the kernel of a dead one's host would not.
pub(crate) fn probe(administrator: &Administrator, own: Gid) -> Result<PathQuery> {
    administrator.query_path(&PathRequest {
        source: own.0,
        destination: own.0,
        like: None,
    })
}

/// What the refusal before a [`probe`] meant, once that has ended.
pub(crate) fn verdict(probe: &PathQuery) -> Option<Failure> {
    (probe.answer()).map(|answer| answer.map_or(Failure::Unanswered, |_| Failure::Refused))
}

pub(crate) enum Request {
    Path(PathQuery),
    /// The path was refused, and there is a route to lose.
    Probe(PathQuery),
}

pub(crate) struct Paths {
    pub(crate) administrator: Administrator,
    pub(crate) terms: Terms,
    pub(crate) wire: Loan<Wire>,
}

impl Paths {
    fn read(&self, query: &PathQuery) -> Option<Result<Route, Failure>> {
        Some(query.answer()?.map_err(resolver::failure).and_then(|path| {
            let handle = path.address_handle(&self.terms.domain);
            Ok(Route {
                path: Some(path.record()),
                ..self.terms.route(handle, path.mtu(), path.lid())?
            })
        }))
    }
}

impl Service for Paths {
    type Request = Request;

    fn directory(wire: &Wire) -> &Directory {
        &wire.paths
    }

    fn ask(&mut self, gid: Gid, _subscribed: bool) -> Result<Request> {
        let request = PathRequest {
            source: self.terms.own.gid.0,
            destination: gid.0,
            like: Some((self.terms.pkey.get(), self.terms.broadcast.traffic_class())),
        };
        self.administrator.query_path(&request).map(Request::Path)
    }

    fn conclude(
        &mut self,
        gid: Gid,
        request: &mut Option<Request>,
    ) -> Poll<Result<Route, Failure>> {
        let answer = match request {
            Some(Request::Path(query)) => match self.read(query) {
                Some(Err(Failure::Refused)) if self.wire.paths.has_route(&gid) => {
                    *request = probe(&self.administrator, self.terms.own.gid)
                        .ok()
                        .map(Request::Probe);
                    request.is_none().then_some(Err(Failure::Local))
                }
                answer => answer,
            },
            Some(Request::Probe(query)) => verdict(query).map(Err),
            None => None,
        };
        answer.map_or(Poll::Pending, Poll::Ready)
    }
}
