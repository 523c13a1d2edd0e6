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
from pathlib import Path

from tally import Tally

TESTING = Path(__file__).resolve().parent
BUILD = TESTING.parents[1] / "build"
COLLECTION = "drivers/net/ipoib"
SELFTESTS = TESTING / "selftests" / COLLECTION
DMA_MODES = ["real", "virtual"]
BASIC = "basic"
ADAPTERS = [BASIC, "mlx5", "hfi1"]
HOST = "host"
FABRIC_PREFIX = "hwsim_"
DEBUG_PREFIX = "debug_"
DEBUG = os.environ.get("KERNEL") == "debug"

# The scripts that map and unmap buffers in the most ways. They run in every DMA mode.
DATA_PATH = ["drops.sh", "hotplug.sh", "interop.sh", "offloads.sh", "traffic.sh"]
# With these, a missed sync corrupts the data.
BOUNCE_BUFFERS = "swiotlb=131072,force"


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
    tally: Tally, label: str, scripts: list[str], limit: int, boot: str = "", **settings: str
) -> None:
    """Runs the scripts in one guest, which counts as hung after `limit` seconds."""
    if not scripts:
        return
    print(f"==> Selftests: {label}", flush=True)
    with tempfile.TemporaryDirectory(dir=BUILD, prefix="kselftest.") as directory:
        install_selftests(Path(directory), scripts)
        settings = {"ADAPTER": BASIC} | settings
        command = ["env", *(f"{name}={value}" for name, value in settings.items())]
        command += [f"{directory}/run_kselftest.sh", "--override-timeout", str(limit)]
        log = BUILD / f"kernel-{label}.log"
        lines, status = run(
            [str(TESTING / "vm/boot"), "--log", str(log), shlex.join(command)],
            TESTING,
            TIMEOUT=os.environ.get("TIMEOUT", str(limit)),
            KERNEL_ARGS=f"{boot} {os.environ.get('KERNEL_ARGS', '')}",
        )
    tally.add_guest(label, scripts, lines, status)


def dma_arguments(dma: str) -> str:
    return BOUNCE_BUFFERS if DEBUG and dma == "real" else ""


def for_adapter(adapter: str, scripts: list[str]) -> list[str]:
    """Leaves out the scripts of which no case applies. The others know their own."""
    rows = map(str.split, (SELFTESTS / "lib/inapplicable").read_text().splitlines())
    whole = {row[1] for row in rows if row[2:3] == ["*"] and adapter in row[0].split(",")}
    return [name for name in scripts if name not in whole]


def run_enhanced(tally: Tally, adapter: str, scripts: list[str], limit: int) -> None:
    dma = "virtual" if adapter == "hfi1" else choose("DMA", DMA_MODES)[0]
    scripts = for_adapter(adapter, scripts)
    run_guest(tally, adapter, scripts, limit, dma_arguments(dma), DMA=dma, ADAPTER=adapter)


def run_suite(tally: Tally, full: bool) -> None:
    offered = sorted(path.name for path in SELFTESTS.glob("*.sh"))
    if DEBUG:
        chosen = choose("TESTS", offered)
    else:
        chosen = choose("TESTS", [HOST, *(n for n in offered if not n.startswith(DEBUG_PREFIX))])
    # The fabric's tests run the C driver and break rules on purpose: keep them apart.
    fabric = [name for name in chosen if name.startswith(FABRIC_PREFIX)]
    driver = [name for name in chosen if name != HOST and name not in fabric]
    data_path = [name for name in driver if name in DATA_PATH]
    first, *others = choose("DMA", DMA_MODES)
    limit = 7200 if full or DEBUG else 3600

    adapters = choose("ADAPTER", ADAPTERS) if full or os.environ.get("ADAPTER") else [BASIC]

    for adapter in (name for name in adapters if name != BASIC):
        run_enhanced(tally, adapter, driver, limit)
    if BASIC not in adapters:
        return
    if HOST in chosen:
        run_host_tests(tally)
    boot = dma_arguments(first)
    run_guest(tally, f"fabric-{first}", fabric, limit, boot, DMA=first)
    run_guest(tally, first, driver, limit, boot, DMA=first, FULL="1" if full else "")
    for dma in others:
        run_guest(tally, dma, data_path, limit, dma_arguments(dma), DMA=dma)
    if full and not DEBUG:
        boot = f"slub_debug=FZP page_poison=1 {BOUNCE_BUFFERS}"
        run_guest(tally, f"{first}-harsh", data_path, limit, boot, DMA=first, IRQ_DELAY="200")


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
    settings = {"DMA": dma, "ADAPTER": adapter, "SEED": str(seed), "DURATION": str(seconds)}
    print(f"==> make torture SEED={seed} SECONDS={seconds} DMA={dma} ADAPTER={adapter}", flush=True)
    run_guest(tally, "torture", ["torture.sh"], 2 * seconds + 600, dma_arguments(dma), **settings)


def main() -> int:
    if os.environ.get("DRIVER", "ib_ipoib_rs") not in ("ib_ipoib_rs", "ib_ipoib"):
        sys.exit("error: DRIVER must be ib_ipoib_rs or ib_ipoib")
    tally = Tally()
    if sys.argv[1:] == ["--torture"]:
        run_torture(tally)
    else:
        run_suite(tally, full=sys.argv[1:] == ["--full"])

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
