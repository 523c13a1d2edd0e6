// SPDX-License-Identifier: GPL-2.0

//! IP over InfiniBand (RFC 4391 and RFC 4755).
//!
//! Each adapter (`hca`) has a `family` of `interface`s for each port. An
//! interface has one state machine (`control`), which owns its `data_path` and its
//! `subnet` in the subnet. The basic path is `send` and `recv`, with `connected`
//! mode beside them, and a `poller` for each `channel`. In `enhanced` mode the
//! adapter's driver does their work.
//!
//! Lock order: RTNL, the instance lock of an mlx5 device, an interface's `control`, a
//! transmit lock, a `cache`'s table. Nothing waits for a family's worker under RTNL,
//! and the `resolver`s, which are waited for there, take none of the first three.
//! Any other device's instance lock is taken inside `control`, so such a device must not
//! ask the stack to hold it.

#![forbid(unsafe_code)]

mod base;
mod cm;
mod control;
mod datapath;
mod dev_state;
mod netdev;
mod qp;
mod rc;
mod route;
mod sa;

use base::hca::Services;
use kernel::prelude::*;
use net::notifier::Notifier;
use netdev::{
    client::Client,
    interface::Interface,
    Globals, //
};
use rdma::client::Registration;
use support::loan::Lender;

module! {
    type: Ipoib,
    name: "ib_ipoib_rs",
    description: "IP over InfiniBand",
    license: "GPL",
}

/// The fields are dropped from the top down.
struct Ipoib {
    /// Dropping the client removes every interface.
    _client: Registration<Client>,
    _notifier: Notifier<Interface>,
    _globals: Lender<Globals>,
    _services: Lender<Services>,
}

impl kernel::Module for Ipoib {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let services = Lender::new(Services::new(module)?)?;
        let globals = Lender::new(Globals::new()?)?;
        let client = Client {
            globals: Lender::lend(&globals),
            services: Lender::lend(&services),
        };
        Ok(Self {
            _notifier: Notifier::new()?,
            _client: Registration::new(client)?,
            _globals: globals,
            _services: services,
        })
    }
}
