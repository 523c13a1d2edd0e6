// SPDX-License-Identifier: GPL-2.0

//! Requests to the subnet administrator (SA): paths and multicast groups.
//!
//! A request gives a handle to read the answer from, and calls a [`Notify`]
//! when there is one. That may come before the request has returned.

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

/// Told that a request's status has changed.
pub trait Notify: Send + Sync {
    /// Runs on a workqueue of the core's, so it must not wait for the SA or take
    /// RTNL. `status` is `ENETRESET` if a membership has been lost.
    fn notify(&self, status: Result);
}

#[pin_data(PinnedDrop)]
struct Registered {
    #[pin]
    raw: Opaque<bindings::ib_sa_client>,
}

// SAFETY: The structure is a reference count and a completion.
unsafe impl Send for Registered {}
// SAFETY: As above.
unsafe impl Sync for Registered {}

#[pinned_drop]
impl PinnedDrop for Registered {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: It was registered when it was made. This waits for the last
        // callback to return.
        unsafe { bindings::ib_sa_unregister_client(self.raw.get()) };
    }
}

/// A user of the SA. Dropping it sleeps until all its requests have ended.
pub struct Client(Lender<Registered>);

impl Client {
    /// Registers a client.
    pub fn new() -> Result<Self> {
        Ok(Self(Lender::pin_init(pin_init!(Registered {
            // SAFETY: This initializes the structure, which then stays in place.
            raw <- Opaque::ffi_init(|raw| unsafe { bindings::ib_sa_register_client(raw) }),
        }))?))
    }

    /// The SA of `port`'s subnet, whose answers are announced to `notify`.
    pub fn sa(&self, port: &Port, notify: Arc<dyn Notify>) -> Sa {
        Sa {
            client: Lender::lend(&self.0),
            port: port.clone(),
            notify,
        }
    }
}

/// The way to one subnet's SA.
#[derive(Clone)]
pub struct Sa {
    notify: Arc<dyn Notify>,
    port: Port,
    client: Loan<Registered>,
}

/// The mask that selects the components at `positions` of a record.
const fn components(positions: &[u32]) -> bindings::ib_sa_comp_mask {
    let mut mask = 0u64;
    let mut rest = positions;
    while let [first, others @ ..] = rest {
        mask |= 1 << *first;
        rest = others;
    }
    mask.to_be()
}
