// SPDX-License-Identifier: GPL-2.0

//! The calls that `std` lacks, with the constants of x86-64 Linux.

use std::{
    ffi::{
        c_char,
        c_int,
        c_uint,
        c_void,
        CString, //
    },
    fs::File,
    io,
    net::{
        SocketAddrV4,
        UdpSocket, //
    },
    os::fd::{
        AsRawFd,
        FromRawFd,
        OwnedFd, //
    },
    ptr,
    sync::atomic::{
        AtomicBool,
        Ordering, //
    },
};

pub(crate) const ENOBUFS: c_int = 105;

const AF_INET: c_int = 2;
const AF_PACKET: u16 = 17;
const CLONE_NEWNET: c_int = 0x4000_0000;
const IPPROTO_ICMP: c_int = 1;
const MSG_WAITFORONE: c_int = 0x1_0000;
const SIGCONT: c_int = 18;
const SIGSTOP: c_int = 19;
const SIGTERM: c_int = 15;
const SOCK_DGRAM: c_int = 2;
const SOCK_RAW: c_int = 3;
const SOL_SOCKET: c_int = 1;
const SO_RCVBUFFORCE: c_int = 33;
const SO_SNDBUFFORCE: c_int = 32;

#[repr(C)]
struct IoVec {
    base: *const u8,
    length: usize,
}

#[repr(C)]
struct MsgHdr {
    name: *const c_void,
    name_length: u32,
    vectors: *const IoVec,
    vector_count: usize,
    control: *const c_void,
    control_length: usize,
    flags: c_int,
}

#[repr(C)]
struct MMsgHdr {
    header: MsgHdr,
    length: c_uint,
}

/// `struct sockaddr_ll`, with room for the longest link address.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct LinkAddress {
    family: u16,
    protocol: u16,
    index: c_uint,
    hardware_type: u16,
    packet_type: u8,
    length: u8,
    bytes: [u8; 32],
}

const LINK_ADDRESS_SIZE: u32 = size_of::<LinkAddress>() as u32;

unsafe extern "C" {
    safe fn kill(process: c_int, signal: c_int) -> c_int;
    safe fn raise(signal: c_int) -> c_int;
    safe fn setns(fd: c_int, kind: c_int) -> c_int;
    safe fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int;
    fn bind(fd: c_int, address: *const LinkAddress, length: u32) -> c_int;
    fn if_nametoindex(name: *const c_char) -> c_uint;
    fn recvmmsg(fd: c_int, all: *mut MMsgHdr, n: c_uint, flags: c_int, t: *mut c_void) -> c_int;
    fn sendmmsg(fd: c_int, all: *mut MMsgHdr, n: c_uint, flags: c_int) -> c_int;
    fn setsockopt(fd: c_int, level: c_int, name: c_int, value: *const c_int, size: u32) -> c_int;
    fn signal(signal: c_int, handler: extern "C" fn(c_int)) -> usize;
}

fn check(result: c_int) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

/// Later sockets of this thread belong to the namespace that `ip netns` knows by this name.
pub(crate) fn enter_namespace(name: &str) -> io::Result<()> {
    let namespace = File::open(format!("/run/netns/{name}"))
        .map_err(|error| io::Error::other(format!("namespace {name}: {error}")))?;
    check(setns(namespace.as_raw_fd(), CLONE_NEWNET)).map(drop)
}

