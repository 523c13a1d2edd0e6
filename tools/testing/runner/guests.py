# SPDX-License-Identifier: GPL-2.0
"""Spreads batches of selftests over guests.

A batch's scripts wait as files in a folder that all its guests share. A guest takes one
by moving it to a folder of its own, so no script runs twice and no guest waits for another.
"""

import os
import shlex
import shutil
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from plan import COLLECTIONS, SELFTESTS, TESTING, Batch
from tally import SCRIPT_RESULT, SCRIPT_START, Tally

BUILD = TESTING.parents[1] / "build"


@dataclass
class Outcome:
    lines: list[str]
    status: int
    # The seconds that each selftest script took.
    times: dict[str, float]


def run(command: list[str], directory: Path, prefix: str = "", **environment: str) -> Outcome:
    """Shows the command's output as it comes, with the time of each script."""
    lines, times, start = [], {}, time.monotonic()
    with subprocess.Popen(
        command,
        cwd=directory,
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as process:
        for line in map(str.rstrip, process.stdout or ()):
            lines.append(line)
            took = ""
            if SCRIPT_START.fullmatch(line):
                start = time.monotonic()
            elif end := SCRIPT_RESULT.fullmatch(line):
                times[end[2]] = time.monotonic() - start
                took = f" ({times[end[2]]:.0f} s)"
            print(f"{prefix}{line}{took}\n", end="", flush=True)
    return Outcome(lines, process.returncode, times)


def kernel_of(batch: Batch) -> dict[str, str]:
    release, directory = os.environ["KERNEL_RELEASE"], os.environ["KERNEL_DIR"]
    if batch.debug and os.environ.get("KERNEL") != "debug":
        release, directory = f"{release}-debug", f"/cache/debug/{release}"
    kind = "debug" if batch.debug else "stock"
    return {"KERNEL": kind, "KERNEL_RELEASE": release, "KERNEL_DIR": directory}


class Queue:
    """The scripts of one batch, and the guests that have been started for them."""

    def __init__(self, batch: Batch, folder: Path) -> None:
        self.batch, self.folder = batch, folder
        self.guests = 0
        self.is_abandoned = False
        (folder / "waiting").mkdir(parents=True)
        for number, script in enumerate(batch.scripts):
            (folder / "waiting" / f"{number:03}-{script}").touch()

    def scripts_in(self, name: str) -> list[str]:
        return [path.name.partition("-")[2] for path in sorted((self.folder / name).iterdir())]

    def waiting(self) -> list[str]:
        return self.scripts_in("waiting")


class Guests:
    """Any number of threads can call `work`."""

    def __init__(self, batches: list[Batch], folder: Path, tally: Tally, prefixed: bool) -> None:
        self.queues = [Queue(batch, folder / batch.label) for batch in batches if batch.scripts]
        self.selftests = folder / "kselftest"
        self.tally, self.prefixed = tally, prefixed
        self.lock = threading.Lock()

    def install_selftests(self) -> None:
        """Lays them out as the kernel's `make install` does, around its runner."""
        kernel = Path(os.environ["RUST_SOURCE"]) / "tools/testing/selftests"
        shutil.copytree(kernel / "kselftest", self.selftests / "kselftest")
        shutil.copy(kernel / "run_kselftest.sh", self.selftests)
        shutil.copytree(SELFTESTS, self.selftests, dirs_exist_ok=True)
        listing = "".join(f"{collection}:{name}\n" for name, collection in COLLECTIONS.items())
        (self.selftests / "kselftest-list.txt").write_text(listing)

    def next_guest(self) -> tuple[Queue, int] | None:
        """A batch that has had no guest, or else the one with most left for each of its guests."""
        with self.lock:
            # A guest that is still booting will take one script.
            queues = [
                queue
                for queue in self.queues
                if not queue.is_abandoned and len(queue.waiting()) > self.booting(queue)
            ]
            if not queues:
                return None
            fresh = [queue for queue in queues if not queue.guests]
            queue = fresh[0] if fresh else max(queues, key=lambda q: len(q.waiting()) / q.guests)
            queue.guests += 1
            (queue.folder / str(queue.guests)).mkdir()
            return queue, queue.guests

    @staticmethod
    def booting(queue: Queue) -> int:
        return sum(not queue.scripts_in(str(guest + 1)) for guest in range(queue.guests))

    def boot(self, batch: Batch, folder: Path, number: int, label: str) -> Outcome:
        print(f"==> Selftests: {label}\n", end="", flush=True)
        command = ["env", *(f"{name}={value}" for name, value in batch.settings.items())]
        command += [str(TESTING / "runner/take-scripts"), str(number), str(self.selftests)]
        program, *options = batch.boot
        options += ["--log", str(BUILD / f"kernel-{label}.log"), "--share", str(folder)]
        return run(
            [str(TESTING / "vm" / program), *options, shlex.join(command)],
            TESTING,
            f"[{label}] " if self.prefixed else "",
            ADAPTER=batch.adapter,
            DMA=batch.dma,
            TIMEOUT=os.environ.get("TIMEOUT", str(batch.limit)),
            MEMORY=os.environ.get("MEMORY") or str(batch.memory or ""),
            KERNEL_ARGS=f"{batch.command_line} {os.environ.get('KERNEL_ARGS', '')}",
            **kernel_of(batch),
        )

    def work(self) -> None:
        """Runs one guest after another, until no script is left for it."""
        while chosen := self.next_guest():
            queue, number = chosen
            label = queue.batch.label + f"-{number}" * (number > 1)
            outcome = self.boot(queue.batch, queue.folder, number, label)
            with self.lock:
                taken = queue.scripts_in(str(number))
                # The next guest would fail to start in the same way.
                queue.is_abandoned |= not taken
                self.tally.add_guest(label, taken, outcome.lines, outcome.status)
                for script, seconds in outcome.times.items():
                    self.tally.times[f"{queue.batch.label}: {script}"] = seconds

    def count_those_left(self) -> None:
        for queue in self.queues:
            self.tally.failed += [
                f"{queue.batch.label}: {script}: did not start" for script in queue.waiting()
            ]
