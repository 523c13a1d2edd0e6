# SPDX-License-Identifier: GPL-2.0
"""The numbered UDP flow of order.sh, which calls these functions through python.sh."""

import contextlib
import os
import signal
import socket
import threading
import time

from serve import host_socket

PERIOD = 0.002
DATAGRAMS_A_PERIOD = 2


class Flow(threading.Thread):
    """Sends from a to b at a steady rate, and keeps the numbers in the order of arrival."""

    def __init__(self, address: str, address_of_a: str, address_of_b: str) -> None:
        super().__init__(daemon=True)
        self.sent = 0
        self.received: list[int] = []
        self.running = True
        self.receiver = host_socket("b", socket.AF_INET, socket.SOCK_DGRAM)
        self.receiver.bind((address, 0))
        self.receiver.setblocking(False)
        self.sender = host_socket("a", socket.AF_INET, socket.SOCK_DGRAM)
        if address != address_of_b:
            membership = socket.inet_aton(address) + socket.inet_aton(address_of_b)
            self.receiver.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, membership)
            interface = socket.inet_aton(address_of_a)
            self.sender.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, interface)
        self.sender.connect(self.receiver.getsockname())

    def run(self) -> None:
        # With XPS, a sender that changes CPU may change queue. The stack keeps its order
        # only while the adapter does, which across an event it need not.
        os.sched_setaffinity(0, {0})
        with self.sender, self.receiver:
            while self.running:
                for _ in range(DATAGRAMS_A_PERIOD):
                    # A datagram that the stack refuses keeps its number for the next try.
                    with contextlib.suppress(OSError):
                        self.sender.send(self.sent.to_bytes(4))
                        self.sent += 1
                with contextlib.suppress(BlockingIOError):
                    while True:
                        self.received.append(int.from_bytes(self.receiver.recv(4)))
                time.sleep(PERIOD)

    def wait_for(self, number: int) -> None:
        """Returns once that datagram, or a later one, has arrived."""
        while max(self.received, default=-1) < number:
            time.sleep(10 * PERIOD)


flow: Flow | None = None


def start(address: str, address_of_a: str, address_of_b: str) -> None:
    """Returns once the flow arrives, which a join or a path query may delay."""
    global flow
    if flow:
        flow.running = False
    flow = Flow(address, address_of_a, address_of_b)
    flow.start()
    flow.wait_for(0)


def send_from_each_cpu_in_turn(address: str, stopped_sm: int) -> None:
    """Sends while there is no path, lets the SM go on, and checks the order of arrival."""
    numbers, cpus = list(range(8)), os.sched_getaffinity(0)
    with (
        host_socket("a", socket.AF_INET, socket.SOCK_DGRAM) as sender,
        host_socket("b", socket.AF_INET, socket.SOCK_DGRAM) as receiver,
    ):
        receiver.bind((address, 0))
        receiver.settimeout(30)
        sender.connect(receiver.getsockname())
        try:
            for number in numbers:
                os.sched_setaffinity(0, {number % 2})
                sender.send(bytes([number]))
        finally:
            os.sched_setaffinity(0, cpus)
            os.kill(stopped_sm, signal.SIGCONT)
        arrived = [receiver.recv(1)[0] for _ in numbers]
    assert arrived == numbers, f"they came as {arrived}"


def advance(count: int) -> None:
    """Returns once the flow has got `count` datagrams past those sent so far."""
    flow.wait_for(flow.sent + count)


def finish(loss: str) -> None:
    """Nothing has come late or twice. If `loss` is "lossless", nothing is missing either.

    Call `advance` first, so that all that was sent during the events lies before the last arrival.
    """
    flow.running = False
    flow.join()
    steps = list(zip(flow.received, flow.received[1:], strict=False))
    backwards = [(first, second) for first, second in steps if second <= first]
    assert not backwards, f"late or repeated, as (before, after): {backwards[:20]}"
    gaps = [(first, second) for first, second in steps if second != first + 1]
    assert loss != "lossless" or not gaps, f"lost between: {gaps[:20]}"
