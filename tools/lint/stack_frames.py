#!/usr/bin/python3 -B
# SPDX-License-Identifier: GPL-2.0
"""Fails if a function of the given x86-64 modules has a large stack frame.

The kernel's stack has 16 KiB, and its own check (FRAME_WARN) covers only C.
"""

import re
import subprocess
import sys
from collections import Counter

LIMIT = 2048
FUNCTION = re.compile(r"[0-9a-f]+ <(.*)>:")
GROWTH = re.compile(r"\bsub +\$0x([0-9a-f]{1,5}),%rsp")


def frames(module: str) -> Counter[str]:
    listing = subprocess.check_output(["objdump", "-dC", "--no-show-raw-insn", module], text=True)
    sizes: Counter[str] = Counter()
    name = ""
    for line in listing.splitlines():
        if function := FUNCTION.fullmatch(line):
            name = function[1]
        elif growth := GROWTH.search(line):
            sizes[name] = max(sizes[name], int(growth[1], 16))
    if not sizes:
        sys.exit(f"{module}: found no stack frame")
    return sizes


def main() -> int:
    large = [
        f"{module}: {size} bytes of stack in {name}"
        for module in sys.argv[1:]
        for name, size in frames(module).items()
        if size > LIMIT
    ]
    print(*large, sep="\n", end="\n" if large else "")
    return 1 if large else 0


if __name__ == "__main__":
    sys.exit(main())
