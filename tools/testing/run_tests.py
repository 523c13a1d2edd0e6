#!/usr/bin/python3 -B
# SPDX-License-Identifier: GPL-2.0
"""Runs the host tests, then the selftests in guests. Runs in the sysroot."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from tally import Tally

TESTING = Path(__file__).resolve().parent
BUILD = TESTING.parents[1] / "build"
COLLECTION = "drivers/net/ipoib"
SELFTESTS = TESTING / "selftests" / COLLECTION
DMA_MODES = ["real", "virtual"]
HOST = "host"
FABRIC_PREFIX = "hwsim_"


def choose(variable: str, offered: list[str]) -> list[str]:
    """Returns the names that begin with a word of the variable, or all if it is empty."""
    words = os.environ.get(variable, "").lower().replace(",", " ").split()
    for word in words:
        if not any(name.startswith(word) for name in offered):
            sys.exit(f"error: {variable} has '{word}'; choose from: {' '.join(offered)}")
    return [name for name in offered if not words or name.startswith(tuple(words))]


def run(command: list[str], directory: Path, **environment: str) -> tuple[list[str], int]:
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
            print(lines[-1], flush=True)
    return lines, process.returncode


def run_host_tests(tally: Tally) -> None:
    print("==> Host tests", flush=True)
    result = unittest.TextTestRunner().run(unittest.defaultTestLoader.discover(str(TESTING)))
    faults = [f"{HOST}: {test}" for test, _ in result.failures + result.errors]
    tally.failed += faults
    tally.passed += result.testsRun - len(faults)

    cargo = ["timeout", "1800", "cargo", "test", "--locked", "--workspace", "--no-fail-fast"]
    tally.add_cargo(HOST, *run(cargo, TESTING / "host"))


def install_selftests(directory: Path, scripts: list[str]) -> None:
    """Lays them out as the kernel's `make install` does, around its runner."""
    kernel = Path(os.environ["KERNEL_DIR"]) / "source/tools/testing/selftests"
    shutil.copytree(kernel / "kselftest", directory / "kselftest")
    shutil.copy(kernel / "run_kselftest.sh", directory)
    shutil.copytree(SELFTESTS, directory / COLLECTION)
    listing = "".join(f"{COLLECTION}:{script}\n" for script in scripts)
    (directory / "kselftest-list.txt").write_text(listing)


def run_guest(
    tally: Tally, label: str, scripts: list[str], full: bool, boot: str = "", **settings: str
) -> None:
    if not scripts:
        return
    print(f"==> Selftests: {label}", flush=True)
    with tempfile.TemporaryDirectory(dir=BUILD, prefix="kselftest.") as directory:
        install_selftests(Path(directory), scripts)
        command = ["env", *(f"{name}={value}" for name, value in settings.items())]
        if full:
            command += ["FULL=1", f"{directory}/run_kselftest.sh", "--override-timeout", "3600"]
        else:
            command += [f"{directory}/run_kselftest.sh"]
        log = BUILD / f"kernel-{label}.log"
        lines, status = run(
            [str(TESTING / "vm/boot"), "--log", str(log), shlex.join(command)],
            TESTING,
            TIMEOUT=os.environ.get("TIMEOUT", "7200" if full else "1800"),
            KERNEL_ARGS=f"{boot} {os.environ.get('KERNEL_ARGS', '')}",
        )
    tally.add_guest(label, scripts, lines, status)


def main() -> int:
    full = sys.argv[1:] == ["--full"]
    if os.environ.get("DRIVER", "ib_ipoib_rs") not in ("ib_ipoib_rs", "ib_ipoib"):
        sys.exit("error: DRIVER must be ib_ipoib_rs or ib_ipoib")
    chosen = choose("TESTS", [HOST, *sorted(path.name for path in SELFTESTS.glob("*.sh"))])
    modes = choose("DMA", DMA_MODES)
    fabric = [name for name in chosen if name.startswith(FABRIC_PREFIX)]
    driver = [name for name in chosen if name != HOST and name not in fabric]

    tally = Tally()
    if HOST in chosen:
        run_host_tests(tally)
    for dma in modes:
        # The fabric's tests run the C driver and break rules on purpose: keep them apart.
        run_guest(tally, f"fabric-{dma}", fabric, full, DMA=dma)
        run_guest(tally, dma, driver, full, DMA=dma)
        if full:
            # Batched interrupts, a checked heap, and bounce buffers, which expose a missed sync.
            boot = "slub_debug=FZP page_poison=1 swiotlb=65536,force"
            run_guest(tally, f"{dma}-harsh", driver, False, boot, DMA=dma, IRQ_DELAY="200")

    if not tally.passed and not tally.failed and not tally.skipped:
        tally.failed.append("no test was selected")
    print()
    for name in tally.skipped:
        print(f"skipped: {name}")
    for name in tally.failed:
        print(f"FAILED: {name}")
    print(tally)
    return 1 if tally.failed else 0


if __name__ == "__main__":
    sys.exit(main())
