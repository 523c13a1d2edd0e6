// SPDX-License-Identifier: GPL-2.0

//! Sends that the adapter rewrites on their way out.

use super::Subnet;
use crate::{
    hca::Departure,
    provider::Reader,
    wire::{
        offload::{
            self,
            Frame,
            Offload, //
        },
        packet::{
            Packet,
            Payload, //
        }, //
    }, //
};

impl Subnet {
    /// Returns how many packets the send has become.
    #[inline(never)]
    pub(super) fn transmit_offloaded(&mut self, index: u8, departure: &Departure<'_>) -> usize {
        let (header, Payload::Gather(buffers)) =
            (departure.packet.header, departure.packet.payload)
        else {
            return 1;
        };
        let payload = Reader::new(buffers, departure.packet.len);
        let large = match (departure.offload, self.hca(index)) {
            (Offload::Segments(slot), Ok(hca)) => hca.large_send(header.source_qpn, slot),
            _ => None,
        };
        // Delivery borrows the whole subnet.
        let mut room = core::mem::take(&mut self.outgoing);
        let mut send = |frame: Frame<'_>| {
            let packet = Packet {
                header,
                payload: Payload::Rewritten(frame),
                len: frame.bytes.len(),
            };
            self.transmit_for_client(
                index,
                &Departure {
                    packet,
                    ..*departure
                },
            );
        };
        let count = match large {
            Some(large) => large.cut(payload, &mut room, send).unwrap_or(1),
            None => {
                send(offload::with_checksums(payload, &mut room));
                1
            }
        };
        self.outgoing = room;
        count
    }
}
