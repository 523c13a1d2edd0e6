// SPDX-License-Identifier: GPL-2.0

//! Receiving: posting buffers to a QP's own receive queue or to an SRQ, and polling for their
//! completions.

use super::{
    buffers::{
        BufferSet, //
        Buffers,
        CheckedLayout,
    },
    events::Side,
    frame::Frame,
    inner::{
        Interrupt,
        QpInner,
        POLL_BATCH, //
    },
    objects::VerbsObjects,
    srq::Srq,
};
use core::ops::RangeInclusive;
use ffi_bindings as bindings;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use support::shutter::{
    Permit,
    Refused, //
};

/// The outcome of a receive work request, decoded from its
/// [`struct ib_wc`](srctree/include/rdma/ib_verbs.h).
pub enum Arrival<'a> {
    /// A message has arrived.
    Frame(Frame<'a>),
    /// A message has arrived whose length ends within its header, or exceeds the buffer.
    Short,
    /// The work request has failed, or the completion matches no posted buffer.
    Error,
    /// The work request was flushed, because the QP is in ERR.
    Flushed,
}

/// Tells the QPs of an SRQ apart. A new QP may have that of one that has been destroyed.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub struct QpId(usize);

/// The queue that a QP takes its receive work requests from.
pub(super) enum RecvQueue {
    /// The QP's own receive queue. It has buffers from [`Receiver::alloc_buffers`] until the next
    /// reset.
    Own(CheckedLayout, Option<BufferSet>),
    Srq(Srq),
}

impl RecvQueue {
    /// Runs `f` on the queue's buffers, if it has any. For an SRQ, `f` runs under a spinlock.
    #[inline]
    fn with_buffer_set<R>(&mut self, f: impl FnOnce(&mut BufferSet) -> R) -> Option<R> {
        let mut guard;
        let buffer_set = match self {
            Self::Own(_, buffer_set) => buffer_set,
            Self::Srq(srq) => {
                guard = srq.lock();
                &mut guard.buffer_set
            }
        };
        buffer_set.as_mut().map(f)
    }
}

/// The receive side of a QP: its buffers, and room to poll its receive CQ.
pub(super) struct ReceiveRing {
    pub(super) recv_queue: RecvQueue,
    completions: KVVec<bindings::ib_wc>,
    /// The fewest buffers that must be posted before the QP next enters RTR.
    ///
    /// rdmavt caches the number of posted receives, and keeps that count through ERR and RESET.
    /// Until it has counted down, it takes work requests without checking that they were posted,
    /// and would write to buffers that have been freed. The count is at most the number of buffers
    /// that were in use, so that many are posted again.
    min_posted: u32,
}

impl ReceiveRing {
    pub(super) fn new(recv_queue: RecvQueue) -> Result<Self> {
        Ok(Self {
            recv_queue,
            completions: KVVec::from_elem(Default::default(), POLL_BATCH, GFP_KERNEL)?,
            min_posted: 0,
        })
    }

