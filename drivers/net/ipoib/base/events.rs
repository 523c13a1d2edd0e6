// SPDX-License-Identifier: GPL-2.0

//! Events that wait for the state machine.

use kernel::sync::atomic::{
    Atomic,
    Full,
    Relaxed, //
};
use proto::port::EventSet;

/// The events that a state machine has yet to handle. Any context may add to them.
pub(crate) struct PendingEvents(Atomic<u32>);

impl PendingEvents {
    /// Set by every addition, so that adding an empty set still asks for a step.
    const STEP: u32 = 1 << 31;

    pub(crate) fn new() -> Self {
        Self(Atomic::new(0))
    }

    fn update(&self, change: impl Fn(u32) -> u32) {
        let mut seen = self.0.load(Relaxed);
        // Pairs with the exchange in `take`: the step sees what led to the event.
        while let Err(found) = self.0.cmpxchg(seen, change(seen), Full) {
            seen = found;
        }
    }

    pub(crate) fn add(&self, events: EventSet) {
        self.update(|pending| pending | events.0 | Self::STEP);
    }

    /// Removes events about queues that have been replaced since.
    pub(crate) fn withdraw(&self, events: EventSet) {
        self.update(|pending| pending & !events.0);
    }

    pub(crate) fn has(&self, events: EventSet) -> bool {
        EventSet(self.0.load(Relaxed)).has(events)
    }

    /// Takes the events, if a step has been asked for.
    pub(crate) fn take(&self) -> Option<EventSet> {
        let pending = self.0.xchg(0, Full);
        (pending != 0).then_some(EventSet(pending & !Self::STEP))
    }
}
