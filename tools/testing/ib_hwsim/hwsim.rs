// SPDX-License-Identifier: GPL-2.0

//! Simulated InfiniBand adapters on one switch. See `Documentation/hwsim.rst`.
//!
//! # Layers
//!
//! Each module uses only those listed before it.
//!
//! 1. [`provider`]: safe traits over `ib_core` and the net stack, and all the `unsafe` code.
//! 2. [`collections`]: rings and tables that never allocate under a lock.
//! 3. [`stats`]: the activity counters, and the checker's counts of violations.
//! 4. [`wire`]: the formats of packets, MADs and SMPs; checksums and LSO.
//! 5. [`faults`]: the faults that a test has turned on for an adapter.
//! 6. [`node`]: ports, the subnet management agent and the switch.
//! 7. [`queue`]: QPs, SRQs and CQs.
//! 8. [`hca`]: one adapter's objects, and how it executes their work requests.
//! 9. [`subnet`]: all the adapters and the switch; carries packets between them.
//! 10. [`adapter`]: implements the provider's traits, by locking the subnet and calling into it.
//! 11. [`control`]: the debugfs files, through which tests add adapters and inject faults.
//!
//! # Locking
//!
//! The whole subnet is one value under one lock, so a message goes from the sender's buffers to
//! the receiver's in one step. Locks are taken in this order:
//!
//! - the mutex over the adapters' registrations,
//! - the RTNL, and then a net device's instance lock,
//! - the lock of a CQ's or QP's notifier, and then whatever locks the client's handler takes,
//! - the subnet's lock,
//! - the lock of an adapter's `PortNotifier`.
//!
//! # Terms
//!
//! A *client* is a user of the verbs, such as IPoIB; its objects are all but those of QP0 and QP1.
//! *The core* is `ib_core`. A *violation* is a misuse of the verbs, which the *checker* counts.

#![deny(unsafe_code)]

mod adapter;
mod collections;
mod control;
mod faults;
mod hca;
mod node;
#[expect(unsafe_code)]
mod provider;
mod queue;
mod stats;
mod subnet;
mod wire;

use control::Control;
use kernel::{
    debugfs::{
        Dir,
        File, //
    },
    prelude::*, //
};

module! {
    type: Hwsim,
    name: "ib_hwsim",
    description: "Simulated InfiniBand adapters and switch, for testing",
    license: "GPL v2",
}

struct Hwsim {
    /// Dropping the file waits for running commands, and then removes every adapter.
    _control: Pin<KBox<File<Control>>>,
}

impl kernel::Module for Hwsim {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let root = Dir::new(c"ib_hwsim");
        let control = Control::new(module, root.clone());
        let file = root.write_callback_file(c"control", control, &Control::write);
        Ok(Self {
            _control: KBox::pin_init(file, GFP_KERNEL)?,
        })
    }
}
