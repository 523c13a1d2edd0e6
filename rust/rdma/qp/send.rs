// SPDX-License-Identifier: GPL-2.0

//! The send ring: one producer stages and posts, one consumer reaps.
//!
//! Sends are numbered from zero for the life of the QP, and a send's number is its work request ID.
//! A send is *staged* once its work request is built, *posted* once the provider has taken it, and
//! *reaped* once it has completed and been freed:
//!
//! ```text
//!   ... free | posted ......... | staged ......... | free ...
//!            ^ reaped           ^ posted           ^ staged
//! ```
//!
//! Only the last work request of a chain is signalled. Sends complete in order, so its completion
//! stands for all before it. hfi1 keeps that order only within one SL, so there the ring holds the
//! UD sends of one SL at a time.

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
    objects::VerbsObjects, //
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

/// The most SGEs in a UD send without TSO. Each takes memory in every entry of the adapter's send
/// queue, and the rare datagram in more pieces is linearized.
const UD_SGES: usize = 8;

/// A tally of the sends that have ended, from their
/// [`struct ib_wc`](srctree/include/rdma/ib_verbs.h)s.
#[derive(Default)]
pub struct Reaped {
    /// The number of packets that were sent.
    pub packets: u64,
    /// The number of bytes in the packets that were sent.
    pub bytes: u64,
    /// The number of sends that failed, and of completions that match no send.
    pub errors: u64,
    /// The number of packets that were flushed or discarded, and so not sent.
    pub flushed: u64,
    /// The packets of an RC QP that failed or were flushed, in order, so that they can be sent
    /// again. They are not counted in `flushed`.
    pub unsent: Fifo,
}

struct Producer {
    /// The end of the last chain that was posted whole, and whose completion will therefore come.
    signalled: u64,
    posted: u64,
    staged: u64,
    /// The bytes that the staged sends will put on the wire.
    staged_bytes: u32,
    /// The AH of the most recently staged send.
    current_ah: Option<AddressHandle>,
}

struct Consumer {
    reaped: u64,
    completions: KVVec<bindings::ib_wc>,
}

/// The sends of one QP. Its producer is the [`Sender`], and its consumer is the [`Reaper`].
///
/// # Invariants
///
/// - `reaped <= posted <= staged <= reaped + slots.len()`.
/// - `slots.len()` is zero or a power of two, and at most `max_send_wr`. Only a caller that is both
///   producer and consumer changes `slots`.
/// - The consumer owns `consumer`, and the slots of those sends in `reaped..posted` whose
///   completion it has seen. The producer owns `producer` and all other slots.
/// - `published` is the consumer's view of `posted`, and `freed` the producer's view of `reaped`.
/// - The AH of each send in `reaped..staged` is held by a later slot, or by `current_ah`.
pub(super) struct SendRing {
    slots: UnsafeCell<KVVec<UnsafeCell<Slot>>>,
    /// The depth of the QP's send queue.
    max_send_wr: u32,
    mapper: Mapper,
    domain: *mut bindings::ib_pd,
    max_sges: usize,
    is_ud: bool,
    offloads: bool,
    /// Whether UD sends on different SLs may complete out of order.
    orders_by_sl: bool,
    producer: Padded<UnsafeCell<Producer>>,
    published: Padded<Atomic<u64>>,
    consumer: Padded<UnsafeCell<Consumer>>,
    freed: Padded<Atomic<u64>>,
}

impl SendRing {
    /// Creates a ring that has no slots yet, for a send queue of depth `max_send_wr`.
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

    /// The depth of the QP's send queue.
    pub(super) fn depth(&self) -> usize {
        self.max_send_wr as usize
    }

    /// Gives an empty ring `depth` slots, which last until it is released.
    ///
    /// # Safety
    ///
    /// The caller must be both producer and consumer.
    pub(super) unsafe fn alloc_slots(&self, depth: u32) -> Result {
        // SAFETY: The caller is both producer and consumer, so it owns both cells.
        let in_use = unsafe { (*self.producer.get()).staged != (*self.consumer.get()).reaped };
        if in_use || !depth.is_power_of_two() || depth > self.max_send_wr {
            return Err(EINVAL);
        }
        let mut slots = KVVec::with_capacity(depth as usize, GFP_KERNEL)?;
        for _ in 0..depth {
            slots.push(UnsafeCell::default(), GFP_KERNEL)?;
        }
        // SAFETY: The caller is both producer and consumer, so nobody else reads `slots`. No send
        // is staged or posted, so the adapter uses none of the old slots.
        unsafe { *self.slots.get() = slots };
        Ok(())
    }

    /// Returns all slots. Only the producer and the consumer may call this, `slot` or `request`.
    #[inline]
    fn slots(&self) -> &[UnsafeCell<Slot>] {
        // SAFETY: By the type invariants `slots` is changed only by a caller that is both producer
        // and consumer, and so not while either of them is here.
        unsafe { &*self.slots.get() }
    }

    /// Returns a pointer to the slot of send `number`. It dangles if the ring has no slots.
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

