#!/usr/bin/python3 -B
# SPDX-License-Identifier: GPL-2.0
"""Runs the host tests, and the selftests in guests. Runs in the sysroot."""

import os
import random
import sys
import tempfile
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import plan
from guests import BUILD, Guests, run
from plan import ADAPTERS, BASIC, DMA_MODES, HFI1, TESTING, Batch, choose
from tally import Tally

HOST = "host"
DEBUG = os.environ.get("KERNEL") == "debug"


def run_host_tests(prefix: str) -> Tally:
    print("==> Host tests", flush=True)
    tally, start = Tally(), time.monotonic()
    tests = unittest.defaultTestLoader.discover(str(TESTING / "runner"))
    result = unittest.TextTestRunner().run(tests)
    tally.failed += [f"{HOST}: {test}" for test, _ in result.failures + result.errors]
    tally.passed += result.testsRun - len(tally.failed)

    cargo = ["timeout", "1800", "cargo", "test", "--locked", "--workspace", "--no-fail-fast"]
    layouts = Path(os.environ["RUST_SOURCE"], "include/linux/mlx5/mlx5_ifc.h")
    for crate in "host", "connectx":
        outcome = run(cargo, TESTING / crate, prefix, MLX5_IFC=str(layouts))
        tally.add_cargo(crate, outcome.lines, outcome.status)
    tally.times[HOST] = time.monotonic() - start
    return tally


def run_all(batches: list[Batch], with_host: bool) -> Tally:
    """The host tests take the place of a guest while they run."""
    tasks = with_host + sum(len(batch.scripts) for batch in batches)
    jobs = max(min(number("JOBS", "JOBS", len(os.sched_getaffinity(0))), tasks), 1)
    tally = Tally()
    with tempfile.TemporaryDirectory(dir=BUILD, prefix="kselftest.") as folder:
        guests = Guests(batches, Path(folder), tally, prefixed=jobs > 1)
        guests.install_selftests()
        with ThreadPoolExecutor(jobs) as pool:
            host = pool.submit(run_host_tests, f"[{HOST}] " * (jobs > 1)) if with_host else None
            for worker in [pool.submit(guests.work) for _ in range(jobs)]:
                worker.result()
        guests.count_those_left()
    if host:
        tally.add(host.result())
    return tally


def is_set(*variables: str) -> bool:
    return any(os.environ.get(variable, "").strip() for variable in variables)


def run_suite(full: bool, debug_too: bool) -> Tally:
    chosen = choose("TESTS", [HOST] * (not DEBUG) + plan.scripts_of(DEBUG or debug_too))
    adapters = choose("ADAPTER", ADAPTERS, exact=True)
    dma_modes = choose("DMA", DMA_MODES)
    if full or is_set("ADAPTER"):
        batches = list(plan.batches(adapters, dma_modes, DEBUG, full))
    elif is_set("TESTS"):
        batches = plan.wherever_they_apply(chosen, dma_modes, DEBUG)
    elif DEBUG or is_set("CASES", "DMA", "DRIVER"):
        batches = list(plan.batches([BASIC], dma_modes, DEBUG, full))
    else:
        batches = plan.quick()
    if debug_too:
        batches = plan.under_sanitizers(adapters) + batches
    return run_all([batch.only(chosen) for batch in batches], HOST in chosen and BASIC in adapters)


def number(variable: str, name: str, default: int) -> int:
    text = os.environ.get(variable, str(default)).strip()
    if not (text.isascii() and text.isdecimal() and 0 < int(text) < 10**9):
        sys.exit(f"error: {name} must be a positive number below 10^9, not '{text}'")
    return int(text)


def run_torture() -> Tally:
    seed = number("SEED", "SEED", random.randrange(1, 10**6))
    seconds = number("DURATION", "SECONDS", 300)
    adapter = choose("ADAPTER", ADAPTERS, exact=True)[0]
    dma = {BASIC: choose("DMA", DMA_MODES)[0], HFI1: "virtual"}.get(adapter, "real")
    print(f"==> make torture SEED={seed} SECONDS={seconds} DMA={dma} ADAPTER={adapter}", flush=True)
    settings = {"SEED": str(seed), "DURATION": str(seconds)}
    limit = 2 * seconds + 600
    batch = Batch("torture", ["torture.sh"], DEBUG, adapter, dma, limit, settings=settings)
    return run_all([batch], with_host=False)


def main() -> int:
    if os.environ.get("DRIVER", "ib_ipoib_rs") not in ("ib_ipoib_rs", "ib_ipoib"):
        sys.exit("error: DRIVER must be ib_ipoib_rs or ib_ipoib")
    start = time.monotonic()
    if sys.argv[1:] == ["--torture"]:
        tally = run_torture()
    else:
        tally = run_suite("--full" in sys.argv, "--debug-too" in sys.argv)

    if not tally.passed and not tally.failed and not tally.skipped:
        tally.failed.append("no test was selected")
    print()
    for name, seconds in sorted(tally.times.items(), key=lambda entry: entry[1]):
        print(f"{seconds:5.0f} s  {name}")
    print(f"{time.monotonic() - start:5.0f} s  from start to end\n")
    for name in tally.skipped:
        print(f"skipped: {name}")
    for reason in tally.reasons[:20]:
        print(reason)
    for name in tally.failed:
        print(f"FAILED: {name}")
    print(tally)
    return 1 if tally.failed else 0


if __name__ == "__main__":
    sys.exit(main())
