// SPDX-License-Identifier: GPL-2.0

//! Which interfaces of a port have events, so that the port's worker visits no other.

use super::slots::{
    Slot,
    SlotSet, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use proto::limits;
use support::work::Waker;

/// The parent's slot. A parent is made before its children and removed after them, so it has the
/// lowest.
pub(crate) const PARENT: Slot = 0;

/// The number of slots: the parent's, and one for each child.
pub(crate) const SLOTS: usize = 1 + limits::CHILDREN;

/// The interfaces of a port, by slot, and which of them its worker is to visit.
pub(crate) struct Schedule {
    taken: SlotSet,
    /// The interfaces that the worker is to visit.
    pub(crate) due: SlotSet,
    pub(crate) worker: Waker,
}

impl Schedule {
    pub(crate) fn new(worker: Waker) -> Result<Arc<Self>> {
        let this = Self {
            taken: SlotSet::new(SLOTS)?,
            due: SlotSet::new(SLOTS)?,
            worker,
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    /// Has the worker visit the interface in `slot`. For any context.
    pub(crate) fn request_visit(&self, slot: Slot) {
        self.due.insert(slot);
        self.worker.wake();
    }
}

/// An interface's slot in its port's schedule.
pub(crate) struct ScheduleEntry {
    pub(crate) slot: Slot,
    schedule: Arc<Schedule>,
}

impl ScheduleEntry {
    /// Fails with `ENOSPC` if the port has all the children that it may.
    pub(crate) fn new(schedule: &Arc<Schedule>) -> Result<Self> {
        let this = Self {
            slot: schedule.taken.claim().ok_or(ENOSPC)?,
            schedule: schedule.clone(),
        };
        (this.slot < SLOTS).then_some(this).ok_or(ENOSPC)
    }

    /// Has the worker visit this interface. For any context.
    pub(crate) fn request_visit(&self) {
        self.schedule.request_visit(self.slot);
    }
}

impl Drop for ScheduleEntry {
    fn drop(&mut self) {
        self.schedule.taken.remove(self.slot);
    }
}
