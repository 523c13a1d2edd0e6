// SPDX-License-Identifier: GPL-2.0

//! Frames, as they travel (RFC 4391, section 6) and as the stack sees them.
//!
//! No link address travels in a frame. The stack's copy of a frame starts with
//! one all the same, as nothing else carries the destination through a qdisc.

use crate::address::{
    Gid,
    LinkAddress,
    Pkey,
    Qpn,
    ACCEPTS_CONNECTIONS, //
};

/// The header on the wire: an EtherType and two reserved bytes.
pub const HEADER_LEN: usize = 4;

/// The header in the stack: the destination, then the header on the wire.
pub const STACK_HEADER_LEN: usize = LinkAddress::LEN + HEADER_LEN;

/// The length of the global route header (GRH), for which every UD receive buffer has room.
pub const GRH_LEN: usize = 40;

/// The smallest MTU that can be set: IPv4's minimum and the header.
pub const MIN_MTU: u32 = 68 + HEADER_LEN as u32;

/// The protocol of a frame's payload.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct EtherType(pub u16);

impl EtherType {
    /// Internet Protocol, version 4.
    pub const IPV4: Self = Self(0x0800);
    /// Address Resolution Protocol.
    pub const ARP: Self = Self(0x0806);
    /// Reverse ARP.
    pub const RARP: Self = Self(0x8035);
    /// Internet Protocol, version 6.
    pub const IPV6: Self = Self(0x86dd);
    /// Transparent Inter-Process Communication.
    pub const TIPC: Self = Self(0x88ca);

    /// Reads a header. The reserved bytes are ignored.
    #[inline]
    pub fn from_header(header: &[u8; HEADER_LEN]) -> Self {
        Self(u16::from_be_bytes([header[0], header[1]]))
    }

    #[inline]
    fn is_carried(self) -> bool {
        matches!(self, Self::IPV4 | Self::IPV6) || self.is_arp() || self == Self::TIPC
    }

    /// Out of line, so that IP is told from the rest with one comparison or two.
    #[cold]
    #[inline(never)]
    fn is_arp(self) -> bool {
        matches!(self, Self::ARP | Self::RARP)
    }
}

/// Builds the stack's header. Without a destination the frame cannot be sent.
#[inline]
pub fn stack_header(
    destination: Option<&[u8; LinkAddress::LEN]>,
    protocol: EtherType,
) -> [u8; STACK_HEADER_LEN] {
    let mut header = [0; STACK_HEADER_LEN];
    if let Some(destination) = destination {
        header[..LinkAddress::LEN].copy_from_slice(destination);
    }
    [header[LinkAddress::LEN], header[LinkAddress::LEN + 1]] = protocol.0.to_be_bytes();
    header
}

/// The protocol that the stack's header names.
#[inline]
pub fn protocol(header: &[u8; STACK_HEADER_LEN]) -> EtherType {
    let [.., high, low, _, _] = *header;
    EtherType(u16::from_be_bytes([high, low]))
}

/// Why a frame from the stack cannot be sent.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Unsendable {
    /// IPoIB does not carry its protocol.
    Protocol,
    /// Its destination is missing, or is neither a port's nor a group's.
    Destination,
}

/// Finds where a frame from the stack goes, on an interface with key `pkey`.
#[inline]
pub fn destination(header: &[u8; STACK_HEADER_LEN], pkey: Pkey) -> Result<LinkAddress, Unsendable> {
    let [address @ .., _, _, _, _] = header;
    if !protocol(header).is_carried() {
        return Err(Unsendable::Protocol);
    }
    let address = LinkAddress::from_bytes(address);
    if address.gid.is_multicast() {
        Ok(LinkAddress {
            qpn: Qpn::MULTICAST,
            gid: address.gid.in_partition(pkey),
        })
    } else if address.qpn.is_unicast() && address.gid.guid() != 0 {
        Ok(address)
    } else {
        Err(Unsendable::Destination)
    }
}

/// Whether a frame from the stack is ARP or neighbour discovery.
#[inline]
pub fn resolves_address(frame: &[u8]) -> bool {
    let Some((header, packet)) = frame.split_first_chunk::<STACK_HEADER_LEN>() else {
        return false;
    };
    match protocol(header) {
        EtherType::IPV4 => false,
        EtherType::IPV6 => discovery_message(packet).is_some(),
        other => other.is_arp(),
    }
}

/// Whether a unicast frame from the stack may go over a connection. Address
/// resolution always goes as datagrams (RFC 4755, section 7).
#[inline]
pub fn suits_connection(frame: &[u8]) -> bool {
    let header = frame.first_chunk::<STACK_HEADER_LEN>();
    header.is_some_and(|[flags, ..]| flags & ACCEPTS_CONNECTIONS != 0) && !resolves_address(frame)
}

