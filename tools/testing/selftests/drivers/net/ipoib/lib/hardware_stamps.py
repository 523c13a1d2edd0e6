# SPDX-License-Identifier: GPL-2.0
"""The adapter's time stamps, for mlx5.sh. A datagram goes from host a to host b."""

import array
import fcntl
import select
import socket
import struct

from serve import host_socket

SIOCSHWTSTAMP, SIOCGHWTSTAMP = 0x89B0, 0x89B1
SO_TIMESTAMPING = 37
# SOF_TIMESTAMPING_TX_HARDWARE, SOF_TIMESTAMPING_RX_HARDWARE and SOF_TIMESTAMPING_RAW_HARDWARE.
HARDWARE_STAMPS = 0x45
# No flags, HWTSTAMP_TX_ON and HWTSTAMP_FILTER_ALL.
STAMP_ALL = [0, 1, 1]
PATIENCE_MS = 10_000


def configure(udp: socket.socket, interface: str, request: int, values: list[int]) -> list[int]:
    config = array.array("i", values)
    fcntl.ioctl(udp, request, struct.pack("16sP16x", interface.encode(), config.buffer_info()[0]))
    return list(config)


def next_stamp(udp: socket.socket, event: int, flags: int) -> tuple[int, int]:
    waiting = select.poll()
    waiting.register(udp, event)
    assert waiting.poll(PATIENCE_MS), "nothing came"
    messages = udp.recvmsg(1, 512, flags)[1]
    (stamps,) = (data for *kind, data in messages if kind == [socket.SOL_SOCKET, SO_TIMESTAMPING])
    return struct.unpack("32xqq", stamps)


def stamped_at_both_ends(address: str) -> None:
    sender, receiver = (host_socket(host, socket.AF_INET, socket.SOCK_DGRAM) for host in "ab")
    with sender, receiver:
        for udp, interface in (sender, "iba"), (receiver, "ibb"):
            configure(udp, interface, SIOCSHWTSTAMP, STAMP_ALL)
            assert configure(udp, interface, SIOCGHWTSTAMP, [0, 0, 0]) == STAMP_ALL
            udp.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPING, HARDWARE_STAMPS)
        receiver.bind((address, 0))
        sender.sendto(b"x", receiver.getsockname())
        assert next_stamp(sender, select.POLLERR, socket.MSG_ERRQUEUE) > (0, 0)
        assert next_stamp(receiver, select.POLLIN, 0) > (0, 0)
