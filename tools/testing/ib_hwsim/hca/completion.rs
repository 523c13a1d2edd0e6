// SPDX-License-Identifier: GPL-2.0

//! Completions, errors and the interrupts that announce them.

use super::{
    Hca,
    QpFilter, //
};
use crate::{
    faults::{
        Hold,
        Verb, //
    },
    provider::{
        Completion,
        Completions,
        CqId,
        CqNotifier,
        QpEvent,
        QpId,
        QpNotifier,
        QpState,
        Status, //
    },
    queue::{
        cq::{
            Cq,
            Entry, //
        },
        qp::NetdevId, //
    },
    stats::{
        Counter,
        Violation, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// A client handler that the next interrupt is to call.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Signal {
    Completion(CqId),
    CqError(CqId),
    Qp(QpId, QpEvent),
    Netdev(NetdevId),
}

impl Default for Signal {
    fn default() -> Self {
        Self::Completion(CqId::default())
    }
}

/// A handler to call once the subnet's lock is released.
pub(crate) enum Call {
    Completion(Arc<CqNotifier>),
    CqError(Arc<CqNotifier>),
    Qp(Arc<QpNotifier>, QpEvent),
    /// The work was done under the lock, so there is no handler to call.
    Done,
}

impl Call {
    pub(crate) fn make(self) {
        match self {
            Self::Completion(cq) => cq.completion(),
            Self::CqError(cq) => cq.error(),
            Self::Qp(qp, event) => qp.raise(event),
            Self::Done => (),
        }
    }
}

/// Whether polling the CQ would return a CQE, given the `hold` fault.
fn has_visible_entries(cq: &Cq, hold: Hold) -> bool {
    !cq.entries.is_empty() && (cq.management || hold != Hold::Completions)
}

impl Hca {
    pub(super) fn request_interrupt(&mut self) {
        if !core::mem::replace(&mut self.interrupt_pending, true) {
            self.interrupt.raise(self.interrupt_delay_us);
        }
    }

    /// Ends an interrupt. Work that is left has had its delay already, so another follows at once.
    pub(crate) fn end_interrupt(&mut self) {
        self.interrupt_pending = self.has_work() || !self.signals.is_empty();
        if self.interrupt_pending {
            self.interrupt.raise(0);
        }
    }

    pub(super) fn signal(&mut self, signal: Signal) {
        self.signals.push(signal);
        self.request_interrupt();
    }

    /// Queues a QP event, unless it is queued already or the adapter is dead.
    pub(super) fn raise_on_qp(&mut self, id: QpId, event: QpEvent) {
        let signal = Signal::Qp(id, event);
        if !self.faults.fatal && !self.signals.iter().any(|due| due == signal) {
            self.signal(signal);
        }
    }

    pub(crate) fn next_call(&mut self) -> Option<Call> {
        Some(match self.signals.pop()? {
            Signal::Completion(id) => {
                let cq = self.cqs.get_mut(id.0)?;
                cq.signalled = false;
                if !cq.management {
                    self.stats.count(Counter::Interrupts);
                }
                Call::Completion(cq.notifier.clone())
            }
            Signal::CqError(id) => Call::CqError(self.cqs.get(id.0)?.notifier.clone()),
            Signal::Qp(id, event) => {
                let qp = self.qps.get_mut(id.0)?;
                if event == QpEvent::LastWqe && qp.connection.last_wqe_settled {
                    qp.connection.uses_srq = false;
                }
                Call::Qp(qp.notifier.clone(), event)
            }
            Signal::Netdev(id) => {
                self.interrupt_netdev(id);
                Call::Done
            }
        })
    }

    pub(super) fn signal_if_armed(&mut self, id: CqId) {
        let Some(cq) = self.cqs.get_mut(id.0) else {
            return;
        };
        if cq.armed && has_visible_entries(cq, self.faults.hold) {
            cq.armed = false;
            if !core::mem::replace(&mut cq.signalled, true) {
                self.signal(Signal::Completion(id));
            }
        }
    }

    pub(super) fn complete(&mut self, id: CqId, qp: QpId, sequence: u32, completion: Completion) {
        let Some(cq) = self.cqs.get_mut(id.0).filter(|cq| !cq.broken) else {
            return;
        };
        if !cq.entries.push(Entry {
            qp,
            sequence,
            outlived_reset: false,
            completion,
        }) {
            self.stats
                .violation(Violation::CqOverrun, fmt!("a completion was lost"));
            return self.break_cq(id);
        }
        if !cq.management {
            self.stats.count(Counter::Completions);
            if completion.status == Status::Flushed {
                self.stats.count(Counter::Flushes);
            }
        }
        if cq.armed {
            match cq.moderation.period_us {
                0 => self.signal_if_armed(id),
                _ => self.moderate(id),
            }
        }
    }

    pub(crate) fn poll_cq(&mut self, id: CqId, out: &mut Completions<'_>) -> Result {
        let cq = self.cqs.get_mut(id.0).ok_or(EINVAL)?;
        while !out.is_full() && has_visible_entries(cq, self.faults.hold) {
            // Destroying a QP erases its CQEs, so the QP of this one still exists.
            let entry = cq.entries.pop().ok_or(EIO)?;
            let qp = self.qps.get_mut(entry.qp.0).ok_or(EIO)?;
            out.push(&qp.notifier, &entry.completion);
            if entry.outlived_reset {
                continue;
            }
            if !entry.completion.is_receive {
                qp.sends.retire(entry.sequence, &self.stats);
            } else if let Some(srq) = qp.config.srq.and_then(|srq| self.srqs.get_mut(srq.0)) {
                srq.retire(entry.sequence, &self.stats);
            } else {
                qp.receives.retire(entry.sequence, &self.stats);
            }
        }
        Ok(())
    }

    pub(crate) fn arm_cq(&mut self, id: CqId) -> Result<bool> {
        let cq = self.cqs.get_mut(id.0).ok_or(EINVAL)?;
        if !cq.management {
            self.faults.check(Verb::ReqNotifyCq, &self.stats)?;
        }
        cq.armed = true;
        Ok(has_visible_entries(cq, self.faults.hold))
    }

    /// Takes a QP that is in use to ERR, with `QP_FATAL`.
    pub(super) fn break_qp(&mut self, id: QpId) {
        let Some(qp) = self.qps.get_mut(id.0) else {
            return;
        };
        if matches!(qp.attr.state, QpState::Reset | QpState::Err) {
            return;
        }
        qp.attr.state = QpState::Err;
        self.raise_on_qp(id, QpEvent::Fatal);
        self.ring_doorbell(id);
    }

    /// Raises `CQ_ERR`. The CQ takes no more entries, and its QPs fail with it.
    #[cold]
    pub(super) fn break_cq(&mut self, id: CqId) {
        let Some(cq) = self.cqs.get_mut(id.0).filter(|cq| !cq.broken) else {
            return;
        };
        cq.broken = true;
        if !self.faults.fatal {
            self.signal(Signal::CqError(id));
        }
        self.for_client_qps(QpFilter::All, |hca, qp| {
            let config = hca.qps.get(qp.0).map(|qp| qp.config);
            if config.is_some_and(|config| config.send_cq == id || config.recv_cq == id) {
                hca.break_qp(qp);
            }
        });
    }
}
