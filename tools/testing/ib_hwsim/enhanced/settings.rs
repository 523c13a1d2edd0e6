// SPDX-License-Identifier: GPL-2.0

//! A net device's settings, and how mlx5 changes them.

use super::Interface;
use crate::{
    faults::Verb,
    provider::{
        Change,
        Coalescing,
        InstanceLock,
        Netdev,
        RdmaNetdev,
        Role,
        Settings,
        MAX_RING, //
    }, //
};
use kernel::prelude::*;

const MIN_RING: usize = 64;
const MAX_PERIOD_US: u32 = 4095;
const MAX_FRAMES: u32 = 65535;

/// `offered` is the adapter's number of channels. A device from rtnetlink may have room for fewer.
pub(super) fn defaults(device: Netdev, offered: usize, is_hfi1: bool) -> Settings {
    let (channels, tx_ring) = if is_hfi1 {
        (
            offered,
            device.tx_queue_len().saturating_add(1).min(MAX_RING),
        )
    } else {
        (
            offered.min(device.rx_queues()).min(device.tx_queues()),
            1024,
        )
    };
    let coalescing = |microseconds| Coalescing {
        microseconds,
        frames: 32,
        adaptive: true,
    };
    Settings {
        channels,
        max_channels: channels,
        rx_ring: 512,
        tx_ring,
        mtu: 4096,
        rx_coalescing: coalescing(3),
        tx_coalescing: coalescing(16),
        stamping: Default::default(),
    }
}

fn ring_size(wanted: usize) -> Result<usize> {
    let fits = (MIN_RING..=MAX_RING).contains(&wanted);
    fits.then(|| wanted.next_power_of_two()).ok_or(EINVAL)
}

fn checked(wanted: Coalescing) -> Result<Coalescing> {
    let fits = wanted.microseconds <= MAX_PERIOD_US && wanted.frames <= MAX_FRAMES;
    fits.then_some(wanted).ok_or(ERANGE)
}

impl Interface {
    pub(super) fn apply(&self, change: Change) -> Result {
        let (link, device) = (&self.link, self.link.device);
        if let (Change::Mtu(mtu), Role::Mlx5Child) = (change, link.role) {
            device.set_mtu(mtu);
            return Ok(());
        }
        let lock = self.lock_for("a change of settings");
        let old = self.settings()?;
        let mut new = old;
        let needs_new_queues = match change {
            Change::Mtu(mtu) => {
                new.mtu = mtu;
                true
            }
            Change::Channels(count) => {
                self.check_rtnl()?;
                let has_children = link.with(|hca, id| Ok(hca.has_children(id)))?;
                if has_children || !(1..=old.max_channels).contains(&count) {
                    return Err(EINVAL);
                }
                new.channels = count;
                count != old.channels
            }
            Change::Rings { rx, tx } => {
                (new.rx_ring, new.tx_ring) = (ring_size(rx)?, ring_size(tx)?);
                (new.rx_ring, new.tx_ring) != (old.rx_ring, old.tx_ring)
            }
            Change::Coalescing { rx, tx } => {
                (new.rx_coalescing, new.tx_coalescing) = (checked(rx)?, checked(tx)?);
                false
            }
            Change::Stamping(stamping) => {
                self.check_rtnl()?;
                new.stamping = stamping;
                false
            }
        };
        if needs_new_queues && self.is_open() {
            self.replace_queues(&old, &new, &lock)?;
        } else {
            self.adopt(&old, &new)?;
        }
        if let Change::Mtu(mtu) = change {
            device.set_mtu(mtu);
        }
        Ok(())
    }

    fn adopt(&self, old: &Settings, new: &Settings) -> Result {
        if new.channels != old.channels {
            self.link
                .device
                .set_real_queues(new.channels, new.channels)?;
        }
        self.link.with(|hca, id| {
            hca.netdev(id)?.settings = *new;
            Ok(())
        })
    }

    /// The carrier is off meanwhile, and the packets in the old rings are lost.
    fn replace_queues(&self, old: &Settings, new: &Settings, lock: &InstanceLock) -> Result {
        self.link.with(|hca, _| hca.admit(Verb::NetdevOpen))?;
        let queues = self.new_queues(new)?;
        let spare = (new.channels != old.channels).then(|| self.new_queues(old));
        let spare = spare.transpose()?;
        let had_carrier = self.link.device.carrier_off();
        self.deactivate(lock);
        let adopted = self.adopt(old, new);
        self.activate(spare.filter(|_| adopted.is_err()).unwrap_or(queues), lock)?;
        if had_carrier {
            self.link.device.carrier_on();
        }
        adopted
    }
}
