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
//! completion stands for all before it. hfi1 keeps that order only within a service
//! level, so there the ring holds the datagrams of one service level at a time.

mod parts;
mod slot;
mod stage;

pub use parts::{
    Reaper,
    SendPermit,
    Sender, //
};
pub use stage::{
    Destination,
    Offload, //
    Segments,
};

use super::{
    inner::POLL_BATCH,
    objects::{
        Side, //
        VerbsObjects,
    },
};
use crate::{
    dma::Mapper,
    pd::Domain,
    AddressHandle, //
};
use core::cell::UnsafeCell;
use ffi_bindings as bindings;
use kernel::{
    prelude::*,
    sync::atomic::{
        Acquire,
        Atomic,
        Release, //
    },
};
use net::{
    napi,
    skb::Fifo, //
};
use slot::{
    Slot,
    MAX_SGES, //
};
use support::Padded;

/// The gather entries of a send that is a single datagram. Each takes memory in every
/// request of the adapter's queue, and the rare datagram in more pieces is copied.
const UD_SGES: usize = 8;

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
    /// A connection's packets that failed or were flushed, in order, to be sent
    /// again. They are not among the `flushed`.
    pub unsent: Fifo,
}

struct Producer {
    /// The end of the last chain that was posted whole, and so will complete.
    signalled: u64,
    posted: u64,
    staged: u64,
    /// What the staged sends put on the wire.
    staged_bytes: u32,
    /// The handle of the latest send.
    current_ah: Option<AddressHandle>,
}

struct Consumer {
    reaped: u64,
    completions: KVVec<bindings::ib_wc>,
}

/// # Invariants
///
/// - `reaped <= posted <= staged <= reaped + slots.len()`, which is zero or a power of
///   two, and at most `room`. Only one who is both producer and consumer changes it.
/// - The consumer owns its cell and the slots of sends `reaped..posted` whose
///   completion it has seen. The producer owns its cell and all other slots.
/// - `published` and `freed` are the other side's view of `posted` and `reaped`.
/// - The handle of each send in `reaped..staged` is held by a later one, or is `current_ah`.
pub(super) struct SendRing {
    slots: UnsafeCell<KVVec<UnsafeCell<Slot>>>,
    /// The sends that the adapter's queue takes.
    max_send_wr: u32,
    mapper: Mapper,
    domain: *mut bindings::ib_pd,
    max_sges: usize,
    is_ud: bool,
    offloads: bool,
    /// Datagrams of different service levels may complete out of order.
    orders_by_sl: bool,
    producer: Padded<UnsafeCell<Producer>>,
    published: Padded<Atomic<u64>>,
    consumer: Padded<UnsafeCell<Consumer>>,
    freed: Padded<Atomic<u64>>,
}

impl SendRing {
    /// Makes a ring that has no slots yet, for a queue that takes `room` sends.
    pub(super) fn new(domain: &Domain, max_send_wr: u32, is_ud: bool) -> Result<Self> {
        let offloads = is_ud && domain.device().offloads_sends();
        let wanted_sges = match is_ud && !offloads {
            true => UD_SGES,
            false => MAX_SGES,
        };
        Ok(Self {
            slots: UnsafeCell::new(KVVec::new()),
            max_send_wr,
            offloads,
            orders_by_sl: domain.device().has_software_verbs(),
            mapper: Mapper::new(domain),
            domain: domain.as_raw(),
            is_ud,
            max_sges: (domain.device().limits().max_send_sge as usize).clamp(1, wanted_sges),
            producer: Padded(UnsafeCell::new(Producer {
                signalled: 0,
                posted: 0,
                staged: 0,
                staged_bytes: 0,
                current_ah: None,
            })),
            published: Padded(Atomic::new(0)),
            consumer: Padded(UnsafeCell::new(Consumer {
                reaped: 0,
                completions: KVVec::from_elem(Default::default(), POLL_BATCH, GFP_KERNEL)?,
            })),
            freed: Padded(Atomic::new(0)),
        })
    }

    pub(super) fn max_sges(&self) -> u32 {
        self.max_sges as u32
    }

    /// The most sends that the adapter's queue takes.
    pub(super) fn depth(&self) -> usize {
        self.max_send_wr as usize
    }

    /// Gives an empty ring `depth` slots, which last until it is released.
    ///
    /// # Safety
    ///
    /// The caller must be both producer and consumer.
    pub(super) unsafe fn alloc_slots(&self, depth: u32) -> Result {
        // SAFETY: The caller vouches for it.
        let in_use = unsafe { (*self.producer.get()).staged != (*self.consumer.get()).reaped };
        if in_use || !depth.is_power_of_two() || depth > self.max_send_wr {
            return Err(EINVAL);
        }
        let mut slots = KVVec::with_capacity(depth as usize, GFP_KERNEL)?;
        for _ in 0..depth {
            slots.push(UnsafeCell::default(), GFP_KERNEL)?;
        }
        // SAFETY: As above, and no slot is in use.
        unsafe { *self.slots.get() = slots };
        Ok(())
    }

    /// For the producer and the consumer, as are the next two.
    #[inline]
    fn slots(&self) -> &[UnsafeCell<Slot>] {
        // SAFETY: By the invariant this does not change under either of them.
        unsafe { &*self.slots.get() }
    }

