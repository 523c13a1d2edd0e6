// SPDX-License-Identifier: GPL-2.0

//! The net device, and all that user space sees of it.
//!
//! The RDMA [`client`] makes a [`port`] for each InfiniBand port, and that registers the parent
//! [`interface`]. The other files are the ways in which an admin reaches an interface.

mod children;
pub(crate) mod client;
mod debugfs;
mod ethtool;
pub(crate) mod interface;
mod netlink;
mod port;
mod shared_queues;
mod sysfs;

use crate::base::params;
use interface::Interface;
use kernel::prelude::*;
use net::link::KindRegistration;

/// What the interfaces of all ports share.
pub(crate) struct Globals {
    /// The link kind `ipoib`, unless the C driver has it.
    kind: Option<KindRegistration<Interface>>,
    debugfs: Option<support::debugfs::Directory>,
}

impl Globals {
    pub(crate) fn new() -> Result<Self> {
        let kind = match KindRegistration::new() {
            Ok(kind) => Some(kind),
            Err(EEXIST) if params::may_coexist() => None,
            Err(EEXIST) => {
                pr_err!("ib_ipoib is loaded; to take over, run `modprobe -r ib_ipoib` first\n");
                // User space takes `EEXIST` to mean that this module is loaded.
                return Err(EBUSY);
            }
            Err(error) => return Err(error),
        };
        let folder = kind.as_ref().map_or(params::NAME, |_| c"ipoib");
        Ok(Self {
            debugfs: support::debugfs::Directory::new(folder).ok(),
            kind,
        })
    }
}
