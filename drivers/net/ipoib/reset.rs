// SPDX-License-Identifier: GPL-2.0

//! The way back to RESET, for the datagram queue pairs and for connections alike.

use crate::{
    counters::Counter,
    hca::Hca,
    wire::Wire, //
};
use kernel::prelude::*;
use rdma::qp::{
    state,
    Drain,
    Ends,
    QueuePair,
    Reaped, //
};

/// A queue pair that is back in RESET.
pub(crate) struct Reset {
    pub(crate) queue_pair: QueuePair<state::Reset>,
    /// The adapter gave every buffer back.
    pub(crate) was_drained: bool,
}

/// Takes any queue pair whose ends are back through ERR and a drain to RESET.
pub(crate) fn reset(
    queue_pair: QueuePair<state::Shut>,
    ends: &mut Ends,
    hca: &Hca,
    wire: &Wire,
    reaped: &mut Reaped,
) -> Result<Reset> {
    let drain = queue_pair
        .flush()?
        .drain(ends, hca.drain_deadline(), reaped)?;
    Ok(Reset {
        was_drained: matches!(drain, Drain::Done(_)),
        queue_pair: match drain {
            Drain::Done(drained) => drained.reset(ends)?,
            Drain::Overdue(overdue) => {
                if !overdue.is_broken() {
                    hca.drain_overdue();
                    wire.counters.count(Counter::QpForcedResets);
                    wire.warn(format_args!(
                        "the adapter did not flush its queues; forcing a reset"
                    ));
                }
                overdue.force_reset(ends, reaped)?
            }
        },
    })
}
