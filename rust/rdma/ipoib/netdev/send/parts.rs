// SPDX-License-Identifier: GPL-2.0

//! Sending BIG TCP packets on a provider's queues.

use super::{
    Peer,
    Provider,
    Routes,
    Unsent,
    ADDRESS_LEN,
    HEADER_LEN, //
};
use core::mem;
use net::{
    queue::Transmitting,
    SkBuff, //
};

impl Provider {
    /// Sends a BIG TCP packet in parts of 64 KiB, as no firmware is known to take more.
    ///
    /// A provider does not tell us when it wakes a queue. So if that stops before the last part, the
    /// whole packet goes back to the stack, and the next attempt skips the parts that have gone.
    #[inline(never)]
    pub(super) fn send_in_parts(
        &self,
        context: &mut Transmitting,
        mut skb: SkBuff,
        peer: Peer<'_>,
        routes: &impl Routes,
    ) -> Result<(), Unsent> {
        /// Enough of a packet to hold its sequence number, after an IPv6 header.
        const HEADERS_LEN: usize = ADDRESS_LEN + HEADER_LEN + 48;

        let Ok(mut parts) = skb.split_big() else {
            self.flush(context, routes);
            return Err(Unsent::Unsplit(skb));
        };
        let mix = |sum: u64, &byte: &u8| sum.wrapping_mul(257).wrapping_add(byte.into());
        let sum = |skb: &SkBuff| skb.linear().iter().take(HEADERS_LEN).fold(0, mix);
        let swap = |context: &mut Transmitting, new| {
            let state = self.queues.queues.get(context.queue())?.state(context)?;
            mem::replace(&mut state.interrupted, new)
        };
        let earlier = swap(context, None).filter(|&(of_earlier, _)| of_earlier == sum(&skb));
        let (gone, more) = (earlier.map_or(0, |it| it.1), context.more_to_come());
        let count = parts.len();
        while let Some(part) = parts.pop() {
            let index = count - parts.len() - 1;
            if index < gone {
                part.consume(None);
                continue;
            }
            context.promise_more(more || !parts.is_empty());
            match self.send_whole(context, part, peer, routes) {
                Ok(()) => {}
                Err(Unsent::Busy(part)) => {
                    skb.take_back_socket(part);
                    core::iter::from_fn(|| parts.pop()).for_each(|part| part.consume(None));
                    swap(context, Some((sum(&skb), index)));
                    return Err(Unsent::Busy(skb));
                }
                Err(_) => return Err(Unsent::Refused(skb)),
            }
        }
        skb.consume(None);
        Ok(())
    }
}