    /// Returns the producer's state, and the slot of the next send to be staged.
    ///
    /// # Safety
    ///
    /// The caller must be the producer, and the ring must have room for a send. Neither reference
    /// may be used after the next call.
    #[inline]
    unsafe fn next_slot(&self) -> (&mut Producer, &mut Slot) {
        // SAFETY: The caller is the producer, so it owns `producer`. The ring has room, so the slot
        // of `staged` exists and is free.
        unsafe {
            let producer = &mut *self.producer.get();
            let slot = &mut *self.slot(producer.staged);
            (producer, slot)
        }
    }

    /// Frees the staged sends, and returns how many packets they would have put on the wire. If
    /// some segments of a packet are posted, its remaining segments stay staged, because the last
    /// one owns the memory of all.
    ///
    /// # Safety
    ///
    /// The caller must be the producer.
    pub(super) unsafe fn discard_staged(&self) -> u64 {
        // SAFETY: The caller is the producer, which owns `producer` and the staged slots. The
        // adapter has seen no segment of a packet whose first slot is still staged.
        unsafe {
            let producer = &mut *self.producer.get();
            let staged = producer.posted..producer.staged;
            let first = staged.clone().find(|&it| !(*self.slot(it)).continues);
            let discarded = first.unwrap_or(staged.end)..staged.end;
            producer.staged = discarded.start;
            producer.staged_bytes = 0;
            // Go backwards, so that `current_ah` ends up as the AH of the last send that stays.
            let packets = discarded.rev().map(|number| {
                let slot = &mut *self.slot(number);
                slot.unmap(&self.mapper);
                producer.current_ah = slot.previous_ah.take().or(producer.current_ah.take());
                u64::from(slot.packets)
            });
            packets.sum()
        }
    }

    /// Polls the send CQ once, and frees the completed sends. Returns whether there may be more.
    ///
    /// # Safety
    ///
    /// The caller must be the consumer, and `objects` must be those of this ring's QP.
    #[inline]
    pub(super) unsafe fn reap(
        &self,
        objects: &VerbsObjects,
        poll: Option<&napi::Context>,
        reaped: &mut Reaped,
    ) -> bool {
        // SAFETY: The caller is the consumer, so it owns `consumer`.
        let consumer = unsafe { &mut *self.consumer.get() };
        let completions = objects.send_cq.poll(&mut consumer.completions);
        if completions.is_empty() {
            return false;
        }
        // Pairs with the store in `post`, which comes before the adapter has a send.
        let published = self.published.load(Acquire);
        for completion in completions {
            // SAFETY: Every send is posted with the union's `wr_id`, not with `wr_cqe`.
            let last = unsafe { completion.__bindgen_anon_1.wr_id };
            if !(consumer.reaped..published).contains(&last) {
                reaped.errors += 1;
                continue;
            }
            for number in consumer.reaped..last + 1 {
                // SAFETY: `number` is in `reaped..published` and not after a send that has
                // completed. Sends complete in order, so by the type invariants its slot is the
                // consumer's.
                let slot = unsafe { &mut *self.slot(number) };
                // SAFETY: The mapper is this ring's, and this send and all before it have
                // completed.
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
        // Pairs with the load in `Sender::room`, after which the producer reuses the slots.
        self.freed.store(consumer.reaped, Release);
        completions.len() == POLL_BATCH
    }

    /// Whether every posted send has been reaped.
    ///
    /// # Safety
    ///
    /// The caller must be both producer and consumer.
    pub(super) unsafe fn is_empty(&self) -> bool {
        // SAFETY: The caller is both producer and consumer, so it owns both cells.
        unsafe { (*self.producer.get()).posted == (*self.consumer.get()).reaped }
    }

    /// Whether no further completion is expected. The adapter may still hold the unsignalled start
    /// of a chain whose signalled end it refused.
    ///
    /// # Safety
    ///
    /// The caller must be both producer and consumer.
    pub(super) unsafe fn all_signalled_reaped(&self) -> bool {
        // SAFETY: The caller is both producer and consumer, so it owns both cells.
        unsafe { (*self.producer.get()).signalled <= (*self.consumer.get()).reaped }
    }

    /// Passes each send that the adapter may know of to `dispose`, and frees the slots. Returns the
    /// number of packets that had not been reaped.
    ///
    /// # Safety
    ///
    /// The caller must be both producer and consumer. The adapter must be unable to use the sends'
    /// AHs, or their PD must be abandoned, which keeps them from being destroyed.
    unsafe fn clear(&self, dispose: impl Fn(&mut Slot)) -> u64 {
        // SAFETY: The caller is both producer and consumer, so it owns both cells and every slot.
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

    /// Frees every send, and returns how many packets they were.
    ///
    /// # Safety
    ///
    /// The caller must be both producer and consumer, and the adapter must hold no send: the ring
    /// is empty, or the QP is in RESET or destroyed.
    pub(super) unsafe fn release(&self) -> u64 {
        // SAFETY: The caller is both producer and consumer. The adapter holds no send, so it uses
        // neither their AHs nor the mappings, which this ring's mapper made.
        unsafe { self.clear(|slot| drop(slot.unmap(&self.mapper))) }
    }

    /// Leaks every posted packet, still mapped, as the adapter may yet read it.
    ///
    /// # Safety
    ///
    /// The caller must be both producer and consumer, and the PD must be abandoned.
    pub(super) unsafe fn abandon(&self) {
        // SAFETY: The caller is both producer and consumer, and the AHs of an abandoned PD are
        // never destroyed.
        unsafe { self.clear(Slot::abandon) };
    }
}
