// SPDX-License-Identifier: GPL-2.0

//! Receiving: posting buffers, to a queue pair's own queue or a shared one, and
//! taking them back.

use super::{
    buffers::{
        BufferSet, //
        Buffers,
        CheckedLayout,
    },
    frame::Frame,
    inner::{
        Interrupt,
        QpInner,
        POLL_BATCH, //
    },
    objects::{
        Side, //
        VerbsObjects,
    },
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

/// How a receive ended.
pub enum Arrival<'a> {
    /// With a message.
    Frame(Frame<'a>),
    /// With one that ends within its header.
    Short,
    /// With an error, or the completion fits no posted buffer.
    Error,
    /// The queue pair is in ERR.
    Flushed,
}

/// Where a queue pair's receive buffers come from.
pub(super) enum RecvQueue {
    /// It has them from [`Receiver::alloc_buffers`] until the next reset.
    Own(CheckedLayout, Option<BufferSet>),
    Srq(Srq),
}

impl RecvQueue {
    /// The most completions that can be waiting.
    pub(super) fn depth(&self) -> u32 {
        match self {
            Self::Own(layout, _) => layout.depth,
            Self::Srq(srq) => srq.depth(),
        }
    }

    /// For a shared queue, `f` runs under a spinlock.
    #[inline]
    fn with_buffer_set<R>(&mut self, f: impl FnOnce(&mut BufferSet) -> R) -> Option<R> {
        let mut guard;
        let buffer_set = match self {
            Self::Own(_, buffer_set) => buffer_set,
            Self::Srq(srq) => {
                guard = srq.lock();
                &mut *guard
            }
        };
        buffer_set.as_mut().map(f)
    }
}

pub(super) struct ReceiveRing {
    pub(super) recv_queue: RecvQueue,
    completions: KVVec<bindings::ib_wc>,
    /// The fewest buffers that must be posted before the QP next enters RTR.
    ///
    /// rdmavt caches the number of posted receives, and keeps that through ERR and RESET.
    /// Until it has counted down, it takes entries without looking whether they were posted,
    /// and would write to buffers that have been freed. The count is at most the number of
    /// buffers that were in use, so that many are posted again.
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

    /// Takes a batch of at most `most` completions, and returns how many there were.
    #[inline]
    fn poll(
        &mut self,
        objects: &VerbsObjects,
        most: usize,
        mut handle: impl FnMut(Arrival<'_>),
    ) -> usize {
        let wcs = self.completions.get_mut(..most).unwrap_or_default();
        let completions = objects.poll(Side::Receive, wcs);
        self.recv_queue.with_buffer_set(|buffer_set| {
            for completion in completions {
                handle(match (buffer_set.claim(completion), completion.status) {
                    (Some(buffer), bindings::ib_wc_status_IB_WC_SUCCESS) => {
                        // SAFETY: This is the buffer's completion.
                        unsafe { Frame::new(buffer, completion) }
                            .map_or(Arrival::Short, Arrival::Frame)
                    }
                    (Some(_), bindings::ib_wc_status_IB_WC_WR_FLUSH_ERR) => Arrival::Flushed,
                    _ => Arrival::Error,
                });
            }
        });
        completions.len()
    }

    /// Whether the queue pair has no buffer.
    pub(super) fn is_empty(&self, objects: &VerbsObjects) -> bool {
        match &self.recv_queue {
            RecvQueue::Own(_, buffer_set) => buffer_set.as_ref().is_none_or(|it| it.posted() == 0),
            RecvQueue::Srq(_) => !objects.takes_from_srq(),
        }
    }

    /// Takes back the buffers that have completed, whatever is in them. Returns
    /// whether those were the last.
    pub(super) fn discard_completions(&mut self, objects: &VerbsObjects) -> bool {
        // Once a queue pair has said that it takes no more from a shared queue,
        // all that it did take are in its completion queue. So ask first.
        let was_finished = !objects.takes_from_srq();
        // No more can be waiting, however many the adapter makes up.
        for _ in 0..=self.recv_queue.depth() as usize / POLL_BATCH {
            if self.poll(objects, POLL_BATCH, |_| {}) < POLL_BATCH {
                break;
            }
        }
        match &self.recv_queue {
            RecvQueue::Own(..) => self.is_empty(objects),
            RecvQueue::Srq(srq) => {
                // Any that are refused stay idle, for the next post.
                let _ = srq.post_idle();
                was_finished
            }
        }
    }

    /// Frees the queue pair's own buffers.
    ///
    /// # Safety
    ///
    /// The adapter must have none: the ring is empty, or the queue pair is in
    /// RESET or gone.
    pub(super) unsafe fn release(&mut self, objects: &VerbsObjects) {
        if let RecvQueue::Own(_, buffer_set) = &mut self.recv_queue {
            let caches_count = objects.domain.device().has_software_verbs();
            if let Some(buffer_set) = buffer_set.take().filter(|_| caches_count) {
                self.min_posted = buffer_set.buffers().in_use as u32;
            }
        }
    }

    /// Leaks the queue pair's own buffers, still mapped.
    pub(super) fn abandon(&mut self) {
        if let RecvQueue::Own(_, buffer_set) = &mut self.recv_queue {
            BufferSet::abandon(buffer_set.take());
        }
    }
}

/// The part of a queue pair that receives: the only user of its receive ring.
pub struct Receiver(pub(super) Arc<QpInner>);

impl Receiver {
    #[inline]
    fn split(&mut self) -> (&QpInner, &mut ReceiveRing) {
        // SAFETY: Only the receiver uses the ring, and it is borrowed mutably.
        (&self.0, unsafe { &mut *self.0.receive_ring.get() })
    }

    /// Allocates the least of `buffers`, and room to [grow](Self::grow) to the most, as far
    /// as they fit, unless the queue is a shared one. They last until the next reset, and are
    /// listed as those of `owner`. Sleeps.
    ///
    /// On rdmavt, a queue that had more before the reset starts with as many again, and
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

    /// How many buffers the queue has.
    #[inline]
    pub fn buffers(&mut self) -> Buffers {
        let recv_queue = &mut self.split().1.recv_queue;
        recv_queue
            .with_buffer_set(|it| it.buffers())
            .unwrap_or_default()
    }

    /// Adds idle buffers until there are `wanted`, as far as memory is ample. Does not sleep.
    pub fn grow(&mut self, wanted: usize) {
        self.split()
            .1
            .recv_queue
            .with_buffer_set(|it| it.grow(wanted));
    }

    /// Frees up to `most` pages that a burst has left over. Returns whether there may be more.
    pub fn trim(&mut self, most: usize) -> bool {
        self.split()
            .1
            .recv_queue
            .with_buffer_set(|buffer_set| buffer_set.trim(most))
            == Some(true)
    }

    /// Shows `handle`, which must not sleep, a batch of at most `most` completions.
    /// Returns how many there were, and whether there may be more.
    #[inline]
    pub fn poll(&mut self, most: usize, handle: impl FnMut(Arrival<'_>)) -> (usize, bool) {
        let (inner, ring) = self.split();
        let most = most.min(POLL_BATCH);
        let taken = ring.poll(&inner.objects, most, handle);
        (taken, taken == most)
    }

    /// Passes the receive shutter, which is shut in RESET.
    #[inline]
    pub fn enter(&mut self) -> Result<ReceivePermit<'_>, Refused> {
        let (inner, ring) = self.split();
        Ok(ReceivePermit {
            _permit: inner.receive_shutter.enter()?,
            qp: inner.objects.qp(),
            recv_queue: &mut ring.recv_queue,
        })
    }

    /// The interrupt that announces completions.
    pub fn interrupt(&self) -> Interrupt {
        Interrupt {
            inner: self.0.clone(),
            side: Side::Receive,
        }
    }

    /// Asks for one interrupt. Returns whether completions are waiting already.
    #[inline]
    pub fn arm(&self) -> bool {
        self.0.objects.arm(Side::Receive)
    }
}

/// Leave to post one chain of receives. It borrows the [`Receiver`].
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
            // SAFETY: By the permit the queue pair is not in RESET. Its ring keeps
            // the stock for as long as it may use the buffers.
            RecvQueue::Own(_, Some(buffer_set)) => unsafe {
                buffer_set.post(|first, refused| bindings::ib_post_recv(self.qp, first, refused))
            },
            RecvQueue::Srq(srq) => srq.post_idle(),
        }
    }
}
