#!/usr/bin/python3 -B
# SPDX-License-Identifier: GPL-2.0
"""Shows in which functions the guest executes the instructions of a benchmark case.

Runs in the sysroot.
"""

import re
import subprocess
import tempfile
from bisect import bisect_right
from collections import Counter
from pathlib import Path

from guest import (
    BUILD,
    CASES,
    INTERRUPTS,
    OURS,
    THEIRS,
    Guest,
    Traffic,
    by_guest,
    chosen,
    on_chosen_adapters,
    run,
)

SHOWN = 50

# What is profiled on each adapter, unless CASES says otherwise.
TCP_CASES = ["tcp", "mlx5_tcp", "mlx5_basic_tcp", "hfi1_tcp"]

# A module, and a name in it.
Function = tuple[str, str]


def read_symbols(kallsyms: Path) -> list[tuple[int, Function]]:
    # The counter reports all of user space at address 0.
    symbols = {0: ("user", "(user space)")}
    for line in kallsyms.read_text().splitlines():
        address, kind, name, *module = line.split()
        if kind in "tTwW" and int(address, 16):
            symbols[int(address, 16)] = (module[0].strip("[]") if module else "vmlinux", name)
    return sorted(symbols.items())


def by_function(blocks: Path, symbols: list[tuple[int, Function]]) -> Counter[Function]:
    counts: Counter[Function] = Counter()
    for line in blocks.read_text().splitlines():
        address, count = line.split()
        index = bisect_right(symbols, int(address, 16), key=lambda symbol: symbol[0]) - 1
        counts[symbols[index][1]] += int(count)
    return counts


def demangled(names: list[str]) -> list[str]:
    text = subprocess.check_output(["c++filt"], input="\n".join(names), text=True)
    # Without the hash that follows the name of each crate.
    return re.sub(r"\[[0-9a-f]{8,16}\]", "", text).splitlines()


def report(counts: Counter[Function], traffic: Traffic) -> tuple[list[str], list[str]]:
    """Returns the lines of the modules, and those of the functions."""

    def line(count: int, name: str) -> str:
        return f"{count / traffic.units:>13,.1f} {count / counts.total():>6.1%}  {name}"

    modules: Counter[str] = Counter()
    for (module, _), count in counts.items():
        modules[module] += count
    functions = counts.most_common()
    names = demangled([name for (_, name), _ in functions])
    return (
        [line(count, name) for name, count in [("all", counts.total()), *modules.most_common()]],
        [
            line(count, f"{module:<12} {name}")
            for ((module, _), count), name in zip(functions, names, strict=True)
        ],
    )


def modes_of(name: str) -> list[str]:
    offered = CASES[name].modes
    return chosen("INTERRUPTS", offered, offered[:1])


def profile(driver: str, guest: Guest, names: list[str], output: Path) -> None:
    steps = []
    for name in names:
        steps += CASES[name].set_up()
        for mode in modes_of(name):
            steps.append(f"interrupts {INTERRUPTS[mode]}")
            steps += CASES[name].samples(f"{name}/{mode}", 1)
            steps.append(f"keep_blocks {name}-{mode}")
        steps.append(f"keep_symbols {name}")
    run(driver, guest, steps, "--output", str(output))

    for name in names:
        case = CASES[name]
        symbols = read_symbols(output / name)
        for mode in modes_of(name):
            counts = by_function(output / f"{name}-{mode}", symbols)
            modules, functions = report(counts, case.traffic)
            title = (
                f"{driver}: {case.title}, {mode} interrupts: instructions per {case.traffic.unit}"
            )
            lines = [title, "", *modules, ""]
            file = BUILD / f"profile-{driver}-{name}-{mode}.txt"
            file.write_text("\n".join([*lines, *functions, ""]))
            print("", *lines, *(function[:160] for function in functions[:SHOWN]), sep="\n")
            print(f"\nAll {len(functions):,} functions are in build/{file.name}")


def main() -> None:
    default = on_chosen_adapters(TCP_CASES)[:1]
    for guest, names in by_guest(on_chosen_adapters(chosen("CASES", CASES, default))).items():
        for driver in chosen("DRIVER", [THEIRS, OURS], [OURS]):
            with tempfile.TemporaryDirectory() as output:
                profile(driver, guest, names, Path(output))


if __name__ == "__main__":
    main()
