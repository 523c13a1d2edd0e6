# SPDX-License-Identifier: GPL-2.0
"""Which selftests run, and on which kind of guest."""

import os
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

TESTING = Path(__file__).resolve().parents[1]
SELFTESTS = TESTING / "selftests"
DRIVER_TESTS = "drivers/net/ipoib"
# The kselftest collection of each script.
COLLECTIONS = {
    path.name: collection
    for collection in (DRIVER_TESTS, "simulators")
    for path in (SELFTESTS / collection).glob("*.sh")
}
DMA_MODES = ["real", "virtual"]
BASIC, MLX5, MLX5_BASIC, HFI1 = ADAPTERS = ["basic", "mlx5", "mlx5-basic", "hfi1"]

# The tests of each simulator run the C driver and break rules on purpose, so they get
# guests of their own.
SIMULATOR_PREFIXES = {BASIC: "hwsim_", MLX5: "connectx_"}
DEBUG_PREFIX = "debug_"
TWO_GUESTS = "two_guests.sh"

# With these, a missed sync corrupts the data.
BOUNCE_BUFFERS = "swiotlb=131072,force"


def named(words: str) -> list[str]:
    return [f"{word}.sh" for word in words.split()]


# The scripts that map and unmap buffers in the most ways. They run in every DMA mode.
DATA_PATH = named("drops hotplug interop offloads skbs traffic")

# These mostly wait for the driver's timers. On ib_hwsim, their guest skips that time.
MOSTLY_IDLE = named("idle quiet stopping")

# The slowest scripts start first, so that no guest is left with one at the end.
SLOWEST = named(
    "recovery crowds upstream acceptance loading verbs bounds differential skbs torture"
)

# These test what lies above the queues: programs, the SA's tables and the fabric's events.
# `make test-full` runs them on the driver's own queues and on a provider's, which covers both
# simulators, and not again in the other two combinations.
ABOVE_THE_QUEUES = named(
    "acceptance bounds containers examples loading names opting_in outage partitions programs "
    "programs_managers programs_nfs quiet stacking upstream"
)
RUNS_THEM_INSTEAD = {MLX5_BASIC: BASIC, HFI1: MLX5}

# What a plain `make test` runs, by the name of the batch.
QUICK = {
    "real": named("children connected link old_failures recovery reset traffic"),
    MLX5: named("children link mlx5 names recovery traffic"),
    MLX5_BASIC: named("connected reset traffic"),
    HFI1: named("traffic"),
    "virtual": named("traffic"),
}

# What `make test-full` runs on the debug kernel; `make test-debug` can run the rest.
UNDER_SANITIZERS = {
    MLX5: named("connected mlx5 traffic"),
    MLX5_BASIC: named("connected receive_buffers traffic"),
    HFI1: named("debug_allocations traffic"),
}


@dataclass(frozen=True)
class Batch:
    """Scripts that need one kind of guest. Any number of such guests can share them out."""

    name: str
    scripts: list[str]
    debug: bool = False
    adapter: str = BASIC
    dma: str = "real"
    # Seconds until a guest counts as hung.
    limit: int = 3600
    boot: tuple[str, ...] = ("boot",)
    kernel_arguments: str = ""
    # In MiB, if the usual amount is too little.
    memory: int | None = None
    # For the scripts' environment.
    settings: dict[str, str] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return f"debug-{self.name}" if self.debug else self.name

    @property
    def command_line(self) -> str:
        return BOUNCE_BUFFERS if self.debug and self.dma == "real" else self.kernel_arguments

    def only(self, wanted: Collection[str]) -> "Batch":
        return replace(self, scripts=[name for name in self.scripts if name in wanted])


def choose(variable: str, offered: list[str], exact: bool = False) -> list[str]:
    """Returns the names that begin with a word of the variable, or all if it is empty.

    With `exact`, a word that is a whole name picks that one alone.
    """
    picked = set()
    for word in os.environ.get(variable, "").lower().replace(",", " ").split():
        names = [word] if exact and word in offered else [n for n in offered if n.startswith(word)]
        if not names:
            sys.exit(f"error: {variable} has '{word}'; choose from: {' '.join(offered)}")
        picked.update(names)
    return [name for name in offered if not picked or name in picked]


