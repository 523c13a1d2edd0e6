// SPDX-License-Identifier: GPL-2.0

//! Telling the senders of packets that are too big for the way to their destination.

use crate::{
    counters::Counter,
    wire::Wire, //
};
use core::mem;
use net::{
    skb::DropReason,
    SkBuff, //
};
use proto::{
    limits,
    mtu, //
};

impl Wire {
    /// Drops `skb`, whose way carries messages of at most `max_message` bytes. Its ICMP error
    /// is left to a worker, since the caller holds a transmit lock.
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

    /// The work that `too_big_worker` wakes.
    pub(crate) fn send_too_big_errors(&self) {
        let waiting = mem::take(&mut *self.too_big.lock());
        waiting.send_errors(&self.device);
    }
}
