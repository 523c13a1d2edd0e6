# SPDX-License-Identifier: GPL-2.0
"""The first packets of held_packets.sh, which calls these functions through python.sh.

They go from host a to host b. `sm` is the process ID of OpenSM.
"""

import contextlib
import errno
import os
import select
import signal
import socket
import struct
from collections.abc import Iterator

from serve import host_socket

SO_TIMESTAMPING = 37
# SOF_TIMESTAMPING_TX_SOFTWARE, SOF_TIMESTAMPING_SOFTWARE and SOF_TIMESTAMPING_OPT_TSONLY.
SOFTWARE_TRANSMIT_STAMPS = 0x812
SO_EE_ORIGIN_ICMP, SO_EE_ORIGIN_ICMP6, SO_EE_ORIGIN_TIMESTAMPING = 2, 3, 4
PMTUDISC_PROBE = 3

# By family: the level, its MTU_DISCOVER and RECVERR, and the origin of an ICMP error.
FAMILIES = {
    socket.AF_INET: (socket.IPPROTO_IP, 10, 11, SO_EE_ORIGIN_ICMP),
    socket.AF_INET6: (socket.IPPROTO_IPV6, 23, 25, SO_EE_ORIGIN_ICMP6),
}

# Both families together stay below the 64 packets that are held for one destination.
OVERSIZE_PACKETS = 20
NUMBERED_PACKETS = 16
# More than a ring of 64 sends takes.
FILLING_PACKETS = 100
MARK = b"numbered"
PATIENCE_MS = 10_000


@contextlib.contextmanager
def stopped(sm: int) -> Iterator[None]:
    os.kill(sm, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(sm, signal.SIGCONT)


def sender_to(address: str, port: int = 9) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    sender = host_socket("a", family, socket.SOCK_DGRAM)
    sender.connect((address, port))
    return sender


def receiver_at(address: str) -> socket.socket:
    receiver = host_socket("b", socket.AF_INET, socket.SOCK_DGRAM)
    receiver.bind((address, 0))
    receiver.settimeout(PATIENCE_MS / 1000)
    return receiver


def next_error(sender: socket.socket) -> tuple[int, int, int] | None:
    """The errno, origin and information of the next entry in the socket's error queue."""
    waiting = select.poll()
    waiting.register(sender, select.POLLERR)
    if not waiting.poll(PATIENCE_MS):
        return None
    level, _, recverr, _ = FAMILIES[sender.family]
    messages = sender.recvmsg(1, 512, socket.MSG_ERRQUEUE)[1]
    (error,) = (data for *kind, data in messages if kind == [level, recverr])
    return struct.unpack_from("IB3xI", error)


def oversize(sm: int, size: int, mtu: int, *addresses: str) -> None:
    """Each of many sockets sends one packet, and gets an ICMP error that names `mtu`."""
    with contextlib.ExitStack() as stack:
        senders = [stack.enter_context(sender_to(to)) for to in addresses * OVERSIZE_PACKETS]
        for sender in senders:
            level, mtu_discover, recverr, _ = FAMILIES[sender.family]
            # The stack must not refuse a packet for what an earlier one has taught it.
            sender.setsockopt(level, mtu_discover, PMTUDISC_PROBE)
            sender.setsockopt(level, recverr, 1)
        with stopped(sm):
            for sender in senders:
                sender.send(bytes(size))
        for number, sender in enumerate(senders):
            error, wanted = next_error(sender), (errno.EMSGSIZE, FAMILIES[sender.family][3], mtu)
            assert error == wanted, f"packet {number} got the error {error}, not {wanted}"


def stamped(sm: int, address: str) -> None:
    with receiver_at(address) as receiver, sender_to(*receiver.getsockname()) as sender:
        sender.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPING, SOFTWARE_TRANSMIT_STAMPS)
        with stopped(sm):
            sender.send(b"x")
        receiver.recv(1)
        stamp = next_error(sender)
        assert stamp == (errno.ENOMSG, SO_EE_ORIGIN_TIMESTAMPING, 0), f"the stamp is {stamp}"


# The receiver, and a capture on a's interface.
watchers: tuple[socket.socket, socket.socket]


def send_numbered(sm: int, address: str, known: str = "") -> None:
    """Half way, packets to the `known` address can fill the transmit ring."""
    global watchers
    receiver = receiver_at(address)
    capture = host_socket("a", socket.AF_PACKET, socket.SOCK_DGRAM)
    capture.bind(("iba", socket.ETH_P_ALL))
    watchers = receiver, capture
    with sender_to(*receiver.getsockname()) as sender, stopped(sm):
        for number in range(NUMBERED_PACKETS):
            if known and number == NUMBERED_PACKETS // 2:
                for _ in range(FILLING_PACKETS):
                    sender.sendto(b"x", (known, 9))
            sender.send(MARK + bytes([number]))


def expect_numbered() -> None:
    """All that `send_numbered` sent has arrived in order, and was captured once."""
    receiver, capture = watchers
    numbers, captured = list(range(NUMBERED_PACKETS)), []
    with receiver, capture:
        arrived = [receiver.recv(64)[-1] for _ in numbers]
        with contextlib.suppress(BlockingIOError):
            while packet := capture.recv(2048, socket.MSG_DONTWAIT):
                if packet[:-1].endswith(MARK):
                    captured.append(packet[-1])
    assert arrived == numbers, f"they came as {arrived}"
    assert captured == numbers, f"the capture has {captured}"
