// SPDX-License-Identifier: GPL-2.0

//! Sends that later ones overtake, as on hfi1 when their SL is congested.
//!
//! The completion of a later send does not give a deferred one back to the client, so its buffers
//! are still watched when the adapter reads them at last.

use super::{
    Execution,
    Order,
    WorkQueue, //
};
use crate::stats::Stats;

impl<T: Default> WorkQueue<T> {
    /// The oldest waiting request.
    pub(crate) fn peek(&self) -> Option<&T> {
        let index = self.executed as usize & (self.slots() - 1);
        let request = self.slots.requests.get(index)?;
        self.has_waiting().then_some(&request.detail)
    }

    pub(crate) fn has_deferred(&self) -> bool {
        self.deferred > 0
    }

    fn order(&mut self, sequence: u32) -> Option<Order> {
        Some(self.slots.slot(sequence)?.0.order)
    }

    fn set_order(&mut self, sequence: u32, order: Order) {
        if let Some((request, _)) = self.slots.slot(sequence) {
            request.order = order;
        }
    }

    /// Passes over the oldest waiting request, which must exist.
    pub(crate) fn defer(&mut self) {
        self.set_order(self.executed, Order::Deferred);
        self.executed = self.executed.wrapping_add(1);
        self.deferred += 1;
        self.out_of_order = true;
    }

    /// Takes the oldest deferred request.
    #[cold]
    pub(crate) fn execute_deferred(&mut self, stats: &Stats) -> Option<Execution<'_, T>> {
        self.deferred = self.deferred.checked_sub(1)?;
        let first = self.retired;
        let sequence = (0..self.outstanding())
            .map(|offset| first.wrapping_add(offset))
            .find(|sequence| self.order(*sequence) == Some(Order::Deferred))?;
        self.set_order(sequence, Order::InTurn);
        self.slots.execute(sequence, stats)
    }

    /// Gives the client back those of the oldest `count` requests that are not deferred.
    #[cold]
    pub(super) fn retire_out_of_order(&mut self, count: u32, stats: &Stats) {
        for offset in 0..count {
            let sequence = self.retired.wrapping_add(offset);
            if self.order(sequence) == Some(Order::InTurn) {
                self.slots.vacate(sequence, stats);
                self.set_order(sequence, Order::Returned);
            }
        }
        while self.outstanding() > 0 && self.order(self.retired) == Some(Order::Returned) {
            self.retired = self.retired.wrapping_add(1);
        }
        self.out_of_order = self.outstanding() > 0;
    }
}
