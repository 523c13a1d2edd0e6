// SPDX-License-Identifier: GPL-2.0

//! The way of a packet to the lower driver.

use super::{
    batch::BatchWatch,
    Lower, //
};
use crate::{
    queue::{
        Transmitting,
        TxQueue, //
    },
    SkBuff, //
};
use ffi_bindings as bindings;
use kernel::prelude::*;
use support::{
    shutter::Shutter,
    Padded, //
};

struct Gate {
    shutter: Shutter,
    batch: BatchWatch,
}

/// One for each transmit queue, so that no two write the same cache line.
pub(super) struct Gates(KVVec<Padded<Gate>>);

impl Gates {
    pub(super) fn new(queues: u32) -> Result<Self> {
        let mut gates = KVVec::with_capacity(queues as usize, GFP_KERNEL)?;
        for _ in 0..queues {
            gates.push_within_capacity(Padded(Gate {
                shutter: Shutter::new(),
                batch: BatchWatch::new(),
            }))?;
        }
        Ok(Self(gates))
    }

    /// Once this returns, no batch is under way, and none will begin. Sleeps.
    pub(super) fn end_batches(&self) {
        self.0.iter().for_each(|gate| gate.batch.forbid(true));
        // SAFETY: No preconditions. The stack sends a batch with bottom halves off.
        unsafe { bindings::synchronize_net() };
    }

    pub(super) fn allow_batches(&self) {
        self.0.iter().for_each(|gate| gate.batch.forbid(false));
    }

    pub(super) fn open(&self) {
        self.allow_batches();
        for gate in self.0.iter() {
            // RTNL keeps any other proof from being alive.
            let _never_held = gate.shutter.shut().open();
        }
    }

    pub(super) fn shut(&self) {
        for gate in self.0.iter() {
            gate.shutter.shut();
        }
    }

    #[inline]
    pub(super) fn batch(&self, queue: usize) -> Option<&BatchWatch> {
        self.0.get(queue).map(|gate| &gate.batch)
    }
}

impl Lower {
    /// Call this before packets that were [sure to pass](crate::Operations::will_pass)
    /// cease to. hfi1 does not survive being closed with a batch unfinished. Sleeps.
    pub fn end_batches(&self) {
        self.saved().gates.end_batches();
    }

    /// Undoes that, as does [`open`](Self::open).
    pub fn allow_batches(&self) {
        self.saved().gates.allow_batches();
    }

    /// Pairs `state` with transmit queue `index`.
    pub fn queue<S>(&self, index: u32, state: S) -> Result<Queue<S>> {
        let saved = self.saved();
        let gate: &Gate = saved.gates.0.get(index as usize).ok_or(EINVAL)?;
        Ok(Queue {
            queue: TxQueue::new(self.device(), index, state)?,
            gate,
            stamps: saved.terms.stamps,
        })
    }
}

/// A transmit queue of a lower driver, with state `S` that the queue's lock protects.
///
/// # Invariants
///
/// `gate` is that of `queue`, whose handle to the device keeps it.
pub struct Queue<S> {
    queue: TxQueue<S>,
    gate: *const Gate,
    stamps: bool,
}

// SAFETY: A gate is `Sync`, and the rest is `Send` if `S` is.
unsafe impl<S: Send> Send for Queue<S> {}
// SAFETY: A gate is `Sync`, and so is the rest if `S` is `Send`.
unsafe impl<S: Send> Sync for Queue<S> {}

impl<S> Queue<S> {
    /// The state and the way down, if the core is transmitting on this queue.
    #[inline(always)]
    pub fn passage<'a>(
        &'a self,
        context: &'a mut Transmitting,
    ) -> Option<(&'a mut S, Passage<'a>)> {
        let (state, context) = self.queue.state_and_context(context)?;
        let passage = Passage {
            // SAFETY: By the invariant it lives as long as `self`.
            gate: unsafe { &*self.gate },
            stamps: &self.stamps,
            context,
        };
        Some((state, passage))
    }

    /// Runs `f`, which must not sleep, with the means to send on this queue ahead of the
    /// stack's next packet. For process context.
    pub fn ahead_of_the_stack<R>(&self, f: impl FnOnce(&mut Transmitting) -> R) -> R {
        self.queue.as_transmitter(|context| {
            let result = f(context);
            // SAFETY: By the invariant the gate lives as long as `self`.
            unsafe { &*self.gate }.batch.distrust();
            result
        })
    }

    /// As [`TxQueue::with_state`].
    pub fn with_state<R>(&self, f: impl FnOnce(&mut S) -> R) -> R {
        self.queue.with_state(f)
    }
}

/// One packet's chance to reach the lower driver. If it is dropped unused, no further
/// packet of the batch is promised.
pub struct Passage<'a> {
    gate: &'a Gate,
    stamps: &'a bool,
    context: &'a Transmitting,
}

impl Passage<'_> {
    /// Gives `send` the device, and the packet without its first `skip` bytes, to keep,
    /// unless the lower driver is closed or the queue is stopped.
    ///
    /// Meanwhile it stays open, and the packet names the queue whose lock is held.
    #[inline(always)]
    pub fn pass(
        self,
        skb: SkBuff,
        skip: usize,
        send: impl FnOnce(*mut bindings::net_device, *mut bindings::sk_buff),
    ) -> Result<(), SkBuff> {
        let (gate, context) = (self.gate, self.context);
        if skb.linear().len() < skip {
            return Err(skb);
        }
        let Ok(permit) = gate.shutter.enter() else {
            return Err(skb);
        };
        if !context.may_send() {
            return Err(skb);
        }
        if !*self.stamps {
            skb.stamp();
        }
        core::mem::forget(self);
        let skb = skb.into_raw();
        // SAFETY: We own the packet, and its linear part has that many bytes.
        unsafe {
            (*skb).data = (*skb).data.add(skip);
            (*skb).len = (*skb).len.wrapping_sub(skip as u32);
            (*skb).queue_mapping = context.queue() as u16;
        }
        gate.batch.mind_gap(context);
        send(context.device(), skb);
        permit.leave();
        Ok(())
    }
}

impl Drop for Passage<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.gate.batch.note_gap(self.context);
    }
}
