// SPDX-License-Identifier: GPL-2.0

//! The worker that asks the subnet administrator (SA) on behalf of a directory.
//!
//! It takes neither RTNL nor the interface's mutex, so it can be waited for
//! under both, and makes progress while memory is reclaimed.

use crate::{
    clock,
    counters::Counter,
    directory::{
        Directory,
        Epoch,
        Errand,
        Route, //
    },
    requests::Progress,
    wire::Wire,
};
use core::task::Poll;
use kernel::{
    prelude::*,
    sync::atomic::Relaxed, //
};
use proto::{
    address::Gid,
    limits,
    resolution::Failure, //
};
use support::{
    loan::Loan,
    work::{
        Waker,
        Worker, //
    },
};

/// Errands in one run, after which other work gets its turn.
const ERRANDS_IN_RUN: usize = 128;

/// What an error of the SA's client means.
pub(crate) fn failure(error: Error) -> Failure {
    match error {
        ETIMEDOUT => Failure::Unanswered,
        EINVAL => Failure::Refused,
        _ => Failure::Local,
    }
}

/// One kind of request to the SA.
pub(crate) trait Service: Send + Sized + 'static {
    /// A request under way. Dropping it abandons the request.
    type Request: Send;

    fn directory(wire: &Wire) -> &Directory;

    fn ask(&mut self, gid: Gid, subscribed: bool) -> Result<Self::Request>;

    /// Takes the answer, if it has come. Until then it leaves `request` in place.
    fn conclude(
        &mut self,
        gid: Gid,
        request: &mut Option<Self::Request>,
    ) -> Poll<Result<Route, Failure>>;

    /// Releases what was kept for an entry that is gone.
    fn forget(&mut self, _gid: &Gid) {}

    /// Runs first in each run, and may have `requests` cancelled.
    fn prepare(&mut self, _requests: &mut Requests<Self>) {}
}

struct Open<S: Service> {
    gid: Gid,
    asked: Epoch,
    request: Option<S::Request>,
}

/// The requests under way: at most [`limits::OPEN_REQUESTS`].
pub(crate) struct Requests<S: Service> {
    open: KVec<Open<S>>,
    wire: Loan<Wire>,
}

impl<S: Service> Requests<S> {
    /// Removes the entry of `gid`, with any request for it.
    pub(crate) fn cancel(&mut self, gid: &Gid) {
        self.open.retain(|open| open.gid != *gid);
        self.wire.record(gid, Progress::Ended);
        let held = S::directory(&self.wire).remove(gid);
        self.wire.discard_all(held, Counter::TxDropUnresolved);
    }

    fn collect_answers(&mut self, service: &mut S) {
        let wire = &*self.wire;
        self.open.retain(|open| {
            let Poll::Ready(answer) = service.conclude(open.gid, &mut open.request) else {
                return true;
            };
            let published = answer.and_then(|route| {
                Self::publish(wire, open.gid, route, open.asked).map_err(|_| Failure::Local)
            });
            if let Err(failure) = published {
                Self::fail(wire, &open.gid, failure);
            }
            false
        });
    }

    /// Each channel starts on a new route with its held packets, so none is overtaken.
    fn publish(wire: &Wire, gid: Gid, route: Route, asked: Epoch) -> Result {
        let directory = S::directory(wire);
        directory.answer(gid, route, asked)?;
        wire.record(&gid, Progress::Granted);
        if let Some(enhanced) = &wire.enhanced {
            enhanced.open_route(wire, &gid);
            return Ok(());
        }
        for channel in wire.channels() {
            channel.queue.with_state(|transmitter| {
                transmitter.release(wire, directory.open_route(&gid, channel.index));
            });
        }
        Ok(())
    }

    fn fail(wire: &Wire, gid: &Gid, failure: Failure) {
        // While the broadcast group is refused too, there may be no SA behind this.
        let is_settled = clock::time().0 >= wire.learning_until.load(Relaxed);
        let failure = match failure {
            Failure::Refused if !wire.is_member.load(Relaxed) || !is_settled => Failure::Unanswered,
            _ => failure,
        };
        wire.record(gid, Progress::Failed(failure));
        let held = S::directory(wire).fail(gid, failure);
        wire.discard_all(held, Counter::TxDropUnresolved);
    }

    /// Returns whether more may be due. An answer wakes a resolver that is full.
    fn run_errands(&mut self, service: &mut S) -> bool {
        let directory = S::directory(&self.wire);
        for _ in 0..ERRANDS_IN_RUN {
            if self.open.len() >= limits::OPEN_REQUESTS {
                return false;
            }
            match directory.next_errand() {
                Some(Errand::Ask { gid, subscribed }) => {
                    self.wire.record(&gid, Progress::Asked);
                    let asked = directory.epoch();
                    let sent = service.ask(gid, subscribed).and_then(|request| {
                        let request = Some(request);
                        Ok(self.open.push_within_capacity(Open {
                            gid,
                            asked,
                            request,
                        })?)
                    });
                    if sent.is_err() {
                        Self::fail(&self.wire, &gid, Failure::Local);
                    }
                }
                Some(Errand::Forget(gid)) => {
                    self.wire.record(&gid, Progress::Ended);
                    service.forget(&gid);
                }
                Some(Errand::Skip) => {}
                None => return false,
            }
        }
        true
    }
}

/// A directory that is open, and its worker. Dropping it sleeps.
pub(crate) struct Resolver {
    worker: Option<Worker>,
    directory: fn(&Wire) -> &Directory,
    wire: Loan<Wire>,
}

impl Resolver {
    /// Starts `service`, whose answers must wake `waker`.
    pub(crate) fn start<S: Service>(
        wire: &Loan<Wire>,
        waker: &Waker,
        mut service: S,
    ) -> Result<Self> {
        let mut requests = Requests {
            open: KVec::with_capacity(limits::OPEN_REQUESTS, GFP_KERNEL)?,
            wire: wire.clone(),
        };
        let again = waker.clone();
        let worker = Worker::start(waker, move || {
            support::without_io(|| {
                service.prepare(&mut requests);
                requests.collect_answers(&mut service);
                if requests.run_errands(&mut service) {
                    again.wake();
                }
            });
        })?;
        S::directory(wire).open(waker.clone());
        Ok(Self {
            worker: Some(worker),
            directory: S::directory,
            wire: wire.clone(),
        })
    }
}

impl Drop for Resolver {
    fn drop(&mut self) {
        // The worker owns the service, so this ends its requests and memberships.
        self.worker = None;
        let held = (self.directory)(&self.wire).close();
        self.wire.discard_all(held, Counter::TxDropDown);
    }
}
