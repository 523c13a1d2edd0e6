// SPDX-License-Identifier: GPL-2.0

//! Network devices and their packets.
//!
//! A driver implements [`Operations`] and [`Ethtool`](ethtool::Ethtool) for its private data. It
//! allocates an [`Unregistered`] device, builds that data around a [`Device`] handle, and
//! registers the two together. From then on the device owns the data, and the core frees both.
//!
//! Where code runs is shown by a value: [`Rtnl`] for the RTNL lock, [`napi::Context`] for a poll,
//! and [`queue::Transmitting`] for `ndo_start_xmit`.
//!
//! C header: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h)
//!
//! # Examples
//!
//! An Ethernet device that frees whatever it is given. `samples/rust/rust_dummy_main.rs` is a
//! whole module.
//!
//! ```
//! use kernel::prelude::*;
//! use net::{ethtool::Ethtool, queue::Transmitting, registration::*, *};
//!
//! struct Sink;
//!
//! #[vtable]
//! impl Operations for Sink {
//!     const SETUP: Setup = Setup {
//!         link_layer: LinkLayer::Ethernet,
//!         flags: Flags::BROADCAST,
//!         features: Features::NONE,
//!         tx_queue_len: 1000,
//!     };
//!
//!     fn transmit(&self, skb: SkBuff, _context: &mut Transmitting) {
//!         skb.consume(None);
//!     }
//! }
//!
//! #[vtable]
//! impl Ethtool for Sink {}
//!
//! /// The device exists until the result is dropped.
//! fn create() -> Result<Registration> {
//!     Registration::new(Unregistered::new(c"sink%d")?, Sink)
//! }
//! ```

/// An entry of a C table: `$callback` if the driver implements the method behind it, or NULL.
macro_rules! entry {
    ($is_implemented:expr, $callback:expr) => {
        if $is_implemented {
            Some($callback)
        } else {
            None
        }
    };
}

mod alloc_size;
#[path = "../backport/net.rs"]
mod backport;
pub mod device;
mod device_ref;
pub mod dim;
pub mod ethtool;
pub mod extack;
mod extension;
mod features;
pub mod link;
pub mod lower;
pub mod napi;
pub mod notifier;
pub mod operations;
pub mod page_pool;
pub mod queue;
pub mod queue_stats;
pub mod registration;
pub mod rtnl;
pub mod skb;
pub mod sriov;
pub mod sysfs;

pub use alloc_size::AllocSize;
pub use device::Device;
pub use device_ref::DeviceRef;
pub use features::Features;
pub use operations::Operations;
pub use registration::Unregistered;
pub use rtnl::Rtnl;
pub use skb::SkBuff;
