// SPDX-License-Identifier: GPL-2.0

//! Notices the misuse of queues and objects, as far as an adapter can see it.

use crate::{
    hca::{
        Hca,
        Owner, //
    },
    objects::Object,
    queue::{
        Kind,
        Queue,
        Side,
        State, //
    },
    stats::Violation, //
};
use std::fmt;

/// How many violations of one kind are logged.
const LOGGED: u64 = 10;

/// The objects that exist on behalf of clients.
#[derive(Default)]
pub(crate) struct ClientObjects {
    pub(crate) pds: usize,
    pub(crate) cqs: usize,
    pub(crate) qps: usize,
    pub(crate) srqs: usize,
}

impl Hca {
    pub(crate) fn violation(&mut self, violation: Violation, detail: fmt::Arguments<'_>) {
        // mlx5 abandons the objects of dead firmware.
        if !self.is_alive() {
            return;
        }
        let count = &mut self.stats.violations[violation as usize];
        *count += 1;
        if *count <= LOGGED {
            self.log(format_args!(
                "violation {}: {detail}",
                Violation::NAMES[violation as usize]
            ));
        }
    }

    /// How many WQEs of a send or receive queue have no CQE that the driver could have seen.
    pub(crate) fn outstanding(&self, number: u32, queue: &Queue, side: Side) -> usize {
        let cq = queue.cq(side).and_then(|cq| self.fw.cqs.get(&cq));
        let posted = match (side, &queue.send, &queue.receive) {
            _ if queue.state == State::Reset => 0,
            (Side::Send, Some(send), _) => {
                self.count_sends(send, send.next, send.posted(&self.memory))
            }
            (Side::Receive, _, Some(receive)) => receive
                .posted(&self.memory)
                .wrapping_sub(receive.next)
                .into(),
            _ => 0,
        };
        posted + cq.map_or(0, |cq| cq.held_for(number, side))
    }

    /// Whether a client that reset or destroyed this QP now would lose track of a work request.
    fn has_work(&self, number: u32) -> bool {
        let Some(qp) = self
            .fw
            .queues
            .get(&number)
            .filter(|qp| qp.owner == Owner::Client && qp.state != State::Reset)
        else {
            return false;
        };
        let mut work = qp.srq.is_some() && qp.progress.reached_rtr && !qp.progress.last_wqe_raised;
        for side in [Side::Send, Side::Receive] {
            let Some(cq) = qp.cq(side).and_then(|cq| self.fw.cqs.get(&cq)) else {
                continue;
            };
            // A failed CQ takes no flushes, so there is nothing to wait for.
            if cq.failed {
                return false;
            }
            work |= self.outstanding(number, qp, side) > 0
                || !cq.has_polled(&self.memory, qp.last_cqe[side as usize]);
        }
        work
    }

    /// Counts a receive posted in RESET. Receives have no doorbell, so only the doorbell record
    /// shows one.
    ///
    /// `zeroed` says that mlx5_ib has had its chance to zero the record since the reset.
    fn check_posts_in_reset(&mut self, number: u32, zeroed: bool) {
        let Some(qp) = self
            .fw
            .queues
            .get_mut(&number)
            .filter(|qp| qp.owner == Owner::Client && qp.state == State::Reset)
        else {
            return;
        };
        let posted = qp
            .receive
            .as_ref()
            .map_or(0, |receive| receive.posted(&self.memory));
        if posted != 0
            && (zeroed || posted != qp.progress.stale_counter)
            && !qp.progress.posted_in_reset
        {
            qp.progress.posted_in_reset = true;
            self.violation(Violation::PostRecvBadState, format_args!("QP {number:#x}"));
        }
    }

