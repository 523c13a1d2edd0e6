# SPDX-License-Identifier: GPL-2.0
"""The benchmark's results, as rows of text."""

import statistics
from dataclasses import dataclass, field

from guest import OURS, THEIRS

CHOICES = "ConnectX-4 and later, against C in enhanced mode: instructions of sender and receiver"
BUSIEST = "The busiest CPU's share of the instructions"
INSTRUCTIONS = "Other adapters and paths, against C on the same: instructions of both hosts"
POSTS = "Calls to post send and post receive"
MEMORY = "Bytes for each interface, with the adapter's queues"

# The state of the kernel's allocators moves all runs of one boot by up to this much.
BOOT_NOISE = 0.005


def spread(runs: list[float]) -> float:
    return (max(runs) - min(runs)) / statistics.median(runs)


@dataclass(frozen=True)
class Row:
    key: str
    section: str
    title: str
    unit: str
    interrupts: str
    # The cost in each run.
    theirs: list[float]
    ours: list[float]
    veth: list[float] = field(default_factory=list)
    target: float | None = None
    goal: float | None = None

    @property
    def ratio(self) -> float:
        return statistics.median(self.theirs) / statistics.median(self.ours)

    @property
    def is_worse(self) -> bool:
        """By more than the runs differ among themselves."""
        return self.section != BUSIEST and self.ratio < 1 - max(
            spread(self.theirs), spread(self.ours), BOOT_NOISE
        )

    def meets(self, aim: float | None) -> bool | None:
        return None if aim is None else self.ratio >= aim


def summary(runs: list[float]) -> str:
    if not runs:
        return ""
    median = statistics.median(runs)
    figure = f"{median:,.0f}" if median >= 100 else f"{median:.3f}"
    return f"{figure} ({spread(runs):.1%})" if len(runs) > 1 else figure


def verdict(row: Row, aim: float | None) -> str:
    return "" if aim is None else f"{aim:g} {'met' if row.meets(aim) else 'missed'}"


def print_rows(rows: list[Row]) -> None:
    line = "{:<36} {:<10} {:>17} {:>17} {:>17} {:>8}  {:<11} {}".format
    print("\nEach figure is the median of the runs (with their range / the median).")
    for section in dict.fromkeys(row.section for row in rows):
        print(f"\n{section}")
        print(line("", "Interrupts", THEIRS, OURS, "veth", "C / ours", "Target", "Goal"))
        for row in (row for row in rows if row.section == section):
            title = f"{row.title}, per {row.unit}" if row.unit else row.title
            costs = map(summary, (row.theirs, row.ours, row.veth))
            aims = verdict(row, row.target), verdict(row, row.goal)
            print(line(title, row.interrupts, *costs, f"{row.ratio:.2f}", *aims).rstrip())