fn open_socket(family: c_int, kind: c_int, protocol: c_int) -> io::Result<OwnedFd> {
    let fd = socket(family, kind, protocol);
    check(fd)?;
    // SAFETY: The descriptor is open, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// A socket for ICMP echoes, which takes the same calls as one for UDP.
pub(crate) fn echo_socket() -> io::Result<UdpSocket> {
    open_socket(AF_INET, SOCK_DGRAM, IPPROTO_ICMP).map(UdpSocket::from)
}

pub(crate) fn resume(process: c_int) -> io::Result<()> {
    check(kill(process, SIGCONT)).map(drop)
}

pub(crate) fn pause() -> io::Result<()> {
    check(raise(SIGSTOP)).map(drop)
}

static TERMINATED: AtomicBool = AtomicBool::new(false);

pub(crate) fn catch_termination() {
    extern "C" fn handler(_: c_int) {
        TERMINATED.store(true, Ordering::Relaxed);
    }
    // SAFETY: The handler only stores to an atomic, which is async-signal-safe.
    unsafe { signal(SIGTERM, handler) };
}

pub(crate) fn terminated() -> bool {
    TERMINATED.load(Ordering::Relaxed)
}

fn enlarge_buffer(socket: &impl AsRawFd, option: c_int) -> io::Result<()> {
    let bytes: c_int = 16 << 20;
    // SAFETY: The value is a live `c_int`, four bytes long.
    check(unsafe { setsockopt(socket.as_raw_fd(), SOL_SOCKET, option, &bytes, 4) }).map(drop)
}

pub(crate) fn enlarge_receive_buffer(socket: &UdpSocket) -> io::Result<()> {
    enlarge_buffer(socket, SO_RCVBUFFORCE)
}

pub(crate) fn enlarge_send_buffer(socket: &PacketSocket) -> io::Result<()> {
    enlarge_buffer(&socket.fd, SO_SNDBUFFORCE)
}

impl IoVec {
    fn message(&self) -> MMsgHdr {
        MMsgHdr {
            header: MsgHdr {
                name: ptr::null(),
                name_length: 0,
                vectors: self,
                vector_count: 1,
                control: ptr::null(),
                control_length: 0,
                flags: 0,
            },
            length: 0,
        }
    }
}

impl From<&[u8]> for IoVec {
    fn from(bytes: &[u8]) -> Self {
        Self {
            base: bytes.as_ptr(),
            length: bytes.len(),
        }
    }
}

/// `struct sockaddr_in`.
#[repr(C)]
pub(crate) struct Peer {
    family: u16,
    port: [u8; 2],
    address: [u8; 4],
    padding: [u8; 8],
}

impl From<SocketAddrV4> for Peer {
    fn from(peer: SocketAddrV4) -> Self {
        Self {
            family: AF_INET as u16,
            port: peer.port().to_be_bytes(),
            address: peer.ip().octets(),
            padding: [0; 8],
        }
    }
}

/// Sends to each of `peers` in turn, or if there are none, to the socket's own. Returns how many of
/// the datagrams were sent.
pub(crate) fn send_many(
    socket: &UdpSocket,
    datagrams: &[Vec<u8>],
    peers: &[Peer],
) -> io::Result<usize> {
    let vectors: Vec<IoVec> = datagrams.iter().map(|bytes| bytes[..].into()).collect();
    let mut messages: Vec<_> = vectors.iter().map(IoVec::message).collect();
    for (message, peer) in messages.iter_mut().zip(peers.iter().cycle()) {
        message.header.name = ptr::from_ref(peer).cast();
        message.header.name_length = size_of::<Peer>() as u32;
    }
    let count = messages.len() as c_uint;
    // SAFETY: `messages` holds `count` entries, which point through `vectors` to `datagrams`, and
    // to `peers`. All outlive the call.
    check(unsafe { sendmmsg(socket.as_raw_fd(), messages.as_mut_ptr(), count, 0) })
}

/// Waits for one datagram, takes any others that fit, and returns their lengths.
pub(crate) fn receive_many(socket: &UdpSocket, buffers: &mut [Vec<u8>]) -> io::Result<Vec<usize>> {
    let vectors: Vec<_> = buffers
        .iter_mut()
        .map(|buffer| IoVec {
            base: buffer.as_mut_ptr(),
            length: buffer.len(),
        })
        .collect();
    let mut messages: Vec<_> = vectors.iter().map(IoVec::message).collect();
    let (all, count) = (messages.as_mut_ptr(), messages.len() as c_uint);
    let fd = socket.as_raw_fd();
    // SAFETY: `messages` holds `count` entries, which point through `vectors` to `buffers`, which
    // are borrowed exclusively. All three outlive the call, and the timeout may be null.
    let received = check(unsafe { recvmmsg(fd, all, count, MSG_WAITFORONE, ptr::null_mut()) })?;
    Ok(messages[..received]
        .iter()
        .map(|message| message.length as usize)
        .collect())
}

pub(crate) struct PacketSocket {
    fd: OwnedFd,
    address: LinkAddress,
}

impl PacketSocket {
    pub(crate) fn new(device: &str, protocol: u16, raw: bool) -> io::Result<Self> {
        let name = CString::new(device)?;
        // SAFETY: `name` is a live C string.
        let index = unsafe { if_nametoindex(name.as_ptr()) };
        if index == 0 {
            return Err(io::Error::other(format!("there is no device {device}")));
        }
        let fd = open_socket(AF_PACKET.into(), if raw { SOCK_RAW } else { SOCK_DGRAM }, 0)?;
        let address = LinkAddress {
            family: AF_PACKET,
            protocol: protocol.to_be(),
            index,
            ..Default::default()
        };
        // SAFETY: `address` is live and has the size given.
        check(unsafe { bind(fd.as_raw_fd(), &address, LINK_ADDRESS_SIZE) })?;
        Ok(Self { fd, address })
    }

    /// With an empty `destination`, names no address at all.
    pub(crate) fn send(&self, destination: &[u8], payload: &[u8]) -> io::Result<()> {
        let mut address = self.address;
        address
            .bytes
            .get_mut(..destination.len())
            .ok_or(io::Error::other("the destination is too long"))?
            .copy_from_slice(destination);
        address.length = destination.len() as u8;

        let vector = IoVec::from(payload);
        let mut message = vector.message();
        if !destination.is_empty() {
            message.header.name = ptr::from_ref(&address).cast();
            message.header.name_length = LINK_ADDRESS_SIZE;
        }
        // SAFETY: The one message points to `address`, and through `vector` to `payload`. All
        // outlive the call.
        check(unsafe { sendmmsg(self.fd.as_raw_fd(), &mut message, 1, 0) }).map(drop)
    }
}
