#!/usr/bin/python3 -BS
# SPDX-License-Identifier: GPL-2.0
"""Usage: watch_packets.py NETNS:DEVICE...

Prints "ready", and then a line for each packet that a raw packet socket sees:
the device, the packet's type, the hardware type, the length of the sender's
address, the protocol, and the first bytes.
"""

import os
import select
import socket
import sys

TYPES = ["host", "broadcast", "multicast", "otherhost", "outgoing"]
SHOWN_BYTES = 64


def watch(place: str) -> socket.socket:
    namespace, device = place.split(":")
    os.setns(os.open(f"/run/netns/{namespace}", os.O_RDONLY))
    tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    tap.bind((device, socket.ETH_P_ALL))
    return tap


def main() -> None:
    taps = {watch(place): place.split(":")[1] for place in sys.argv[1:]}
    print("ready", flush=True)
    while True:
        for tap in select.select(list(taps), [], [])[0]:
            data, (_, protocol, kind, hardware, sender) = tap.recvfrom(SHOWN_BYTES)
            view = f"{TYPES[kind]} {hardware} {len(sender)} {protocol:04x} {data.hex()}"
            print(taps[tap], view, flush=True)


main()
