# SPDX-License-Identifier: GPL-2.0
"""A stand-in for ibacm, to which the kernel offers path queries over netlink.

It grants the path from a port to itself without asking the SA, as ibacm does from its cache.
It fails every other query, which the kernel then sends to the SA. It prints "ready", and
then "granted" or "passed on" for each query.
"""

import socket
import struct

NETLINK_RDMA = 20
RDMA_NL_GROUP_LS = 3
RESOLVE = 4 << 10  # RDMA_NL_LS, RDMA_NL_LS_OP_RESOLVE
RDMA_NL_LS_F_ERR = 0x100
RDMA_NLA_F_MANDATORY = 1 << 13
LS_NLA_TYPE_PATH_RECORD = 1
LS_NLA_TYPE_DGID = 4
LS_NLA_TYPE_SGID = 5
# IB_PATH_GMP, IB_PATH_PRIMARY and IB_PATH_BIDIRECTIONAL.
ANY_USE = 0x2B

MESSAGE_HEADER = struct.Struct("IHHII")
RESOLVE_HEADER = struct.Struct("64sB3x")
ATTRIBUTE_HEADER = struct.Struct("HH")


def attributes(data: bytes) -> dict[int, bytes]:
    found = {}
    while data:
        length, kind = ATTRIBUTE_HEADER.unpack_from(data)
        found[kind & ~RDMA_NLA_F_MANDATORY] = data[ATTRIBUTE_HEADER.size : length]
        data = data[(length + 3) & ~3 :]
    return found


def own_path(device: str, port: int, gid: bytes) -> bytes:
    """An attribute with a PathRecord: reversible, default P_Key, MTU 2048, 10 Gb/s."""
    with open(f"/sys/class/infiniband/{device}/ports/{port}/lid") as file:
        lid = int(file.read(), 16)
    record = struct.pack("!8x16s16sHH5xBH2xBB8x", gid, gid, lid, lid, 0x80, 0xFFFF, 0x84, 0x83)
    value = struct.pack("I4x", ANY_USE) + record
    return (
        ATTRIBUTE_HEADER.pack(ATTRIBUTE_HEADER.size + len(value), LS_NLA_TYPE_PATH_RECORD) + value
    )


def resolve(query: bytes) -> bytes:
    """The attributes of the answer, or none for a failure."""
    device, port = RESOLVE_HEADER.unpack_from(query)
    asked = attributes(query[RESOLVE_HEADER.size :])
    if asked[LS_NLA_TYPE_DGID] != asked[LS_NLA_TYPE_SGID]:
        return b""
    return own_path(device.rstrip(b"\0").decode(), port, asked[LS_NLA_TYPE_SGID])


def main() -> None:
    kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_RDMA)
    kernel.bind((0, 1 << (RDMA_NL_GROUP_LS - 1)))
    print("ready", flush=True)
    while message := kernel.recv(4096):
        length, kind, _, sequence, _ = MESSAGE_HEADER.unpack_from(message)
        if kind != RESOLVE:
            continue
        answer = resolve(message[MESSAGE_HEADER.size : length])
        print("granted" if answer else "passed on", flush=True)
        flags = 0 if answer else RDMA_NL_LS_F_ERR
        header = MESSAGE_HEADER.pack(MESSAGE_HEADER.size + len(answer), kind, flags, sequence, 0)
        kernel.sendto(header + answer, (0, 0))


main()
