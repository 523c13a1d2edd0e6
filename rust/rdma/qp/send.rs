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

mod ends;

pub use ends::{
    Destination,
    Reaper,
    SendPermit,
    Sender, //
};

use super::{
    hardware::{
        Hardware,
        Side, //
    },
    shared::POLL_BATCH,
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
    skb::{
        Fifo,
        MAX_FRAGMENTS, //
    },
    SkBuff, //
};
use support::Padded;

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
    is_datagram: bool,
    producer: Padded<UnsafeCell<Producer>>,
    published: Padded<Atomic<u64>>,
    consumer: Padded<UnsafeCell<Consumer>>,
    freed: Padded<Atomic<u64>>,
}

impl SendRing {
    pub(super) fn new(domain: &Domain, depth: u32, is_datagram: bool) -> Result<Self> {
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
            is_datagram,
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

    #[inline]
    fn request(&self, number: u64) -> *mut bindings::ib_send_wr {
        // SAFETY: This only computes an address within a slot.
        unsafe { &raw mut (*self.slot(number)).request.wr }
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
        let (first, linear) = entries.first_mut().zip(linear).ok_or(EINVAL)?;
        // SAFETY: The caller keeps the packet.
        *first = unsafe { self.mapper.map_bytes(linear) }.ok_or(ENOMEM)?;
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
                    continue;
                }
                let is_flush = completion.status == bindings::ib_wc_status_IB_WC_WR_FLUSH_ERR;
                reaped.errors += u64::from(!is_flush);
                match skb {
                    Some(skb) if !self.is_datagram => reaped.unsent.push(skb),
                    _ => reaped.flushed += u64::from(is_flush),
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
