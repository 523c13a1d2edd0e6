// SPDX-License-Identifier: GPL-2.0

//! A send or receive queue of WQEs, which also detects a buffer that is freed or changed too early.
//!
//! A request is posted, then executed, then retired when its completion (or a later one) is
//! polled. Until then its buffers are the adapter's, and its slot is taken.

mod deferred;
mod srq;

pub(crate) use self::srq::Srq;

use crate::{
    collections::filled,
    provider::{
        Buffer,
        SgList, //
    },
    stats::{
        Stats,
        Violation, //
    }, //
};
use kernel::prelude::*;

/// Combined with a sequence number and written to a posted receive buffer, to detect its reuse.
const STAMP: u64 = 0x6877_7369_0000_0000;

/// How a work queue detects that a client has freed or changed a posted buffer.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Watch {
    /// No checks: QP0 and QP1 are not under test.
    Nothing,
    /// Only the first buffer must not change: the others may be pages shared with user space.
    Sends,
    /// The longest buffer is stamped: a short one may be a scratch area that requests share.
    Receives,
}

/// Where a request stands in a queue whose requests have overtaken each other.
#[derive(Clone, Copy, Default, PartialEq)]
enum Order {
    #[default]
    InTurn,
    /// Later requests may be executed before it.
    Deferred,
    /// The request is retired, but a deferred one before it keeps its slot from being free.
    Returned,
}

/// A WQE: the adapter's copy of a work request. `T` holds what only a send has.
#[derive(Default)]
pub(crate) struct Request<T> {
    pub(crate) id: u64,
    pub(crate) detail: T,
    /// The total length of the buffers.
    pub(crate) len: usize,
    buffers: usize,
    /// Bit n is set if buffer n's page had a reference count when it was posted. The later pages of
    /// a block such as `dma_alloc_coherent`'s never have one, and so always look free.
    counted: u32,
    watched: Buffer,
    fingerprint: u64,
    released: bool,
    order: Order,
}

/// A bit for each buffer whose page is in use.
fn allocated(buffers: &[Buffer]) -> u32 {
    buffers.iter().rfold(0, |bits, buffer| {
        bits << 1 | u32::from(buffer.is_allocated())
    })
}

impl<T> Request<T> {
    /// Whether the buffers are still the adapter's. Counts one violation a request at most.
    fn verify(&mut self, buffers: &[Buffer], watch: Watch, stats: &Stats) -> bool {
        if watch == Watch::Nothing || self.released {
            return !self.released;
        }
        let fate = if self.counted & !allocated(buffers) != 0 {
            "freed"
        } else if self.watched.fingerprint() != self.fingerprint {
            "changed"
        } else {
            return true;
        };
        let queue = if watch == Watch::Sends {
            "send"
        } else {
            "receive"
        };
        stats.violation(
            Violation::BufferReleased,
            fmt!("a {} buffer was {}", queue, fate),
        );
        self.released = true;
        false
    }

    /// Takes a new fingerprint, so that the adapter's own write does not count as a change.
    pub(crate) fn rewatch(&mut self) {
        self.fingerprint = self.watched.fingerprint();
    }
}

/// A request that the adapter is now carrying out.
pub(crate) struct Execution<'a, T> {
    pub(crate) sequence: u32,
    pub(crate) request: &'a mut Request<T>,
    /// `None` if the client has freed or changed the buffers.
    pub(crate) buffers: Option<&'a [Buffer]>,
}

pub(crate) enum PostError {
    Full,
    BadBuffers,
}

/// The storage of a queue's WQEs. A sequence number chooses a slot.
struct Slots<T> {
    /// The length is a power of two, so that sequence numbers may wrap.
    requests: KVVec<Request<T>>,
    /// `max_sges` for each request.
    buffers: KVVec<Buffer>,
    max_sges: usize,
    watch: Watch,
}

impl<T: Default> Slots<T> {
    fn new(depth: u32, max_sges: u32, watch: Watch) -> Result<Self> {
        let slots = (depth as usize).next_power_of_two();
        Ok(Self {
            requests: filled(slots)?,
            buffers: filled(slots * max_sges as usize)?,
            max_sges: max_sges as usize,
            watch,
        })
    }

    fn slot(&mut self, sequence: u32) -> Option<(&mut Request<T>, &mut [Buffer])> {
        let index = sequence as usize & self.requests.len().wrapping_sub(1);
        let first = index.wrapping_mul(self.max_sges);
        let buffers = self.buffers.get_mut(first..)?.get_mut(..self.max_sges)?;
        Some((self.requests.get_mut(index)?, buffers))
    }

