# SPDX-License-Identifier: GPL-2.0
"""The senders and receivers of skbs.sh, which calls them through python.sh.

A flow goes from the host `source` to `address` on the host `target`.
"""

import functools
import mmap
import os
import re
import signal
import socket
import struct
import threading
from collections.abc import Callable

from serve import enter, host_socket, link_read

IP_MTU_DISCOVER = 10
MSG_ZEROCOPY = 0x4000000
PACKET_VNET_HDR = 15
SOL_PACKET = 263
SO_NO_CHECK = 11
SO_SNDBUFFORCE = 32
SO_ZEROCOPY = 60
TCP_MD5SIG = 14
UDP_SEGMENT = 103

# The odd length makes the last segment end in the middle of a checksum's word.
DATA = os.urandom(300_001)

type Sender = Callable[[socket.socket, bytes], object]
type Option = tuple[int, int, int | bytes]


def family(address: str) -> int:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def cut(data: bytes, size: int) -> list[bytes]:
    return [data[start : start + size] for start in range(0, len(data), size)]


# Counters of damaged packets

DAMAGE = "Csum|Checksum|HdrErr|Truncated|MD5"


@functools.cache
def damage_columns(heading: str) -> list[tuple[int, str]]:
    group, *names = heading.split()
    return [(at, group + name) for at, name in enumerate(names, 1) if re.search(DAMAGE, name)]


def proc_read(name: str) -> str:
    with open(f"/proc/thread-self/net/{name}", "rb") as file:
        return file.read().decode()


def damage() -> dict[str, str]:
    """What the stacks and the interfaces have counted as damaged or dropped, if not zero."""
    counts = {}
    for host in "abs":
        enter(host)
        lines = (proc_read("snmp") + proc_read("netstat")).splitlines()
        for heading, line in zip(lines[::2], lines[1::2], strict=True):
            if not heading.startswith("IcmpMsg"):
                values = line.split()
                counts |= {f"{host} {name}": values[at] for at, name in damage_columns(heading)}
        words = proc_read("snmp6").split()
        if os.path.exists("/proc/thread-self/net/sctp"):
            words += proc_read("sctp/snmp").split()
        for name, value in zip(words[::2], words[1::2], strict=True):
            if value != "0" and re.search(DAMAGE, name):
                counts[f"{host} {name}"] = value
    for host in "ab":
        for name in "tx_dropped", "tx_errors", "rx_errors":
            counts[f"{host} {name}"] = link_read(host, f"statistics/{name}")
    return {name: value for name, value in counts.items() if value != "0"}


known_damage: dict[str, str] = {}


def note_damage() -> None:
    """Takes the counts as they are, for hosts that have just been set up."""
    global known_damage
    known_damage = damage()


def expect_no_damage() -> None:
    """TCP would hide a damaged segment by sending it again."""
    before = known_damage
    note_damage()
    assert known_damage == before, f"the counts were {before}, and are {known_damage}"


# Streams


def stream(
    address: str,
    *options: Option,
    source: str = "a",
    target: str = "b",
    size: int = len(DATA),
    send: Sender = socket.socket.sendall,
    protocol: int = 0,
    listener_options: tuple[Option, ...] = (),
    verify: bool = True,
) -> None:
    kind = family(address), socket.SOCK_STREAM, protocol
    with host_socket(target, *kind) as listener, host_socket(source, *kind) as sender:
        for option in (socket.SOL_SOCKET, socket.SO_OOBINLINE, 1), *listener_options:
            listener.setsockopt(*option)
        for option in options:
            sender.setsockopt(*option)
        listener.bind((address, 0))
        listener.listen()
        sender.connect(listener.getsockname())
        received = bytearray()
        with listener.accept()[0] as receiver:

            def receive() -> None:
                while len(received) < size and (part := receiver.recv(1 << 17)):
                    received.extend(part)

            reader = threading.Thread(target=receive, daemon=True)
            reader.start()
            send(sender, DATA[:size])
            reader.join()
    assert len(received) == size, f"{len(received)} of {size} bytes arrived"
    assert not verify or received == DATA[:size], "the payload has changed"


def tcp(address: str, source: str = "a", target: str = "b") -> None:
    stream(address, source=source, target=target)


def tcp_mss(address: str, mss: int, source: str = "a") -> None:
    stream(address, (socket.IPPROTO_TCP, socket.TCP_MAXSEG, mss), source=source, size=100_001)


def tcp_large_buffer(address: str, source: str) -> None:
    stream(address, (socket.SOL_SOCKET, SO_SNDBUFFORCE, 4 << 20), source=source)


