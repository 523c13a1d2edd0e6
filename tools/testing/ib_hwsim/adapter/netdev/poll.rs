// SPDX-License-Identifier: GPL-2.0

//! NAPI on one channel of a net device.

use super::NetdevRef;
use crate::{
    hca::PollBatch,
    provider::{
        Napi,
        Poll, //
    }, //
};

/// Bounds the send completions of one poll, which the NAPI budget does not count.
const MAX_ROUNDS: usize = 8;

impl Poll for NetdevRef {
    fn poll(&self, channel: usize, napi: &Napi, budget: usize) -> usize {
        let mut batch = PollBatch::default();
        let mut received = 0;
        for _ in 0..MAX_ROUNDS {
            let room = budget - received;
            let more = self.with(|hca, id| Ok(hca.take_batch(id, channel, room, &mut batch)));
            for skb in batch.sent.iter_mut().map_while(Option::take) {
                self.device.count_software(true, skb.len());
                skb.finish(budget);
            }
            for skb in batch.received.iter_mut().map_while(Option::take) {
                self.device.count_software(false, skb.bytes().len());
                napi.receive(skb);
                received += 1;
            }
            if more != Ok(Some(true)) {
                break;
            }
        }
        if received < budget && napi.complete(received) {
            let _ = self.with(|hca, id| Ok(hca.arm_channel(id, channel)));
        }
        received
    }
}