    /// Polls for at most `most` completions, passes each to `handle`, and returns their number.
    #[inline]
    fn poll(
        &mut self,
        objects: &VerbsObjects,
        most: usize,
        mut handle: impl FnMut(Arrival<'_>, QpId),
    ) -> usize {
        let wcs = self.completions.get_mut(..most).unwrap_or_default();
        let mut guard;
        let (completions, buffer_set) = match &mut self.recv_queue {
            RecvQueue::Own(_, buffer_set) => (objects.receive_cq.poll(wcs), buffer_set),
            RecvQueue::Srq(srq) => {
                guard = srq.lock();
                (guard.poll(&objects.receive_cq, wcs), &mut guard.buffer_set)
            }
        };
        if let Some(buffer_set) = buffer_set {
            for completion in completions {
                let arrival = match (buffer_set.claim(completion), completion.status) {
                    (Some(buffer), bindings::ib_wc_status_IB_WC_SUCCESS) => {
                        // SAFETY: `claim` found the buffer by this completion's work request ID,
                        // and the status is a success.
                        unsafe { Frame::new(buffer, completion) }
                            .map_or(Arrival::Short, Arrival::Frame)
                    }
                    (Some(_), bindings::ib_wc_status_IB_WC_WR_FLUSH_ERR) => Arrival::Flushed,
                    _ => Arrival::Error,
                };
                handle(arrival, QpId(completion.qp.addr()));
            }
        }
        completions.len()
    }

    /// Whether the QP holds no receive buffer, and can take none from an SRQ.
    pub(super) fn is_empty(&self, objects: &VerbsObjects) -> bool {
        match &self.recv_queue {
            RecvQueue::Own(_, buffer_set) => buffer_set.as_ref().is_none_or(|it| it.posted() == 0),
            RecvQueue::Srq(_) => !objects.takes_from_srq(),
        }
    }

    /// Polls the receive CQ, and takes back the QP's completed buffers without reading them. Returns
    /// whether no further completion is expected.
    pub(super) fn discard_completions(&mut self, objects: &VerbsObjects) -> bool {
        match &self.recv_queue {
            RecvQueue::Own(layout, _) => {
                // The CQ holds at most `depth` completions. The bound keeps a faulty adapter that
                // invents more from holding us here.
                for _ in 0..=layout.depth as usize / POLL_BATCH {
                    if self.poll(objects, POLL_BATCH, |_, _| {}) < POLL_BATCH {
                        break;
                    }
                }
                self.is_empty(objects)
            }
            RecvQueue::Srq(srq) => {
                // Once a QP has reported its last work request from an SRQ, the completions of all
                // that it took are in the CQ. So read the flag before polling.
                let was_finished = !objects.takes_from_srq();
                srq.discard_completions_of(objects.qp());
                was_finished
            }
        }
    }

    /// Frees the buffers of the QP's own receive queue. An SRQ keeps its buffers.
    ///
    /// # Safety
    ///
    /// The adapter must hold none of the buffers: the ring is empty, or the QP is in RESET or
    /// destroyed.
    pub(super) unsafe fn release(&mut self, objects: &VerbsObjects) {
        if let RecvQueue::Own(_, buffer_set) = &mut self.recv_queue {
            let caches_count = objects.domain.device().has_software_verbs();
            if let Some(buffer_set) = buffer_set.take().filter(|_| caches_count) {
                self.min_posted = buffer_set.buffers().in_use as u32;
            }
        }
    }

    /// Leaks the buffers of the QP's own receive queue, still mapped, as the adapter may yet write
    /// to them.
    pub(super) fn abandon(&mut self) {
        if let RecvQueue::Own(_, buffer_set) = &mut self.recv_queue {
            BufferSet::abandon(buffer_set.take());
        }
    }
}

/// The part of a QP that posts receives and polls for their completions.
///
/// It is the only user of the receive queue of a [`struct ib_qp`](srctree/include/rdma/ib_verbs.h),
/// and of its receive [`struct ib_cq`](srctree/include/rdma/ib_verbs.h). With an SRQ, the receivers
/// of all its QPs share both under its lock, and any of them can poll for all.
pub struct Receiver(pub(super) Arc<QpInner>);

impl Receiver {
    #[inline]
    fn split(&mut self) -> (&QpInner, &mut ReceiveRing) {
        // SAFETY: By the invariants of `QpInner` only the QP's one `Receiver` uses the ring, and it
        // is borrowed mutably.
        (&self.0, unsafe { &mut *self.0.receive_ring.get() })
    }

    /// Identifies the QP, as [`poll`](Self::poll) does for each completion.
    #[inline]
    pub fn qp_id(&self) -> QpId {
        QpId(self.0.objects.qp().addr())
    }

    /// Allocates `buffers.start()` receive buffers, and room to [grow](Self::grow) to
    /// `buffers.end()`, both limited to the queue's depth. They last until the next reset, and
    /// their page pool is listed as that of `owner`. Does nothing if the QP uses an SRQ or has
    /// buffers already. Sleeps.
    ///
    /// On rdmavt, a queue that had more buffers before the reset starts with that many again, and
    /// shrinks as messages arrive.
    pub fn alloc_buffers(&mut self, owner: &net::Device, buffers: RangeInclusive<u32>) -> Result {
        let (inner, ring) = self.split();
        if let RecvQueue::Own(layout, buffer_set @ None) = &mut ring.recv_queue {
            let layout = layout.limited_to(*buffers.end());
            let least = layout.depth.min(*buffers.start()).max(ring.min_posted);
            *buffer_set = Some(BufferSet::new(&inner.objects.domain, layout, least, owner)?);
        }
        Ok(())
    }

