// SPDX-License-Identifier: GPL-2.0

//! A dummy Ethernet device, `rdummy0`, which counts the packets that it is given and frees them.

#![forbid(unsafe_code)]

use kernel::{
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    },
};
use net::{
    ethtool::{
        DriverInfo,
        Ethtool, //
    },
    operations::Statistics,
    queue::Transmitting,
    registration::{
        Flags,
        LinkLayer,
        Registration,
        Setup, //
    },
    Device,
    Features,
    Operations,
    Rtnl,
    SkBuff,
    Unregistered, //
};

module! {
    type: DummyModule,
    name: "rust_dummy",
    description: "Rust dummy Ethernet device sample",
    license: "GPL",
}

struct DummyModule {
    /// Dropping this unregisters the device, which then drops its [`Dummy`].
    _registration: Registration,
}

impl kernel::Module for DummyModule {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let unregistered = Unregistered::new(c"rdummy%d")?;
        let dummy = Dummy {
            device: unregistered.device(),
            packets: Atomic::new(0),
            bytes: Atomic::new(0),
        };
        Ok(Self {
            _registration: Registration::new(unregistered, dummy)?,
        })
    }
}

/// The private data of the device.
struct Dummy {
    device: Device,
    packets: Atomic<u64>,
    bytes: Atomic<u64>,
}

#[vtable]
impl Operations for Dummy {
    const SETUP: Setup = Setup {
        link_layer: LinkLayer::Ethernet,
        flags: Flags::BROADCAST.with(Flags::NOARP),
        features: Features::SG.with(Features::HIGHDMA),
        tx_queue_len: 1000,
    };

    fn open(&self, rtnl: &Rtnl) -> Result {
        self.device.set_carrier(rtnl, true);
        Ok(())
    }

    fn stop(&self, rtnl: &Rtnl) {
        self.device.set_carrier(rtnl, false);
    }

    fn transmit(&self, skb: SkBuff, _context: &mut Transmitting) {
        self.packets.add(1, Relaxed);
        self.bytes.add(u64::from(skb.size()), Relaxed);
        skb.consume(None);
    }

    fn set_address(&self, rtnl: &Rtnl, address: &[u8]) -> Result {
        let is_multicast = address.first().is_some_and(|byte| byte & 1 != 0);
        if is_multicast || address.iter().all(|&byte| byte == 0) {
            return Err(EINVAL);
        }
        self.device.set_address(rtnl, address)
    }

    fn statistics(&self, statistics: &mut Statistics) {
        statistics.tx_packets = self.packets.load(Relaxed);
        statistics.tx_bytes = self.bytes.load(Relaxed);
    }
}

#[vtable]
impl Ethtool for Dummy {
    fn driver_info(&self, info: &mut DriverInfo<'_>) {
        info.set_driver(b"rust_dummy");
    }
}
