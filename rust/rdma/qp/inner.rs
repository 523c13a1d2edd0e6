// SPDX-License-Identifier: GPL-2.0

//! What the parts of a QP share, and the drain and teardown that both a reset and a drop use.

use super::{
    events::Side,
    objects::VerbsObjects,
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

/// How long the drop of a QP that is still running waits for its work requests to be flushed.
const DRAIN_TIME: Delta = Delta::from_secs(3);

/// How long a drain keeps polling when a failed CQ or adapter means that no more flushed
/// completions can be expected.
const BROKEN_DRAIN_TIME: Delta = Delta::from_millis(20);

/// The most completions that one call of `ib_poll_cq` asks for.
pub(super) const POLL_BATCH: usize = 32;

/// Proof that both shutters are shut: no work request is being posted, or will be while this lives.
pub(super) struct BothShut<'a> {
    _send: Shut<'a>,
    pub(super) receive: Shut<'a>,
}

/// The state that the four parts of a QP share. The last of them to be dropped tears the QP down.
///
/// # Invariants
///
/// - The receive shutter is open only from INIT on, and the send shutter only in RTS.
/// - In RESET both rings are empty.
/// - Only the `Receiver`, or one who borrows it mutably, uses `receive_ring`.
/// - The invariants of `SendRing` divide `send_ring` between the `Sender` and the `Reaper`.
#[pin_data(PinnedDrop)]
pub(super) struct QpInner {
    pub(super) objects: VerbsObjects,
    #[pin]
    pub(super) send_shutter: Shutter,
    pub(super) send_ring: SendRing,
    pub(super) receive_ring: Padded<UnsafeCell<ReceiveRing>>,
    #[pin]
    pub(super) receive_shutter: Shutter,
    /// Whether a drain has run out of time since the last reset.
    pub(super) overdue: AtomicFlag,
    pub(super) has_srq: bool,
}

// SAFETY: The verbs objects belong to no thread, and the packets, buffers and AHs in the rings are
// `Send`.
unsafe impl Send for QpInner {}
// SAFETY: By the type invariants each `UnsafeCell` in the rings has one user at a time. The rest is
// atomic or constant, and verbs can be called from several threads at once.
unsafe impl Sync for QpInner {}

impl QpInner {
    /// Shuts both shutters, sleeping until the last permit is gone.
    pub(super) fn shut(&self) -> BothShut<'_> {
        BothShut {
            _send: self.send_shutter.shut(),
            receive: self.receive_shutter.shut(),
        }
    }

    /// Moves the QP to ERR or RESET.
    ///
    /// # Safety
    ///
    /// The caller must be the only one to change the QP's state.
    pub(super) unsafe fn modify_while_shut(
        &self,
        _proof: &BothShut<'_>,
        state: bindings::ib_qp_state,
    ) -> Result {
        // SAFETY: `_proof` shows that nothing is being posted, and the shutters stay shut when it
        // is dropped. Only the caller changes the state, so no other transition overlaps.
        unsafe { self.objects.modify(state, 0, Default::default()) }
    }

    /// Polls both CQs until every expected completion has arrived, or until `deadline`. Returns
    /// whether all have arrived. Sleeps.
    ///
    /// # Safety
    ///
    /// The caller must have exclusive use of both rings.
    pub(super) unsafe fn drain(&self, deadline: Instant<Monotonic>, reaped: &mut Reaped) -> bool {
        // SAFETY: The caller has exclusive use of the receive ring.
        let receive_ring = unsafe { &mut *self.receive_ring.get() };
        // SAFETY: The caller has exclusive use of the send ring, and so is its producer.
        reaped.flushed += unsafe { self.send_ring.discard_staged() };
        let mut pause = Delta::from_micros(50);
        let started = Instant::<Monotonic>::now();
        loop {
            let hopeless = self.objects.is_broken() && started.elapsed() > BROKEN_DRAIN_TIME;
            let late = hopeless || (deadline - Instant::now()).is_negative();
            // SAFETY: The caller has exclusive use of the send ring, and so is its consumer.
            // `objects` are those of the ring's QP.
            while unsafe { self.send_ring.reap(&self.objects, None, reaped) } && !late {}
            let received = receive_ring.discard_completions(&self.objects);
            // SAFETY: The caller has exclusive use of the send ring, and so is both its producer
            // and its consumer.
            let empty = unsafe { self.send_ring.all_signalled_reaped() } && received;
            if empty || late {
                self.overdue.store(!empty, Relaxed);
                return empty;
            }
            fsleep(pause);
            pause = (pause + pause).min(Delta::from_millis(5));
        }
    }

    /// Empties the CQs of a QP in RESET. rdmavt leaves completions in them, which after the next
    /// start would match no work request, and count as errors.
    ///
    /// # Safety
    ///
    /// The caller must have exclusive use of both rings.
    pub(super) unsafe fn empty_cqs(&self, reaped: &mut Reaped) {
        // SAFETY: The caller has exclusive use of both rings, and `objects` are those of their QP.
        unsafe {
            (*self.receive_ring.get()).discard_completions(&self.objects);
            // The CQ holds at most `depth` completions. The bound keeps a faulty adapter that
            // invents more from holding us here.
            for _ in 0..=self.send_ring.depth() / POLL_BATCH {
                self.send_ring.reap(&self.objects, None, reaped);
            }
        }
    }

    /// Frees every buffer, and returns how many packets had not been sent.
    ///
    /// # Safety
    ///
    /// The caller must have exclusive use of both rings, and the adapter must hold no work request
    /// of theirs: both are empty, or the QP is in RESET or destroyed.
    pub(super) unsafe fn release_buffers(&self) -> u64 {
        // SAFETY: The caller has exclusive use of both rings, and the adapter holds none of their
        // buffers.
        unsafe {
            (*self.receive_ring.get()).release(&self.objects);
            self.send_ring.release()
        }
    }
}

