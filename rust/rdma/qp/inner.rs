// SPDX-License-Identifier: GPL-2.0

//! What the parts of a queue pair share, and the teardown that all ways out use.

use super::{
    objects::{
        Side, //
        VerbsObjects,
    },
    receive::ReceiveRing,
    send::{
        Reaped,
        SendRing, //
    },
};
use core::cell::UnsafeCell;
use ffi_bindings as bindings;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        Arc,
    },
    time::{
        delay::fsleep,
        Delta,
        Instant,
        Monotonic, //
    },
};
use support::{
    shutter::{
        Shut,
        Shutter, //
    },
    Padded,
};

/// How long dropping a queue pair that is still running waits for its flush.
const DRAIN_TIME: Delta = Delta::from_secs(3);

/// How long to take what is there, when no more flushes can be expected.
const BROKEN_DRAIN_TIME: Delta = Delta::from_millis(20);

/// Completions taken off a queue with one call.
pub(super) const POLL_BATCH: usize = 32;

/// Proof that nothing is being posted, or will be while this lives.
pub(super) struct BothShut<'a> {
    _send: Shut<'a>,
    pub(super) receive: Shut<'a>,
}

/// # Invariants
///
/// - The receive shutter is open only from INIT on, and the send shutter only in RTS.
/// - In RESET both rings are empty.
/// - Only the `Receiver` uses `receive_ring`; `send_ring` says who uses what of it.
#[pin_data(PinnedDrop)]
pub(super) struct QpInner {
    pub(super) objects: VerbsObjects,
    #[pin]
    pub(super) send_shutter: Shutter,
    pub(super) send_ring: SendRing,
    pub(super) receive_ring: Padded<UnsafeCell<ReceiveRing>>,
    #[pin]
    pub(super) receive_shutter: Shutter,
    /// A drain has run out of time since the last reset.
    pub(super) overdue: AtomicFlag,
    pub(super) has_srq: bool,
}

// SAFETY: Verbs can be called from any thread, and the rings' contents are `Send`.
unsafe impl Send for QpInner {}
// SAFETY: By the invariants, each cell has one user.
unsafe impl Sync for QpInner {}

impl QpInner {
    /// Shuts both shutters, sleeping until the last permit is gone.
    pub(super) fn shut(&self) -> BothShut<'_> {
        BothShut {
            _send: self.send_shutter.shut(),
            receive: self.receive_shutter.shut(),
        }
    }

    /// Moves the queue pair to ERR or RESET.
    ///
    /// # Safety
    ///
    /// The caller must be the only one to change the state.
    pub(super) unsafe fn modify_while_shut(
        &self,
        _proof: &BothShut<'_>,
        state: bindings::ib_qp_state,
    ) -> Result {
        // SAFETY: By the proof nothing is posted, and the shutters stay shut.
        unsafe { self.objects.modify(state, 0, Default::default()) }
    }

    /// Takes completions until none is owed, or until `deadline`. Returns
    /// whether none is.
    ///
    /// # Safety
    ///
    /// The caller must have the use of both rings to itself.
    pub(super) unsafe fn drain(&self, deadline: Instant<Monotonic>, reaped: &mut Reaped) -> bool {
        // SAFETY: The caller vouches for it.
        let receive_ring = unsafe { &mut *self.receive_ring.get() };
        // SAFETY: As above.
        reaped.flushed += unsafe { self.send_ring.discard_staged() };
        let mut pause = Delta::from_micros(50);
        let started = Instant::<Monotonic>::now();
        loop {
            let hopeless = self.objects.is_broken() && started.elapsed() > BROKEN_DRAIN_TIME;
            let late = hopeless || (deadline - Instant::now()).is_negative();
            // SAFETY: As above.
            while unsafe { self.send_ring.reap(&self.objects, None, reaped) } && !late {}
            let received = receive_ring.discard_completions(&self.objects);
            // SAFETY: As above.
            let empty = unsafe { self.send_ring.all_signalled_reaped() } && received;
            if empty || late {
                self.overdue.store(!empty, Relaxed);
                return empty;
            }
            fsleep(pause);
            pause = (pause + pause).min(Delta::from_millis(5));
        }
    }

    /// Empties the CQs of a QP in RESET. rdmavt leaves completions in them, which after the
    /// next start would fit no work request, and count as errors.
    ///
    /// # Safety
    ///
    /// As for [`drain`](Self::drain).
    pub(super) unsafe fn empty_cqs(&self, reaped: &mut Reaped) {
        // SAFETY: The caller has the use of both rings to itself.
        unsafe {
            (*self.receive_ring.get()).discard_completions(&self.objects);
            // No more can be waiting, however many the adapter makes up.
            for _ in 0..=self.send_ring.depth() / POLL_BATCH {
                self.send_ring.reap(&self.objects, None, reaped);
            }
        }
    }

    /// Frees every buffer, and returns how many sends had not completed.
    ///
    /// # Safety
    ///
    /// As for [`drain`](Self::drain), and the queue pair must be in RESET or gone.
    pub(super) unsafe fn release_buffers(&self) -> u64 {
        // SAFETY: The caller vouches for both.
        unsafe {
            (*self.receive_ring.get()).release(&self.objects);
            self.send_ring.release()
        }
    }
}

#[pinned_drop]
impl PinnedDrop for QpInner {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: Nothing is moved out.
        let this = unsafe { self.get_unchecked_mut() };
        // SAFETY: All parts are gone, so the rings and the state are ours.
        unsafe {
            // 1. Have the adapter give back what it still holds.
            let receive_ring = this.receive_ring.0.get_mut();
            let idle = this.send_ring.is_empty() && receive_ring.is_empty(&this.objects);
            if idle {
                // It may have finished by itself, with a shared queue's buffers unpolled.
                receive_ring.discard_completions(&this.objects);
            }
            let drained = idle
                || !this.overdue.load(Relaxed) && {
                    let error = bindings::ib_qp_state_IB_QPS_ERR;
                    // A dead adapter refuses the move, but has flushed by itself.
                    let wait = match this.modify_while_shut(&this.shut(), error) {
                        Ok(()) => DRAIN_TIME,
                        Err(_) => BROKEN_DRAIN_TIME,
                    };
                    this.drain(Instant::now() + wait, &mut Reaped::default())
                        && this.send_ring.is_empty()
                };
            // 2. Destroy it. No callback runs after that, and no DMA.
            let destroyed = this.objects.destroy();
            // 3. Free the buffers, unless it may still be using them.
            if drained || destroyed {
                this.release_buffers();
            } else {
                this.send_ring.abandon();
                this.receive_ring.0.get_mut().abandon();
            }
        }
    }
}

/// The interrupt of one completion queue. It counts as a part of the queue pair.
#[derive(Clone)]
pub struct Interrupt {
    pub(super) inner: Arc<QpInner>,
    pub(super) side: Side,
}

impl Interrupt {
    /// Has the adapter hold it back. One that cannot do so reports no error. Sleeps.
    pub fn moderate(&self, moderation: net::dim::Moderation) -> Result {
        self.inner.objects.moderate(self.side, moderation)
    }
}

impl net::napi::Interrupt for Interrupt {
    #[inline]
    fn enable(&self) -> bool {
        self.inner.objects.arm(self.side)
    }
}
