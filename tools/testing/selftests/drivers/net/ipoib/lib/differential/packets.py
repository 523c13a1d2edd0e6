# SPDX-License-Identifier: GPL-2.0
"""What packet sockets see, and how each frame is counted."""

import contextlib
import ctypes
import socket
import struct

from commands import A, B, set_mode
from transcript import (
    ENHANCED,
    PATIENCE,
    Transcript,
    address_of,
    fabric,
    read,
    show,
    wait_until,
)

ALL, IPV4, IPV6, ARP, RARP, TIPC, UNKNOWN = 0x0003, 0x0800, 0x86DD, 0x0806, 0x8035, 0x88CA, 0x88B5
COUNTERS = ("packets", "bytes", "errors")


def listen(link: str, kind: socket.SocketKind) -> socket.socket:
    listener = socket.socket(socket.AF_PACKET, kind)
    listener.bind((link, ALL))
    listener.settimeout(PATIENCE)
    return listener


def receive(listener: socket.socket, payload: bytes) -> str:
    """Describes the next frame that ends in the payload."""
    while True:
        frame, (_, protocol, packet_type, link_type, sender) = listener.recvfrom(70000)
        if frame.endswith(payload):
            header = frame.removesuffix(payload).hex(":")
            return f"[{header}] {protocol:#x} type {packet_type} hatype {link_type} {sender!r}"


def send_raw(destination: bytes, protocol: int, payload: bytes) -> None:
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as sender:
        sender.sendto(destination + struct.pack("!H2x", protocol) + payload, (A, protocol))


def send_datagram(destination: bytes, protocol: int, payload: bytes) -> None:
    """Python's own sendto() takes no address of more than eight bytes."""
    index, wire_order = socket.if_nametoindex(A), socket.htons(protocol)
    to = struct.pack("HHi3xB20s", socket.AF_PACKET, wire_order, index, 20, destination)
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as sender:
        libc = ctypes.CDLL(None, use_errno=True)
        if libc.sendto(sender.fileno(), payload, len(payload), 0, to, len(to)) < 0:
            raise OSError(ctypes.get_errno(), "sendto")


def send_to_nobody() -> None:
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as sender:
        sender.bind((A, IPV4))
        sender.send(bytes(20))


def has_counted(link: str, hca: str, counter: str, reliable: str) -> bool:
    # Only ib_hwsim comes here, since enhanced mode's counts are not compared.
    adapter = dict(map(str.split, read(f"/sys/kernel/debug/ib_hwsim/{hca}/counters").splitlines()))
    total = int(adapter[counter]) + int(adapter[reliable])
    return int(show(link, f"statistics/{counter}")) == total


def counters() -> dict[str, int]:
    """Waits until the links have counted all that their adapters have."""
    if ENHANCED:
        # C shows what mlx5 counts and no more, and nothing of what hfi1 counts.
        return {}
    wait_until("A has counted", lambda: has_counted(A, "a", "tx_packets", "rc_sent"))
    wait_until("B has counted", lambda: has_counted(B, "b", "rx_packets", "rc_received"))
    files = [(A, f"tx_{name}") for name in (*COUNTERS, "dropped")] + [(A, "rx_packets")]
    files += [(B, f"rx_{name}") for name in COUNTERS] + [(B, "multicast")]
    return {f"{link} {name}": int(show(link, f"statistics/{name}")) for link, name in files}


def packets(log: Transcript) -> None:
    unicast, broadcast = address_of(B), address_of(B, "broadcast")
    all_hosts = broadcast[:16] + bytes([0, 0, 0, 1])

    def note_counts(what: str, before: dict[str, int]) -> None:
        rises = (f"{name} +{value - before[name]}" for name, value in counters().items())
        log.note(f"{what}, counted", ", ".join(rises))

    def observe(what: str, destination: bytes, protocol: int, raw: bool = True) -> None:
        send = send_raw if raw else send_datagram
        payload = what.encode().ljust(100, b".")
        # The first frame may wait for a path or a group, which B may be yet to join.
        with listen(B, socket.SOCK_DGRAM) as listener:
            listener.settimeout(0.5)

            def arrives() -> bool:
                probe = next(probes).to_bytes(60)
                send(destination, protocol, probe)
                with contextlib.suppress(TimeoutError):
                    return bool(receive(listener, probe))
                return False

            wait_until(f"{what} arrives", arrives)
        before = counters()
        with (
            listen(A, socket.SOCK_RAW) as sent,
            listen(B, socket.SOCK_RAW) as received,
            listen(B, socket.SOCK_DGRAM) as cooked,
        ):
            send(destination, protocol, payload)
            log.note(f"{what}, sent", receive(sent, payload))
            log.note(f"{what}, received", receive(received, payload))
            log.note(f"{what}, cooked", receive(cooked, payload))
        note_counts(what, before)

    probes = iter(range(1, 1 << 32))
    for protocol in (IPV4, IPV6, ARP, RARP, TIPC):
        observe(f"unicast {protocol:#x}", unicast, protocol)
    observe("from a datagram socket", unicast, IPV4, raw=False)
    observe("broadcast", broadcast, IPV4)
    observe("multicast", all_hosts, IPV4)
    observe("multicast with a foreign P_Key", all_hosts[:8] + b"\x80\x77" + all_hosts[10:], IPV4)

    before = counters()
    log.attempt("unknown protocol", send_raw, unicast, UNKNOWN, bytes(100))
    wait_until("it is dropped", lambda: ENHANCED or counters() != before)
    note_counts("unknown protocol", before)
    log.attempt("above the MTU", send_raw, unicast, IPV4, bytes(2045))
    log.fatal_to_c("no destination", send_to_nobody)

    set_mode(A, "connected")
    observe("connected", unicast, IPV4)
    set_mode(A, "datagram")

    with listen(B, socket.SOCK_RAW) as listener:
        fabric(f"inject b 1 {UNKNOWN:04x}1234{b'unknown'.hex()}")
        log.note("unknown protocol, received", receive(listener, b"unknown"))
