# SPDX-License-Identifier: GPL-2.0
"""Which guests the selftests need, and what each of them runs."""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

COLLECTION = "drivers/net/ipoib"
SELFTESTS = Path(__file__).resolve().parent / "selftests" / COLLECTION
DMA_MODES = ["real", "virtual"]
BASIC = "basic"
ADAPTERS = [BASIC, "mlx5", "hfi1"]
FABRIC_PREFIX = "hwsim_"
DEBUG_PREFIX = "debug_"

# The scripts that map and unmap buffers in the most ways. They run in every DMA mode.
DATA_PATH = ["drops.sh", "hotplug.sh", "interop.sh", "offloads.sh", "traffic.sh"]
# With these, a missed sync corrupts the data.
BOUNCE_BUFFERS = "swiotlb=131072,force"


@dataclass(frozen=True)
class Guest:
    name: str
    scripts: list[str]
    # Seconds until it counts as hung.
    limit: int
    debug: bool
    dma: str
    adapter: str = BASIC
    boot: str = ""
    # For the scripts' environment.
    settings: dict[str, str] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return f"debug-{self.name}" if self.debug else self.name

    @property
    def kernel_arguments(self) -> str:
        return BOUNCE_BUFFERS if self.debug and self.dma == "real" else self.boot


def choose(variable: str, offered: list[str]) -> list[str]:
    """Returns the names that begin with a word of the variable, or all if it is empty."""
    words = os.environ.get(variable, "").lower().replace(",", " ").split()
    for word in words:
        if not any(name.startswith(word) for name in offered):
            sys.exit(f"error: {variable} has '{word}'; choose from: {' '.join(offered)}")
    return [name for name in offered if not words or name.startswith(tuple(words))]


def scripts_of(debug: bool) -> list[str]:
    names = sorted(path.name for path in SELFTESTS.glob("*.sh"))
    return [name for name in names if debug or not name.startswith(DEBUG_PREFIX)]


def for_adapter(adapter: str, scripts: list[str]) -> list[str]:
    """Leaves out the scripts of which no case applies. The others know their own."""
    rows = map(str.split, (SELFTESTS / "lib/inapplicable").read_text().splitlines())
    whole = {row[1] for row in rows if row[2:3] == ["*"] and adapter in row[0].split(",")}
    return [name for name in scripts if name not in whole]


def plan(chosen: list[str], adapters: list[str], debug: bool, full: bool) -> Iterator[Guest]:
    """The guests for one kernel, the slowest first. Some may have nothing to run."""
    scripts = [name for name in scripts_of(debug) if name in chosen]
    # The fabric's tests run the C driver and break rules on purpose: keep them apart.
    fabric = [name for name in scripts if name.startswith(FABRIC_PREFIX)]
    driver = [name for name in scripts if name not in fabric]
    data_path = [name for name in driver if name in DATA_PATH]
    first, *others = choose("DMA", DMA_MODES)
    limit = 7200 if full or debug else 3600

    if BASIC in adapters:
        yield Guest(first, driver, limit, debug, first, settings={"FULL": "1" if full else ""})
    for adapter in (name for name in adapters if name != BASIC):
        dma = "virtual" if adapter == "hfi1" else first
        yield Guest(adapter, for_adapter(adapter, driver), limit, debug, dma, adapter)
    if BASIC not in adapters:
        return
    yield Guest(f"fabric-{first}", fabric, limit, debug, first)
    for dma in others:
        yield Guest(dma, data_path, limit, debug, dma)
    if full and not debug:
        boot, delay = f"slub_debug=FZP page_poison=1 {BOUNCE_BUFFERS}", {"IRQ_DELAY": "200"}
        yield Guest(f"{first}-harsh", data_path, limit, debug, first, boot=boot, settings=delay)
