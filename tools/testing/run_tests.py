#!/usr/bin/python3 -B
# SPDX-License-Identifier: GPL-2.0
"""Runs the host tests, then the selftests in guests. Runs in the sysroot."""

import os
import random
import shlex
import shutil
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from guests import (
    ADAPTERS,
    BASIC,
    COLLECTION,
    DMA_MODES,
    SELFTESTS,
    Guest,
    choose,
    plan,
    scripts_of,
)
from tally import Tally

TESTING = Path(__file__).resolve().parent
BUILD = TESTING.parents[1] / "build"
HOST = "host"
DEBUG = os.environ.get("KERNEL") == "debug"

# The lines of a command's output, and its exit status.
Outcome = tuple[list[str], int]


def run(command: list[str], directory: Path, prefix: str = "", **environment: str) -> Outcome:
    """Shows the command's output as it comes, and returns it with the exit status."""
    lines = []
    with subprocess.Popen(
        command,
        cwd=directory,
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            lines.append(line.rstrip())
            print(f"{prefix}{lines[-1]}\n", end="", flush=True)
    return lines, process.returncode


def run_host_tests(tally: Tally) -> None:
    print("==> Host tests", flush=True)
    result = unittest.TextTestRunner().run(unittest.defaultTestLoader.discover(str(TESTING)))
    faults = [f"{HOST}: {test}" for test, _ in result.failures + result.errors]
    tally.failed += faults
    tally.passed += result.testsRun - len(faults)

    cargo = ["timeout", "1800", "cargo", "test", "--locked", "--workspace", "--no-fail-fast"]
    tally.add_cargo(HOST, *run(cargo, TESTING / "host"))


def install_selftests(directory: Path, scripts: list[str], kernel_directory: str) -> None:
    """Lays them out as the kernel's `make install` does, around its runner."""
    kernel = Path(kernel_directory) / "source/tools/testing/selftests"
    shutil.copytree(kernel / "kselftest", directory / "kselftest")
    shutil.copy(kernel / "run_kselftest.sh", directory)
    shutil.copytree(SELFTESTS, directory / COLLECTION)
    listing = "".join(f"{COLLECTION}:{script}\n" for script in scripts)
    (directory / "kselftest-list.txt").write_text(listing)


def kernel_of(guest: Guest) -> dict[str, str]:
    release, directory = os.environ["KERNEL_RELEASE"], os.environ["KERNEL_DIR"]
    if guest.debug and not DEBUG:
        release, directory = f"{release}-debug", f"/cache/debug/{release}"
    kind = "debug" if guest.debug else "stock"
    return {"KERNEL": kind, "KERNEL_RELEASE": release, "KERNEL_DIR": directory}


def run_guest(guest: Guest, is_alone: bool) -> Outcome:
    print(f"==> Selftests: {guest.label}", flush=True)
    kernel = kernel_of(guest)
    with tempfile.TemporaryDirectory(dir=BUILD, prefix="kselftest.") as directory:
        install_selftests(Path(directory), guest.scripts, kernel["KERNEL_DIR"])
        settings = {"ADAPTER": guest.adapter, "DMA": guest.dma} | guest.settings
        command = ["env", *(f"{name}={value}" for name, value in settings.items())]
        command += [f"{directory}/run_kselftest.sh", "--override-timeout", str(guest.limit)]
        log = BUILD / f"kernel-{guest.label}.log"
        return run(
            [str(TESTING / "vm/boot"), "--log", str(log), shlex.join(command)],
            TESTING,
            "" if is_alone else f"[{guest.label}] ",
            TIMEOUT=os.environ.get("TIMEOUT", str(guest.limit)),
            KERNEL_ARGS=f"{guest.kernel_arguments} {os.environ.get('KERNEL_ARGS', '')}",
            **kernel,
        )


def run_guests(tally: Tally, guests: list[Guest], jobs: int) -> None:
    guests = [guest for guest in guests if guest.scripts]
    is_alone = min(jobs, len(guests)) == 1
    with ThreadPoolExecutor(jobs) as pool:
        outcomes = pool.map(lambda guest: run_guest(guest, is_alone), guests)
        for guest, outcome in zip(guests, outcomes, strict=True):
            tally.add_guest(guest.label, guest.scripts, *outcome)


def run_suite(tally: Tally, full: bool, debug_too: bool) -> None:
    jobs = number("JOBS", "JOBS", 1)
    chosen = choose("TESTS", [HOST] * (not DEBUG) + scripts_of(DEBUG or debug_too))
    adapters = choose("ADAPTER", ADAPTERS) if full or os.environ.get("ADAPTER") else [BASIC]
    enhanced = [name for name in adapters if name != BASIC]
    guests = list(plan(chosen, enhanced, debug=True, full=False)) if debug_too else []
    guests += plan(chosen, adapters, DEBUG, full)
    if HOST in chosen and BASIC in adapters:
        run_host_tests(tally)
    run_guests(tally, guests, jobs)


def number(variable: str, name: str, default: int) -> int:
    text = os.environ.get(variable, str(default)).strip()
    if not (text.isascii() and text.isdecimal() and 0 < int(text) < 10**9):
        sys.exit(f"error: {name} must be a positive number below 10^9, not '{text}'")
    return int(text)


def run_torture(tally: Tally) -> None:
    seed = number("SEED", "SEED", random.randrange(1, 10**6))
    seconds = number("DURATION", "SECONDS", 300)
    dma = choose("DMA", DMA_MODES)[0]
    adapter = choose("ADAPTER", ADAPTERS)[0]
    settings = {"SEED": str(seed), "DURATION": str(seconds)}
    print(f"==> make torture SEED={seed} SECONDS={seconds} DMA={dma} ADAPTER={adapter}", flush=True)
    limit = 2 * seconds + 600
    guest = Guest("torture", ["torture.sh"], limit, DEBUG, dma, adapter, settings=settings)
    run_guests(tally, [guest], 1)


def main() -> int:
    if os.environ.get("DRIVER", "ib_ipoib_rs") not in ("ib_ipoib_rs", "ib_ipoib"):
        sys.exit("error: DRIVER must be ib_ipoib_rs or ib_ipoib")
    tally = Tally()
    if sys.argv[1:] == ["--torture"]:
        run_torture(tally)
    else:
        run_suite(tally, "--full" in sys.argv, "--debug-too" in sys.argv)

    if not tally.passed and not tally.failed and not tally.skipped:
        tally.failed.append("no test was selected")
    print()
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
