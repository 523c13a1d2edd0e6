#!/usr/bin/python3 -B
# SPDX-License-Identifier: GPL-2.0
"""Measures the instructions, calls and memory that our driver and the C one need.

Runs in the sysroot.
"""

import json
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict

import chart
from guest import (
    BUILD,
    CASES,
    INTERRUPTS,
    OURS,
    THEIRS,
    Samples,
    by_guest,
    chosen,
    on_chosen_adapters,
    run,
)
from table import BUSIEST, CHOICES, INSTRUCTIONS, MEMORY, POSTS, Row, print_rows

POSTS_CASE, POSTS_AIMS = "tcp", (8, 32)

STATES = {
    "up": ("Memory, up", (6, 12)),
    "connected": ("Memory, connected peer", (1, 4)),
    "down": ("Memory, down", (20, 100)),
}

OFFLOADS = {"none": "", "lso": ", LSO"}

# The sizes at which to measure what an entry of each table costs.
GROWTH = {"groups": (100, 1_000), "destinations": (1_000, 10_000)}


def ipoib_steps(names: list[str], repeats: int) -> Iterator[str]:
    for name in names:
        if name in CASES:
            yield from CASES[name].set_up()
            for mode in CASES[name].modes:
                yield f"interrupts {INTERRUPTS[mode]}"
                yield from CASES[name].samples(f"{name}/{mode}", repeats)
        elif name in GROWTH:
            yield from (f"growth {name} {size}" for size in GROWTH[name])
        else:
            yield from (f"interface_memory {offloads}" for offloads in OFFLOADS)


def veth_steps(names: list[str]) -> Iterator[str]:
    for name in names:
        if (case := CASES.get(name)) and not case.is_choice:
            yield f"use_veth {case.offloads} {case.mtu}"
            yield from case.samples(f"{name}/veth", 1)


def baseline_of(name: str) -> str:
    return name in CASES and CASES[name].against or name


def aims(pair: tuple[float, float] | None, mode: str) -> tuple[float | None, float | None]:
    if pair is None:
        return None, None
    return (1, None) if mode == "immediate" else pair


def make_rows(theirs: Samples, ours: Samples) -> Iterator[Row]:
    for name, case in CASES.items():
        baseline = baseline_of(name)
        for mode in INTERRUPTS:
            if (key := f"{name}/{mode}") in ours and case.cpus == 1:
                costs = theirs[f"{baseline}/{mode}"], ours[key], theirs.get(f"{baseline}/veth", [])
                labels = case.title, case.traffic.unit, mode
                if case.is_choice and case.aims:
                    yield Row(key, CHOICES, *labels, *costs, *case.aims)
                else:
                    yield Row(key, INSTRUCTIONS, *labels, *costs, *aims(case.aims, mode))
    for name, case in CASES.items():
        if case.cpus > 1 and (key := f"{name}/immediate/busiest") in ours:
            shares = theirs[f"{baseline_of(name)}/immediate/busiest"], ours[key]
            yield Row(key, BUSIEST, case.title, "", "immediate", *shares)
    for mode in INTERRUPTS:
        if (key := f"{POSTS_CASE}/{mode}/posts") in ours:
            labels = "Post calls, TCP 2044", "packet", mode
            yield Row(key, POSTS, *labels, theirs[key], ours[key], [], *aims(POSTS_AIMS, mode))
    for state, (title, pair) in STATES.items():
        for offloads, suffix in OFFLOADS.items():
            if (key := f"memory/{offloads}/{state}") in ours:
                yield Row(key, MEMORY, title + suffix, "", "", theirs[key], ours[key], [], *pair)


def print_growth(tables: list[str], theirs: Samples, ours: Samples) -> None:
    line = "{:<20} {:<13} {:>12} {:>12}".format
    print("\nCost of each entry as a table grows, without OpenSM's")
    print(line("Table", "Cost", THEIRS, OURS))
    for table in tables:
        for cost in ("instructions", "bytes"):
            for size in GROWTH[table]:
                values = (runs[f"{table}/{size}/{cost}"][0] for runs in (theirs, ours))
                print(line(f"{size:,} {table}", cost, *(f"{value:,.0f}" for value in values)))


def save(rows: list[Row], theirs: Samples, ours: Samples) -> None:
    table = [
        asdict(row)
        | {"ratio": row.ratio, "target_met": row.meets(row.target), "goal_met": row.meets(row.goal)}
        for row in rows
    ]
    results = {"rows": table, THEIRS: theirs, OURS: ours}
    (BUILD / "bench.json").write_text(json.dumps(results, indent=2) + "\n")
    (BUILD / "bench.svg").write_text(chart.draw(rows))
    print("\nThe figures are in build/bench.json, and their chart in build/bench.svg")


def main() -> int:
    repeats = os.environ.get("REPEATS", "3").strip()
    if not repeats.isdecimal() or int(repeats) < 1:
        sys.exit(f"error: REPEATS must be a positive number, not '{repeats}'")
    offered = [*CASES, "memory", *GROWTH]
    theirs: Samples = {}
    ours: Samples = {}
    wanted = on_chosen_adapters(chosen("CASES", offered, offered))
    for guest, names in by_guest([*map(baseline_of, wanted)]).items():
        theirs |= run(THEIRS, guest, [*veth_steps(names), *ipoib_steps(names, int(repeats))])
    for guest, names in by_guest(wanted).items():
        ours |= run(OURS, guest, [*ipoib_steps(names, int(repeats))])

    if rows := list(make_rows(theirs, ours)):
        print_rows(rows)
    if tables := [name for name in GROWTH if f"{name}/{GROWTH[name][0]}/bytes" in ours]:
        print_growth(tables, theirs, ours)
    save(rows, theirs, ours)
    if worse := [row.key for row in rows if row.is_worse]:
        print(f"\n{OURS} costs more than {THEIRS} in: {', '.join(worse)}")
    return 1 if worse else 0


if __name__ == "__main__":
    sys.exit(main())
