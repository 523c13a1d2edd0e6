#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
"""Checks that each top-level module of a crate uses only those that its root lists before it.

The root file's documentation has the list, as lines like "//! 1. [`base`]: ...".
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path


def modules_named(code: str, depth: int) -> Iterator[str]:
    """The top-level modules that `code` names, from a file `depth` modules below the root."""
    code = re.sub(r"//.*", "", code)
    for start in re.finditer(rf"\b(?:crate::|(?:super::){{{depth}}})", code):
        level, is_first = 0, True
        for token in re.finditer(r"\w+|\S", code[start.end() :]):
            word = token[0]
            if is_first and word != "{":
                yield word
            level += (word == "{") - (word == "}")
            is_first = level == 1 and word in "{,"
            if level == 0:
                break


def faults(root: Path) -> Iterator[str]:
    text = root.read_text()
    layers = re.findall(r"^//! \d+\. \[`(\w+)`\]", text, re.MULTILINE)
    for module in set(re.findall(r"^mod (\w+);", text, re.MULTILINE)) ^ set(layers):
        yield f"{root}: `{module}` is not both declared and listed as a layer"
    for index, layer in enumerate(layers):
        for file in root.with_stem(layer), *sorted((root.parent / layer).rglob("*.rs")):
            depth = len(file.relative_to(root.parent).parts)
            for name in set(modules_named(file.read_text(), depth)) & set(layers[index + 1 :]):
                yield f"{file}: `{layer}` uses `{name}`, which is a higher layer"


if __name__ == "__main__":
    sys.exit("\n".join(fault for root in sys.argv[1:] for fault in faults(Path(root))) or None)
