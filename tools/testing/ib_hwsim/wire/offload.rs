// SPDX-License-Identifier: GPL-2.0

//! Checksums and TCP segmentation of IPoIB datagrams.
//!
//! Like hardware, the adapter reads each byte once, and sums and sends its own copy: the sender's
//! pages may be shared with user space, which can change them at any time.

use crate::provider::{
    checksum,
    LsoRequest,
    Reader, //
};

/// The most header bytes of an LSO. mlx4 sets aside 128 bytes of a WQE, and uses four of them
/// itself. The longest IPv4 and TCP headers just fit.
const MAX_HEADERS: usize = 124;
type Headers = [u8; MAX_HEADERS];

/// Where the IP header starts.
const IP: usize = 4;
const IPV4_LENGTH: usize = IP + 2;
const IPV4_ID: usize = IP + 4;
const IPV4_FRAGMENT: usize = IP + 6;
const IPV4_PROTOCOL: usize = IP + 9;
const IPV4_CHECKSUM: usize = IP + 10;
const IPV4_ADDRESSES: core::ops::Range<usize> = IP + 12..IP + 20;
const IPV6_LENGTH: usize = IP + 4;
const IPV6_PROTOCOL: usize = IP + 6;
const IPV6_ADDRESSES: core::ops::Range<usize> = IP + 8..IP + 40;

const TCP: u8 = 6;
const TCP_SEQUENCE: usize = 4;
const TCP_OFFSET_AND_FLAGS: usize = 12;
const TCP_CHECKSUM: usize = 16;
const TCP_SIZE: usize = 20;
const FIN_AND_PSH: u16 = 0x09;
const CWR: u16 = 0x80;

const UDP: u8 = 17;
const UDP_CHECKSUM: usize = 6;
const UDP_SIZE: usize = 8;

/// What the adapter is to do to a send.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Offload {
    #[default]
    None,
    Checksum,
    /// An LSO, with the index of its [`LsoHeaders`] in the QP.
    Segments(u16),
}

fn get(bytes: &[u8], at: usize) -> u16 {
    let field = bytes.get(at..).and_then(<[u8]>::first_chunk);
    field.map_or(0, |field| u16::from_be_bytes(*field))
}

fn set(bytes: &mut [u8], at: usize, value: u16) {
    if let Some(field) = bytes.get_mut(at..).and_then(<[u8]>::first_chunk_mut) {
        *field = value.to_be_bytes();
    }
}

fn sum(bytes: &[u8], range: core::ops::Range<usize>) -> u64 {
    checksum(bytes.get(range).unwrap_or_default()).into()
}

/// The checksum field for a sum of words in memory order. Zero if a right checksum was summed.
fn complement(sum: u64) -> u16 {
    let (sum, carry) = (sum as u32).overflowing_add((sum >> 32) as u32);
    let sum = sum + u32::from(carry);
    let (sum, carry) = (sum as u16).overflowing_add((sum >> 16) as u16);
    !u16::from_be(sum + u16::from(carry))
}

/// Where a packet's IP and transport headers are. IPv6 extension headers are not parsed.
#[derive(Clone, Copy, Default)]
struct Layout {
    is_ipv4: bool,
    /// Where the IP header ends.
    transport: u8,
    /// Zero in a fragment.
    protocol: u8,
}

impl Layout {
    fn of(head: &[u8]) -> Option<Self> {
        const MORE_AND_OFFSET: u16 = 0x3fff;

        let layout = match (get(head, 0), *head.get(IP)?) {
            (0x0800, first @ 0x45..=0x4f) => Self {
                is_ipv4: true,
                transport: IP as u8 + (first & 0xf) * 4,
                protocol: match get(head, IPV4_FRAGMENT) & MORE_AND_OFFSET {
                    0 => *head.get(IPV4_PROTOCOL)?,
                    _ => 0,
                },
            },
            (0x86dd, 0x60..=0x6f) => Self {
                is_ipv4: false,
                transport: IPV6_ADDRESSES.end as u8,
                protocol: *head.get(IPV6_PROTOCOL)?,
            },
            _ => return None,
        };
        (layout.transport() <= head.len()).then_some(layout)
    }