def scripts_of(debug: bool) -> list[str]:
    names = SLOWEST + sorted(set(COLLECTIONS) - set(SLOWEST))
    return [name for name in names if debug or not name.startswith(DEBUG_PREFIX)]


def for_adapter(adapter: str, debug: bool) -> list[str]:
    """The driver's scripts, less those of which no case applies. The others know their own."""
    rows = map(str.split, (SELFTESTS / DRIVER_TESTS / "lib/inapplicable").read_text().splitlines())
    whole = {row[1] for row in rows if row[2:3] == ["*"] and adapter in row[0].split(",")}
    apart = (TWO_GUESTS, *SIMULATOR_PREFIXES.values())
    return [name for name in scripts_of(debug) if name not in whole and not name.startswith(apart)]


def batches(adapters: list[str], dma_modes: list[str], debug: bool, full: bool) -> Iterator[Batch]:
    """Every script on those adapters.

    The batches with many scripts come last, as guests can share those out evenly.
    """
    first, *others = dma_modes
    limit = 7200 if full or debug else 3600

    def batch(name: str, adapter: str, scripts: list[str]) -> Batch:
        dma = {BASIC: first, HFI1: "virtual"}.get(adapter, "real")
        return Batch(name, scripts, debug, adapter, dma, limit)

    def name_of(adapter: str) -> str:
        return first if adapter == BASIC else adapter

    skipping = [adapter for adapter in adapters if adapter in (BASIC, HFI1) and not debug]
    for adapter in skipping:
        idle = batch(f"{name_of(adapter)}-idle", adapter, MOSTLY_IDLE)
        yield replace(idle, boot=("boot", "--skip-idle"), settings={"SKIP_IDLE": "1"})
    for adapter, prefix in SIMULATOR_PREFIXES.items():
        if adapter in adapters:
            own = [name for name in scripts_of(debug) if name.startswith(prefix)]
            yield batch(prefix.rstrip("_"), adapter, own)
    if MLX5 in adapters:
        yield replace(batch("two-guests", MLX5, [TWO_GUESTS]), boot=("boot-pair",))
    if BASIC in adapters:
        yield from (replace(batch(dma, BASIC, DATA_PATH), dma=dma) for dma in others)
    if full and not debug and BASIC in adapters:
        yield replace(
            batch(f"{first}-harsh", BASIC, DATA_PATH),
            kernel_arguments=f"slub_debug=FZP page_poison=1 {BOUNCE_BUFFERS}",
            settings={"IRQ_DELAY": "200"},
        )
    for adapter, words in (MLX5, "traffic"), (MLX5_BASIC, "connected traffic"):
        if full and not debug and adapter in adapters:
            strict = batch(f"{adapter}-iommu", adapter, named(words))
            yield replace(strict, boot=("boot", "--iommu"))
    for adapter in adapters:
        apart = MOSTLY_IDLE if adapter in skipping else []
        if full and RUNS_THEM_INSTEAD.get(adapter) in adapters:
            apart = [*apart, *ABOVE_THE_QUEUES]
        scripts = [name for name in for_adapter(adapter, debug) if name not in apart]
        whole = batch(name_of(adapter), adapter, scripts)
        if full and adapter == BASIC:
            # The simulated queues of 400 children take most of a GiB.
            whole = replace(whole, settings={"FULL": "1"}, memory=2048)
        yield whole


def selected(table: dict[str, list[str]], offered: Iterator[Batch]) -> list[Batch]:
    return [batch.only(table[batch.name]) for batch in offered if batch.name in table]


def quick() -> list[Batch]:
    return selected(QUICK, batches(ADAPTERS, DMA_MODES, debug=False, full=False))


def under_sanitizers(adapters: list[str]) -> list[Batch]:
    return selected(UNDER_SANITIZERS, batches(adapters, DMA_MODES, debug=True, full=False))


def wherever_they_apply(scripts: list[str], dma_modes: list[str], debug: bool) -> list[Batch]:
    """The scripts on basic adapters, and any that cannot run there on the first that suits."""
    planned = [batch.only(scripts) for batch in batches([BASIC], dma_modes, debug, full=False)]
    for batch in batches(ADAPTERS[1:], dma_modes, debug, full=False):
        planned.append(batch.only(set(scripts).difference(*(done.scripts for done in planned))))
    return planned