    /// Points to a slot if there are any.
    #[inline]
    fn slot(&self, number: u64) -> *mut Slot {
        let slots = self.slots();
        let index = number as usize & slots.len().wrapping_sub(1);
        UnsafeCell::raw_get(slots.as_ptr().wrapping_add(index))
    }

    #[inline]
    fn request(&self, number: u64) -> *mut bindings::ib_send_wr {
        (self.slot(number).cast::<u8>())
            .wrapping_add(core::mem::offset_of!(Slot, request.wr))
            .cast()
    }

    /// # Safety
    ///
    /// The caller must be the producer, have room, and use neither after the next call.
    #[inline]
    unsafe fn next_slot(&self) -> (&mut Producer, &mut Slot) {
        // SAFETY: The caller vouches for it, so the slot is free.
        unsafe {
            let producer = &mut *self.producer.get();
            let slot = &mut *self.slot(producer.staged);
            (producer, slot)
        }
    }

    /// Frees the staged sends, and returns how many datagrams or messages they were.
    /// The rest of a packet whose first segments are posted stays, as they need it.
    ///
    /// # Safety
    ///
    /// The caller must be the producer.
    pub(super) unsafe fn discard_staged(&self) -> u64 {
        // SAFETY: The caller vouches for it. Staged slots are the producer's, and the
        // adapter has had no part of a packet whose first slot is staged.
        unsafe {
            let producer = &mut *self.producer.get();
            let staged = producer.posted..producer.staged;
            let first = staged.clone().find(|&it| !(*self.slot(it)).continues);
            let discarded = first.unwrap_or(staged.end)..staged.end;
            producer.staged = discarded.start;
            producer.staged_bytes = 0;
            // Backwards, so that `current_ah` ends up as the handle of the last that stays.
            let packets = discarded.rev().map(|number| {
                let slot = &mut *self.slot(number);
                slot.unmap(&self.mapper);
                producer.current_ah = slot.previous_ah.take().or(producer.current_ah.take());
                u64::from(slot.packets)
            });
            packets.sum()
        }
    }

    /// Takes one batch of completions. Returns whether there may be more.
    ///
    /// # Safety
    ///
    /// The caller must be the consumer, and `objects` this ring's.
    #[inline]
    pub(super) unsafe fn reap(
        &self,
        objects: &VerbsObjects,
        poll: Option<&napi::Context>,
        reaped: &mut Reaped,
    ) -> bool {
        // SAFETY: The caller vouches for it.
        let consumer = unsafe { &mut *self.consumer.get() };
        let completions = objects.poll(Side::Send, &mut consumer.completions);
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
                let skb = unsafe { slot.unmap(&self.mapper) };
                slot.previous_ah = None;
                // An earlier send that had failed would have had its own completion.
                if number < last || completion.status == bindings::ib_wc_status_IB_WC_SUCCESS {
                    reaped.packets = reaped.packets.wrapping_add(slot.packets.into());
                    reaped.bytes = reaped.bytes.wrapping_add(slot.bytes.into());
                    if let Some(skb) = skb {
                        skb.consume(poll);
                    }
                    continue;
                }
                let is_flush = completion.status == bindings::ib_wc_status_IB_WC_WR_FLUSH_ERR;
                reaped.errors += u64::from(!is_flush);
                match skb {
                    Some(skb) if !self.is_ud => reaped.unsent.push(skb),
                    _ => reaped.flushed += u64::from(slot.packets) * u64::from(is_flush),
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
    pub(super) unsafe fn all_signalled_reaped(&self) -> bool {
        // SAFETY: The caller vouches for it.
        unsafe { (*self.producer.get()).signalled <= (*self.consumer.get()).reaped }
    }

    /// Passes each send that the adapter may know of to `dispose`, frees the slots,
    /// and counts all that had not been sent.
    ///
    /// # Safety
    ///
    /// The caller must be both producer and consumer, and the adapter must be
    /// unable to use the handles.
    unsafe fn clear(&self, dispose: impl Fn(&mut Slot)) -> u64 {
        // SAFETY: The caller vouches for it, so all slots are ours.
        unsafe {
            let mut lost = self.discard_staged();
            let (producer, consumer) = (&mut *self.producer.get(), &mut *self.consumer.get());
            for number in consumer.reaped..producer.staged {
                let slot = &mut *self.slot(number);
                dispose(slot);
                lost += u64::from(slot.packets);
            }
            *self.slots.get() = KVVec::new();
            producer.current_ah = None;
            (producer.posted, consumer.reaped) = (producer.staged, producer.staged);
            self.published.store(producer.posted, Release);
            self.freed.store(consumer.reaped, Release);
            lost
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
        unsafe { self.clear(|slot| drop(slot.unmap(&self.mapper))) }
    }

    /// Leaks every posted packet, still mapped.
    ///
    /// # Safety
    ///
    /// The caller must be both producer and consumer, and the domain abandoned.
    pub(super) unsafe fn abandon(&self) {
        // SAFETY: The caller vouches for it. An abandoned domain keeps its handles.
        unsafe { self.clear(Slot::abandon) };
    }
}
