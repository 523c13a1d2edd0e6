// SPDX-License-Identifier: GPL-2.0

//! The worker that asks the SA on behalf of a route cache.
//!
//! It takes neither RTNL nor the interface's mutex, so it can be waited for under both, and makes
//! progress while memory is reclaimed.

use super::request::{
    self,
    Progress, //
};
use crate::{
    base::{
        clock,
        stats::Counter, //
    },
    datapath::channel::Channels,
    dev_state::DevState,
    route::{
        cache::{
            Action,
            Epoch,
            RouteCache, //
        },
        Route, //
    },
};
use core::task::Poll;
use kernel::prelude::*;
use proto::{
    address::Gid,
    resolution::Failure,
    sa::{
        Outcome,
        Pace, //
    },
    time::{
        Millis,
        Time, //
    },
    timeouts::SEND_WAIT, //
};
use rdma::sa::Probe;
use support::{
    loan::Loan,
    work::{
        Waker,
        Worker, //
    },
};

/// The most entries that one run handles, after which other work gets its turn.
const ACTIONS_IN_RUN: usize = 128;

/// How soon held packets are offered again to a provider whose queue was full.
const RELEASE_RETRY: Millis = 1;

/// One kind of request to the SA.
pub(crate) trait SaQuery: Send + Sized + 'static {
    /// A request under way. Dropping it abandons the request.
    type Request: Send;

    fn route_cache(dev: &DevState) -> &RouteCache;

    /// Makes a request, which fails after `timeout` if the RDMA core takes one.
    fn ask(&mut self, gid: Gid, subscribed: bool, timeout: Millis) -> Result<Self::Request>;

    /// Sends a probe, whose answer wakes the resolver as that of a request does.
    fn probe(&self, timeout: Millis) -> Result<Probe>;

    /// Takes the answer, if it has come. Until then it leaves `request` in place.
    fn conclude(
        &mut self,
        gid: Gid,
        request: &mut Option<Self::Request>,
    ) -> Poll<Result<Route, Failure>>;

    /// Releases what was kept for an entry that is gone.
    fn forget(&mut self, _gid: &Gid) {}

    /// Runs at the start of each run of the resolver, and may cancel `requests`.
    fn prepare(&mut self, _requests: &mut Requests<Self>) {}
}

/// How far a request has come.
enum Stage<R> {
    /// The request has been sent.
    Asked(Option<R>),
    /// The request has failed, and what that means depends on the next probe.
    Failed(Failure),
    /// The request has failed, and the probe that decides on it is under way.
    Probing(Failure),
    /// The request was granted, and held packets wait for room in a provider's queue.
    Releasing,
}

struct OpenRequest<S: SaQuery> {
    gid: Gid,
    subscribed: bool,
    epoch: Epoch,
    since: Time,
    stage: Stage<S::Request>,
}

impl<S: SaQuery> OpenRequest<S> {
    fn fail(&self, dev: &DevState, failure: Failure, probe: Option<Outcome>) {
        let (gid, verdict) = (self.gid, dev.sa.lock().judge(failure, probe, clock::time()));
        if verdict.failure == Failure::Refused && self.subscribed {
            dev.warn(format_args!(
                "the subnet manager refused to join group {gid}"
            ));
        }
        dev.record(&gid, Progress::Failed(verdict.failure));
        let held = S::route_cache(dev).fail(&gid, verdict);
        dev.discard_all(held, Counter::TxDropUnresolved);
    }

    /// Sends the packets that were held for the route. Returns whether that is done.
    fn release(&self, channels: &Channels) -> bool {
        let dev = &channels.dev;
        // A provider's queue that stays full has stalled, and must not keep the window full.
        if channels.provider.is_some() && self.since.until(clock::time()) >= SEND_WAIT {
            let held = S::route_cache(dev).take_held(&self.gid, usize::MAX);
            dev.discard_all(held, Counter::TxDropDown);
        }
        channels.release_held(&self.gid)
    }
}

/// The requests under way: at most [`Pace::WIDEST`].
pub(crate) struct Requests<S: SaQuery> {
    open: KVec<OpenRequest<S>>,
    pace: Pace,
    probe: Option<Result<Probe>>,
    wants_probe: bool,
    waker: Waker,
    channels: Loan<Channels>,
    dev: Loan<DevState>,
}

impl<S: SaQuery> Requests<S> {
    /// Removes the entry of `gid`, with any request for it.
    pub(crate) fn cancel(&mut self, gid: &Gid) {
        self.open.retain(|open| open.gid != *gid);
        self.dev.record(gid, Progress::Ended);
        let held = S::route_cache(&self.dev).remove(gid);
        self.dev.discard_all(held, Counter::TxDropUnresolved);
    }

    /// Takes the probe's outcome, if it has ended, and judges the failures that waited for it.
    fn collect_probe(&mut self) {
        let outcome = match &self.probe {
            Some(Ok(probe)) => probe
                .answer()
                .map(|answer| answer.map_err(request::failure)),
            Some(Err(_)) => Some(Err(Failure::Local)),
            None => None,
        };
        let (Some(outcome), dev) = (outcome, &*self.dev) else {
            return;
        };
        self.probe = None;
        dev.update_sa(|sa| sa.probed(outcome, clock::time()));
        self.open.retain(|open| match open.stage {
            Stage::Probing(failure) => {
                open.fail(dev, failure, Some(outcome));
                false
            }
            _ => true,
        });
    }

