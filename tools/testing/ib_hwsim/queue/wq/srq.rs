// SPDX-License-Identifier: GPL-2.0

//! An SRQ. Its WQEs complete on many CQs, and so are retired in any order.

use super::{
    Execution,
    PostError,
    Slots,
    Watch, //
};
use crate::{
    collections::{
        filled,
        Ring, //
    },
    provider::{
        QpId,
        SgList, //
    },
    stats::{
        Counter,
        Stats,
        Violation, //
    }, //
};
use kernel::prelude::*;

/// Each slot is in `free`, is in `waiting`, or has been taken by the QP that `owners` names.
pub(crate) struct Srq {
    slots: Slots<()>,
    free: Ring<u32>,
    waiting: Ring<u32>,
    owners: KVVec<Option<QpId>>,
}

impl Srq {
    pub(crate) fn new(depth: u32, max_sges: u32) -> Result<KBox<Self>> {
        let mut queue = Self {
            slots: Slots::new(depth, max_sges, Watch::Receives)?,
            free: Ring::new(depth as usize)?,
            waiting: Ring::new(depth as usize)?,
            owners: filled(depth as usize)?,
        };
        for slot in 0..depth {
            queue.free.push(slot);
        }
        Ok(KBox::new(queue, GFP_KERNEL)?)
    }

    pub(crate) fn post(&mut self, id: u64, list: &SgList<'_>, stats: &Stats) -> Result {
        let slot = self.free.pop().ok_or(PostError::Full);
        let posted = slot.and_then(|slot| {
            let filled = self.slots.fill(slot, id, list, ());
            let ring = match filled {
                Ok(()) => &mut self.waiting,
                Err(_) => &mut self.free,
            };
            ring.push(slot);
            filled
        });
        let (violation, what, error) = match posted {
            Ok(()) => {
                stats.count(Counter::SrqWrs);
                stats.count(Counter::LiveSrqWrs);
                return Ok(());
            }
            Err(PostError::Full) => (Violation::SrqOverrun, "no free slot", ENOMEM),
            Err(PostError::BadBuffers) => (Violation::BadRequest, "bad SGEs", EINVAL),
        };
        stats.violation(violation, fmt!("{} in a post to an SRQ", what));
        Err(error)
    }

    /// Gives the oldest waiting request to a QP.
    pub(crate) fn execute(&mut self, owner: QpId, stats: &Stats) -> Option<Execution<'_, ()>> {
        let slot = self.waiting.pop()?;
        *self.owners.get_mut(slot as usize)? = Some(owner);
        self.slots.execute(slot, stats)
    }

    /// Gives the client back one request.
    pub(crate) fn retire(&mut self, slot: u32, stats: &Stats) {
        if let Some(owner) = self.owners.get_mut(slot as usize) {
            *owner = None;
            self.slots.vacate(slot, stats);
            self.free.push(slot);
            stats.uncount(Counter::LiveSrqWrs);
        }
    }

    /// Retires all that a QP has taken, without completions. Returns whether there was any.
    pub(crate) fn reclaim(&mut self, owner: QpId, stats: &Stats) -> bool {
        let mut found = false;
        for slot in 0..self.owners.len() {
            if self.owners.get(slot) == Some(&Some(owner)) {
                self.retire(slot as u32, stats);
                found = true;
            }
        }
        found
    }

    /// Retires the waiting requests. Once no QP uses the SRQ, it has no others.
    pub(crate) fn clear(&mut self, stats: &Stats) {
        while let Some(slot) = self.waiting.pop() {
            self.retire(slot, stats);
        }
    }
}
