// SPDX-License-Identifier: GPL-2.0

//! IP over InfiniBand (RFC 4391 and RFC 4755).
//!
//! Each adapter (`hca`) has a `family` of `interface`s for each port. An
//! interface has one state machine (`control`), which owns its `data_path` and its
//! `session` in the subnet. The basic path is `send` and `recv`, with `connected`
//! mode beside them, and a `poller` for each `channel`. In `enhanced` mode the
//! adapter's driver does their work.
//!
//! Lock order: RTNL, the instance lock of an mlx5 device, an interface's `control`, a
//! transmit lock, a `directory`'s table. Nothing waits for a family's worker under RTNL,
//! and the `resolver`s, which are waited for there, take none of the first three.
//! Any other device's instance lock is taken inside `control`, so such a device must not
//! ask the stack to hold it.

#![forbid(unsafe_code)]

mod broadcast;
mod channel;
mod children;
mod clock;
mod connected;
mod control;
mod counters;
mod data_path;
mod debugfs;
mod directory;
mod enhanced;
mod ethtool;
mod family;
mod group;
mod hca;
mod identity;
mod interface;
mod moderation;
mod netlink;
mod offload;
mod path;
mod poller;
mod port_state;
mod queues;
mod recv;
mod report;
mod requests;
mod reset;
mod resolver;
mod resources;
mod schedule;
mod send;
mod session;
mod shared_queues;
mod slots;
mod sysfs;
mod too_big;
mod tuning;
mod wire;

use interface::Interface;
use kernel::prelude::*;
use net::{
    link::KindRegistration,
    notifier::Notifier, //
};
use proto::limits;
use rdma::{
    client::Registration,
    sa, //
};
use support::{
    debugfs::Directory,
    loan::Lender,
    work::Queue, //
};

module! {
    type: Ipoib,
    name: "ib_ipoib_rs",
    description: "IP over InfiniBand",
    license: "GPL",
}

support::parameters! {
    /// Number of descriptors in the send queue
    send_queue_size: u32 = 128, adjust = limits::send_queue_size;
    /// Number of descriptors in the receive queue
    recv_queue_size: u32 = 256, adjust = limits::recv_queue_size;
    /// Incoming connections of an interface whose adapter has no shared receive queue
    max_nonsrq_conn_qp: u32 = 128, adjust = limits::max_nonsrq_conn_qp;
    /// Use the adapter driver's own queues where it offers them; 0 allows connected mode
    ipoib_enhanced: u32 = 1;
}

// Beside the C driver, `ip link add ... type ipoib` on one of our interfaces goes to that
// driver, which takes it for its own and crashes. So no installed module has the parameter.
#[cfg(IPOIB_COEXIST)]
support::parameters! {
    /// Load beside ib_ipoib, for trials only
    coexist: bool = false;
}

#[cfg(IPOIB_COEXIST)]
fn may_coexist() -> bool {
    coexist.get()
}

#[cfg(not(IPOIB_COEXIST))]
fn may_coexist() -> bool {
    false
}

const NAME: &CStr = c"ib_ipoib_rs";

/// What all adapters share, in the order in which it is dropped.
struct Globals {
    /// Nothing if the C driver has the kind.
    kind: Option<KindRegistration<Interface>>,
    debugfs: Option<Directory>,
    administrators: sa::Client,
    /// For work that takes RTNL.
    control_queue: Queue,
    /// For work that sending depends on, and so memory reclaim too.
    resolver_queue: Queue,
    module: &'static ThisModule,
}

struct Ipoib {
    /// Dropped first, which removes every interface.
    _client: Registration<hca::Client>,
    _notifier: Notifier<Interface>,
    _globals: Lender<Globals>,
}

fn claim_link_kind() -> Result<Option<KindRegistration<Interface>>> {
    match KindRegistration::new() {
        Ok(kind) => Ok(Some(kind)),
        Err(EEXIST) if may_coexist() => Ok(None),
        Err(EEXIST) => {
            pr_err!("ib_ipoib is loaded; to take over, run `modprobe -r ib_ipoib` first\n");
            // User space takes `EEXIST` to mean that this module is loaded.
            Err(EBUSY)
        }
        Err(error) => Err(error),
    }
}

impl kernel::Module for Ipoib {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let kind = claim_link_kind()?;
        let globals = Lender::new(Globals {
            debugfs: Directory::new(kind.as_ref().map_or(NAME, |_| c"ipoib")).ok(),
            kind,
            administrators: sa::Client::new()?,
            control_queue: Queue::new(c"ipoib_rs_control", false)?,
            resolver_queue: Queue::new(c"ipoib_rs_resolve", true)?,
            module,
        })?;
        Ok(Self {
            _notifier: Notifier::new()?,
            _client: Registration::new(hca::Client(Lender::lend(&globals)))?,
            _globals: globals,
        })
    }
}