    #[inline(always)]
    fn fill(
        &mut self,
        sequence: u32,
        id: u64,
        list: &SgList<'_>,
        detail: T,
    ) -> Result<(), PostError> {
        let watch = self.watch;
        let (request, room) = self.slot(sequence).ok_or(PostError::Full)?;
        let buffers = list.resolve(room).ok_or(PostError::BadBuffers)?;
        let watched = match watch {
            Watch::Nothing => None,
            Watch::Sends => buffers.first(),
            Watch::Receives => buffers.iter().max_by_key(|buffer| buffer.len()),
        };
        let watched = watched.copied().unwrap_or_default();
        if watch == Watch::Receives {
            watched.stamp(STAMP | u64::from(sequence));
        }
        *request = Request {
            id,
            detail,
            len: buffers.iter().map(Buffer::len).sum(),
            buffers: buffers.len(),
            counted: allocated(buffers),
            watched,
            fingerprint: watched.fingerprint(),
            released: false,
            order: Order::InTurn,
        };
        Ok(())
    }

    #[inline(always)]
    fn execute(&mut self, sequence: u32, stats: &Stats) -> Option<Execution<'_, T>> {
        let watch = self.watch;
        let (request, room) = self.slot(sequence)?;
        let buffers = room.get(..request.buffers)?;
        let intact = request.verify(buffers, watch, stats);
        Some(Execution {
            sequence,
            request,
            buffers: intact.then_some(buffers),
        })
    }

    /// Checks a request's buffers for the last time, and releases its address handle, if any.
    #[inline(always)]
    fn vacate(&mut self, sequence: u32, stats: &Stats) {
        if let Some(last_look) = self.execute(sequence, stats) {
            last_look.request.detail = T::default();
        }
    }
}

/// A QP's send or receive queue. `posted`, `executed` and `retired` are wrapping counts of WQEs.
pub(crate) struct WorkQueue<T> {
    slots: Slots<T>,
    depth: u32,
    posted: u32,
    executed: u32,
    retired: u32,
    /// How many requests are [`Order::Deferred`].
    deferred: u32,
    /// A request has been deferred since the queue was last empty.
    out_of_order: bool,
}

impl<T: Default> WorkQueue<T> {
    pub(crate) fn new(depth: u32, max_sges: u32, watch: Watch) -> Result<Self> {
        Ok(Self {
            slots: Slots::new(depth, max_sges, watch)?,
            depth,
            posted: 0,
            executed: 0,
            retired: 0,
            deferred: 0,
            out_of_order: false,
        })
    }

    /// How many requests are not yet retired.
    pub(crate) fn outstanding(&self) -> u32 {
        self.posted.wrapping_sub(self.retired)
    }

    /// The slot that the next request will have, unless the queue is full.
    pub(crate) fn next_slot(&self) -> Option<usize> {
        (self.outstanding() < self.depth).then(|| self.posted as usize & (self.slots() - 1))
    }

    pub(crate) fn slots(&self) -> usize {
        self.slots.requests.len()
    }

    pub(crate) fn has_waiting(&self) -> bool {
        self.posted != self.executed
    }

    /// How many requests are not yet executed.
    pub(crate) fn waiting(&self) -> u32 {
        self.posted.wrapping_sub(self.executed)
    }

    /// Whether every slot has a request that is not yet executed.
    pub(crate) fn is_fully_posted(&self) -> bool {
        self.waiting() == self.depth
    }

    pub(crate) fn post(&mut self, id: u64, list: &SgList<'_>, detail: T) -> Result<(), PostError> {
        if self.outstanding() >= self.depth {
            return Err(PostError::Full);
        }
        self.slots.fill(self.posted, id, list, detail)?;
        self.posted = self.posted.wrapping_add(1);
        Ok(())
    }

    /// Lets the contents of the latest request's buffers change. They must still not be freed.
    pub(crate) fn allow_changes(&mut self) {
        if let Some((request, _)) = self.slots.slot(self.posted.wrapping_sub(1)) {
            request.watched = Buffer::default();
            request.rewatch();
        }
    }

    /// Takes the oldest waiting request.
    pub(crate) fn execute(&mut self, stats: &Stats) -> Option<Execution<'_, T>> {
        if !self.has_waiting() {
            return None;
        }
        let sequence = self.executed;
        self.executed = sequence.wrapping_add(1);
        self.slots.execute(sequence, stats)
    }

    /// Undoes the last [`Self::execute`], so that an RC send can be retried.
    pub(crate) fn put_back(&mut self) {
        self.executed = self.executed.wrapping_sub(1);
    }

    /// Gives the client back every request up to and including `last`, unless it is deferred.
    pub(crate) fn retire(&mut self, last: u32, stats: &Stats) {
        let count = last.wrapping_add(1).wrapping_sub(self.retired);
        // The completion of a request that overtook this one has retired it already.
        if count > self.outstanding() {
            return;
        }
        if self.out_of_order {
            return self.retire_out_of_order(count, stats);
        }
        for _ in 0..count {
            self.slots.vacate(self.retired, stats);
            self.retired = self.retired.wrapping_add(1);
        }
    }

    /// Gives the client back every request, without completions.
    pub(crate) fn clear(&mut self, stats: &Stats) {
        while self.execute_deferred(stats).is_some() {}
        self.retire(self.posted.wrapping_sub(1), stats);
        self.executed = self.posted;
    }
}
