# SPDX-License-Identifier: GPL-2.0
"""Measures throughput, processor time and latency of the driver that is loaded."""

import json
import os
import re
from pathlib import Path

from commands import PATIENCE, Failure, run
from peer import Peer

TRANSFERS = {"TCP send": [], "TCP receive": ["-R"], "TCP send, 4 streams": ["-P4"]}


def busy_seconds() -> float:
    """Of all this node's processors, since most of a driver's work is in no process."""
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def measure(peer: Peer, seconds: int) -> dict[str, float]:
    figures = {}
    for name, options in TRANSFERS.items():
        command = ["iperf3", "-J", "-c", peer.ipv4, "-p", peer.start_iperf3(), f"-t{seconds}"]
        before = busy_seconds()
        result = json.loads(run(*command, *options, seconds=seconds + PATIENCE))
        busy = busy_seconds() - before
        received = result.get("end", {}).get("sum_received", {})
        if not received.get("bytes"):
            raise Failure(f"{name}: {result.get('error', 'nothing arrived')}")
        figures[f"{name}, Mbit/s"] = received["bits_per_second"] / 1e6
        figures[f"{name}, CPU s/GB"] = busy / (received["bytes"] / 1e9)
    pings = run("ping", "-nqf", f"-w{seconds}", peer.ipv4, seconds=seconds + PATIENCE)
    if not (times := re.search(r"= [\d.]+/([\d.]+)/", pings)):
        raise Failure(f"ping measured nothing: {pings}")
    figures["Ping round trip, µs"] = float(times[1]) * 1000
    return figures


def table(figures: dict[str, dict[str, float]]) -> str:
    """Gives each driver a column."""
    lines = [" " * 32 + "".join(f"{driver:>14}" for driver in figures)]
    for row in next(iter(figures.values())):
        lines.append(f"{row:32}" + "".join(f"{it[row]:14.2f}" for it in figures.values()))
    return "\n".join(lines)
