// SPDX-License-Identifier: GPL-2.0

//! The send ring: one producer stages and posts, one consumer reaps.
//!
//! Sends are numbered from zero for the life of the queue pair, and a send's
//! number is its work request's ID:
//!
//! ```text
//!   ... free | posted ......... | staged ......... | free ...
//!            ^ reaped           ^ posted           ^ staged
//! ```
//!
//! Only the last send of a chain is signalled. Sends complete in order, so its
//! completion stands for all before it.

use super::{
    hardware::{
        Hardware,
        Side, //
    },
    shared::{
        Interrupt,
        Shared,
        POLL_BATCH, //
    },
};
use crate::{
    dma::Mapper,
    pd::Domain,
    AddressHandle, //
};
use core::{
    cell::UnsafeCell,
    ptr, //
};
use ffi_bindings as bindings;
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Release, //
        },
        Arc,
    },
};
use net::{
    napi,
    skb::MAX_FRAGMENTS,
    SkBuff, //
};
use support::{
    shutter::{
        Permit,
        Refused, //
    },
    Padded,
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

/// Sends that have ended.
#[derive(Default)]
pub struct Reaped {
    /// Those that went out.
    pub packets: u64,
    /// The bytes in them.
    pub bytes: u64,
    /// Those that the adapter failed, and completions that fit no send.
    pub errors: u64,
    /// Those that were given back unsent.
    pub flushed: u64,
}

/// # Invariants
///
/// With a packet, the first `request.wr.num_sge` entries are its mappings.
struct Slot {
    request: bindings::ib_ud_wr,
    skb: Option<SkBuff>,
    bytes: u32,
    /// The handle that the sends before this one used, if it was another. Thus
    /// a run of sends to one place costs one reference.
    retired: Option<AddressHandle>,
    entries: [bindings::ib_sge; MAX_FRAGMENTS + 1],
}

struct Producer {
    /// The end of the last chain that was posted whole, and so will complete.
    signalled: u64,
    posted: u64,
    staged: u64,
    /// The handle of the latest send.
    current: Option<AddressHandle>,
}

struct Consumer {
    reaped: u64,
    completions: KVVec<bindings::ib_wc>,
}

/// # Invariants
///
/// - `reaped <= posted <= staged <= reaped + slots.len()`, a power of two.
/// - The consumer owns its cell and the slots of sends `reaped..posted` whose
///   completion it has seen. The producer owns its cell and all other slots.
/// - `published` and `freed` are the other side's view of `posted` and `reaped`.
/// - The handle of each send in `reaped..staged` is held by a later one, or is `current`.
pub(super) struct SendRing {
    slots: KVVec<UnsafeCell<Slot>>,
    mapper: Mapper,
    domain: *mut bindings::ib_pd,
    max_entries: usize,
    producer: Padded<UnsafeCell<Producer>>,
    published: Padded<Atomic<u64>>,
    consumer: Padded<UnsafeCell<Consumer>>,
    freed: Padded<Atomic<u64>>,
}

impl SendRing {
    pub(super) fn new(domain: &Domain, depth: u32) -> Result<Self> {
        if !depth.is_power_of_two() {
            return Err(EINVAL);
        }
        let mut slots = KVVec::with_capacity(depth as usize, GFP_KERNEL)?;
        for _ in 0..depth {
            let slot = Slot {
                request: Default::default(),
                skb: None,
                bytes: 0,
                retired: None,
                entries: [Default::default(); _],
            };
            slots.push(UnsafeCell::new(slot), GFP_KERNEL)?;
        }
        Ok(Self {
            slots,
            mapper: Mapper::new(domain),
            domain: domain.as_raw(),
            max_entries: (domain.device().limits().max_send_sge as usize)
                .clamp(1, MAX_FRAGMENTS + 1),
            producer: Padded(UnsafeCell::new(Producer {
                signalled: 0,
                posted: 0,
                staged: 0,
                current: None,
            })),
            published: Padded(Atomic::new(0)),
            consumer: Padded(UnsafeCell::new(Consumer {
                reaped: 0,
                completions: KVVec::from_elem(Default::default(), POLL_BATCH, GFP_KERNEL)?,
            })),
            freed: Padded(Atomic::new(0)),
        })
    }

    pub(super) fn max_entries(&self) -> u32 {
        self.max_entries as u32
    }

    #[inline]
    fn slot(&self, number: u64) -> *mut Slot {
        let index = number as usize & self.slots.len().wrapping_sub(1);
        // SAFETY: The length is a power of two, so the index is below it.
        unsafe { self.slots.get_unchecked(index) }.get()
    }

    /// Unmaps the packet in `slot`, and takes it out.
    ///
    /// # Safety
    ///
    /// The adapter must have done with the send, or never have had it.
    #[inline]
    unsafe fn unload(&self, slot: &mut Slot) -> Option<SkBuff> {
        let skb = slot.skb.take()?;
        let entries = slot.entries.get(..slot.request.wr.num_sge as usize)?;
        // SAFETY: By the slot's invariant these are its mappings.
        unsafe { self.mapper.unmap_packet(entries) };
        Some(skb)
    }

    /// Maps `skb`, from byte `skip` on, into `entries`. Returns how many it took.
    ///
    /// # Safety
    ///
    /// The packet must stay until the entries are unmapped.
    #[inline]
    unsafe fn map(
        &self,
        skb: &SkBuff,
        skip: usize,
        entries: &mut [bindings::ib_sge],
    ) -> Result<usize> {
        let linear = skb.linear().get(skip..).filter(|rest| !rest.is_empty());
        // SAFETY: The caller keeps the packet.
        *entries.first_mut().ok_or(EINVAL)? =
            unsafe { self.mapper.map_bytes(linear.ok_or(EINVAL)?) }.ok_or(ENOMEM)?;
        let mut used = 1;
        // Some adapters read an entry of no bytes as one of 2 GiB.
        for fragment in skb.fragments().filter(|fragment| fragment.len != 0) {
            let mapped = entries.get_mut(used).and_then(|entry| {
                // SAFETY: As above.
                *entry = unsafe { self.mapper.map_fragment(&fragment) }?;
                Some(())
            });
            if mapped.is_none() {
                // SAFETY: These were mapped just now, and never posted.
                unsafe {
                    self.mapper
                        .unmap_packet(entries.get(..used).unwrap_or_default())
                };
                return Err(ENOMEM);
            }
            used += 1;
        }
        Ok(used)
    }

    /// Frees the staged sends, and returns how many there were.
    ///
    /// # Safety
    ///
    /// The caller must be the producer.
    pub(super) unsafe fn discard_staged(&self) -> u64 {
        // SAFETY: The caller vouches for it.
        let producer = unsafe { &mut *self.producer.get() };
        let discarded = producer.staged - producer.posted;
        // Backwards, so that `current` ends up as the last posted send's handle.
        for number in (producer.posted..producer.staged).rev() {
            // SAFETY: A staged slot is the producer's, and the adapter never had it.
            unsafe {
                let slot = &mut *self.slot(number);
                self.unload(slot);
                producer.current = slot.retired.take().or(producer.current.take());
            }
        }
        producer.staged = producer.posted;
        discarded
    }

    /// Takes one batch of completions. Returns whether there may be more.
    ///
    /// # Safety
    ///
    /// The caller must be the consumer, and `hardware` this ring's.
    #[inline]
    pub(super) unsafe fn reap(
        &self,
        hardware: &Hardware,
        poll: Option<&napi::Context>,
        reaped: &mut Reaped,
    ) -> bool {
        // SAFETY: The caller vouches for it.
        let consumer = unsafe { &mut *self.consumer.get() };
        let completions = hardware.poll(Side::Send, &mut consumer.completions);
        if completions.is_empty() {
            return false;
        }
        // Pairs with the store in `post`, which comes before the adapter has a send.
        let published = self.published.load(Acquire);
        for completion in completions {
            // SAFETY: Every request here is posted with a number, not a pointer.
            let last = unsafe { completion.__bindgen_anon_1.wr_id };
            if !(consumer.reaped..published).contains(&last) {
                reaped.errors += 1;
                continue;
            }
            for number in consumer.reaped..last + 1 {
                // SAFETY: This send has completed, which makes its slot ours.
                let slot = unsafe { &mut *self.slot(number) };
                // SAFETY: As above.
                let skb = unsafe { self.unload(slot) };
                slot.retired = None;
                // An earlier send that had failed would have had its own completion.
                if number < last || completion.status == bindings::ib_wc_status_IB_WC_SUCCESS {
                    reaped.packets = reaped.packets.wrapping_add(1);
                    reaped.bytes = reaped.bytes.wrapping_add(slot.bytes.into());
                    if let Some(skb) = skb {
                        skb.consume(poll);
                    }
                } else if completion.status == bindings::ib_wc_status_IB_WC_WR_FLUSH_ERR {
                    reaped.flushed += 1;
                } else {
                    reaped.errors += 1;
                }
            }
            consumer.reaped = last + 1;
        }
        // Pairs with the load in `room`, after which the producer reuses the slots.
        self.freed.store(consumer.reaped, Release);
        completions.len() == POLL_BATCH
    }

    /// Whether the adapter has no send.
    ///
    /// # Safety
    ///
    /// The caller must be both producer and consumer.
    pub(super) unsafe fn is_empty(&self) -> bool {
        // SAFETY: The caller vouches for it.
        unsafe { (*self.producer.get()).posted == (*self.consumer.get()).reaped }
    }

    /// Whether no completion is owed. The adapter may still have the head of a
    /// chain whose signalled end it refused.
    ///
    /// # Safety
    ///
    /// The caller must be both producer and consumer.
    pub(super) unsafe fn is_settled(&self) -> bool {
        // SAFETY: The caller vouches for it.
        unsafe { (*self.producer.get()).signalled <= (*self.consumer.get()).reaped }
    }

    /// Empties the ring, passing each posted send to `dispose`, and counts all.
    ///
    /// # Safety
    ///
    /// The caller must be both producer and consumer, and the adapter must be
    /// unable to use the handles.
    unsafe fn clear(&self, dispose: impl Fn(&mut Slot)) -> u64 {
        // SAFETY: The caller vouches for it, so all slots are ours.
        unsafe {
            let staged = self.discard_staged();
            let (producer, consumer) = (&mut *self.producer.get(), &mut *self.consumer.get());
            let posted = producer.posted - consumer.reaped;
            for number in consumer.reaped..producer.posted {
                let slot = &mut *self.slot(number);
                dispose(slot);
                slot.retired = None;
            }
            producer.current = None;
            consumer.reaped = producer.posted;
            self.freed.store(consumer.reaped, Release);
            staged + posted
        }
    }

    /// Frees every send, and returns how many there were.
    ///
    /// # Safety
    ///
    /// The caller must be both producer and consumer, and the adapter must have
    /// no send: the ring is empty, or the queue pair is in RESET or gone.
    pub(super) unsafe fn release(&self) -> u64 {
        // SAFETY: The caller vouches for it.
        unsafe { self.clear(|slot| drop(self.unload(slot))) }
    }

    /// Leaks every posted packet, still mapped.
    ///
    /// # Safety
    ///
    /// The caller must be both producer and consumer, and the domain abandoned.
    pub(super) unsafe fn abandon(&self) {
        // SAFETY: The caller vouches for it. An abandoned domain keeps its handles.
        unsafe { self.clear(|slot| slot.skb.take().map_or((), SkBuff::abandon)) };
    }
}

/// The part of a queue pair that posts sends: the ring's only producer.
pub struct Sender(pub(super) Arc<Shared>);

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

    /// Adds `skb`, less its first `skip` bytes, to the next chain. On failure it
    /// is dropped: `ENOSPC` without room, `ENOMEM` if it cannot be mapped.
    #[inline]
    pub fn stage(&mut self, mut skb: SkBuff, skip: usize, to: &Destination<'_>) -> Result {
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
        let same_way = producer.current.as_ref().is_some_and(|it| it.is(to.handle));
        if !same_way && !to.handle.is_in(ring.domain) {
            return Err(EINVAL);
        }
        if skb.fragments().len() >= ring.max_entries {
            skb.linearize()?;
        }
        // SAFETY: The slot keeps the packet until `unload`.
        let entries = unsafe { ring.map(&skb, skip, &mut slot.entries) }?;
        if !same_way {
            slot.retired = producer.current.replace(to.handle.clone());
        }
        slot.bytes = skb.size().wrapping_sub(skip as u32);
        slot.skb = Some(skb);

        let request = &mut slot.request;
        request.wr.__bindgen_anon_1.wr_id = producer.staged;
        request.wr.opcode = bindings::ib_wr_opcode_IB_WR_SEND;
        request.wr.send_flags = 0;
        request.wr.sg_list = slot.entries.as_mut_ptr();
        request.wr.num_sge = entries as c_int;
        request.ah = to.handle.as_raw();
        request.remote_qpn = to.qpn;
        request.remote_qkey = to.qkey;
        producer.staged = producer.staged.wrapping_add(1);
        // SAFETY: This only computes an address within the next slot.
        request.wr.next = unsafe { &raw mut (*ring.slot(producer.staged)).request.wr };
        Ok(())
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
            let first = &raw const (*ring.slot(producer.posted)).request.wr;
            let last = &raw mut (*ring.slot(producer.staged.wrapping_sub(1))).request.wr;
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
            // SAFETY: This only computes an address within a slot.
            .find(|&number| {
                ptr::eq(
                    unsafe { &raw const (*ring.slot(number)).request.wr },
                    refused,
                )
            })
            .unwrap_or(producer.posted);
        ring.published.store(producer.posted, Release);
        // SAFETY: The last send is still staged, so it is ours. Link it again, in
        // case more are staged behind it.
        unsafe { (*last).next = &raw mut (*ring.slot(producer.staged)).request.wr };
        to_result(status).and(Err(EIO))
    }
}

/// The part of a queue pair that frees completed sends: the ring's only consumer.
pub struct Reaper(pub(super) Arc<Shared>);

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
}
