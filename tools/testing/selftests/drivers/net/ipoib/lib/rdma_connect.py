#!/usr/bin/python3 -BS
# SPDX-License-Identifier: GPL-2.0
"""Usage: rdma_connect.py FROM-NETNS TO-NETNS ADDRESS

Makes an rdma_cm connection between two namespaces. It speaks the kernel's ABI
(rdma_user_cm.h) itself, since librdmacm needs user verbs. The kernel resolves
the address and the path, and the request, the reply and the confirmation cross
the fabric. There are no queue pairs, so no data does.
"""

import ctypes
import os
import select
import socket
import struct
import sys

CREATE_ID, BIND_IP, RESOLVE_IP, RESOLVE_ROUTE = 0, 2, 3, 4
CONNECT, LISTEN, ACCEPT, GET_EVENT = 6, 7, 8, 12
ADDR_RESOLVED, ROUTE_RESOLVED, CONNECT_REQUEST, CONNECT_RESPONSE, ESTABLISHED = 0, 2, 4, 5, 9
PORT_SPACE_TCP, RELIABLE = 0x106, 2
PORT = 18515
WAIT_MS = 20_000


class End:
    def __init__(self, namespace: str) -> None:
        os.setns(os.open(f"/run/netns/{namespace}", os.O_RDONLY))
        self.channel = os.open("/dev/infiniband/rdma_cm", os.O_RDWR)
        self.reply = ctypes.create_string_buffer(512)
        self.call(CREATE_ID, "QQHB5x", 1, ctypes.addressof(self.reply), PORT_SPACE_TCP, RELIABLE)
        (self.id,) = struct.unpack_from("I", self.reply)

    def call(self, command: int, layout: str, *values: int | bytes) -> None:
        body = struct.pack(f"={layout}", *values)
        os.write(self.channel, struct.pack("IHH", command, len(body), len(self.reply)) + body)

    def expect(self, wanted: int) -> int:
        """Returns the ID that the next event is about."""
        if not select.select([self.channel], [], [], WAIT_MS / 1000)[0]:
            sys.exit(f"event {wanted} did not come")
        self.call(GET_EVENT, "Q", ctypes.addressof(self.reply))
        _, subject, event, status = struct.unpack_from("QIIi", self.reply)
        if event != wanted:
            sys.exit(f"event {event} with status {status} came in place of {wanted}")
        return int(subject)


def socket_address(text: str) -> bytes:
    if ":" in text:
        family, offset = socket.AF_INET6, bytes(4)
    else:
        family, offset = socket.AF_INET, b""
    return struct.pack("H", family) + PORT.to_bytes(2) + offset + socket.inet_pton(family, text)


def parameters() -> bytes:
    """No queue pair stands behind the number, which only has to be new."""
    return struct.pack("=II256x7xB", 0x800000 | int.from_bytes(os.urandom(2)), 0, 1)


def main() -> None:
    caller, callee = End(sys.argv[1]), End(sys.argv[2])
    address = socket_address(sys.argv[3])
    callee.call(BIND_IP, "Q28sI", 0, address, callee.id)
    callee.call(LISTEN, "II", callee.id, 1)
    caller.call(RESOLVE_IP, "28s28sII", b"", address, caller.id, WAIT_MS)
    caller.expect(ADDR_RESOLVED)
    caller.call(RESOLVE_ROUTE, "II", caller.id, WAIT_MS)
    caller.expect(ROUTE_RESOLVED)
    caller.call(CONNECT, "272sI4x", parameters(), caller.id)
    callee.call(ACCEPT, "Q272sI4x", 1, parameters(), callee.expect(CONNECT_REQUEST))
    caller.expect(CONNECT_RESPONSE)
    caller.call(ACCEPT, "Q272sI4x", 0, b"", caller.id)
    callee.expect(ESTABLISHED)


main()
