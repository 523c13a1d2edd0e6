# SPDX-License-Identifier: GPL-2.0
"""The report, written as the run goes so that a crash leaves the part before it."""

import os
import re
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from commands import Failure, Skip, attempt

KERNEL_FAULT = re.compile(r"WARNING:|BUG:|Oops:|Call [Tt]race:|panicked|NETDEV WATCHDOG")


class Report:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.counts: Counter[str] = Counter()
        self.log_start = f"ib_ipoib_rs acceptance: start {time.time():.0f}"
        path.write_text("")

    def write(self, text: str) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(text + "\n")
            file.flush()
            os.fsync(file.fileno())

    def say(self, text: str) -> None:
        self.write(text)
        # The terminal may have gone with the link.
        with suppress(OSError):
            print(text, flush=True)

    def attach(self, *command: str) -> None:
        result = attempt(*command)
        self.write(f"\n$ {' '.join(command)}\n{result.stdout}{result.stderr}")

    def test(self, name: str, body: Callable[[], None]) -> bool:
        verdict, reason = "passed", ""
        try:
            body()
        except Skip as skip:
            verdict, reason = "skipped", f": {skip}"
        except (Failure, OSError) as error:
            verdict, reason = "failed", f": {error}"
        self.counts[verdict] += 1
        self.say(f"{verdict:8}{name}{reason}")
        return verdict == "passed"

    def mark_kernel_log(self) -> None:
        Path("/dev/kmsg").write_text(self.log_start + "\n")

    def check_kernel_log(self) -> None:
        log = attempt("dmesg").stdout.rpartition(self.log_start)[2]
        self.write(f"\nThe kernel's log since the start:{log}")
        if fault := KERNEL_FAULT.search(log):
            raise Failure(log[fault.start() :].splitlines()[0])

    def summary(self) -> str:
        return ", ".join(f"{self.counts[it]} {it}" for it in ("passed", "failed", "skipped"))