    /// Checks a QP for posts in RESET and for work left, before a transition that the driver asks
    /// for.
    pub(crate) fn check_transition(&mut self, number: u32, from: State, to: State) {
        self.count_receive_posts(number);
        self.check_posts_in_reset(number, true);
        let forced = to == State::Reset && self.has_work(number);
        if forced {
            self.violation(
                Violation::ResetWithWork,
                format_args!("QP {number:#x} in {from:?}"),
            );
        }
        if let Ok(qp) = self.queue_mut(number) {
            qp.was_reset_with_work = forced;
        }
    }

    /// Checks a queue for work and multicast attachments that are left, before it is destroyed.
    pub(crate) fn check_destroy(&mut self, number: u32) {
        self.check_posts_in_reset(number, false);
        // mlx5_ib resets a QP in order to destroy it, and then does not zero its doorbell records.
        // Such a reset is counted as the destruction.
        let forced = self.fw.queues.get(&number).is_some_and(|qp| {
            let mut work_queues = qp.send.iter().chain(&qp.receive);
            qp.was_reset_with_work && work_queues.any(|queue| queue.posted(&self.memory) != 0)
        });
        if forced {
            let resets = &mut self.stats.violations[Violation::ResetWithWork as usize];
            *resets = resets.saturating_sub(1);
        }
        if forced || self.has_work(number) {
            self.violation(Violation::DestroyWithWork, format_args!("QP {number:#x}"));
        }
        let excused = self
            .fw
            .queues
            .get(&number)
            .is_some_and(|qp| qp.detach_failed);
        if !excused
            && self
                .fw
                .attachments
                .iter()
                .any(|attachment| attachment.1 == number)
        {
            self.violation(
                Violation::DestroyWhileAttached,
                format_args!("QP {number:#x}"),
            );
        }
    }

    /// Brings up to date the counts that depend on doorbell records.
    pub(crate) fn read_doorbell_records(&mut self) {
        if !self.is_alive() {
            return;
        }
        for number in self.queues_where(|queue| queue.owner == Owner::Client) {
            self.check_posts_in_reset(number, false);
            self.count_receive_posts(number);
        }
        for number in self.fw.srqs.keys().copied().collect::<Vec<_>>() {
            self.count_srq_posts(number);
        }
    }

    pub(crate) fn client_objects(&self) -> ClientObjects {
        let fw = &self.fw;
        if !self.is_alive() || !fw.running {
            return ClientObjects::default();
        }
        let is_counted =
            |queue: &&Queue| queue.owner == Owner::Client || queue.kind == Kind::Underlay;
        ClientObjects {
            // mlx5_ib has one more PD, for UMR, that nothing tells apart from a client's.
            pds: fw
                .objects
                .count(Object::Pd)
                .saturating_sub(fw.mlx5_pds.len() + 1),
            cqs: fw
                .cqs
                .values()
                .filter(|cq| cq.owner == Owner::Client)
                .count(),
            qps: fw.queues.values().filter(is_counted).count(),
            srqs: fw
                .srqs
                .values()
                .filter(|srq| srq.owner == Owner::Client)
                .count(),
        }
    }

    /// Counts each object of a client as leaked.
    pub(crate) fn audit(&mut self) {
        let ClientObjects {
            pds,
            cqs,
            qps,
            srqs,
        } = self.client_objects();
        for (kind, count) in [("PD", pds), ("CQ", cqs), ("QP", qps), ("SRQ", srqs)] {
            for _ in 0..count {
                self.violation(
                    Violation::ObjectLeaked,
                    format_args!("a {kind} at the audit"),
                );
            }
        }
    }

    /// Counts each object as leaked, whoever owns it.
    pub(crate) fn check_teardown(&mut self) {
        // mlx5 gives its last UAR back after the teardown.
        let left: Vec<_> = self
            .fw
            .objects
            .iter()
            .filter(|(kind, _)| *kind != Object::Uar)
            .collect();
        for (kind, number) in left {
            self.violation(
                Violation::ObjectLeaked,
                format_args!("{kind:?} {number:#x} at teardown"),
            );
        }
    }
}
