// SPDX-License-Identifier: GPL-2.0

//! Completion queues, their arming and their moderation.

use crate::{
    bytes::put,
    dma::Memory,
    eq::{
        Event,
        COUNTER, //
    },
    faults::Hold,
    firmware::{
        Outcome,
        Status, //
    },
    hca::{
        Hca,
        Owner, //
    },
    ifc::*,
    objects::Object,
    queue::Side,
    ring::{
        Ring,
        RingLayout, //
    },
    stats::{
        Counter,
        Violation, //
    }, //
};
use std::{
    collections::VecDeque,
    mem,
    time::Duration, //
};

/// `modify_field_select` of `MODIFY_CQ`.
pub(crate) const FIELD_SELECT: Field = Field::new(0x60, 32);
const MODIFY_PERIOD: u32 = 1 << 0;
const MODIFY_COUNT: u32 = 1 << 1;

/// `MLX5_CQE_SYNDROME_*`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Syndrome {
    Length = 0x01,
    Operation = 0x02,
    Protection = 0x04,
    Flushed = 0x05,
    RemoteInvalid = 0x12,
    Retries = 0x15,
    RnrRetries = 0x16,
}

/// A `struct mlx5_cqe64` that has yet to be written.
pub(crate) struct Cqe {
    /// The QP, SQ or RQ whose WQE this CQE completes.
    queue: u32,
    side: Side,
    failure: Option<Syndrome>,
    bytes: [u8; 64],
}

impl Cqe {
    pub(crate) const HASH: usize = 12;
    pub(crate) const HASH_TYPE: usize = 16;
    pub(crate) const PATH_BITS: usize = 17;
    pub(crate) const CHECKSUM: usize = 20;
    pub(crate) const SLID: usize = 22;
    pub(crate) const SOURCE: usize = 24;
    pub(crate) const CHECKS: usize = 28;
    pub(crate) const PKEY: usize = 38;
    pub(crate) const LENGTH: usize = 44;
    const TIMESTAMP: usize = 48;
    pub(crate) const SYNDROME: usize = 55;
    pub(crate) const QPN: usize = 56;
    pub(crate) const WQE_INDEX: usize = 60;

    pub(crate) fn new(queue: u32, side: Side, wqe_index: u16, failure: Option<Syndrome>) -> Self {
        let mut cqe = Self {
            queue,
            side,
            failure,
            bytes: [0; 64],
        };
        cqe.put(Self::QPN, &queue.to_be_bytes());
        cqe.put(Self::WQE_INDEX, &wqe_index.to_be_bytes());
        cqe
    }

    pub(crate) fn put(&mut self, at: usize, bytes: &[u8]) {
        put(&mut self.bytes, at, bytes);
    }

    fn finish(mut self, clock: u64, owner: u8) -> [u8; 64] {
        match self.failure {
            None => self.put(Self::TIMESTAMP, &clock.to_be_bytes()),
            Some(syndrome) => self.bytes[Self::SYNDROME] = syndrome as u8,
        }
        // `MLX5_CQE_REQ`, `RESP_SEND`, `REQ_ERR` and `RESP_ERR`.
        let opcode = match (self.failure, self.side) {
            (None, Side::Send) => 0,
            (None, Side::Receive) => 2,
            (Some(_), Side::Send) => 13,
            (Some(_), Side::Receive) => 14,
        };
        self.bytes[63] = (opcode << 4) | owner;
        self.bytes
    }
}

pub(crate) struct Cq {
    pub(crate) ring: Ring,
    /// The address of the driver's consumer counter.
    record: u64,
    pub(crate) eq: u32,
    /// A CQ is taken for a client's until a queue of another owner uses it.
    pub(crate) owner: Owner,
    produced: u64,
    /// The completion events so far. An arm doorbell with an older sequence number is ignored.
    events: u32,
    armed: bool,
    /// How many CQEs the driver had not polled when it armed the CQ, plus those written since.
    unseen: u32,
    pub(crate) max_count: u32,
    pub(crate) period_us: u32,
    /// The CQ is in error, and takes no more CQEs.
    pub(crate) failed: bool,
    /// The CQEs that `hold completions` keeps from the driver.
    held: VecDeque<Cqe>,
}

