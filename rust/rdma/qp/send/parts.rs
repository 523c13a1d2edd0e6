// SPDX-License-Identifier: GPL-2.0

//! The producer and the consumer of the send ring.

use super::{
    Producer,
    Reaped, //
};
use crate::{
    qp::{
        inner::{
            Interrupt,
            QpInner, //
        },
        objects::Side,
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

/// The part of a queue pair that posts sends: the ring's only producer.
pub struct Sender(pub(in crate::qp) Arc<QpInner>);

impl Sender {
    #[inline]
    pub(super) fn producer(&self) -> &Producer {
        // SAFETY: We are the producer, and write the cell only through `&mut self`.
        unsafe { &*self.0.send_ring.producer.get() }
    }

    /// Whether packets with fragments can be sent without a copy.
    pub fn can_gather(&self) -> bool {
        self.0.send_ring.max_sges > 1
    }

    /// Whether the adapter takes an [`Offload`](super::Offload).
    #[inline]
    pub fn offloads(&self) -> bool {
        self.0.send_ring.offloads
    }

    /// How many more sends the ring takes.
    #[inline]
    pub fn room(&self) -> usize {
        let ring = &self.0.send_ring;
        let in_use = self
            .producer()
            .staged
            .wrapping_sub(ring.freed.load(Acquire));
        ring.slots().len().saturating_sub(in_use as usize)
    }

    /// The [room](Self::room) that the ring must have before it takes `sends` datagrams to
    /// `handle`. That is all of it, if they could overtake those of another service level.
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

    /// The bytes that those put on the wire.
    #[inline]
    pub fn staged_bytes(&self) -> u32 {
        self.producer().staged_bytes
    }

    /// The number of the oldest send that the adapter has, if it has any.
    pub fn oldest_posted(&self) -> Option<u64> {
        let oldest = self.0.send_ring.freed.load(Acquire);
        (oldest < self.producer().posted).then_some(oldest)
    }

    /// Whether the adapter has sends that no completion is owed for, because it
    /// refused the end of their chain.
    pub fn has_stranded(&self) -> bool {
        let reaped = self.0.send_ring.freed.load(Acquire);
        self.producer().signalled.max(reaped) < self.producer().posted
    }

    /// Calls [`unblock_socket`](net::SkBuff::unblock_socket) on each packet in the ring.
    /// Does nothing unless `reaper` is of the same queue pair.
    pub fn unblock_sockets(&mut self, reaper: &mut Reaper) {
        if !Arc::ptr_eq(&self.0, &reaper.0) {
            return;
        }
        let ring = &self.0.send_ring;
        for number in ring.freed.load(Acquire)..self.producer().staged {
            // SAFETY: We are both producer and consumer, and the adapter reads
            // only a packet's bytes.
            if let Some(skb) = unsafe { &mut (*ring.slot(number)).skb } {
                skb.unblock_socket();
            }
        }
    }

    /// Frees the staged sends, and returns how many packets they were.
    pub fn discard_staged(&mut self) -> u64 {
        // SAFETY: We are the producer.
        unsafe { self.0.send_ring.discard_staged() }
    }

    /// Passes the send shutter, which is open only in RTS.
    #[inline]
    pub fn enter(&mut self) -> Result<SendPermit<'_>, Refused> {
        Ok(SendPermit {
            _permit: self.0.send_shutter.enter()?,
            inner: &self.0,
        })
    }
}

/// Leave to post one chain of sends. It borrows the [`Sender`].
pub struct SendPermit<'a> {
    inner: &'a QpInner,
    _permit: Permit<'a>,
}

impl SendPermit<'_> {
    /// Posts the staged sends with one call.
    ///
    /// Those that the adapter refuses stay staged. Any that it took before them
    /// are unsignalled, and are freed only by a later post or by a reset.
    #[inline]
    pub fn post(self) -> Result {
        let ring = &self.inner.send_ring;
        // SAFETY: The producer is borrowed for as long as the permit lives.
        let producer = unsafe { &mut *ring.producer.get() };
        if producer.staged == producer.posted {
            return Ok(());
        }
        let mut refused = ptr::null();
        // SAFETY: Staged slots are ours, and form a chain from `first` to `last`.
        // Their packets and handles stay until they complete. By the permit the
        // queue pair is in RTS, or an error state. The provider has read a request
        // before its send completes, so the consumer does not meet it there.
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
        // A provider that names no request has taken none.
        producer.posted = (producer.posted..producer.staged)
            .find(|&number| ptr::eq(ring.request(number), refused))
            .unwrap_or(producer.posted);
        ring.published.store(producer.posted, Release);
        // SAFETY: The last send is still staged, and staged slots are ours. Link it
        // again, in case more are staged behind it.
        unsafe {
            (*last).next = ring.request(producer.staged);
            let staged = producer.posted..producer.staged;
            producer.staged_bytes =
                staged.fold(0, |sum, it| sum.wrapping_add((*ring.slot(it)).bytes));
        }
        to_result(status).and(Err(EIO))
    }
}

/// The part of a queue pair that frees completed sends: the ring's only consumer.
pub struct Reaper(pub(in crate::qp) Arc<QpInner>);

impl Reaper {
    /// Takes one batch of completions. Returns whether there may be more.
    #[inline]
    pub fn reap(&mut self, poll: &napi::Context, reaped: &mut Reaped) -> bool {
        let (ring, objects) = (&self.0.send_ring, &self.0.objects);
        // A poll that another queue has brought about often finds nothing here.
        if objects.is_armed(Side::Send) && ring.published.load(Relaxed) == ring.freed.load(Relaxed)
        {
            return false;
        }
        // SAFETY: We are the consumer.
        unsafe { ring.reap(objects, Some(poll), reaped) }
    }

    /// The interrupt that announces completions.
    pub fn interrupt(&self) -> Interrupt {
        Interrupt {
            inner: self.0.clone(),
            side: Side::Send,
        }
    }

    /// Asks for one interrupt. Returns whether completions are waiting already.
    #[inline]
    pub fn arm(&self) -> bool {
        self.0.objects.arm(Side::Send)
    }
}
