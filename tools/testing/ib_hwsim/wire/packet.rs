// SPDX-License-Identifier: GPL-2.0

//! Packets on the wire, and the address handles that they are sent with.

use crate::{
    provider::{
        AhAttr,
        Buffer,
        Gid,
        GlobalRoute,
        Mad,
        Reader,
        Scatter,
        MAD_SIZE, //
    },
    wire::offload::{
        self,
        Frame, //
    }, //
};

pub(crate) const GRH_SIZE: usize = 40;
pub(crate) const IPOIB_HEADER: usize = 4;
pub(crate) const MAX_PAYLOAD: usize = 4096;
pub(crate) const PERMISSIVE_LID: u16 = 0xffff;
pub(crate) const FIRST_MULTICAST_LID: u16 = 0xc000;
pub(crate) const MULTICAST_QPN: u32 = 0xff_ffff;
pub(crate) const FULL_MEMBER: u16 = 0x8000;

/// The value of an address handle.
pub(crate) struct AddressHandle {
    pub(crate) attr: AhAttr,
    /// The handle belongs to the PD of QP0 and QP1.
    pub(crate) management: bool,
}

impl AsRef<AhAttr> for AddressHandle {
    fn as_ref(&self) -> &AhAttr {
        &self.attr
    }
}

/// Whether two ends may talk: the same partition, with at least one full member.
pub(crate) fn pkeys_match(a: u16, b: u16) -> bool {
    (a ^ b) & !FULL_MEMBER == 0 && a & !FULL_MEMBER != 0 && (a | b) & FULL_MEMBER != 0
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Header {
    pub(crate) slid: u16,
    pub(crate) dlid: u16,
    pub(crate) sl: u8,
    pub(crate) pkey: u16,
    pub(crate) qkey: u32,
    pub(crate) source_qpn: u32,
    pub(crate) destination_qpn: u32,
    pub(crate) grh: Option<GlobalRoute>,
}

impl Header {
    /// Whether the packet is an SMP, which also crosses links that are not yet Armed.
    pub(crate) fn is_smp(&self) -> bool {
        self.source_qpn == 0
    }

    /// Whether the packet comes from a QP other than QP0 and QP1.
    pub(crate) fn is_from_client(&self) -> bool {
        self.source_qpn > 1
    }

    pub(crate) fn is_multicast(&self) -> bool {
        (FIRST_MULTICAST_LID..PERMISSIVE_LID).contains(&self.dlid)
    }

    /// The MGID of a well-formed multicast packet.
    pub(crate) fn group(&self) -> Option<Gid> {
        let grh = self
            .grh
            .as_ref()
            .filter(|_| self.destination_qpn == MULTICAST_QPN)?;
        Some(grh.destination)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Payload<'a> {
    Bytes(&'a [u8]),
    /// Still in the sender's memory.
    Gather(&'a [Buffer]),
    /// With checksums that the sending adapter has filled in.
    Rewritten(Frame<'a>),
}

pub(crate) struct Packet<'a> {
    pub(crate) header: Header,
    pub(crate) payload: Payload<'a>,
    pub(crate) len: usize,
}

impl<'a> Packet<'a> {
    pub(crate) fn new(header: Header, bytes: &'a [u8]) -> Self {
        Self {
            header,
            payload: Payload::Bytes(bytes),
            len: bytes.len(),
        }
    }

    /// The payload, cut or padded to the size of a MAD.
    pub(crate) fn to_mad(&self) -> Mad {
        let mut mad = [0; MAD_SIZE];
        let (head, mut body) = match self.payload {
            Payload::Bytes(bytes) | Payload::Rewritten(Frame { bytes, .. }) => {
                (bytes, Reader::new(&[], 0))
            }
            Payload::Gather(buffers) => (&[][..], Reader::new(buffers, self.len)),
        };
        mad.iter_mut().zip(head).for_each(|(to, from)| *to = *from);
        body.read(mad.get_mut(head.len()..).unwrap_or_default());
        mad
    }

    /// Whether the packet, now in the receive `buffers`, gets `IB_WC_IP_CSUM_OK`. The sender's
    /// memory may hold other bytes by now, so it is not read.
    #[inline(never)]
    pub(crate) fn has_good_checksums(&self, buffers: &[Buffer]) -> bool {
        if let Payload::Rewritten(frame) = self.payload {
            return frame.csum_ok;
        }
        let mut received = Reader::new(buffers, GRH_SIZE + self.len);
        received.skip(GRH_SIZE);
        offload::has_good_checksums(received)
    }

    /// Writes the packet into a UD receive: 40 bytes for the GRH, even without one, then the
    /// payload.
    pub(crate) fn scatter(&self, buffers: &[Buffer]) {
        let mut out = Scatter::new(buffers);
        match &self.header.grh {
            Some(grh) => self.write_grh(grh, &mut out),
            None => out.skip(GRH_SIZE),
        }
        match self.payload {
            Payload::Bytes(bytes) | Payload::Rewritten(Frame { bytes, .. }) => out.write(bytes),
            Payload::Gather(buffers) => buffers.iter().for_each(|buffer| out.copy_from(buffer)),
        }
    }

    fn write_grh(&self, grh: &GlobalRoute, out: &mut Scatter<'_>) {
        const VERSION: u64 = 6;
        const NEXT_HEADER: u64 = 0x1b;
        /// The base and datagram transport headers, and the invariant CRC.
        const TRANSPORT_BYTES: usize = 12 + 8 + 4;

        let first = VERSION << 60
            | u64::from(grh.traffic_class) << 52
            | u64::from(grh.flow_label & 0xf_ffff) << 32
            | ((self.len.next_multiple_of(4) + TRANSPORT_BYTES) as u64) << 16
            | NEXT_HEADER << 8
            | u64::from(grh.hop_limit);
        out.write(&first.to_be_bytes());
        out.write(&grh.source);
        out.write(&grh.destination);
    }
}
