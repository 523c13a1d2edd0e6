// SPDX-License-Identifier: GPL-2.0

//! The count of posted receives that rdmavt keeps for a QP.
//!
//! rdmavt looks at the receive queue only when this count is low. Neither a flush nor a RESET
//! corrects the count, so a QP that is then given fewer receives takes WQEs that nobody has posted,
//! and writes to the buffers that they once named.

/// rdmavt trusts a count of at least this.
const TRUSTED: u32 = 16;

#[derive(Default)]
pub(crate) struct ReceiveCount(u32);

impl ReceiveCount {
    /// Accounts for a message that arrives while `waiting` receives are posted. Returns whether
    /// rdmavt would take an entry beyond them.
    pub(crate) fn overruns(&mut self, waiting: u32) -> bool {
        if self.0 < TRUSTED {
            self.0 = waiting;
        }
        let overruns = self.0 > 0 && waiting == 0;
        self.0 = self.0.saturating_sub(1);
        overruns
    }
}