#[pinned_drop]
impl PinnedDrop for QpInner {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: Nothing is moved out of `this`.
        let this = unsafe { self.get_unchecked_mut() };
        // SAFETY: All parts of the QP are gone, so this has exclusive use of both rings, and nobody
        // else changes the state. Buffers are freed only if the rings have drained or the QP is
        // destroyed. Otherwise `destroy` has failed, which abandons the PD.
        unsafe {
            // 1. Flush and drain the work requests that the adapter still holds.
            let receive_ring = this.receive_ring.0.get_mut();
            let idle = this.send_ring.is_empty() && receive_ring.is_empty(&this.objects);
            if idle {
                // The QP may have entered ERR by itself, and left completions for an SRQ's buffers
                // in its CQ.
                receive_ring.discard_completions(&this.objects);
            }
            let drained = idle
                || !this.overdue.load(Relaxed) && {
                    let error = bindings::ib_qp_state_IB_QPS_ERR;
                    // A dead adapter refuses the transition, but has flushed by itself.
                    let wait = match this.modify_while_shut(&this.shut(), error) {
                        Ok(()) => DRAIN_TIME,
                        Err(_) => BROKEN_DRAIN_TIME,
                    };
                    this.drain(Instant::now() + wait, &mut Reaped::default())
                        && this.send_ring.is_empty()
                };
            // 2. Destroy the QP. If that succeeds, no DMA to its buffers follows.
            let destroyed = this.objects.destroy();
            // 3. Free the buffers, or leak them if the adapter may still be using them.
            if drained || destroyed {
                this.release_buffers();
            } else {
                this.send_ring.abandon();
                this.receive_ring.0.get_mut().abandon();
            }
        }
    }
}

/// The completion interrupt of one of a QP's CQs. It keeps the QP alive, as the QP's [parts](super)
/// do.
///
/// Refers to a [`struct ib_cq`](srctree/include/rdma/ib_verbs.h).
#[derive(Clone)]
pub struct Interrupt {
    pub(super) inner: Arc<QpInner>,
    pub(super) side: Side,
}

impl Interrupt {
    /// Sets the CQ's interrupt moderation. An adapter that has none reports no error. Sleeps.
    pub fn moderate(&self, moderation: net::dim::Moderation) -> Result {
        self.inner.objects.cq(self.side).moderate(moderation)
    }
}

impl net::napi::Interrupt for Interrupt {
    #[inline]
    fn enable(&self) -> bool {
        self.inner.objects.cq(self.side).arm()
    }
}
