// SPDX-License-Identifier: GPL-2.0

//! When an adapter's queues are to be served, and when its CQs are to raise their events.

use crate::{
    hca::{
        Hca,
        Owner,
        Time, //
    },
    stats::Counter, //
};
use std::{
    collections::{
        BTreeMap,
        BTreeSet, //
    },
    mem, //
};

#[derive(Default)]
pub(crate) struct Schedule {
    /// Queues that may have something to send or to flush.
    pub(crate) runnable: BTreeSet<u32>,
    /// Queues that become runnable at a time.
    pub(crate) sleeping: BTreeMap<u32, Time>,
    /// CQs whose moderation period ends at a time.
    pub(crate) periods: BTreeMap<u32, Time>,
    /// When the queues and CQs that `irq` delays get their turn.
    batch_due: Option<Time>,
    batched_queues: BTreeSet<u32>,
    batched_cqs: BTreeSet<u32>,
}

impl Hca {
    /// Returns whether `irq` delays work of this owner, and starts a batch if so.
    fn joins_batch(&mut self, owner: Owner) -> bool {
        let delayed = owner != Owner::Mlx5 && !self.faults.delay.is_zero();
        if delayed {
            self.fw
                .schedule
                .batch_due
                .get_or_insert(self.now + self.faults.delay);
        }
        delayed
    }

    /// Has a queue served now, or with the next batch.
    pub(crate) fn serve_soon(&mut self, number: u32, owner: Owner) {
        if self.joins_batch(owner) {
            self.fw.schedule.batched_queues.insert(number);
        } else {
            self.fw.schedule.runnable.insert(number);
        }
    }

    /// Has a CQ raise its event now, or with the next batch.
    pub(crate) fn notify_soon(&mut self, number: u32, owner: Owner) {
        self.fw.schedule.periods.remove(&number);
        if self.joins_batch(owner) {
            self.fw.schedule.batched_cqs.insert(number);
        } else {
            self.notify(number);
        }
    }

    fn batch_is_due(&self) -> bool {
        self.fw
            .schedule
            .batch_due
            .is_some_and(|due| due <= self.now || self.faults.delay.is_zero())
    }

    /// Makes runnable the queues whose time has come.
    pub(crate) fn wake_queues(&mut self) {
        let (batch_is_due, schedule) = (self.batch_is_due(), &mut self.fw.schedule);
        if batch_is_due {
            schedule.runnable.append(&mut schedule.batched_queues);
        }
        schedule.sleeping.retain(|&number, due| {
            if *due <= self.now {
                schedule.runnable.insert(number);
            }
            *due > self.now
        });
    }

    pub(crate) fn next_runnable(&mut self) -> Option<u32> {
        if !self.is_alive() {
            self.fw.schedule = Schedule::default();
        }
        self.fw.schedule.runnable.pop_first()
    }

    /// Raises the completion events whose time has come. Runs after the queues, so that the sends
    /// of a batch and their interrupt wait only once.
    pub(crate) fn wake_cqs(&mut self) {
        let ended = self
            .fw
            .schedule
            .periods
            .iter()
            .filter(|(_, end)| **end <= self.now);
        for number in ended.map(|(&number, _)| number).collect::<Vec<_>>() {
            let owner = self.fw.cqs.get(&number).map_or(Owner::Mlx5, |cq| cq.owner);
            self.stats
                .add(Counter::ModerationTimeouts, (owner != Owner::Mlx5).into());
            self.notify_soon(number, owner);
        }
        if self.batch_is_due() {
            self.fw.schedule.batch_due = None;
            mem::take(&mut self.fw.schedule.batched_cqs)
                .into_iter()
                .for_each(|number| self.notify(number));
        }
    }

    /// When the adapter next has something to do without being asked.
    pub(crate) fn deadline(&self) -> Option<Time> {
        let schedule = &self.fw.schedule;
        schedule
            .sleeping
            .values()
            .chain(schedule.periods.values())
            .chain(&schedule.batch_due)
            .min()
            .copied()
    }
}