    fn transport(self) -> usize {
        self.transport.into()
    }

    fn addresses(self) -> core::ops::Range<usize> {
        if self.is_ipv4 {
            IPV4_ADDRESSES
        } else {
            IPV6_ADDRESSES
        }
    }

    /// Where the IP length is, and where it counts from.
    fn length_field(self) -> (usize, usize) {
        if self.is_ipv4 {
            (IPV4_LENGTH, IP)
        } else {
            (IPV6_LENGTH, self.transport())
        }
    }

    /// Where the checksum is, if the `len` bytes are one whole TCP or UDP packet.
    fn checksum_field(self, head: &[u8], len: usize) -> Option<usize> {
        let (field, size) = match self.protocol {
            TCP => (TCP_CHECKSUM, TCP_SIZE),
            UDP => (UDP_CHECKSUM, UDP_SIZE),
            _ => return None,
        };
        let (length, start) = self.length_field();
        (self.transport() + size <= head.len() && start + usize::from(get(head, length)) == len)
            .then_some(self.transport() + field)
    }

    fn ipv4_checksum(self, head: &[u8]) -> u16 {
        complement(sum(head, IP..self.transport()))
    }

    /// The TCP or UDP checksum of a packet. `head` must have an even length, unless `body` is
    /// empty.
    fn transport_checksum(self, head: &[u8], body: &Reader<'_>) -> u16 {
        let addresses = self.addresses();
        let len = (head.len() - self.transport() + body.len()) as u16;
        let pseudo_header = u64::from(len.to_be()) + u64::from(u16::from(self.protocol).to_be());
        // Without IPv4 options, the addresses adjoin the transport header.
        let headers = if addresses.end == self.transport() {
            sum(head, addresses.start..head.len())
        } else {
            sum(head, addresses) + sum(head, self.transport()..head.len())
        };
        complement(pseudo_header + headers + body.checksum())
    }

    /// Overwrites the checksums. Returns whether a receiver would report `IB_WC_IP_CSUM_OK`.
    fn fill_checksums(self, datagram: &mut [u8]) -> bool {
        if self.is_ipv4 {
            set(datagram, IPV4_CHECKSUM, 0);
            set(datagram, IPV4_CHECKSUM, self.ipv4_checksum(datagram));
        }
        let Some(field) = self.checksum_field(datagram, datagram.len()) else {
            return false;
        };
        set(datagram, field, 0);
        match self.transport_checksum(datagram, &Reader::new(&[], 0)) {
            0 if self.protocol == UDP => set(datagram, field, 0xffff),
            value => set(datagram, field, value),
        }
        self.is_ipv4
    }
}

/// A datagram's payload, in the sending adapter's own memory.
#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    pub(crate) bytes: &'a [u8],
    /// What [`has_good_checksums`] would return, so that the receiver need not sum again.
    pub(crate) csum_ok: bool,
}

/// Whether the payload is a whole IPv4 TCP or UDP packet, with both checksums present and right.
pub(crate) fn has_good_checksums(mut payload: Reader<'_>) -> bool {
    let mut headers: Headers = [0; MAX_HEADERS];
    let head = &*payload.read(&mut headers);
    let body = &payload;
    let Some(layout) = Layout::of(head).filter(|layout| layout.is_ipv4) else {
        return false;
    };
    let field = layout.checksum_field(head, head.len() + body.len());
    field.is_some_and(|field| layout.protocol == TCP || get(head, field) != 0)
        && layout.ipv4_checksum(head) == 0
        && layout.transport_checksum(head, body) == 0
}

/// A hash of the addresses and any ports. `None` unless the datagram is IP.
pub(crate) fn flow_hash(datagram: &[u8]) -> Option<u32> {
    const GOLDEN_RATIO: u32 = 0x9e37_79b1;

    let layout = Layout::of(datagram)?;
    let addresses = datagram.get(layout.addresses())?;
    let ports = datagram.get(layout.transport()..layout.transport() + 4);
    let ports = ports.filter(|_| matches!(layout.protocol, TCP | UDP));
    let words = Iterator::chain(addresses.chunks_exact(4), ports);
    Some(words.fold(0u32, |hash, word| {
        let word = u32::from_be_bytes(word.try_into().unwrap_or_default());
        (hash ^ word).wrapping_mul(GOLDEN_RATIO).rotate_left(16)
    }))
}

