// SPDX-License-Identifier: GPL-2.0

//! The producer and the consumer of the send ring.

use super::{
    Producer,
    Reaped, //
};
use crate::{
    qp::{
        events::Side,
        inner::{
            Interrupt,
            QpInner, //
        },
    },
    AddressHandle,
};
use core::ptr;
use ffi_bindings as bindings;
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Relaxed,
            Release, //
        },
        Arc,
    },
};
use net::napi;
use support::shutter::{
    Permit,
    Refused, //
};

/// The part of a QP that posts sends: the only producer of its send ring.
///
/// It is the only user of the send queue of a [`struct ib_qp`](srctree/include/rdma/ib_verbs.h).
pub struct Sender(pub(in crate::qp) Arc<QpInner>);

impl Sender {
    #[inline]
    pub(super) fn producer(&self) -> &Producer {
        // SAFETY: A `Sender` is the ring's only producer, and the cell is written only while it is
        // borrowed mutably.
        unsafe { &*self.0.send_ring.producer.get() }
    }

    /// Whether packets with fragments can be sent without a copy.
    pub fn can_gather(&self) -> bool {
        self.0.send_ring.max_sges > 1
    }

    /// Whether this QP supports an [`Offload`](super::Offload).
    #[inline]
    pub fn offloads(&self) -> bool {
        self.0.send_ring.offloads
    }

    /// How many more sends can be staged.
    #[inline]
    pub fn room(&self) -> usize {
        let ring = &self.0.send_ring;
        let in_use = self
            .producer()
            .staged
            .wrapping_sub(ring.freed.load(Acquire));
        ring.slots().len().saturating_sub(in_use as usize)
    }

    /// The [room](Self::room) that the ring must have before `sends` UD sends to the AH `handle`
    /// can be staged. That is the whole ring if they could overtake sends on another SL.
    #[inline]
    pub fn room_needed(&self, sends: usize, handle: &AddressHandle) -> usize {
        let ring = &self.0.send_ring;
        let differs = |latest: &AddressHandle| latest.service_level() != handle.service_level();
        match ring.orders_by_sl && self.producer().current_ah.as_ref().is_some_and(differs) {
            true => ring.slots().len().max(sends),
            false => sends,
        }
    }

    /// How many sends wait for [`SendPermit::post`].
    #[inline]
    pub fn staged(&self) -> usize {
        self.producer().staged.wrapping_sub(self.producer().posted) as usize
    }

    /// The bytes that the staged sends will put on the wire.
    #[inline]
    pub fn staged_bytes(&self) -> u32 {
        self.producer().staged_bytes
    }

    /// The number of the oldest send that is posted and not yet reaped, if there is one.
    pub fn oldest_posted(&self) -> Option<u64> {
        let oldest = self.0.send_ring.freed.load(Acquire);
        (oldest < self.producer().posted).then_some(oldest)
    }

    /// Whether some posted sends will get no completion, because the adapter refused the signalled
    /// end of their chain.
    pub fn has_stranded(&self) -> bool {
        let reaped = self.0.send_ring.freed.load(Acquire);
        self.producer().signalled.max(reaped) < self.producer().posted
    }

    /// Calls [`unblock_socket`](net::SkBuff::unblock_socket) on each packet in the ring.
    /// Does nothing unless `reaper` is of the same QP.
    pub fn unblock_sockets(&mut self, reaper: &mut Reaper) {
        if !Arc::ptr_eq(&self.0, &reaper.0) {
            return;
        }
        let ring = &self.0.send_ring;
        for number in ring.freed.load(Acquire)..self.producer().staged {
            // SAFETY: The ring's only producer and only consumer are both borrowed mutably, and the
            // slots of `reaped..staged` exist. The adapter reads only a packet's bytes, not its
            // `sk_buff`.
            if let Some(skb) = unsafe { &mut (*ring.slot(number)).skb } {
                skb.unblock_socket();
            }
        }
    }

    /// Frees the staged sends, and returns how many packets they were.
    pub fn discard_staged(&mut self) -> u64 {
        // SAFETY: A `Sender` is the ring's only producer, and it is borrowed mutably.
        unsafe { self.0.send_ring.discard_staged() }
    }

