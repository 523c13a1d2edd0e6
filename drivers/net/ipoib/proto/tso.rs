// SPDX-License-Identifier: GPL-2.0

//! Checksums and TCP segmentation, for the packets that the stack leaves unfinished.
//!
//! A message here starts with the 4-byte header of the wire.

use crate::frame::{
    EtherType,
    HEADER_LEN, //
};

/// The most segments that one packet may stand for. They fit the shortest send queue.
pub const MAX_SEGMENTS: usize = 64;

const IPV4_LEN: usize = 20;
const IPV6_LEN: usize = 40;
const TCP_LEN: usize = 20;
const TCP: u8 = 6;
const UDP: u8 = 17;

/// The protocol after an IPv4 header, unless that has options or is of a fragment.
#[inline]
fn plain_ipv4(header: &[u8; IPV4_LEN]) -> Option<u8> {
    let fragment = u16::from_be_bytes([header[6], header[7]]) & 0x3fff;
    (header[0] == 0x45 && fragment == 0).then_some(header[9])
}

/// Whether an adapter would fill in the checksum that covers the message from
/// `start` on, and lies `offset` bytes further. It finds the headers by itself.
#[inline]
pub fn suits_adapter(message: &[u8], start: usize, offset: usize) -> bool {
    let protocol = message
        .split_first_chunk()
        .filter(|(header, _)| EtherType::from_header(header) == EtherType::IPV4)
        .and_then(|(_, packet)| plain_ipv4(packet.first_chunk()?));
    start == HEADER_LEN + IPV4_LEN && matches!((protocol, offset), (Some(TCP), 16) | (Some(UDP), 6))
}

/// Adds up big-endian words, of which `bytes` has a whole number of pairs.
#[inline]
fn sum(bytes: &[u8]) -> u64 {
    let pairs = bytes.chunks_exact(4).filter_map(<[u8]>::first_chunk);
    pairs.fold(0, |sum, &pair| {
        sum.wrapping_add(u32::from_be_bytes(pair).into())
    })
}

/// The Internet checksum (RFC 1071) of words that add up to `sum`.
#[inline]
fn checksum(sum: u64) -> [u8; 2] {
    let halves = (sum.wrapping_add(sum.rotate_left(32)) >> 32) as u32;
    (!(halves.wrapping_add(halves.rotate_left(16)) >> 16) as u16).to_be_bytes()
}

/// The headers of a TSO packet, which stands for several TCP segments.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct TsoPacket {
    /// Whether the packet is IPv4, the only kind that adapters segment or checksum.
    pub is_ipv4: bool,
    /// The bytes of the message that each segment repeats.
    pub header_len: usize,
    /// The payload of each segment but the last.
    pub size: usize,
    /// The number of segments: 1 to [`MAX_SEGMENTS`].
    pub segments: usize,
}

impl TsoPacket {
    /// Reads the headers at the `start` of a message of `len` bytes. Gives nothing
    /// unless TCP follows the IP header at once, and has a payload.
    #[inline]
    pub fn parse(start: &[u8], len: usize, size: usize) -> Option<Self> {
        const URGENT: u8 = 0x20;
        let (header, packet) = start.split_first_chunk()?;
        let (protocol, ip_len) = match EtherType::from_header(header) {
            EtherType::IPV4 => (plain_ipv4(packet.first_chunk()?)?, IPV4_LEN),
            EtherType::IPV6 => (*packet.get(6)?, IPV6_LEN),
            _ => return None,
        };
        let tcp: &[u8; TCP_LEN] = packet.get(ip_len..)?.first_chunk()?;
        let tcp_len = usize::from(tcp[12] >> 4) * 4;
        let header_len = HEADER_LEN + ip_len + tcp_len;
        if protocol != TCP || tcp_len < TCP_LEN || tcp[13] & URGENT != 0 || start.len() < header_len
        {
            return None;
        }
        let segments = len.checked_sub(header_len + 1)?.checked_div(size)? + 1;
        let fits = segments <= MAX_SEGMENTS && size <= usize::from(u16::MAX) - header_len;
        fits.then_some(Self {
            is_ipv4: ip_len == IPV4_LEN,
            header_len,
            size,
            segments,
        })
    }

    /// The bytes in its longest datagram.
    #[inline]
    pub fn longest_message(&self, len: usize) -> usize {
        len.min(self.header_len + self.size)
    }

    /// Turns `header`, a copy of the packet's headers, into those of segment `index`. That has
    /// `len` bytes of payload, whose big-endian words add up to `payload_sum`.
    #[inline]
    pub fn finish(
        &self,
        header: &mut [u8],
        index: usize,
        len: usize,
        payload_sum: u16,
    ) -> Option<()> {
        const FIN_AND_PUSH: u8 = 0x09;
        const WINDOW_REDUCED: u8 = 0x80;
        let packet = header.get_mut(HEADER_LEN..)?;
        let (addresses, tcp) = if self.is_ipv4 {
            let (ip, tcp) = packet.split_first_chunk_mut::<IPV4_LEN>()?;
            [ip[2], ip[3]] = (len.wrapping_add(IPV4_LEN + tcp.len()) as u16).to_be_bytes();
            let id = u16::from_be_bytes([ip[4], ip[5]]).wrapping_add(index as u16);
            [ip[4], ip[5]] = id.to_be_bytes();
            [ip[10], ip[11]] = [0, 0];
            [ip[10], ip[11]] = checksum(sum(ip));
            (sum(&ip[12..]), tcp)
        } else {
            let (ip, tcp) = packet.split_first_chunk_mut::<IPV6_LEN>()?;
            [ip[4], ip[5]] = (len.wrapping_add(tcp.len()) as u16).to_be_bytes();
            (sum(&ip[8..]), tcp)
        };

        let (fixed, options) = tcp.split_first_chunk_mut::<TCP_LEN>()?;
        let sequence = u32::from_be_bytes([fixed[4], fixed[5], fixed[6], fixed[7]])
            .wrapping_add(index.wrapping_mul(self.size) as u32);
        [fixed[4], fixed[5], fixed[6], fixed[7]] = sequence.to_be_bytes();
        if index != 0 {
            fixed[13] &= !WINDOW_REDUCED;
        }
        if index.wrapping_add(1) != self.segments {
            fixed[13] &= !FIN_AND_PUSH;
        }
        [fixed[16], fixed[17]] = [0, 0];
        let length = len.wrapping_add(TCP_LEN + options.len()) as u64;
        let parts = [addresses, TCP.into(), length, sum(fixed), sum(options)];
        let total = parts
            .into_iter()
            .fold(payload_sum.into(), u64::wrapping_add);
        [fixed[16], fixed[17]] = checksum(total);
        Some(())
    }
}
