# SPDX-License-Identifier: GPL-2.0
"""The cases of traffic, and the guest that runs them."""

import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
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


def stream(mebibytes: int, streams: int = 1) -> Traffic:
    # The warm-up takes TCP out of slow start, and lets its buffers grow.
    sizes = f"bytes={mebibytes * MIB // streams} warmup={max(8 * MIB // streams, MIB)}"
    return Traffic("MiB", mebibytes, f"tcp {sizes} streams={streams}")


def datagrams(peers: int = 0) -> Traffic:
    return Traffic("packet", 4096, f"udp count=4096 size=64 window=64 peers={peers}")


DATAGRAMS = datagrams()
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
    # Further steps of guest.sh that set the interfaces up.
    steps: tuple[str, ...] = ()
    # The case that the C driver runs instead, as it has no such setting.
    against: str | None = None
    cpus: int = 1
    # Whether it is one of the choices that the owner of a ConnectX has.
    is_choice: bool = False

    @property
    def modes(self) -> list[str]:
        """The ConnectX model keeps the host's time, so its delays would not be repeatable."""
        return ["immediate"] if self.adapter in (MLX5, MLX5_BASIC) else list(INTERRUPTS)

    def set_up(self) -> list[str]:
        return [f"use_ipoib {self.offloads} {self.mtu}", *self.steps]

    def samples(self, key: str, repeats: int) -> list[str]:
        warm_up = (
            [] if self.traffic.unit == "MiB" else [f"send {self.traffic.arguments} >/dev/null"]
        )
        return warm_up + [f"sample {key} {self.traffic.units} {self.traffic.arguments}"] * repeats


def on_mlx5(title: str, traffic: Traffic, adapter: str, mtu: int = 2044) -> Case:
    return Case(title, traffic, (1, 1), mtu, adapter, offloads="lso")


def choice(title: str, traffic: Traffic, *steps: str) -> Case:
    return replace(on_mlx5(title, traffic, MLX5), aims=(1, 1.05), steps=steps, is_choice=True)


def udp_choice(title: str, peers: int = 0) -> Case:
    return choice(title, datagrams(peers), *[f"many_peers {peers}"] * bool(peers), "poll_by_timer")


def ours_only(case: Case, aims: tuple[float, float], against: str = "mlx5_tcp") -> Case:
    return replace(case, aims=aims, against=against)


def connected(case: Case) -> Case:
    return replace(case, mtu=65520)


ON_FOUR_CPUS = replace(choice("8 streams on 4 CPUs", stream(32, 8)), cpus=4)

CASES = {
    "mlx5_tcp": choice("TCP, default settings", stream(16)),
    "mlx5_udp": udp_choice("UDP, one peer"),
    "mlx5_udp_8": udp_choice("UDP, 8 peers in turn", 8),
    "mlx5_udp_64": udp_choice("UDP, 64 peers in turn", 64),
    "mlx5_big_tcp": ours_only(choice("TCP, BIG TCP allowed", stream(16), "big_tcp"), (1.08, 1.2)),
    "mlx5_tcp_65520": ours_only(connected(choice("TCP, connected mode", stream(32))), (1.3, 1.6)),
    "mlx5_tcp_65520_big": ours_only(
        connected(choice("TCP, connected, BIG TCP", stream(32), "big_tcp")), (1.3, 1.6)
    ),
    "mlx5_own_tcp": ours_only(
        replace(choice("TCP, ipoib_enhanced=0", stream(16)), adapter=MLX5_BASIC), (1, 1.15)
    ),
    "mlx5_tcp_4092": replace(choice("TCP, MTU 4092", stream(16)), mtu=4092),
    "mlx5_tcp6": choice("TCP over IPv6", stream(16), "over_ipv6"),
    "mlx5_senders": choice("TCP, 32 senders to one", stream(32, 32), "many_senders 32 datagram"),
    "mlx5_senders_65520": ours_only(
        connected(choice("32 senders, connected", stream(32, 32), "many_senders 32 connected")),
        (1.3, 1.6),
        "mlx5_senders",
    ),
    "mlx5_cpus": ON_FOUR_CPUS,
    "mlx5_cpus_65520": ours_only(
        connected(replace(ON_FOUR_CPUS, title="8 streams, 4 CPUs, connected")), (1, 1), "mlx5_cpus"
    ),
    "tcp_lso": Case("TCP 2044, checksum and LSO", stream(16), (1.5, 2), offloads="lso"),
    "tcp": Case("TCP 2044, no offloads", stream(16), (1.5, 2)),
    "tcp_plain": Case(
        "TCP 2044, tso off tx off", stream(16), None, steps=("plain_interfaces",), against="tcp"
    ),
    "tcp_4092": Case("TCP 4092, no offloads", stream(16), (1.3, 1.7), mtu=4092),
    "connected": Case("TCP 65520, connected", stream(32), (1.2, 1.5), mtu=65520),
    "udp": Case("UDP, 64 bytes", DATAGRAMS, (1.15, 1.3)),
    "ping": Case("One ping at a time", ECHOES, (1, 1.1)),
    "hfi1_tcp": Case("Enhanced hfi1, TCP 2044", stream(16), (1, 1), adapter=HFI1),
    "hfi1_udp": Case("Enhanced hfi1, UDP", DATAGRAMS, (1, 1), adapter=HFI1),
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


@dataclass(frozen=True)
class Guest:
    adapter: str = BASIC
    cpus: int = 1


def guest_of(name: str) -> Guest:
    return Guest(CASES[name].adapter, CASES[name].cpus) if name in CASES else Guest()


def on_chosen_adapters(names: list[str]) -> list[str]:
    adapters = chosen("ADAPTER", ADAPTERS, ADAPTERS)
    if not (names := [name for name in names if guest_of(name).adapter in adapters]):
        sys.exit("error: none of those CASES runs on that ADAPTER")
    return names


def by_guest(names: list[str]) -> dict[Guest, list[str]]:
    groups = defaultdict(list)
    for name in dict.fromkeys(names):
        groups[guest_of(name)].append(name)
    return groups


def run(driver: str, kind: Guest, steps: list[str], *boot_options: str) -> Samples:
    """Runs steps of the shell scripts here in a guest that sees no other driver."""
    script = [f". {HERE}/guest.sh", f". {HERE}/memory.sh", "bench_start", *steps]
    script += ["end_connected_mode", "check_verbs"]
    samples: Samples = defaultdict(list)
    print(f"==> Measuring {driver} on {kind.adapter}", flush=True)
    settings = {"DRIVER": driver, "ADAPTER": kind.adapter, "CPUS": str(kind.cpus), "DMA": "real"}
    with subprocess.Popen(
        [HERE.parent / "vm/boot", "--icount", *boot_options, "\n".join(script)],
        env={"TIMEOUT": "3600", **os.environ, **settings},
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
