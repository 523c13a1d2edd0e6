// SPDX-License-Identifier: GPL-2.0

//! IP over InfiniBand (RFC 4391 and RFC 4755).
//!
//! Start with [`qp`]: it holds the receive manager and the reset, and argues why they are safe.
//! `Documentation/design.rst` follows a sent packet, a received packet and a port event through the
//! modules.
//!
//! # Layers
//!
//! Each module uses only those listed before it, and the crate `proto`, which holds the wire
//! formats and the state machines.
//!
//! 1. [`base`]: parameters, time, counters, and what an adapter's or a port's interfaces share.
//! 2. [`route`]: the address handle and the MTU for each destination, and packets held for them.
//! 3. [`dev_state`]: the state of one interface that all higher layers share.
//! 4. [`qp`]: the receive manager, posting sends, and the reset, for UD and RC QPs alike.
//! 5. [`rc`]: sending and receiving on the connections of connected mode.
//! 6. [`datapath`]: transmit queues, NAPI, the UD QPs, and sending in enhanced mode.
//! 7. [`sa`]: path record queries and multicast joins, which fill the route caches.
//! 8. [`cm`]: setting connections up and closing them.
//! 9. [`control`]: an interface's state machine, which starts and stops all of the above.
//! 10. [`netdev`]: the net device, its children, netlink, sysfs, ethtool and debugfs.
//!
//! # Lock order
//!
//! `Documentation/design.rst` has the one full list.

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

/// The loaded module. Its fields are dropped from the top down.
struct Ipoib {
    /// Dropping the client removes every interface.
    _client: Registration<Client>,
    _notifier: Notifier<Interface>,
    _globals: Lender<Globals>,
    _services: Lender<Services>,
}

impl kernel::Module for Ipoib {
    fn init(module: &'static ThisModule) -> Result<Self> {
        rdma::check_core(module)?;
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
