// SPDX-License-Identifier: GPL-2.0

//! The link's speed, `ethtool -i` and `ethtool -S`.

use crate::{
    counters,
    interface::Interface, //
};
use kernel::prelude::*;
use net::ethtool::{
    DriverInfo,
    Ethtool, //
};

impl Ethtool for Interface {
    const COUNTERS: &'static [&'static str] = counters::NAMES;

    fn driver_info(&self, info: &mut DriverInfo<'_>) {
        let adapter = self.family.port.device();
        info.set_driver(crate::NAME.to_bytes());
        info.set_firmware(adapter.firmware().as_bytes());
        if let Some(name) = adapter.bus_name() {
            info.set_bus(name.to_bytes());
        }
    }

    fn speed(&self) -> Result<Option<u32>> {
        if !self.wire.device.has_carrier() {
            return Ok(None);
        }
        Ok(self.family.port.attributes()?.speed)
    }

    fn counters(&self, values: &mut [u64]) {
        for (slot, value) in values.iter_mut().zip(self.wire.counts()) {
            *slot = value;
        }
    }
}
