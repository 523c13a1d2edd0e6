# SPDX-License-Identifier: GPL-2.0
"""The cases of traffic, and the guest that runs them."""

import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[2] / "build"
OURS, THEIRS = "ib_ipoib_rs", "ib_ipoib"
MIB = 1 << 20

# Microseconds from a post to its interrupt.
INTERRUPTS = {"delayed": 500, "immediate": 0}

BASIC, MLX5, MLX5_BASIC, HFI1 = ADAPTERS = ["basic", "mlx5", "mlx5-basic", "hfi1"]

# The cost per unit of each run, by a key such as "tcp/delayed".
Samples = dict[str, list[float]]


@dataclass(frozen=True)
class Traffic:
    unit: str
    units: int
    # Of the traffic tool.
    arguments: str


def stream(mebibytes: int) -> Traffic:
    # The warm-up takes TCP out of slow start, and lets its buffers grow.
    return Traffic("MiB", mebibytes, f"tcp bytes={mebibytes * MIB} warmup={8 * MIB}")


DATAGRAMS = Traffic("packet", 4096, "udp count=4096 size=64 window=64")
ECHOES = Traffic("ping", 1000, "ping count=1000")


@dataclass(frozen=True)
class Case:
    title: str
    traffic: Traffic
    # The least and the hoped-for value of C's cost / ours, with delayed interrupts.
    aims: tuple[float, float] | None
    mtu: int = 2044
    adapter: str = BASIC
    offloads: str = "none"
    # With `ethtool -K tso off tx off`.
    plain: bool = False

    @property
    def modes(self) -> list[str]:
        """The ConnectX model keeps the host's time, so its delays would not be repeatable."""
        return ["immediate"] if self.adapter in (MLX5, MLX5_BASIC) else list(INTERRUPTS)

    def set_up(self) -> list[str]:
        return [f"use_ipoib {self.offloads} {self.mtu}", *["plain_interfaces"] * self.plain]

    def samples(self, key: str, repeats: int) -> list[str]:
        warm_up = (
            [] if self.traffic.unit == "MiB" else [f"send {self.traffic.arguments} >/dev/null"]
        )
        return warm_up + [f"sample {key} {self.traffic.units} {self.traffic.arguments}"] * repeats


def on_mlx5(title: str, traffic: Traffic, adapter: str, mtu: int = 2044) -> Case:
    return Case(title, traffic, (1, 1), mtu, adapter, offloads="lso")


CASES = {
    "tcp_lso": Case("TCP 2044, checksum and LSO", stream(16), (1.5, 2), offloads="lso"),
    "tcp": Case("TCP 2044, no offloads", stream(16), (1.5, 2)),
    "tcp_plain": Case("TCP 2044, tso off tx off", stream(16), None, plain=True),
    "tcp_4092": Case("TCP 4092, no offloads", stream(16), (1.3, 1.7), mtu=4092),
    "connected": Case("TCP 65520, connected", stream(32), (1.2, 1.5), mtu=65520),
    "udp": Case("UDP, 64 bytes", DATAGRAMS, (1.15, 1.3)),
    "ping": Case("One ping at a time", ECHOES, (1, 1.1)),
    "hfi1_tcp": Case("Enhanced hfi1, TCP 2044", stream(16), (1, 1), adapter=HFI1),
    "hfi1_udp": Case("Enhanced hfi1, UDP", DATAGRAMS, (1, 1), adapter=HFI1),
    "mlx5_tcp": on_mlx5("Enhanced mlx5, TCP 2044", stream(16), MLX5),
    "mlx5_udp": on_mlx5("Enhanced mlx5, UDP", DATAGRAMS, MLX5),
    "mlx5_basic_tcp": on_mlx5("Basic mlx5, TCP 2044", stream(16), MLX5_BASIC),
    "mlx5_basic_udp": on_mlx5("Basic mlx5, UDP", DATAGRAMS, MLX5_BASIC),
    "mlx5_connected": on_mlx5("Basic mlx5, TCP 65520", stream(32), MLX5_BASIC, mtu=65520),
}


def chosen(variable: str, offered: Collection[str], default: Collection[str]) -> list[str]:
    """The names that a variable of make lists, in the order in which they are offered."""
    names = os.environ.get(variable, "").lower().replace(",", " ").split() or default
    if not set(names) <= set(offered):
        sys.exit(f"error: {variable} takes any of: {' '.join(offered)}")
    return [name for name in offered if name in names]


def by_adapter(names: list[str]) -> dict[str, list[str]]:
    """Sorts the cases by the adapter that their guest needs, and keeps those of ADAPTER."""
    groups = {
        adapter: [name for name in names if adapter_of(name) == adapter]
        for adapter in chosen("ADAPTER", ADAPTERS, ADAPTERS)
    }
    if not any(groups.values()):
        sys.exit("error: none of those CASES runs on that ADAPTER")
    return {adapter: names for adapter, names in groups.items() if names}


def adapter_of(name: str) -> str:
    return CASES[name].adapter if name in CASES else BASIC


def run(driver: str, adapter: str, steps: list[str], *boot_options: str) -> Samples:
    """Runs steps of the shell scripts here in a guest that sees no other driver."""
    script = [f". {HERE}/guest.sh", f". {HERE}/memory.sh", "bench_start", *steps]
    script += ["close_connections", "check_verbs"]
    samples: Samples = defaultdict(list)
    print(f"==> Measuring {driver} on {adapter}", flush=True)
    with subprocess.Popen(
        [HERE.parent / "vm/boot", "--icount", *boot_options, "\n".join(script)],
        env={"TIMEOUT": "3600", **os.environ, "DRIVER": driver, "ADAPTER": adapter, "DMA": "real"},
        stdout=subprocess.PIPE,
        errors="replace",
    ) as guest:
        for line in guest.stdout or ():
            match line.split():
                case ["sample", key, amount, units]:
                    samples[key].append(int(amount) / int(units))
                    print(f"    {key}: {samples[key][-1]:,.2f}", flush=True)
                case _:
                    print(f"    {line}", end="", flush=True)
    if guest.returncode:
        sys.exit(f"error: the guest that ran {driver} failed")
    return dict(samples)
