// SPDX-License-Identifier: GPL-2.0

//! An adapter (HCA), and the services that all adapters share.

use super::{
    clock,
    params, //
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::Mutex,
    time::{
        Delta,
        Instant,
        Monotonic, //
    },
};
use proto::timeouts::DrainBudget;
use rdma::pd::ProtectionDomain;
use support::{
    loan::{
        Lender,
        Loan, //
    },
    work::Queue, //
};

/// The module's work queues and its client of the SA.
pub(crate) struct Services {
    pub(crate) sa_client: rdma::sa::Client,
    /// The work queue for work that takes RTNL.
    pub(crate) control_queue: Queue,
    /// The work queue for work that sending depends on. Memory reclaim may depend on sending, so
    /// this queue has a rescuer.
    pub(crate) resolver_queue: Queue,
    module: &'static ThisModule,
}

impl Services {
    pub(crate) fn new(module: &'static ThisModule) -> Result<Self> {
        Ok(Self {
            sa_client: rdma::sa::Client::new()?,
            control_queue: Queue::new(c"ipoib_rs_control", false)?,
            resolver_queue: Queue::new(c"ipoib_rs_resolve", true)?,
            module,
        })
    }
}

/// What the ports of an adapter share.
#[pin_data]
pub(crate) struct Hca {
    pub(crate) domain: ProtectionDomain,
    pub(crate) services: Loan<Services>,
    #[pin]
    drain_budget: Mutex<DrainBudget>,
}

impl Hca {
    pub(crate) fn new(device: &rdma::Device, services: &Loan<Services>) -> Result<Lender<Self>> {
        Lender::pin_init(try_pin_init!(Self {
            domain: ProtectionDomain::new(device, services.module, params::NAME)?,
            services: services.clone(),
            drain_budget <- new_mutex!(DrainBudget::default()),
        }))
    }

    /// When to give up on a drain that starts now.
    pub(crate) fn drain_deadline(&self) -> Instant<Monotonic> {
        let wait = self.drain_budget.lock().allowance(clock::time());
        Instant::now() + Delta::from_millis(wait.into())
    }

    /// Records that a drain has missed its deadline, which shortens the deadlines of the next.
    pub(crate) fn drain_overdue(&self) {
        self.drain_budget.lock().exhausted(clock::time());
    }
}