    /// Whether enough buffers are posted for the QP to enter RTR.
    pub(super) fn is_ready(&mut self) -> bool {
        let ring = self.split().1;
        let posted = ring
            .recv_queue
            .with_buffer_set(|buffer_set| buffer_set.posted());
        posted.unwrap_or(0) >= ring.min_posted as usize
    }

    /// Counts the buffers of the receive queue or the SRQ.
    #[inline]
    pub fn buffers(&mut self) -> Buffers {
        let recv_queue = &mut self.split().1.recv_queue;
        recv_queue
            .with_buffer_set(|it| it.buffers())
            .unwrap_or_default()
    }

    /// Adds idle buffers until there are `wanted` buffers in all, or memory is no longer ample.
    /// Does not sleep.
    pub fn grow(&mut self, wanted: usize) {
        self.split()
            .1
            .recv_queue
            .with_buffer_set(|it| it.grow(wanted));
    }

    /// Frees up to `most` pages that a burst has left in the page pools. Returns whether there may
    /// be more.
    pub fn trim(&mut self, most: usize) -> bool {
        self.split()
            .1
            .recv_queue
            .with_buffer_set(|buffer_set| buffer_set.trim(most))
            == Some(true)
    }

    /// Polls the receive CQ for at most `most` completions, and passes each to `handle`, which must
    /// not sleep. Returns how many there were, and whether there may be more.
    #[inline]
    pub fn poll(&mut self, most: usize, handle: impl FnMut(Arrival<'_>, QpId)) -> (usize, bool) {
        let (inner, ring) = self.split();
        let most = most.min(POLL_BATCH);
        let taken = ring.poll(&inner.objects, most, handle);
        (taken, taken == most)
    }

    /// Takes a permit to post receives. The receive shutter refuses from
    /// [`shut`](super::QueuePair::shut) until the QP next reaches INIT, and so always in RESET.
    #[inline]
    pub fn enter(&mut self) -> Result<ReceivePermit<'_>, Refused> {
        let (inner, ring) = self.split();
        Ok(ReceivePermit {
            _permit: inner.receive_shutter.enter()?,
            qp: inner.objects.qp(),
            recv_queue: &mut ring.recv_queue,
        })
    }

    /// Returns the interrupt of the receive CQ.
    pub fn interrupt(&self) -> Interrupt {
        Interrupt {
            inner: self.0.clone(),
            side: Side::Receive,
        }
    }

    /// Arms the receive CQ for one interrupt. Returns whether completions are waiting already.
    #[inline]
    pub fn arm(&self) -> bool {
        self.0.objects.receive_cq.arm()
    }
}

/// Permission to post one chain of [`struct ib_recv_wr`](srctree/include/rdma/ib_verbs.h)s.
///
/// It borrows the [`Receiver`], and the QP cannot enter RESET while it lives.
pub struct ReceivePermit<'a> {
    recv_queue: &'a mut RecvQueue,
    qp: *mut bindings::ib_qp,
    _permit: Permit<'a>,
}

impl ReceivePermit<'_> {
    /// Posts all idle buffers with one call. Any that are refused stay idle.
    #[inline]
    pub fn post(self) -> Result {
        match self.recv_queue {
            RecvQueue::Own(_, None) => Ok(()),
            // SAFETY: The QP is live and in the buffers' PD, and by the permit it is not in RESET.
            // Its ring keeps the buffers for as long as the QP may use them.
            RecvQueue::Own(_, Some(buffer_set)) => unsafe {
                buffer_set.post(|first, refused| bindings::ib_post_recv(self.qp, first, refused))
            },
            RecvQueue::Srq(srq) => srq.post_idle(),
        }
    }
}