impl Cq {
    fn unpolled(&self, memory: &Memory) -> u32 {
        (self.produced as u32).wrapping_sub(memory.record(self.record)) & COUNTER
    }

    /// Whether the driver has polled the first `entries` entries.
    pub(crate) fn has_polled(&self, memory: &Memory, entries: u64) -> bool {
        self.produced.saturating_sub(self.unpolled(memory).into()) >= entries
    }

    pub(crate) fn held_for(&self, queue: u32, side: Side) -> usize {
        self.held
            .iter()
            .filter(|cqe| cqe.queue == queue && cqe.side == side)
            .count()
    }
}

impl Hca {
    pub(crate) fn cq_command(&mut self, opcode: u16, input: &[u8], out: &mut [u8]) -> Outcome {
        let number = NUMBER.get(input);
        match opcode {
            op::CREATE_CQ => {
                let context = create_cq_in::cq_context.of(input);
                let layout = RingLayout {
                    log_page: cqc::log_page_size.get(context),
                    log_size: cqc::log_cq_size.get(context),
                    log_stride: 6,
                };
                let cq = Cq {
                    ring: Ring::new(create_cq_in::pas.of(input), 0, layout)?,
                    record: cqc::dbr_addr.get64(context),
                    eq: cqc::c_eqn_or_apu_element.get(context),
                    owner: Owner::Client,
                    produced: 0,
                    events: 0,
                    armed: false,
                    unseen: 0,
                    max_count: cqc::cq_max_count.get(context),
                    period_us: cqc::cq_period.get(context),
                    failed: false,
                    held: VecDeque::new(),
                };
                // Entries of 128 bytes are for hosts with cache lines of that size.
                if cqc::cqe_sz.is_set(context) {
                    return Err(Status::BadParameter);
                }
                self.fw.objects.require(Object::Eq, cq.eq)?;
                self.fw
                    .cqs
                    .insert(self.fw.objects.allocate(Object::Cq, out)?, cq);
            }
            op::DESTROY_CQ => {
                if self.fw.queues.values().any(|queue| queue.uses(number)) {
                    return Err(Status::BadResourceState);
                }
                self.fw.objects.release(Object::Cq, number)?;
                self.fw.cqs.remove(&number);
            }
            // The other `op_mod` resizes the CQ, which the model does not support.
            op::MODIFY_CQ if !modify_cq_in::op_mod.is_set(input) => {
                let cq = self.fw.cqs.get_mut(&number).ok_or(Status::BadResource)?;
                let context = modify_cq_in::cq_context.of(input);
                if FIELD_SELECT.get(input) & MODIFY_PERIOD != 0 {
                    cq.period_us = cqc::cq_period.get(context);
                }
                if FIELD_SELECT.get(input) & MODIFY_COUNT != 0 {
                    cq.max_count = cqc::cq_max_count.get(context);
                }
                self.moderate(number);
            }
            op::QUERY_CQ => {
                let cq = self.fw.cqs.get(&number).ok_or(Status::BadResource)?;
                fill!(
                    query_cq_out::cq_context.of_mut(out),
                    cqc {
                        cq_period: cq.period_us,
                        cq_max_count: cq.max_count
                    }
                );
            }
            _ => return Err(Status::BadOpcode),
        }
        Ok(())
    }

    /// Handles an arm doorbell, which has the driver's count of events and its consumer counter.
    pub(crate) fn arm_cq(&mut self, number: u32, doorbell: u32) {
        let Some(cq) = self.fw.cqs.get_mut(&number) else {
            return self.violation(Violation::BadDoorbell, format_args!("no CQ {number:#x}"));
        };
        if (doorbell >> 28) & 3 == cq.events & 3 {
            cq.armed = true;
            cq.unseen = (cq.produced as u32).wrapping_sub(doorbell) & COUNTER;
            self.moderate(number);
        }
    }