def md5_key(peer: str) -> Option:
    packed = socket.inet_pton(family(peer), peer)
    port_and_flow = bytes(6 if family(peer) == socket.AF_INET6 else 2)
    sockaddr = struct.pack("H", family(peer)) + port_and_flow + packed
    return socket.IPPROTO_TCP, TCP_MD5SIG, struct.pack("128s2xH4x80s", sockaddr, 3, b"key")


def tcp_md5(address: str, source_address: str) -> None:
    stream(address, md5_key(address), listener_options=(md5_key(source_address),))


def send_scattered(sender: socket.socket, data: bytes, piece_size: int) -> None:
    """Each piece is a fragment of its own, at an odd address in a page of user memory."""
    sender.setsockopt(socket.SOL_SOCKET, SO_ZEROCOPY, 1)
    for part in cut(data, piece_size * 64):
        memory = memoryview(mmap.mmap(-1, mmap.PAGESIZE * 64))
        vector = []
        for page, piece in enumerate(cut(part, piece_size)):
            start = page * mmap.PAGESIZE + 1
            memory[start : start + len(piece)] = piece
            vector.append(memory[start : start + len(piece)])
        assert sender.sendmsg(vector, [], MSG_ZEROCOPY) == len(part)


def tcp_zerocopy(address: str) -> None:
    stream(address, send=lambda sender, data: send_scattered(sender, data, 61), size=50_001)


def tcp_tiny_fragments(address: str) -> None:
    """Small writes to two sockets take turns in one page, so that none can be merged."""

    def send(sender: socket.socket, data: bytes) -> None:
        kind = socket.AF_INET, socket.SOCK_STREAM
        with host_socket("a", *kind) as listener, host_socket("a", *kind) as other:
            listener.bind(("127.0.0.1", 0))
            listener.listen()
            other.connect(listener.getsockname())
            sender.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
            for part in cut(data, 173):
                sender.sendall(part)
                other.send(b"y", socket.MSG_MORE)
            sender.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 0)

    stream(address, send=send, size=100_001)


def tcp_changing_pages(address: str, call: str) -> None:
    """Another process rewrites the pages meanwhile. Any payload will do, but no wrong checksum."""
    with open(os.memfd_create("pages"), "r+b", buffering=0) as file:
        file.write(DATA)
        pages = mmap.mmap(file.fileno(), len(DATA))

        def zerocopy(sender: socket.socket, _: bytes) -> None:
            sender.setsockopt(socket.SOL_SOCKET, SO_ZEROCOPY, 1)
            sender.sendall(pages, MSG_ZEROCOPY)

        def sendfile(sender: socket.socket, data: bytes) -> None:
            sent = 0
            while sent < len(data):
                sent += os.sendfile(sender.fileno(), file.fileno(), sent, len(data) - sent)

        parent = os.getpid()
        if (writer := os.fork()) == 0:
            while os.getppid() == parent:
                pages[:] = pages[1:] + pages[:1]
            os._exit(0)
        try:
            while pages[:8] == DATA[:8]:
                os.sched_yield()
            stream(address, send={"zerocopy": zerocopy, "sendfile": sendfile}[call], verify=False)
        finally:
            os.kill(writer, signal.SIGKILL)
            os.waitpid(writer, 0)


def tcp_urgent(address: str) -> None:
    def send(sender: socket.socket, data: bytes) -> None:
        for part in cut(data, 50_000):
            sender.sendall(part[:-1])
            sender.send(part[-1:], socket.MSG_OOB)

    stream(address, send=send)


def tcp_ip_options(address: str) -> None:
    stream(address, (socket.IPPROTO_IP, socket.IP_OPTIONS, b"\1" * 40))


def tcp_without_df(address: str) -> None:
    stream(address, (socket.IPPROTO_IP, IP_MTU_DISCOVER, 0))


def tcp_destination_options(address: str) -> None:
    stream(address, (socket.IPPROTO_IPV6, socket.IPV6_DSTOPTS, b"\0\1\x1e\x0c" + bytes(12)))


def tcp_hop_options(address: str) -> None:
    stream(address, (socket.IPPROTO_IPV6, socket.IPV6_HOPOPTS, b"\0\0\1\4" + bytes(4)))


def sctp(address: str) -> None:
    stream(address, protocol=socket.IPPROTO_SCTP, size=100_001)


# Datagrams


