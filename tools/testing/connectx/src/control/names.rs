// SPDX-License-Identifier: GPL-2.0

//! The names that tests give to slots: `add`, `remove` and `forget`.

use super::{
    report::Subject,
    words::{
        number,
        on_or_off,
        one_of,
        Refusal,
        Words, //
    }, //
};
use crate::{
    caps::{
        Offloads,
        Options, //
    },
    fabric::Fabric,
    port,
    stats::Stats, //
};
use std::mem;

const MAX_NAMES: usize = 64;
const MAX_NAME_LEN: usize = 31;
const UNKNOWN: Refusal = "no such adapter";

enum Place {
    Slot(usize),
    /// The counts stay readable, and carry on if the name is added again.
    Removed(Box<Stats>),
}

/// In the order of their first `add`.
#[derive(Default)]
pub(crate) struct Names(Vec<(String, Place)>);

/// A name must not look like the number of a slot.
fn is_valid(name: &str) -> bool {
    name.len() <= MAX_NAME_LEN
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && number::<u64>(name).is_none()
}

/// Returns the slot, the capabilities, and the port's largest MTU.
fn parse_options(words: Words<'_>, slots: usize) -> Result<(usize, Options, usize), Refusal> {
    const OFFLOADS: &[(&str, Offloads)] = &[
        ("lso", Offloads::Lso),
        ("csum", Offloads::Csum),
        ("none", Offloads::None),
    ];
    let (mut slot, mut options, mut mtu) = (None, Options::default(), port::MTU);
    for option in words.rest() {
        match option.split_once('=') {
            Some(("slot", value)) => {
                slot = Some(
                    number(value)
                        .filter(|&slot| slot < slots)
                        .ok_or("no such slot")?,
                )
            }
            Some(("enhanced", value)) => {
                options.enhanced = on_or_off(value).ok_or("expected enhanced=on or off")?
            }
            Some(("offloads", value)) => {
                options.offloads =
                    one_of(value, OFFLOADS).ok_or("expected offloads=lso, csum or none")?
            }
            Some(("mtu", value)) => {
                mtu = number(value)
                    .filter(|bytes| [2048, port::MTU].contains(bytes))
                    .ok_or("expected mtu=4096 or 2048")?
            }
            _ => return Err("the options of a ConnectX are slot, enhanced, offloads and mtu"),
        }
    }
    Ok((slot.ok_or("expected slot=N")?, options, mtu))
}

impl Names {
    pub(super) fn list(&self) -> String {
        self.0
            .iter()
            .map(|entry| &entry.0[..])
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn index(&self, name: &str) -> Option<usize> {
        self.0.iter().position(|entry| entry.0 == name)
    }

    /// The slot of an adapter that is present. Any slot also goes by its number.
    pub(super) fn slot(&self, fabric: &Fabric, name: &str) -> Result<usize, Refusal> {
        match self.index(name).map(|index| &self.0[index].1) {
            Some(Place::Slot(slot)) => Ok(*slot),
            Some(Place::Removed(_)) => Err("the adapter has been removed"),
            None => number(name)
                .filter(|&slot| slot < fabric.hcas.len())
                .ok_or(UNKNOWN),
        }
    }

    pub(super) fn subject<'a>(
        &'a mut self,
        fabric: &'a mut Fabric,
        name: &str,
    ) -> Result<Subject<'a>, Refusal> {
        let slot = self.slot(fabric, name);
        match self.index(name).map(|index| &mut self.0[index].1) {
            Some(Place::Removed(stats)) => Ok(Subject::Removed(stats)),
            _ => Ok(Subject::present(&mut fabric.hcas[slot?])),
        }
    }

    fn name_of(&mut self, slot: usize) -> Option<&mut Place> {
        self.0
            .iter_mut()
            .map(|entry| &mut entry.1)
            .find(|place| matches!(place, Place::Slot(taken) if *taken == slot))
    }

    pub(super) fn add(
        &mut self,
        fabric: &mut Fabric,
        name: &str,
        words: Words<'_>,
    ) -> Result<(), Refusal> {
        let (slot, options, mtu) = parse_options(words, fabric.hcas.len())?;
        if !is_valid(name) {
            return Err("a name has up to 31 letters, digits and underscores, and is not a number");
        }
        if self.name_of(slot).is_some() {
            return Err("the slot is in use");
        }
        if self.index(name).is_none() && self.0.len() < MAX_NAMES {
            self.0.push((name.into(), Place::Removed(Box::default())));
        }
        let index = self.index(name).ok_or("too many names: forget one")?;
        let Place::Removed(stats) = &mut self.0[index].1 else {
            return Err("the name is in use");
        };
        let stats = mem::take(&mut **stats);
        self.0[index].1 = Place::Slot(slot);
        let hca = &mut fabric.hcas[slot];
        hca.lift_faults();
        hca.port.set_max_mtu(mtu);
        (hca.options, hca.stats, hca.faults.unplugged) = (options, stats, true);
        Ok(())
    }

    /// Leaks have been counted already, when mlx5 tore the firmware down.
    pub(super) fn remove(&mut self, fabric: &mut Fabric, name: &str) -> Result<(), Refusal> {
        let slot = self.slot(fabric, name)?;
        let hca = &mut fabric.hcas[slot];
        if hca.fw.running && hca.is_alive() {
            return Err("mlx5_core is still bound to it");
        }
        hca.reset();
        hca.lift_faults();
        hca.options = Options::default();
        hca.port.set_max_mtu(port::MTU);
        if let Some(place) = self.name_of(slot) {
            *place = Place::Removed(Box::new(mem::take(&mut hca.stats)));
        }
        Ok(())
    }

    pub(super) fn forget(&mut self, name: &str) -> Result<(), Refusal> {
        let index = self.index(name).ok_or(UNKNOWN)?;
        if matches!(self.0[index].1, Place::Slot(_)) {
            return Err("the adapter has not been removed");
        }
        self.0.remove(index);
        Ok(())
    }
}
