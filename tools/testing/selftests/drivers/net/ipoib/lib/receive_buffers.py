# SPDX-License-Identifier: GPL-2.0
"""The measurements of receive_buffers.sh, which calls these functions through python.sh."""

import contextlib
import mmap
import os
import signal
import socket
import sys
import time
from collections.abc import Iterator

from serve import host_socket

PAGES_A_MIB = (1 << 20) // mmap.PAGESIZE
# What the job leaves above the low watermarks.
SPARE_PAGES = 4 * PAGES_A_MIB


def capacity(host: str, address: str, peer: str) -> int:
    """How many datagrams of 1,900 bytes a socket of the host holds."""
    with (
        host_socket(host, socket.AF_INET, socket.SOCK_DGRAM) as full,
        host_socket(host, socket.AF_INET, socket.SOCK_DGRAM) as other,
        host_socket(peer, socket.AF_INET, socket.SOCK_DGRAM) as sender,
    ):
        full.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 100_000)
        full.bind((address, 0))
        other.bind((address, 0))
        for _ in range(128):
            sender.sendto(bytes(1900), full.getsockname())
        # When this has arrived, so have the others.
        sender.sendto(b"x", other.getsockname())
        other.recv(1)
        held = 0
        with contextlib.suppress(BlockingIOError):
            while full.recv(1, socket.MSG_DONTWAIT):
                held += 1
        return held


def first_socket_holds_more(first: str, address: str, second: str, other_address: str) -> None:
    more, fewer = capacity(first, address, second), capacity(second, other_address, first)
    print(f"NOTE: a socket holds {more} datagrams on {first}, and {fewer} on {second}")
    assert more > 1.25 * fewer, f"{more} is not clearly more than {fewer}"


def proc_sum(path: str, name: str) -> int:
    """The sum of the values that the file gives under that name."""
    with open(path) as file:
        return sum(int(words[1]) for words in map(str.split, file) if words[:1] == [name])


def write(path: str, text: str) -> None:
    with open(path, "w") as file:
        file.write(text)


def take_memory() -> list[mmap.mmap]:
    floor = proc_sum("/proc/zoneinfo", "low") + SPARE_PAGES
    taken = []
    for _ in range(2):
        write("/proc/sys/vm/drop_caches", "3")
        while (pages := proc_sum("/proc/vmstat", "nr_free_pages") - floor) > 0:
            size = max(pages // 2, PAGES_A_MIB // 2) * mmap.PAGESIZE
            taken.append(mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_POPULATE))
    return taken


@contextlib.contextmanager
def large_job() -> Iterator[None]:
    """A process holds nearly all memory, and is the OOM killer's first choice."""
    ready, announce = os.pipe()
    if (job := os.fork()) == 0:
        try:
            write("/proc/self/oom_score_adj", "1000")
            _held = take_memory()
            os.write(announce, b"x")
            signal.pause()
        finally:
            os._exit(1)
    os.close(announce)
    try:
        assert os.read(ready, 1), "the job has ended before it had the memory"
        yield
    finally:
        os.close(ready)
        os.kill(job, signal.SIGKILL)
        os.waitpid(job, 0)


def connect_without_memory(address: str) -> None:
    """Host a makes its first connection to b, and sends 20 datagrams over it."""
    with (
        host_socket("a", socket.AF_INET, socket.SOCK_DGRAM) as sender,
        host_socket("b", socket.AF_INET, socket.SOCK_DGRAM) as receiver,
    ):
        receiver.bind((address, 0))
        receiver.settimeout(20)
        sender.connect(receiver.getsockname())
        kills = proc_sum("/proc/vmstat", "oom_kill")
        with large_job():
            write(f"{sys.argv[2]}/a/class/net/iba/mode", "connected\n")
            for number in range(20):
                sender.send(bytes([number]) * 1400)
                assert receiver.recv(2000) == bytes([number]) * 1400
                # The SRQ grows in the background.
                time.sleep(0.05)
            kills = proc_sum("/proc/vmstat", "oom_kill") - kills
        assert kills == 0, f"the OOM killer has ended {kills} processes"