    /// Starts a probe if one is wanted and none is under way.
    fn start_probe(&mut self, query: &S) {
        if self.probe.is_some() || !core::mem::take(&mut self.wants_probe) {
            return;
        }
        for open in &mut self.open {
            if let Stage::Failed(failure) = open.stage {
                open.stage = Stage::Probing(failure);
            }
        }
        if self.probe.insert(query.probe(self.pace.timeout())).is_err() {
            self.waker.wake();
        }
    }

    fn collect_answers(&mut self, query: &mut S) {
        let (dev, now) = (&*self.dev, clock::time());
        self.open.retain(|open| {
            if let Stage::Asked(request) = &mut open.stage {
                let Poll::Ready(answer) = query.conclude(open.gid, request) else {
                    return true;
                };
                let outcome = answer.and_then(|route| {
                    let recorded = S::route_cache(dev).answer(open.gid, route, open.epoch);
                    recorded.map_err(|_| Failure::Local)
                });
                self.pace.record(outcome, open.since.until(now));
                let needs_probe = dev.sa.lock().calls_for_probe(outcome);
                self.wants_probe |= needs_probe;
                open.stage = match outcome {
                    Ok(()) => {
                        dev.record(&open.gid, Progress::Granted);
                        Stage::Releasing
                    }
                    Err(failure) if needs_probe => Stage::Failed(failure),
                    Err(failure) => {
                        open.fail(dev, failure, None);
                        return false;
                    }
                };
            }
            if !matches!(open.stage, Stage::Releasing) {
                return true;
            }
            let is_released = open.release(&self.channels);
            if !is_released {
                clock::wake_at(&self.waker, clock::time().after(RELEASE_RETRY));
            }
            !is_released
        });
    }

    fn ask(&mut self, query: &mut S, gid: Gid, subscribed: bool, waited: Millis) {
        let (dev, now) = (&*self.dev, clock::time());
        let mut open = OpenRequest {
            gid,
            subscribed,
            epoch: S::route_cache(dev).epoch(),
            since: now,
            stage: Stage::Asked(None),
        };
        if !subscribed && dev.sa.lock().is_hopeless(waited, now) {
            return open.fail(dev, Failure::Unanswered, None);
        }
        dev.record(&gid, Progress::Asked);
        match query.ask(gid, subscribed, self.pace.timeout()) {
            Ok(request) => {
                open.stage = Stage::Asked(Some(request));
                let _within_the_window = self.open.push_within_capacity(open);
            }
            Err(_) => open.fail(dev, Failure::Local, None),
        }
    }

    /// Handles the entries that are due. Returns whether more may be. If the window of requests is
    /// full, the next answer wakes the resolver.
    fn run_actions(&mut self, query: &mut S) -> bool {
        let expiry = self.dev.sa.lock().expiry(clock::time());
        for _ in 0..ACTIONS_IN_RUN {
            if self.open.len() >= self.pace.window() {
                return false;
            }
            match S::route_cache(&self.dev).next_action(expiry) {
                Some(Action::Ask {
                    gid,
                    subscribed,
                    waited,
                }) => self.ask(query, gid, subscribed, waited),
                Some(Action::Forget(gid)) => {
                    self.dev.record(&gid, Progress::Ended);
                    query.forget(&gid);
                }
                Some(Action::Probe) => self.wants_probe |= self.probe.is_none(),
                Some(Action::Skip) => {}
                None => return false,
            }
        }
        true
    }

    fn work(&mut self, query: &mut S) {
        query.prepare(self);
        self.collect_probe();
        self.collect_answers(query);
        if self.run_actions(query) {
            self.waker.wake();
        }
        self.start_probe(query);
    }
}

/// A route cache that is open, and its worker. Dropping it sleeps.
pub(crate) struct Resolver {
    worker: Option<Worker>,
    cache: fn(&DevState) -> &RouteCache,
    dev: Loan<DevState>,
}

impl Resolver {
    /// Starts `query`, whose answers must wake `waker`.
    pub(crate) fn start<S: SaQuery>(
        channels: &Loan<Channels>,
        waker: &Waker,
        mut query: S,
    ) -> Result<Self> {
        let dev = &channels.dev;
        let mut requests = Requests {
            open: KVec::with_capacity(Pace::WIDEST, GFP_KERNEL)?,
            pace: Pace::default(),
            probe: None,
            wants_probe: false,
            waker: waker.clone(),
            channels: channels.clone(),
            dev: dev.clone(),
        };
        let work = move || support::without_io(|| requests.work(&mut query));
        let worker = Worker::start(waker, work)?;
        S::route_cache(dev).open(waker.clone());
        Ok(Self {
            worker: Some(worker),
            cache: S::route_cache,
            dev: dev.clone(),
        })
    }
}

impl Drop for Resolver {
    fn drop(&mut self) {
        // The worker owns the `SaQuery`, so this ends its requests and memberships.
        self.worker = None;
        let held = (self.cache)(&self.dev).close();
        self.dev.discard_all(held, Counter::TxDropDown);
    }
}
