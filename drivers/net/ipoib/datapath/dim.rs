// SPDX-License-Identifier: GPL-2.0

//! Interrupt moderation: fixed as the admin has set it, or adaptive through the kernel's DIM.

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

/// Sets the moderation of one CQ. It must be dropped before the CQ's QP is.
#[pin_data]
pub(crate) struct Moderator {
    /// The CQ. It is locked so that a late suggestion of DIM cannot undo the admin's choice.
    #[pin]
    interrupt: Mutex<Interrupt>,
    direction: Direction,
    dev: Loan<DevState>,
}

impl Moderator {
    /// Makes a moderator, and the DIM instance that NAPI feeds with samples for it.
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

    /// Applies the admin's fixed moderation, which is also where DIM starts from.
    pub(crate) fn follow_admin(&self) -> Result {
        let interrupt = self.interrupt.lock();
        interrupt.moderate(self.dev.coalesce.get(self.direction).fixed)
    }

    fn suggest(&self, suggestion: Moderation) {
        let interrupt = self.interrupt.lock();
        if self.dev.coalesce.get(self.direction).adaptive {
            // After a failure the old setting stays, and DIM will suggest again.
            let _ = interrupt.moderate(suggestion);
        }
    }
}
