// SPDX-License-Identifier: GPL-2.0

//! Transmits the sends that use checksum offload or LSO.

use super::Subnet;
use crate::{
    hca::Outbound,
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
    pub(super) fn transmit_offloaded(&mut self, index: u8, outbound: &Outbound<'_>) -> usize {
        let (header, Payload::Gather(buffers)) = (outbound.packet.header, outbound.packet.payload)
        else {
            return 1;
        };
        let payload = Reader::new(buffers, outbound.packet.len);
        let lso = match (outbound.offload, self.hca(index)) {
            (Offload::Segments(slot), Ok(hca)) => hca.lso_headers(header.source_qpn, slot),
            _ => None,
        };
        // Take the buffer out of `self`, since delivery borrows the whole subnet.
        let mut room = core::mem::take(&mut self.outgoing);
        let mut send = |frame: Frame<'_>| {
            let packet = Packet {
                header,
                payload: Payload::Rewritten(frame),
                len: frame.bytes.len(),
            };
            self.transmit_for_client(
                index,
                &Outbound {
                    packet,
                    ..*outbound
                },
            );
        };
        let count = match lso {
            Some(lso) => lso.segment(payload, &mut room, send).unwrap_or(1),
            None => {
                send(offload::with_checksums(payload, &mut room));
                1
            }
        };
        self.outgoing = room;
        count
    }
}
