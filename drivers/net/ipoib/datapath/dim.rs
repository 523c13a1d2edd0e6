// SPDX-License-Identifier: GPL-2.0

//! Holding interrupts back, as the admin has set or as the traffic suggests.

use crate::dev_state::DevState;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        Arc,
        Mutex, //
    },
};
use net::dim::{
    Adaptive,
    Direction,
    Moderation, //
};
use rdma::qp::Interrupt;
use support::loan::Loan;

/// Paces one completion queue. It counts as a part of its queue pair.
#[pin_data]
pub(crate) struct Moderator {
    /// Locked, so that a late suggestion cannot undo the admin's choice.
    #[pin]
    interrupt: Mutex<Interrupt>,
    direction: Direction,
    dev: Loan<DevState>,
}

impl Moderator {
    /// Also returns what makes its suggestions, when the poller gives that samples.
    pub(crate) fn new(
        dev: &Loan<DevState>,
        direction: Direction,
        interrupt: Interrupt,
    ) -> Result<(Arc<Self>, Adaptive)> {
        let this = pin_init!(Self {
            interrupt <- new_mutex!(interrupt),
            direction,
            dev: dev.clone(),
        });
        let this = Arc::pin_init(this, GFP_KERNEL)?;
        let advised = this.clone();
        let adaptive = Adaptive::new(direction, move |suggestion| advised.suggest(suggestion))?;
        Ok((this, adaptive))
    }

    /// Applies the fixed choice, which is also where adapting starts from.
    pub(crate) fn follow_admin(&self) -> Result {
        let interrupt = self.interrupt.lock();
        interrupt.moderate(self.dev.coalesce.get(self.direction).fixed)
    }

    fn suggest(&self, suggestion: Moderation) {
        let interrupt = self.interrupt.lock();
        if self.dev.coalesce.get(self.direction).adaptive {
            // What was set before stays, and another suggestion will come.
            let _ = interrupt.moderate(suggestion);
        }
    }
}
