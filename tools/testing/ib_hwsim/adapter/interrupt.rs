// SPDX-License-Identifier: GPL-2.0

//! The handlers of an adapter's interrupt and timers.

use super::Adapter;
use crate::{
    hca::{
        Hca,
        IrqLines, //
    },
    provider::{
        Interrupt,
        InterruptHandler, //
    }, //
};
use kernel::prelude::*;

/// The most client handlers that one interrupt calls.
const MAX_CALLS: usize = 16;

impl InterruptHandler for Adapter {
    fn handle(&self) {
        let mut subnet = self.subnet.lock();
        subnet.run(self.index);
        for _ in 0..MAX_CALLS {
            let Some(call) = subnet.hca(self.index).ok().and_then(Hca::next_call) else {
                break;
            };
            drop(subnet);
            call.make();
            subnet = self.subnet.lock();
        }
        if let Ok(hca) = subnet.hca(self.index) {
            hca.end_interrupt();
        }
    }
}

impl Adapter {
    /// Makes the interrupts that the adapter's [`Hca`] will own.
    pub(crate) fn irq_lines(&self) -> Result<IrqLines> {
        let timer = |action: fn(&mut Hca)| {
            let adapter = self.clone();
            Interrupt::new(TimerHandler { adapter, action })
        };
        Ok(IrqLines {
            main: Interrupt::new(self.clone())?,
            retry_timer: timer(Hca::resume_retries)?,
            moderation_timer: timer(Hca::end_periods)?,
        })
    }
}

/// Runs `action` on an adapter, with the subnet locked, when one of its timers expires.
struct TimerHandler {
    adapter: Adapter,
    action: fn(&mut Hca),
}

impl InterruptHandler for TimerHandler {
    fn handle(&self) {
        if let Ok(hca) = self.adapter.subnet.lock().hca(self.adapter.index) {
            (self.action)(hca);
        }
    }
}