def datagrams(
    address: str,
    messages: list[bytes],
    *options: Option,
    source: str = "a",
    target: str = "b",
    send: Sender = socket.socket.send,
    segment_size: int = 0,
) -> None:
    """Each message arrives before the next is sent."""
    kind = family(address), socket.SOCK_DGRAM
    with host_socket(target, *kind) as receiver, host_socket(source, *kind) as sender:
        receiver.bind((address, 0))
        sender.connect(receiver.getsockname())
        # Only a few packets may wait for a neighbour or a path.
        sender.send(b"x")
        receiver.recv(1)
        for option in (socket.IPPROTO_UDP, UDP_SEGMENT, segment_size), *options:
            sender.setsockopt(*option)
        for message in messages:
            send(sender, message)
            for wanted in cut(message, segment_size) if segment_size else [message]:
                assert receiver.recv(1 << 16) == wanted, f"{len(wanted)} bytes have changed"


def udp_gso(address: str, total: int, size: int, source: str = "a", target: str = "b") -> None:
    datagrams(address, [DATA[:total]], source=source, target=target, segment_size=size)


def udp_fragmented(address: str) -> None:
    datagrams(address, [DATA[:65_000]])


def udp_corked(address: str) -> None:
    def send(sender: socket.socket, data: bytes) -> None:
        for part in cut(data, 19):
            sender.send(part, socket.MSG_MORE)
        sender.send(b"")

    datagrams(address, [DATA[:1900]], send=send)


def udp_zerocopy(address: str) -> None:
    datagrams(address, [DATA[:1776]], send=lambda sender, data: send_scattered(sender, data, 111))


def udp_sizes(address: str) -> None:
    """From empty on, around the size up to which a receive is copied, and around the MTU."""
    datagrams(address, [DATA[:size] for size in (*range(4), *range(200, 240), *range(1990, 2020))])


def udp_without_checksum(address: str) -> None:
    datagrams(address, [DATA[:999]], (socket.SOL_SOCKET, SO_NO_CHECK, 1))


# Packet sockets, whose virtio header asks for offloads as a virtual machine does

PORTS = struct.pack("!HH", 7, 7)
# The sequence number and the IPv4 ID both wrap within the packet.
FIRST_SEQUENCE = 0xFFFF_FFF0
FIRST_ID = 0xFFFE


def ones_sum(data: bytes) -> int:
    """RFC 1071, for data that is not all zeros."""
    return int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF or 0xFFFF


def pseudo_header(addresses: bytes, length: int) -> bytes:
    return addresses + struct.pack("!HH", socket.IPPROTO_TCP, length)


def virtio_send(address: str, source_address: str, size: int, mss: int, linear: int) -> None:
    """A TCP packet from a to b, with `linear` bytes in its head. An `mss` of 0 leaves it whole."""
    needs_checksum, gso_tcpv4, dont_fragment, psh_and_ack = 1, 1, 0x4000, 0x18
    addresses = socket.inet_aton(source_address) + socket.inet_aton(address)
    link = bytes.fromhex(link_read("b", "address").replace(":", "")) + b"\x08\0\0\0"
    ip = struct.pack("!BxHHHBB", 0x45, 40 + size, FIRST_ID, dont_fragment, 64, socket.IPPROTO_TCP)
    ip += struct.pack("!H", ones_sum(ip + addresses) ^ 0xFFFF) + addresses
    seed = ones_sum(pseudo_header(addresses, 20 + size))
    header = PORTS + struct.pack("!IIBBHH2x", FIRST_SEQUENCE, 1, 0x50, psh_and_ack, 100, seed)
    gso = gso_tcpv4 if mss else 0
    virtio = struct.pack("<BBHHHH", needs_checksum, gso, linear, mss, len(link + ip), 16)
    with host_socket("a", socket.AF_PACKET, socket.SOCK_RAW) as sender:
        sender.setsockopt(SOL_PACKET, PACKET_VNET_HDR, 1)
        sender.bind(("iba", 0x0800))
        sender.send(virtio + link + ip + header + DATA[:size])


def virtio(address: str, source_address: str, size: int, mss: int, linear: int) -> None:
    with host_socket("b", socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP) as capture:
        virtio_send(address, source_address, size, mss, linear)
        received = b""
        while len(received) < size:
            packet = capture.recv(1 << 16)
            addresses, segment = packet[12:20], packet[20:]
            if not segment.startswith(PORTS):
                continue
            total = ones_sum(pseudo_header(addresses, len(segment)) + segment)
            assert total == 0xFFFF, f"a wrong checksum after {len(received)} bytes"
            sequence = (FIRST_SEQUENCE + len(received)) % (1 << 32)
            assert int.from_bytes(segment[4:8]) == sequence, f"a gap after {len(received)} bytes"
            received += segment[20:]
    assert received == DATA[:size], "the payload has changed"
