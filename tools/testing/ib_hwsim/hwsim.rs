// SPDX-License-Identifier: GPL-2.0

//! Simulated InfiniBand adapters on one switch. See `Documentation/hwsim.rst`.
//!
//! The whole subnet is one value under one lock, so a message goes from the sender's buffers to
//! the receiver's in one step. Lock order:
//!
//! 1. the mutex over the adapters' registrations,
//! 2. the RTNL, and then a net device's instance lock,
//! 3. the gate of a CQ or QP, and then whatever locks the client's handler takes,
//! 4. the subnet,
//! 5. the gate of a device.

#![deny(unsafe_code)]

mod adapter;
mod cm;
mod collections;
mod command;
mod connection;
mod control;
mod cq;
mod enhanced;
mod faults;
mod hca;
mod named;
mod offload;
mod packet;
mod port;
#[expect(unsafe_code)]
mod provider;
mod qp;
mod queue;
mod receive_count;
mod script;
mod sma;
mod smp;
mod stats;
mod subnet;
mod switch;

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
    /// Dropping it waits out commands, then removes every adapter.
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
