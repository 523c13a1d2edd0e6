#!/usr/bin/python3 -B
# SPDX-License-Identifier: GPL-2.0
"""Counts guest instructions per unit of traffic, for our driver and the C one.

Runs in the sysroot. Each driver gets a guest of its own, so neither sees the other.
"""

import json
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[2] / "build"
OURS, THEIRS = "ib_ipoib_rs", "ib_ipoib"
MIB = 1 << 20

# Microseconds from a post to its interrupt.
INTERRUPTS = {"delayed": 500, "immediate": 0}


@dataclass(frozen=True)
class Case:
    name: str
    unit: str
    # Enough for about 10^9 instructions: the guest reports idle time only to 10^7.
    units: int
    # Arguments of the traffic tool, in which {} is `units` times `scale`.
    traffic: str
    scale: int = 1
    mode: str = "datagram"

    def sample(self, key: str, units: int) -> str:
        return f"sample {key} {self.traffic.format(units * self.scale)}"


CASES = [
    Case("udp", "packet", 64_000, "udp count={} size=64 window=64"),
    Case("tcp", "MiB", 160, "tcp bytes={}", MIB),
    Case("connected", "MiB", 320, "tcp bytes={}", MIB, "connected"),
]

# The sizes at which to measure what an entry of each table costs.
GROWTH = {"groups": (100, 1_000), "destinations": (1_000, 10_000)}
COSTS = ("instructions", "bytes")

Samples = dict[str, list[float]]


def measure(driver: str, cases: list[Case], tables: list[str], repeats: int) -> Samples:
    """Returns the cost per unit of each run, by "case/interrupts" or "table/size/cost"."""
    steps = [f". {HERE}/guest.sh", "bench_start"]
    units = {}
    for mode, delay in INTERRUPTS.items():
        steps.append(f"interrupts {delay}")
        for case in cases:
            key = f"{case.name}/{mode}"
            units[key] = case.units
            steps.append(f"use_mode {case.mode}")
            steps.append(case.sample("warm-up", case.units // 16) + " >/dev/null")
            steps += [case.sample(key, case.units)] * repeats
    for table in tables:
        for size in GROWTH[table]:
            units |= {f"{table}/{size}/{cost}": size for cost in COSTS}
            steps.append(f"growth {table} {size}")
    steps.append("bench_finish")

    samples: Samples = {key: [] for key in units}
    with subprocess.Popen(
        [HERE.parent / "vm/boot", "--icount", "\n".join(steps)],
        env={"TIMEOUT": "3600", **os.environ, "DRIVER": driver, "DMA": "real"},
        stdout=subprocess.PIPE,
        errors="replace",
    ) as guest:
        for line in guest.stdout or ():
            match line.split():
                case ["sample", key, instructions]:
                    samples[key].append(int(instructions) / units[key])
                    print(f"    {driver} {key}: {samples[key][-1]:,.0f}", flush=True)
                case _:
                    print(f"    {line}", end="", flush=True)
    if guest.returncode:
        sys.exit(f"error: the guest that ran {driver} failed")
    return samples


def summary(samples: list[float]) -> str:
    median = statistics.median(samples)
    return f"{median:,.0f} ({(max(samples) - min(samples)) / median:.0%})"


def report(cases: list[Case], results: dict[str, Samples]) -> list[str]:
    """Prints the table, and returns the rows in which ours costs more."""
    row = "{:<18} {:<11} {:>18} {:>18} {:>9}".format
    worse = []
    print("\nGuest instructions of sender, receiver and adapters: median (range / median)\n")
    print(row("Case", "Interrupts", THEIRS, OURS, "C / ours"))
    for case in cases:
        for mode in INTERRUPTS:
            key = f"{case.name}/{mode}"
            theirs, ours = results[THEIRS][key], results[OURS][key]
            ratio = statistics.median(theirs) / statistics.median(ours)
            title = f"{case.name} per {case.unit}"
            print(row(title, mode, summary(theirs), summary(ours), f"{ratio:.2f}"))
            if ratio < 1:
                worse.append(key)
    return worse


def report_growth(tables: list[str], results: dict[str, Samples]) -> None:
    row = "{:<20} {:<13} {:>12} {:>12}".format
    print("\nCost of each entry as a table grows, without OpenSM's\n")
    print(row("Table", "Cost", THEIRS, OURS))
    for table in tables:
        for cost in COSTS:
            for size in GROWTH[table]:
                values = (results[name][f"{table}/{size}/{cost}"][0] for name in (THEIRS, OURS))
                print(row(f"{size:,} {table}", cost, *(f"{value:,.0f}" for value in values)))


def main() -> int:
    repeats = os.environ.get("REPEATS", "3").strip()
    if not repeats.isdecimal() or int(repeats) < 1:
        sys.exit(f"error: REPEATS must be a positive number, not '{repeats}'")
    names = os.environ.get("CASES", "").lower().replace(",", " ").split()
    offered = [*(case.name for case in CASES), *GROWTH]
    if not set(names) <= set(offered):
        sys.exit(f"error: CASES takes any of: {' '.join(offered)}")
    cases = [case for case in CASES if not names or case.name in names]
    tables = [table for table in GROWTH if not names or table in names]

    results = {}
    for driver in (THEIRS, OURS):
        print(f"==> Measuring {driver}", flush=True)
        results[driver] = measure(driver, cases, tables, int(repeats))
    (BUILD / "bench.json").write_text(json.dumps(results, indent=2) + "\n")

    if tables:
        report_growth(tables, results)
    if worse := report(cases, results) if cases else []:
        print(f"\n{OURS} costs more than {THEIRS} in: {', '.join(worse)}")
    return 1 if worse else 0


if __name__ == "__main__":
    sys.exit(main())
