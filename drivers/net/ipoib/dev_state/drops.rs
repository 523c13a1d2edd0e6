// SPDX-License-Identifier: GPL-2.0

//! Dropping packets that cannot be sent, and telling the senders of those that are too big.

use super::DevState;
use crate::base::stats::Counter;
use core::mem;
use net::{
    skb::{
        DropReason,
        Fifo, //
    },
    SkBuff, //
};
use proto::{
    limits,
    mtu, //
};

impl DevState {
    /// Drops a packet that cannot be sent, and counts it.
    #[cold]
    #[inline(never)]
    pub(crate) fn discard(&self, skb: SkBuff, cause: Counter) {
        self.counters.count(cause);
        skb.discard(cause.reason());
    }

    pub(crate) fn discard_all(&self, mut packets: Fifo, cause: Counter) {
        while let Some(skb) = packets.pop() {
            self.discard(skb, cause);
        }
    }

    /// Drops `skb`, whose route or connection carries messages of at most `max_message` bytes. The
    /// ICMP error is left to a worker, since the caller holds a transmit lock.
    #[cold]
    #[inline(never)]
    pub(crate) fn refuse_oversize(&self, skb: SkBuff, max_message: u32) {
        self.counters.count(Counter::TxDropOversize);
        let mut waiting = self.too_big.lock();
        if waiting.true_size() >= limits::TOO_BIG_BYTES {
            return skb.discard(DropReason::TooBig);
        }
        waiting.push(skb, mtu::for_datagram(max_message));
        self.too_big_worker.wake();
    }

    /// Sends the ICMP errors that are waiting. This is the work that `too_big_worker` wakes.
    pub(crate) fn send_too_big_errors(&self) {
        let waiting = mem::take(&mut *self.too_big.lock());
        waiting.send_errors(&self.netdev);
    }
}
