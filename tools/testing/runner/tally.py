# SPDX-License-Identifier: GPL-2.0
"""Counts the results in the output of Cargo and of the kernel's selftest runner."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

CARGO_RESULT = re.compile(r"test (.+) \.\.\. (ok|FAILED|ignored)(?:, (.*))?")
SCRIPT_RESULT = re.compile(r"(ok|not ok) \d+ selftests: \S+: (\S+)(.*)")
SCRIPT_START = re.compile(r"# selftests: \S+: (\S+)")
CASE_RESULT = re.compile(r"# (ok|not ok) \d+ (.*)")
CASE_PLAN = re.compile(r"# 1\.\.(\d+)(.*)")
REASON = re.compile(r"# # ((?:FAIL|fabric|traffic): .*)")
SKIP = re.compile(r"# (SKIP|XFAIL)")


@dataclass
class Tally:
    passed: int = 0
    failed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    # What failed cases gave as their reasons.
    reasons: list[str] = field(default_factory=list)
    # The seconds that each script took.
    times: dict[str, float] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.passed} passed, {len(self.failed)} failed, {len(self.skipped)} skipped"

    def add(self, other: "Tally") -> None:
        self.passed += other.passed
        self.failed += other.failed
        self.skipped += other.skipped
        self.reasons += other.reasons
        self.times |= other.times

    def add_cargo(self, label: str, lines: Iterable[str], status: int) -> None:
        passed, failed = self.passed, len(self.failed)
        for line in lines:
            if not (result := CARGO_RESULT.fullmatch(line)):
                continue
            if result[2] == "ok":
                self.passed += 1
            elif result[2] == "FAILED":
                self.failed.append(f"{label}: {result[1]}")
            else:
                self.skipped.append(f"{label}: {result[1]} ({result[3] or 'ignored'})")
        if len(self.failed) == failed:
            if status:
                self.failed.append(f"{label}: exit status {status}")
            elif self.passed == passed:
                self.failed.append(f"{label}: no test ran")

    def add_guest(self, label: str, scripts: list[str], lines: Iterable[str], status: int) -> None:
        """Counts each case once, and a failure for whatever should have reported and did not."""
        failed_before = len(self.failed)
        unfinished = list(scripts)
        script, planned, reported, case_failed = "", None, 0, False
        for line in lines:
            if start := SCRIPT_START.fullmatch(line):
                script, planned, reported, case_failed = start[1], None, 0, False
            elif reason := REASON.fullmatch(line):
                self.reasons.append(f"{script}: {reason[1][:300]}")
            elif plan := CASE_PLAN.fullmatch(line):
                planned = int(plan[1])
            elif case := CASE_RESULT.fullmatch(line):
                reported += 1
                name = f"{label}: {script}: {case[2]}"
                if case[1] != "ok":
                    self.failed.append(name)
                    case_failed = True
                elif SKIP.search(case[2]):
                    self.skipped.append(SKIP.sub("", name).strip())
                else:
                    self.passed += 1
            elif (end := SCRIPT_RESULT.fullmatch(line)) and end[2] in unfinished:
                unfinished.remove(end[2])
                name = f"{label}: {end[2]}{end[3]}"
                if end[1] == "ok" and SKIP.search(end[3]) and not reported:
                    self.skipped.append(name)
                elif planned != reported:
                    self.failed.append(f"{name}: {reported} of {planned or '?'} cases reported")
                elif end[1] != "ok" and not case_failed:
                    self.failed.append(name)
        self.failed += [f"{label}: {name}: did not finish" for name in unfinished]
        # Status 1 is the runner's own, and says only that a script failed.
        if status > 1 or (status and len(self.failed) == failed_before):
            self.failed.append(f"{label}: the guest hung, died or logged a fault ({status})")
