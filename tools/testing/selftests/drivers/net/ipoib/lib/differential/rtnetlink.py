# SPDX-License-Identifier: GPL-2.0
"""The requests of `ip link`, sent directly: `ip` hides the errno behind an extack message."""

import os
import socket
import struct

NEWLINK, DELLINK, GETLINK = 16, 17, 18
REQUEST, ACK, EXCLUSIVE, CREATE = 0x1, 0x4, 0x200, 0x400
ERROR_REPLY, ERROR_MESSAGE = 2, 1
SOL_NETLINK, CAP_ACK, EXT_ACK = 270, 10, 11
IFF_UP = 1

IFNAME, LINKINFO, VFINFO_LIST = 3, 18, 22
INFO_KIND, INFO_DATA, VF_INFO = 1, 2, 1
LINK_ATTRIBUTES = {
    "address": 1,
    "name": IFNAME,
    "mtu": 4,
    "link": 5,
    "master": 10,
    "txqueuelen": 13,
    "netns": 28,
    "numtxqueues": 31,
    "numrxqueues": 32,
}
IPOIB_ATTRIBUTES = {"pkey": 1, "mode": 2, "umcast": 3}
# The attribute, and the layout of the VF's number and the value in it.
VF_ATTRIBUTES = {
    "mac": (1, "I32s"),
    "vlan": (2, "II4x"),
    "spoofchk": (4, "II"),
    "state": (5, "II"),
    "trust": (9, "II"),
    "node_guid": (10, "IQ"),
    "port_guid": (11, "IQ"),
}

type Value = int | str | bytes


class Refusal(OSError):
    """`message` is the extack sentence, if there was one."""

    message = "none"


def pack(kind: int, value: Value) -> bytes:
    if isinstance(value, int):
        value = struct.pack("I", value)
    elif isinstance(value, str):
        value = value.encode() + b"\0"
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def unpack(data: bytes) -> dict[int, bytes]:
    attributes = {}
    while data:
        length, kind = struct.unpack_from("HH", data)
        attributes[kind & 0x3FFF] = data[4:length]
        data = data[(length + 3) & ~3 :]
    return attributes


def request(kind: int, flags: int, index: int, body: bytes, up: bool | None = None) -> bytes:
    """Returns the attributes of the reply."""
    link = struct.pack("4xiII", index, IFF_UP if up else 0, 0 if up is None else IFF_UP)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW) as channel:
        channel.setsockopt(SOL_NETLINK, CAP_ACK, 1)
        channel.setsockopt(SOL_NETLINK, EXT_ACK, 1)
        channel.send(struct.pack("IHH8x", 32 + len(body), kind, REQUEST | flags) + link + body)
        reply = channel.recv(65536)
    reply_kind, status = struct.unpack_from("4xH10xi", reply)
    if reply_kind != ERROR_REPLY:
        return reply[32:]
    if status:
        refusal = Refusal(-status, os.strerror(-status))
        if message := unpack(reply[36:]).get(ERROR_MESSAGE):
            refusal.message = message.rstrip(b"\0").decode()
        raise refusal
    return b""


def describe(kind: str | None, settings: dict[str, Value]) -> bytes:
    body = data = b""
    for name, value in settings.items():
        if name in IPOIB_ATTRIBUTES:
            raw = value if isinstance(value, bytes) else struct.pack("H", value)
            data += pack(IPOIB_ATTRIBUTES[name], raw)
        elif name in ("link", "master") and isinstance(value, str):
            body += pack(LINK_ATTRIBUTES[name], socket.if_nametoindex(value))
        else:
            body += pack(LINK_ATTRIBUTES[name], value)
    if kind or data:
        nested = pack(INFO_DATA, data) if data else b""
        body += pack(LINKINFO, pack(INFO_KIND, kind or "ipoib") + nested)
    return body


def add(name: str, kind: str = "ipoib", **settings: Value) -> None:
    request(NEWLINK, ACK | CREATE | EXCLUSIVE, 0, pack(IFNAME, name) + describe(kind, settings))


def change(device: str, up: bool | None = None, **settings: Value) -> None:
    request(NEWLINK, ACK, socket.if_nametoindex(device), describe(None, settings), up)


def change_vf(device: str, vf: int, name: str, value: Value) -> None:
    kind, layout = VF_ATTRIBUTES[name]
    body = pack(VFINFO_LIST, pack(VF_INFO, pack(kind, struct.pack(layout, vf, value))))
    request(NEWLINK, ACK, socket.if_nametoindex(device), body)


def delete(device: str) -> None:
    request(DELLINK, ACK, socket.if_nametoindex(device), b"")


def ipoib_data(device: str) -> str:
    attributes = unpack(request(GETLINK, 0, socket.if_nametoindex(device), b""))
    data = unpack(unpack(attributes[LINKINFO])[INFO_DATA])
    return " ".join(
        f"{name} {struct.unpack('H', data[kind])[0]:#x}" for name, kind in IPOIB_ATTRIBUTES.items()
    )