/// Whom a received datagram was for.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Audience {
    /// This interface alone.
    Host,
    /// The broadcast group.
    Broadcast,
    /// Another group.
    Multicast,
    /// A group, but we sent it: not every adapter can suppress that copy.
    Echo,
}

/// Classifies a datagram that the QP `source` sent to the interface at `own`.
#[inline]
pub fn audience(grh: Option<&[u8; GRH_LEN]>, source: Qpn, own: &LinkAddress) -> Audience {
    let gids = grh.and_then(|header| Some((gid_at(header, 8)?, gid_at(header, 24)?)));
    match gids {
        Some((from, to)) if to.is_multicast() => {
            if source == own.qpn && from.guid() == own.gid.guid() {
                Audience::Echo
            } else if to.is_broadcast() {
                Audience::Broadcast
            } else {
                Audience::Multicast
            }
        }
        _ => Audience::Host,
    }
}

/// How much of a large received packet belongs in its linear part, where filters look for
/// its headers.
///
/// GRO merges packets best if no payload is linear. It reads TCP's headers from a fragment,
/// and moves them to the linear part of the packet that it makes.
#[inline]
pub fn linear_len(protocol: EtherType, payload: &[u8], has_gro: bool) -> usize {
    const TCP: u8 = 6;
    const UDP: u8 = 17;
    const UDP_HEADER_LEN: usize = 8;

    let transport = match (protocol, payload.first_chunk::<10>()) {
        (EtherType::IPV4, Some(header)) => Some((header[9], usize::from(header[0] & 0x0f) * 4)),
        (EtherType::IPV6, Some(header)) => Some((header[6], 40)),
        _ => None,
    };
    match transport {
        Some((TCP, _)) if has_gro => 0,
        Some((UDP, offset)) => offset + UDP_HEADER_LEN,
        _ => usize::MAX,
    }
}

/// The hash of the datagrams from the port at `lid`.
///
/// GRO holds eight flows in each of eight buckets, which it chooses by the hash's low bits. With an
/// LMC, those bits of all LIDs are zero. The sender's QP is left out: a flow that moves to another of
/// its channels could otherwise overtake itself.
#[inline]
pub fn source_hash(lid: u16) -> u32 {
    const GOLDEN_RATIO: u32 = 0x9e37_79b1;
    u32::from(lid).wrapping_mul(GOLDEN_RATIO).rotate_left(3)
}

/// The port that an ARP or neighbour discovery packet gives as its sender's.
///
/// With the packet's source LID, that shows when a peer has moved.
#[inline]
pub fn announced_port(protocol: EtherType, payload: &[u8]) -> Option<Gid> {
    match protocol {
        EtherType::ARP => arp_sender(payload),
        EtherType::IPV6 => discovery_sender(discovery_message(payload)?),
        _ => None,
    }
}

/// The neighbour solicitation or advertisement in an IPv6 packet.
#[inline]
fn discovery_message(packet: &[u8]) -> Option<&[u8]> {
    const NEXT_HEADER: usize = 6;
    const ICMPV6: u8 = 58;
    const SOLICITATION: u8 = 135;
    const ADVERTISEMENT: u8 = 136;

    let (header, message) = packet.split_first_chunk::<40>()?;
    let is_discovery = header[NEXT_HEADER] == ICMPV6
        && matches!(message.first(), Some(&(SOLICITATION | ADVERTISEMENT)));
    is_discovery.then_some(message)
}

/// RFC 4391, section 9.2: hardware type 32, and addresses of 20 bytes.
fn arp_sender(packet: &[u8]) -> Option<Gid> {
    match packet {
        [0, 32, _, _, 20, ..] => gid_at(packet, 12),
        _ => None,
    }
}

/// RFC 4391, section 9.3: the option has two bytes of padding before the address.
fn discovery_sender(message: &[u8]) -> Option<Gid> {
    const SOURCE_ADDRESS: u8 = 1;
    const TARGET_ADDRESS: u8 = 2;

    let mut options = message.get(24..)?;
    loop {
        match *options {
            [SOURCE_ADDRESS | TARGET_ADDRESS, 3, ..] => return gid_at(options, 8),
            [_, words @ 1..=u8::MAX, ..] => options = options.get(usize::from(words) * 8..)?,
            _ => return None,
        }
    }
}

#[inline]
fn gid_at(bytes: &[u8], offset: usize) -> Option<Gid> {
    bytes.get(offset..)?.first_chunk().copied().map(Gid)
}
