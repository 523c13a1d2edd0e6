// SPDX-License-Identifier: GPL-2.0

//! The way of a packet to the lower driver.

use super::{
    batch::BatchWatch,
    Lower, //
};
use crate::{
    queue::Transmitting,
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
                batch: BatchWatch::default(),
            }))?;
        }
        Ok(Self(gates))
    }

    /// Once this returns, no packet waits for a doorbell, and none will. Sleeps.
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

    /// Gives `send` the packet without its first `skip` bytes, to keep, unless the
    /// lower driver is closed or the queue is stopped.
    ///
    /// Meanwhile it stays open, and the packet names the queue whose lock is held.
    #[inline]
    pub fn pass(
        &self,
        context: &Transmitting,
        skb: SkBuff,
        skip: usize,
        send: impl FnOnce(*mut bindings::sk_buff),
    ) -> Result<(), SkBuff> {
        let (saved, queue) = (self.saved(), context.queue());
        let gate = saved.gates.0.get(queue);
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