    /// Takes a permit to post sends. The send shutter refuses unless the QP is in RTS.
    #[inline]
    pub fn enter(&mut self) -> Result<SendPermit<'_>, Refused> {
        Ok(SendPermit {
            _permit: self.0.send_shutter.enter()?,
            inner: &self.0,
        })
    }
}

/// Permission to post one chain of [`struct ib_send_wr`](srctree/include/rdma/ib_verbs.h)s.
///
/// It borrows the [`Sender`], and the QP cannot enter RESET while it lives.
pub struct SendPermit<'a> {
    inner: &'a QpInner,
    _permit: Permit<'a>,
}

impl SendPermit<'_> {
    /// Posts the staged sends with one call.
    ///
    /// Sends that the adapter refuses stay staged. Any that it took before them are unsignalled,
    /// and are freed only after a later successful post, or by a reset.
    #[inline]
    pub fn post(self) -> Result {
        let ring = &self.inner.send_ring;
        // SAFETY: The permit borrows the `Sender`, the ring's only producer, mutably.
        let producer = unsafe { &mut *ring.producer.get() };
        if producer.staged == producer.posted {
            return Ok(());
        }
        let mut refused = ptr::null();
        // SAFETY: The staged slots are the producer's, and their work requests form a chain from
        // `first` to `last`. Their packets and AHs stay until they complete. By the permit the QP
        // is in RTS, or in an error state. The provider has read a work request before its send
        // completes, so the consumer does not free a slot that is being read.
        let (status, last) = unsafe {
            let first = ring.request(producer.posted);
            let last = ring.request(producer.staged.wrapping_sub(1));
            (*last).next = ptr::null_mut();
            (*last).send_flags |= bindings::ib_send_flags_IB_SEND_SIGNALED as c_int;
            // The completion can be reaped on another CPU before the call returns.
            ring.published.store(producer.staged, Release);
            (
                bindings::ib_post_send(self.inner.objects.qp(), first, &mut refused),
                last,
            )
        };
        if status == 0 {
            producer.posted = producer.staged;
            producer.signalled = producer.staged;
            producer.staged_bytes = 0;
            return Ok(());
        }
        // A provider that does not set `bad_wr` has taken no work request.
        producer.posted = (producer.posted..producer.staged)
            .find(|&number| ptr::eq(ring.request(number), refused))
            .unwrap_or(producer.posted);
        ring.published.store(producer.posted, Release);
        // SAFETY: The last send was refused, so it is still staged, and staged slots are the
        // producer's. It is linked again in case more are staged behind it.
        unsafe {
            (*last).next = ring.request(producer.staged);
            let staged = producer.posted..producer.staged;
            producer.staged_bytes =
                staged.fold(0, |sum, it| sum.wrapping_add((*ring.slot(it)).bytes));
        }
        to_result(status).and(Err(EIO))
    }
}

/// The part of a QP that frees completed sends: the only consumer of its send ring.
///
/// It is the only poller of the QP's send [`struct ib_cq`](srctree/include/rdma/ib_verbs.h).
pub struct Reaper(pub(in crate::qp) Arc<QpInner>);

impl Reaper {
    /// Polls the send CQ once, and counts the completed sends in `reaped`. Returns whether there
    /// may be more.
    #[inline]
    pub fn reap(&mut self, poll: &napi::Context, reaped: &mut Reaped) -> bool {
        let (ring, objects) = (&self.0.send_ring, &self.0.objects);
        // NAPI often polls on behalf of another CQ. Skip the verb if this one is armed and no send
        // is outstanding.
        if objects.send_cq.is_armed() && ring.published.load(Relaxed) == ring.freed.load(Relaxed) {
            return false;
        }
        // SAFETY: A `Reaper` is the ring's only consumer, it is borrowed mutably, and `objects` are
        // those of the ring's QP.
        unsafe { ring.reap(objects, Some(poll), reaped) }
    }

    /// Returns the interrupt of the send CQ.
    pub fn interrupt(&self) -> Interrupt {
        Interrupt {
            inner: self.0.clone(),
            side: Side::Send,
        }
    }

    /// Arms the send CQ for one interrupt. Returns whether completions are waiting already.
    #[inline]
    pub fn arm(&self) -> bool {
        self.0.objects.send_cq.arm()
    }
}
