// SPDX-License-Identifier: GPL-2.0

//! The producer and the consumer of the send ring.

use super::{
    Producer,
    Reaped, //
};
use crate::{
    qp::{
        hardware::Side,
        shared::{
            Interrupt,
            Shared, //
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
            Release, //
        },
        Arc,
    },
};
use net::{
    napi,
    SkBuff, //
};
use support::shutter::{
    Permit,
    Refused, //
};

/// Where a datagram goes.
pub struct Destination<'a> {
    /// The way to the port or group.
    pub handle: &'a AddressHandle,
    /// The queue pair there.
    pub qpn: u32,
    /// The key that it expects.
    pub qkey: u32,
}

/// The part of a queue pair that posts sends: the ring's only producer.
pub struct Sender(pub(in crate::qp) Arc<Shared>);

impl Sender {
    #[inline]
    fn producer(&self) -> &Producer {
        // SAFETY: We are the producer, and write the cell only through `&mut self`.
        unsafe { &*self.0.send_ring.producer.get() }
    }

    /// Whether packets with fragments can be sent without a copy.
    pub fn can_gather(&self) -> bool {
        self.0.send_ring.max_entries > 1
    }

    /// How many more sends the ring takes.
    #[inline]
    pub fn room(&self) -> usize {
        let ring = &self.0.send_ring;
        let in_use = self
            .producer()
            .staged
            .wrapping_sub(ring.freed.load(Acquire));
        ring.slots.len().saturating_sub(in_use as usize)
    }

    /// How many sends wait for [`SendPermit::post`].
    #[inline]
    pub fn staged(&self) -> usize {
        self.producer().staged.wrapping_sub(self.producer().posted) as usize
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

    /// Adds `skb`, less its first `skip` bytes, to the next chain. On failure it
    /// is dropped: `ENOSPC` without room, `ENOMEM` if it cannot be mapped. A
    /// datagram must say where it goes, and a connection's message must not.
    #[inline]
    pub fn stage(&mut self, mut skb: SkBuff, skip: usize, to: Option<&Destination<'_>>) -> Result {
        if self.room() == 0 {
            return Err(ENOSPC);
        }
        let ring = &self.0.send_ring;
        // SAFETY: We are the producer, and as there is room, the next slot is free.
        let (producer, slot) = unsafe {
            let producer = &mut *ring.producer.get();
            let slot = &mut *ring.slot(producer.staged);
            (producer, slot)
        };
        let current = producer.current.as_ref();
        let new_way = to
            .map(|to| to.handle)
            .filter(|&way| !current.is_some_and(|it| it.is(way)));
        if to.is_some() != ring.is_datagram || new_way.is_some_and(|it| !it.is_in(ring.domain)) {
            return Err(EINVAL);
        }
        if skb.fragments().len() >= ring.max_entries {
            skb.linearize()?;
        }
        // SAFETY: The slot keeps the packet until `unload`.
        let entries = unsafe { ring.map(&skb, skip, &mut slot.entries) }?;
        if let Some(handle) = new_way {
            slot.retired = producer.current.replace(handle.clone());
        }
        slot.bytes = skb.size().wrapping_sub(skip as u32);
        slot.skb = Some(skb);

        let request = &mut slot.request;
        request.wr.__bindgen_anon_1.wr_id = producer.staged;
        request.wr.opcode = bindings::ib_wr_opcode_IB_WR_SEND;
        request.wr.send_flags = 0;
        request.wr.sg_list = slot.entries.as_mut_ptr();
        request.wr.num_sge = entries as c_int;
        if let Some(to) = to {
            request.ah = to.handle.as_raw();
            request.remote_qpn = to.qpn;
            request.remote_qkey = to.qkey;
        }
        producer.staged = producer.staged.wrapping_add(1);
        request.wr.next = ring.request(producer.staged);
        Ok(())
    }

    /// Has each packet in the ring let go of its socket, which can then send to
    /// others. Does nothing unless `reaper` is of the same queue pair.
    pub fn detach_all(&mut self, reaper: &mut Reaper) {
        if !Arc::ptr_eq(&self.0, &reaper.0) {
            return;
        }
        let ring = &self.0.send_ring;
        for number in ring.freed.load(Acquire)..self.producer().staged {
            // SAFETY: We are both producer and consumer, and the adapter reads
            // only a packet's bytes.
            if let Some(skb) = unsafe { &mut (*ring.slot(number)).skb } {
                skb.detach();
            }
        }
    }

    /// Frees the staged sends, and returns how many there were.
    pub fn discard_staged(&mut self) -> u64 {
        // SAFETY: We are the producer.
        unsafe { self.0.send_ring.discard_staged() }
    }

    /// Passes the send shutter, which is open only in RTS.
    #[inline]
    pub fn enter(&mut self) -> Result<SendPermit<'_>, Refused> {
        Ok(SendPermit {
            _permit: self.0.send_shutter.enter()?,
            shared: &self.0,
        })
    }
}

/// Leave to post one chain of sends. It borrows the [`Sender`].
pub struct SendPermit<'a> {
    shared: &'a Shared,
    _permit: Permit<'a>,
}

impl SendPermit<'_> {
    /// Posts the staged sends with one call.
    ///
    /// Those that the adapter refuses stay staged. Any that it took before them
    /// are unsignalled, and are freed only by a later post or by a reset.
    #[inline]
    pub fn post(self) -> Result {
        let ring = &self.shared.send_ring;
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
                bindings::ib_post_send(self.shared.hardware.qp(), first, &mut refused),
                last,
            )
        };
        if status == 0 {
            producer.posted = producer.staged;
            producer.signalled = producer.staged;
            return Ok(());
        }
        // A provider that names no request has taken none.
        producer.posted = (producer.posted..producer.staged)
            .find(|&number| ptr::eq(ring.request(number), refused))
            .unwrap_or(producer.posted);
        ring.published.store(producer.posted, Release);
        // SAFETY: The last send is still staged, so it is ours. Link it again, in
        // case more are staged behind it.
        unsafe { (*last).next = ring.request(producer.staged) };
        to_result(status).and(Err(EIO))
    }
}

/// The part of a queue pair that frees completed sends: the ring's only consumer.
pub struct Reaper(pub(in crate::qp) Arc<Shared>);

impl Reaper {
    /// Takes one batch of completions. Returns whether there may be more.
    #[inline]
    pub fn reap(&mut self, poll: &napi::Context, reaped: &mut Reaped) -> bool {
        // SAFETY: We are the consumer.
        unsafe { self.0.send_ring.reap(&self.0.hardware, Some(poll), reaped) }
    }

    /// The interrupt that announces completions.
    pub fn interrupt(&self) -> Interrupt {
        Interrupt {
            shared: self.0.clone(),
            side: Side::Send,
        }
    }

    /// Asks for one interrupt. Returns whether completions are waiting already.
    #[inline]
    pub fn arm(&self) -> bool {
        self.0.hardware.arm(Side::Send)
    }
}
