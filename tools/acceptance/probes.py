# SPDX-License-Identifier: GPL-2.0
"""Sends traffic to the peer's echo servers, and verifies every byte that returns."""

import os
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from commands import PATIENCE, Failure, succeeds, wait_for
from peer import Peer


def ping(address: str, *options: str) -> None:
    """Waits for an answer: the first packets may be spent on finding the path."""
    command = ["ping", "-nq", "-c1", "-W1", *options, address]
    wait_for(f"an answer to `{' '.join(command)}`", lambda: succeeds(*command))


def tcp(address: str, port: int, size: int = 1 << 20) -> None:
    sent, received = os.urandom(size), bytearray()
    with ThreadPoolExecutor() as pool, socket.create_connection((address, port), PATIENCE) as ours:
        pool.submit(ours.sendall, sent)
        while len(received) < size and (data := ours.recv(1 << 18)):
            received += data
    if received != sent:
        raise Failure(f"TCP with {address} returned other bytes than were sent")


def udp(source: str, address: str, port: int, size: int) -> None:
    sent = os.urandom(size)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as ours:
        ours.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton(source))
        ours.settimeout(1)

        def returns() -> bool:
            with suppress(TimeoutError):
                ours.sendto(sent, (address, port))
                if ours.recv(65535) != sent:
                    raise Failure(f"UDP with {address} returned other bytes than were sent")
                return True
            return False

        wait_for(f"the echo of {size} bytes from {address}", returns)


@contextmanager
def under_traffic(peer: Peer) -> Iterator[None]:
    stop = threading.Event()

    def keep_sending() -> None:
        while True:
            last = stop.is_set()
            tcp(peer.ipv4, peer.ports["tcp"])
            if last:
                return

    with ThreadPoolExecutor() as pool:
        sender = pool.submit(keep_sending)
        try:
            yield
        finally:
            stop.set()
        sender.result()
