// SPDX-License-Identifier: GPL-2.0

//! Requests to the subnet administrator (SA): path records and multicast memberships.
//!
//! Each request returns an object from which to read the answer, and calls a [`Notify`] when there
//! is one. That call may come before the request has returned.

mod multicast;
mod path;
mod probe;
mod query;

pub use multicast::{
    Group,
    JoinRequest,
    JoinState,
    Membership, //
};
pub use path::{
    Path,
    PathQuery,
    PathRecord,
    PathRequest, //
};
pub use probe::Probe;

use crate::Port;
use ffi_bindings as bindings;
use kernel::{
    prelude::*,
    sync::Arc,
    types::Opaque, //
};
use support::loan::{
    Lender,
    Loan, //
};

/// Is told when an SA request has been answered, or a membership has been lost.
pub trait Notify: Send + Sync {
    /// Runs on a workqueue of the RDMA core, so it must not wait for the SA or take RTNL. `status`
    /// is `ENETRESET` if a membership has been lost.
    fn notify(&self, status: Result);
}

#[pin_data(PinnedDrop)]
struct Registered {
    #[pin]
    raw: Opaque<bindings::ib_sa_client>,
}

// SAFETY: An `ib_sa_client` is a reference count and a completion, which belong to no thread.
unsafe impl Send for Registered {}
// SAFETY: Only the core touches an `ib_sa_client`, through its atomic reference count and its
// completion, which has its own lock.
unsafe impl Sync for Registered {}

#[pinned_drop]
impl PinnedDrop for Registered {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: `Client::new` registered the pinned structure, and only this unregisters it. The
        // call waits for the last callback to return.
        unsafe { bindings::ib_sa_unregister_client(self.raw.get()) };
    }
}

/// A registered user of the SA. Dropping it sleeps until all its requests have ended.
///
/// Wraps [`struct ib_sa_client`](srctree/include/rdma/ib_sa.h).
pub struct Client(Lender<Registered>);

impl Client {
    /// Registers a client.
    pub fn new() -> Result<Self> {
        Ok(Self(Lender::pin_init(pin_init!(Registered {
            // SAFETY: `raw` is valid for writes. The call initializes it, and it is pinned from
            // then on.
            raw <- Opaque::ffi_init(|raw| unsafe { bindings::ib_sa_register_client(raw) }),
        }))?))
    }

    /// Returns the SA of `port`'s subnet, whose answers are announced to `notify`.
    pub fn sa(&self, port: &Port, notify: Arc<dyn Notify>) -> Sa {
        Sa {
            client: Lender::lend(&self.0),
            port: port.clone(),
            notify,
        }
    }
}

/// The SA of one port's subnet, to which it sends path queries, joins and probes.
///
/// It pairs a [`struct ib_sa_client`](srctree/include/rdma/ib_sa.h) with a port, and delays the
/// drop of its [`Client`].
#[derive(Clone)]
pub struct Sa {
    notify: Arc<dyn Notify>,
    port: Port,
    client: Loan<Registered>,
}

/// Builds the component mask that selects the fields at `positions` of an SA record.
const fn components(positions: &[u32]) -> bindings::ib_sa_comp_mask {
    let mut mask = 0u64;
    let mut rest = positions;
    while let [first, others @ ..] = rest {
        mask |= 1 << *first;
        rest = others;
    }
    mask.to_be()
}
