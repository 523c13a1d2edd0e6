// SPDX-License-Identifier: GPL-2.0

//! The numbers of firmware objects.

use crate::{
    bar,
    firmware::{
        Outcome,
        Status, //
    },
    ifc::NUMBER,
    pci, //
};
use std::collections::{
    BTreeMap,
    BTreeSet, //
};

/// The most objects of one kind, and the most entries of any other table that a driver fills.
pub(crate) const LIMIT: usize = 1 << 16;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Object {
    Uar,
    Eq,
    Pd,
    Mkey,
    Cq,
    Qp,
    Sq,
    Rq,
    Srq,
    XrcSrq,
    Xrcd,
    QCounter,
    TransportDomain,
    Tis,
    Tir,
    Rqt,
    FlowTable,
    FlowGroup,
}

#[derive(Default)]
pub(crate) struct Objects {
    live: BTreeMap<Object, BTreeSet<u32>>,
    last: u32,
}

impl Objects {
    /// Numbers an object, and writes the number into the command's answer.
    ///
    /// The kinds with 24-bit numbers share one sequence, so a stale number names nothing, and QPs,
    /// SQs and RQs can be kept in one table.
    pub(crate) fn allocate(&mut self, kind: Object, out: &mut [u8]) -> Outcome<u32> {
        let is_free = |number: &u32| !self.contains(kind, *number);
        let number = match kind {
            _ if self.count(kind) >= LIMIT => None,
            Object::Eq | Object::QCounter => (1..256).find(is_free),
            Object::Uar => (bar::FIRST_UAR..pci::BAR_SIZE >> 12).find(is_free),
            _ => {
                // 0xffffff is the multicast QP.
                let mut numbers = (self.last.max(0x100) + 1..0xff_ffff).chain(0x101..);
                let found =
                    numbers.find(|number| self.live.values().all(|set| !set.contains(number)));
                self.last = found.unwrap_or(0);
                found
            }
        };
        let number = number.ok_or(Status::Limit)?;
        self.live.entry(kind).or_default().insert(number);
        NUMBER.set(out, number);
        Ok(number)
    }

    pub(crate) fn release(&mut self, kind: Object, number: u32) -> Outcome {
        let known = self.live.entry(kind).or_default().remove(&number);
        known.then_some(()).ok_or(Status::BadResource)
    }

    pub(crate) fn contains(&self, kind: Object, number: u32) -> bool {
        self.live
            .get(&kind)
            .is_some_and(|set| set.contains(&number))
    }

    pub(crate) fn require(&self, kind: Object, number: u32) -> Outcome {
        self.contains(kind, number)
            .then_some(())
            .ok_or(Status::BadResource)
    }

    pub(crate) fn count(&self, kind: Object) -> usize {
        self.live.get(&kind).map_or(0, BTreeSet::len)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Object, u32)> + '_ {
        self.live
            .iter()
            .flat_map(|(&kind, set)| set.iter().map(move |&number| (kind, number)))
    }
}