    /// Decides when an armed CQ with new entries raises its event.
    fn moderate(&mut self, number: u32) {
        let Some(cq) = self.fw.cqs.get(&number) else {
            return;
        };
        if !cq.armed || cq.unseen == 0 {
            self.fw.schedule.periods.remove(&number);
        } else if cq.period_us == 0 || (1..=cq.unseen).contains(&cq.max_count) {
            self.notify_soon(number, cq.owner);
        } else {
            let end = self.now + Duration::from_micros(cq.period_us.into());
            self.fw.schedule.periods.entry(number).or_insert(end);
        }
    }

    /// Raises the completion event of a CQ, if it is armed.
    pub(crate) fn notify(&mut self, number: u32) {
        let alive = self.is_alive();
        let Some(cq) = self.fw.cqs.get_mut(&number).filter(|cq| cq.armed && alive) else {
            return;
        };
        (cq.armed, cq.events) = (false, cq.events.wrapping_add(1));
        if cq.owner != Owner::Mlx5 {
            self.stats.count(Counter::Interrupts);
        }
        let eq = cq.eq;
        self.post_event(eq, Event::Completion, 0, number);
    }

    pub(crate) fn complete(&mut self, number: u32, cqe: Cqe) {
        let Some(cq) = self.fw.cqs.get_mut(&number).filter(|cq| !cq.failed) else {
            return;
        };
        if cq.unpolled(&self.memory) as usize + cq.held.len() >= cq.ring.size() as usize {
            self.violation(Violation::CqOverrun, format_args!("CQ {number:#x}"));
            return self.fail_cq(number);
        }
        if cq.owner != Owner::Mlx5 {
            self.stats.count(Counter::Completions);
            self.stats.add(
                Counter::Flushes,
                (cqe.failure == Some(Syndrome::Flushed)).into(),
            );
            if self.faults.hold == Hold::Completions {
                return cq.held.push_back(cqe);
            }
        }
        self.write_cqe(number, cqe);
        self.moderate(number);
    }

    fn write_cqe(&mut self, number: u32, cqe: Cqe) {
        let (clock, alive) = (self.clock(), self.is_alive());
        let Some(cq) = self.fw.cqs.get_mut(&number).filter(|_| alive) else {
            return;
        };
        let index = cq.produced as u32;
        (cq.produced, cq.unseen) = (cq.produced + 1, cq.unseen.saturating_add(1));
        if let Some(queue) = self.fw.queues.get_mut(&cqe.queue) {
            queue.last_cqe[cqe.side as usize] = cq.produced;
        }
        self.memory.publish(
            cq.ring.address(index),
            &cqe.finish(clock, cq.ring.owner(index)),
        );
    }

    /// Writes the entries that `hold completions` has kept back.
    pub(crate) fn release_completions(&mut self) {
        let cqs = self.fw.cqs.iter_mut();
        let held: Vec<_> = cqs
            .map(|(&number, cq)| (number, mem::take(&mut cq.held)))
            .collect();
        for (number, entries) in held {
            entries
                .into_iter()
                .for_each(|cqe| self.write_cqe(number, cqe));
            self.moderate(number);
        }
    }

    /// Takes one queue's CQEs out of those that `hold completions` keeps. Writes them if `write`.
    pub(crate) fn unhold_queue(&mut self, queue: u32, write: bool) {
        let cqs = self.fw.queues.get(&queue).map(|queue| queue.cqs);
        for number in cqs.into_iter().flatten().flatten() {
            let Some(cq) = self.fw.cqs.get_mut(&number) else {
                continue;
            };
            let (own, others): (VecDeque<_>, _) =
                cq.held.drain(..).partition(|cqe| cqe.queue == queue);
            cq.held = others;
            if write {
                own.into_iter().for_each(|cqe| self.write_cqe(number, cqe));
            }
        }
    }

    /// Puts a CQ in error, and with it the queues that use it.
    pub(crate) fn fail_cq(&mut self, number: u32) {
        let Some(cq) = self.fw.cqs.get_mut(&number).filter(|cq| !cq.failed) else {
            return;
        };
        cq.failed = true;
        self.object_event(Event::CqError, number);
        self.fail_queues(|queue| queue.uses(number));
    }
}
