// SPDX-License-Identifier: GPL-2.0

//! The way of a packet to the lower driver.

use super::Lower;
use crate::{
    queue::Transmitting,
    SkBuff, //
};
use ffi_bindings as bindings;
use kernel::{
    prelude::*,
    sync::atomic::{
        AtomicFlag,
        Relaxed, //
    },
};
use support::{
    shutter::Shutter,
    Padded, //
};

struct Gate {
    shutter: Shutter,
    /// A packet of the batch under way may not reach the lower driver. If that were
    /// the last, a driver that had been promised more would never start the others.
    has_gap: AtomicFlag,
}

/// One for each transmit queue, so that no two write the same cache line.
pub(super) struct Gates {
    queues: KVVec<Padded<Gate>>,
    /// Any batch may be about to be cut short.
    expect_gaps: AtomicFlag,
}

impl Gates {
    pub(super) fn new(queues: u32) -> Result<Self> {
        let mut gates = KVVec::with_capacity(queues as usize, GFP_KERNEL)?;
        for _ in 0..queues {
            gates.push_within_capacity(Padded(Gate {
                shutter: Shutter::new(),
                has_gap: AtomicFlag::new(false),
            }))?;
        }
        Ok(Self {
            queues: gates,
            expect_gaps: AtomicFlag::new(false),
        })
    }

    /// Once this returns, no packet waits for a doorbell, and none will. Sleeps.
    pub(super) fn end_batches(&self) {
        self.expect_gaps.store(true, Relaxed);
        // SAFETY: No preconditions. The stack sends a batch with bottom halves off.
        unsafe { bindings::synchronize_net() };
    }

    pub(super) fn allow_batches(&self) {
        self.expect_gaps.store(false, Relaxed);
    }

    pub(super) fn open(&self) {
        self.allow_batches();
        for gate in self.queues.iter() {
            // RTNL keeps any other proof from being alive.
            let _never_held = gate.shutter.shut().open();
        }
    }

    pub(super) fn shut(&self) {
        for gate in self.queues.iter() {
            gate.shutter.shut();
        }
    }

    /// The stack checks all packets of a batch before it sends the first, and
    /// works on one batch of a queue at a time.
    #[inline]
    pub(super) fn expect_gap(&self, queue: usize) {
        if let Some(gate) = self.queues.get(queue) {
            gate.has_gap.store(true, Relaxed);
        }
    }

    /// Has the lower driver start each packet of a batch with a gap at once.
    #[inline]
    pub(super) fn mind_gap(&self, context: &Transmitting) {
        let has_gap =
            |gate: &&Padded<Gate>| gate.has_gap.load(Relaxed) || self.expect_gaps.load(Relaxed);
        if let Some(gate) = self.queues.get(context.queue()).filter(has_gap) {
            gate.has_gap.store(context.more_to_come(), Relaxed);
            // SAFETY: Bottom halves are off, and the core sets this for each packet.
            unsafe { bindings::netdev_xmit_set_more(false) };
        }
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

    /// Gives `send` the packet without its first `skip` bytes, to keep, unless the
    /// lower driver is closed or the queue is stopped.
    ///
    /// Meanwhile it stays open, and the packet names the queue whose lock is held.
    #[inline]
    pub fn pass(
        &self,
        context: &mut Transmitting,
        skb: SkBuff,
        skip: usize,
        send: impl FnOnce(*mut bindings::sk_buff),
    ) -> Result<(), SkBuff> {
        let (saved, queue) = (self.saved(), context.queue());
        let gate = saved.gates.queues.get(queue);
        let Some(Ok(_permit)) = gate.map(|gate| gate.shutter.enter()) else {
            return Err(skb);
        };
        if !context.may_send_on(saved.dev) || skb.linear().len() < skip {
            return Err(skb);
        }
        if !saved.terms.stamps {
            skb.stamp();
        }
        let skb = skb.into_raw();
        // SAFETY: We own the packet, and its linear part has that many bytes.
        unsafe {
            (*skb).data = (*skb).data.add(skip);
            (*skb).len -= skip as u32;
            (*skb).queue_mapping = queue as u16;
        }
        send(skb);
        Ok(())
    }
}