/// Copies the payload into `room`, and fills in its checksums if it has any that the adapter knows.
pub(crate) fn with_checksums<'a>(mut payload: Reader<'_>, room: &'a mut [u8]) -> Frame<'a> {
    let bytes = payload.read(room);
    let csum_ok = Layout::of(bytes).is_some_and(|layout| layout.fill_checksums(bytes));
    Frame { bytes, csum_ok }
}

/// The adapter's copy of the headers and the MSS of an LSO work request.
#[derive(Clone)]
pub(crate) struct LsoHeaders {
    headers: Headers,
    len: u8,
    mss: u16,
    layout: Layout,
}

impl Default for LsoHeaders {
    fn default() -> Self {
        Self {
            headers: [0; MAX_HEADERS],
            len: 0,
            mss: 0,
            layout: Layout::default(),
        }
    }
}

impl LsoHeaders {
    /// Copies a request, or says what is wrong with it.
    pub(crate) fn new(request: &LsoRequest<'_>, mtu: usize) -> Result<Self, &'static str> {
        let (given, mut this) = (request.headers, Self::default());
        let room = this.headers.get_mut(..given.len());
        let room = room.ok_or("LSO headers too long")?;
        room.iter_mut()
            .zip(given)
            .for_each(|(to, from)| *to = *from);
        let ends_with_tcp = |layout: &Layout| {
            let size = usize::from(get(given, layout.transport() + TCP_OFFSET_AND_FLAGS) >> 12) * 4;
            layout.protocol == TCP && size >= TCP_SIZE && layout.transport() + size == given.len()
        };
        let layout = Layout::of(given).filter(ends_with_tcp);
        this.layout = layout.ok_or("LSO headers other than IPoIB, IP and TCP")?;
        if request.mss == 0 {
            return Err("LSO without an MSS");
        }
        if given.len() + request.mss > mtu {
            return Err("LSO segments above the MTU");
        }
        (this.len, this.mss) = (given.len() as u8, request.mss as u16);
        Ok(this)
    }

    /// Builds each segment in `room` and passes it on. Returns how many there were.
    pub(crate) fn segment(
        &self,
        mut payload: Reader<'_>,
        room: &mut [u8],
        mut send: impl FnMut(Frame<'_>),
    ) -> Option<usize> {
        let (layout, headers) = (self.layout, usize::from(self.len));
        let room = room.get_mut(..headers + usize::from(self.mss))?;
        room.get_mut(..headers)?
            .copy_from_slice(self.headers.get(..headers)?);
        let (length, start) = layout.length_field();
        let sequence = layout.transport() + TCP_SEQUENCE;
        let flags = layout.transport() + TCP_OFFSET_AND_FLAGS;
        let mut flags_left = get(room, flags);
        let mut count = 0;
        loop {
            let len = headers + payload.read(room.get_mut(headers..)?).len();
            let segment = room.get_mut(..len)?;
            let is_last = payload.len() == 0;
            let withheld = if is_last { 0 } else { FIN_AND_PSH };
            set(segment, flags, flags_left & !withheld);
            set(segment, length, (len - start) as u16);
            let csum_ok = layout.fill_checksums(segment);
            send(Frame {
                bytes: segment,
                csum_ok,
            });
            count += 1;
            if is_last {
                return Some(count);
            }
            flags_left &= !CWR;
            let (low, carry) = get(segment, sequence + 2).overflowing_add(self.mss);
            set(segment, sequence + 2, low);
            set(
                segment,
                sequence,
                get(segment, sequence).wrapping_add(carry.into()),
            );
            if layout.is_ipv4 {
                set(segment, IPV4_ID, get(segment, IPV4_ID).wrapping_add(1));
            }
        }
    }
}
