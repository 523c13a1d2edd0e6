// SPDX-License-Identifier: GPL-2.0

//! The one reset, for UD and RC QPs alike. The [argument](super) explains each step.

use crate::{
    base::{
        hca::Hca,
        stats::Counter, //
    },
    dev_state::DevState, //
};
use kernel::prelude::*;
use rdma::qp::{
    state,
    Drain,
    QpParts,
    QueuePair,
    Reaped,
    Receiver, //
};

/// A QP in RESET, with its parts.
pub(crate) struct Stopped {
    pub(crate) qp: QueuePair<state::Reset>,
    pub(crate) parts: QpParts,
    /// Whether the adapter gave every buffer back before the move to RESET.
    pub(crate) was_drained: bool,
}

/// Takes a UD or RC QP from RTS through ERR and a drain to RESET: steps 1 to 4 of the
/// [argument](super). Adds the sends that end meanwhile to `reaped`. After a failure the QP is
/// destroyed.
///
/// The caller has taken the QP's sender from the transmit path, where a refused post would
/// count as a fault. `take_back` stops the QP's polling, and returns all its parts.
pub(crate) fn stop(
    qp: QueuePair<state::ReadyToSend>,
    take_back: impl FnOnce() -> Option<QpParts>,
    hca: &Hca,
    dev: &DevState,
    reaped: &mut Reaped,
) -> Result<Stopped> {
    // 1. Shut both shutters, and wait for the posts that are under way.
    let qp = qp.shut();
    // 2. With the parts back, this thread alone has the rings.
    let mut parts = take_back().ok_or(EINVAL)?;
    // 3. Move to ERR, and wait until the adapter has given back every buffer.
    let drain = (qp.flush()?).drain(&mut parts, hca.drain_deadline(), reaped)?;
    // 4. Move to RESET, and only then free the buffers.
    let was_drained = matches!(drain, Drain::Done(_));
    let qp = match drain {
        Drain::Done(drained) => drained.reset(&mut parts)?,
        Drain::Overdue(overdue) => {
            if !overdue.is_broken() {
                hca.drain_overdue();
                dev.counters.count(Counter::QpForcedResets);
                dev.warn(format_args!(
                    "the adapter did not flush its queues; forcing a reset"
                ));
            }
            overdue.force_reset(&mut parts, reaped)?
        }
    };
    Ok(Stopped {
        qp,
        parts,
        was_drained,
    })
}

/// Takes a UD QP from RESET through INIT and RTR to RTS: step 5 of the [argument](super).
pub(crate) fn start(
    qp: QueuePair<state::Reset>,
    receiver: &mut Receiver,
    pkey_index: u16,
    qkey: u32,
) -> Result<QueuePair<state::ReadyToSend>> {
    let qp = qp.init(pkey_index, qkey)?;
    receiver.enter().map_err(|_| EBUSY)?.post()?;
    qp.ready_to_receive(receiver)?.ready_to_send()
}

/// Takes a new RC QP from INIT, where it has waited for the CM, to RTS, connected to the peer of
/// `id`: the rest of step 5 of the [argument](super).
pub(crate) fn connect(
    qp: QueuePair<state::Init>,
    receiver: &mut Receiver,
    id: &rdma::cm::Id,
) -> Result<QueuePair<state::ReadyToSend>> {
    receiver.enter().map_err(|_| EBUSY)?.post()?;
    qp.connect(id, receiver)
}
