// SPDX-License-Identifier: GPL-2.0

//! CQ moderation: delays an armed CQ's interrupt until it has enough CQEs, or its period ends.

use super::Hca;
use crate::{
    faults::Verb,
    provider::{
        CqId,
        Moderation, //
    },
    stats::Counter, //
};
use kernel::prelude::*;

impl Hca {
    pub(crate) fn modify_cq(&mut self, id: CqId, moderation: Moderation) -> Result {
        self.admit(Verb::ModifyCq)?;
        if moderation.period_us > self.identity.model.max_cq_period {
            return Err(EINVAL);
        }
        let cq = self.cqs.get_mut(id.0).ok_or(EINVAL)?;
        cq.moderation = moderation;
        if cq.held > 0 {
            self.release(id);
        }
        Ok(())
    }

    /// Counts a new CQE of an armed CQ that has a moderation period.
    #[inline(never)]
    pub(super) fn moderate(&mut self, id: CqId) {
        let Some(cq) = self.cqs.get_mut(id.0) else {
            return;
        };
        cq.held = cq.held.saturating_add(1);
        if cq.held == u32::from(cq.moderation.count) {
            self.release(id);
        } else if cq.held == 1 {
            let period = cq.moderation.period_us.into();
            self.held_cqs
                .push((id, self.moderation_timer.set_after(period)));
        }
    }

    fn release(&mut self, id: CqId) {
        self.held_cqs.retain(|(held, _)| *held != id);
        if let Some(cq) = self.cqs.get_mut(id.0) {
            cq.held = 0;
        }
        self.signal_if_armed(id);
    }

    pub(crate) fn end_periods(&mut self) {
        let now = self.moderation_timer.expire();
        loop {
            let Some((id, _)) = self.held_cqs.iter().find(|(_, end)| *end <= now) else {
                break;
            };
            self.stats.count(Counter::ModerationTimeouts);
            self.release(id);
        }
        if let Some(next) = self.held_cqs.iter().map(|(_, end)| end).min() {
            self.moderation_timer.set(next);
        }
    }
}
