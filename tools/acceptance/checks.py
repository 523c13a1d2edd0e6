# SPDX-License-Identifier: GPL-2.0
"""The tests that need no simulator. Each may leave the interface's settings changed."""

import os
import re
from collections.abc import Callable

import links
import probes
from commands import Failure, Skip, attempt, ip, run, wait_for
from peer import GROUP, Peer

IP_AND_UDP_HEADERS = 28
BIG_TCP_SIZE = 185_000


def wait_for_carrier(netif: str) -> None:
    wait_for(f"carrier on {netif}", lambda: links.read(netif, "operstate") == "up")


def reach(netif: str, peer: Peer) -> None:
    wait_for_carrier(netif)
    probes.ping(peer.ipv4)


def ping_of_each_size(netif: str, peer: Peer) -> None:
    full = min(int(links.read(netif, "mtu")), peer.mtu, 2044) - IP_AND_UDP_HEADERS
    probes.ping(peer.ipv4, "-s0")
    probes.ping(peer.ipv4, f"-s{full}", "-Mdo")
    probes.ping(peer.ipv4, "-s60000")


def tcp(netif: str, peer: Peer) -> None:
    probes.tcp(peer.ipv4, peer.ports["tcp"])


def udp(netif: str, peer: Peer) -> None:
    for size in 1, 1000, 2016, 2017, 4064, 4065, 30000:
        probes.udp(peer.local_ipv4, peer.ipv4, peer.ports["udp"], size)


def multicast(netif: str, peer: Peer) -> None:
    probes.udp(peer.local_ipv4, GROUP, peer.ports["group"], 1000)


def ipv6(netif: str, peer: Peer) -> None:
    if not peer.ipv6:
        raise Skip("one end has no link-local IPv6 address")
    probes.ping(peer.ipv6)
    probes.tcp(peer.ipv6, peer.ports["tcp6"])


def small_mtu(netif: str, peer: Peer) -> None:
    run("ip", "link", "set", "dev", netif, "mtu", "1500")
    probes.ping(peer.ipv4, "-s1472", "-Mdo")
    if attempt("ping", "-nq", "-c1", "-W1", "-s1473", "-Mdo", peer.ipv4).returncode == 0:
        raise Failure("a packet above the MTU went out whole")
    tcp(netif, peer)


def other_mode(netif: str, peer: Peer) -> None:
    mode = "connected" if links.read(netif, "mode") == "datagram" else "datagram"
    try:
        links.write(netif, "mode", mode)
    except OSError as error:
        raise Skip(f"this adapter has no {mode} mode: {error.strerror}") from error
    reach(netif, peer)
    tcp(netif, peer)


def big_tcp(netif: str, peer: Peer) -> None:
    link = ip("-details", "link", "show", "dev", netif)[0]
    if link.get("tso_max_size", 0) < BIG_TCP_SIZE:
        raise Skip("this driver takes at most 64 KiB")
    sizes = {key: link[key] for key in link if re.fullmatch("g[sr]o_(ipv4_)?max_size", key)}
    try:
        for key in sizes:
            run("ip", "link", "set", "dev", netif, key, str(BIG_TCP_SIZE))
        # TCP makes big packets only once its window has grown.
        probes.tcp(peer.ipv4, peer.ports["tcp"], 8 << 20)
        if peer.ipv6:
            probes.tcp(peer.ipv6, peer.ports["tcp6"], 8 << 20)
    finally:
        for key, size in sizes.items():
            attempt("ip", "link", "set", "dev", netif, key, str(size))


def down_and_up(netif: str, peer: Peer) -> None:
    for _ in range(5):
        run("ip", "link", "set", "dev", netif, "down")
        run("ip", "link", "set", "dev", netif, "up")
        reach(netif, peer)
    tcp(netif, peer)


def tune_under_traffic(netif: str, peer: Peer, option: str, values: dict[str, str]) -> None:
    offered = links.tuning(netif, option)
    values = {key: value for key, value in values.items() if key in offered}
    if not values:
        raise Skip(f"`ethtool {option}` has nothing to set here")
    with probes.under_traffic(peer):
        result = attempt("ethtool", option, netif, *(w for pair in values.items() for w in pair))
    if "not supported" in result.stderr or "exceeds maximum" in result.stderr:
        raise Skip(result.stderr.strip().splitlines()[0])
    if not values.items() <= links.tuning(netif, option).items():
        raise Failure(f"`ethtool {option}` did not set {values}: {result.stderr.strip()}")


def offloads_off(netif: str, peer: Peer) -> None:
    names = "tcp-segmentation-offload", "tx-checksumming", "rx-checksumming"
    tune_under_traffic(netif, peer, "-K", dict.fromkeys(names, "off"))


def small_rings(netif: str, peer: Peer) -> None:
    tune_under_traffic(netif, peer, "-G", {"rx": "64", "tx": "64"})


def two_channels(netif: str, peer: Peer) -> None:
    tune_under_traffic(netif, peer, "-L", {"combined": "2"})


def moderation(netif: str, peer: Peer) -> None:
    # mlx5 ignores fixed values while it adapts, and in the call that ends that.
    attempt("ethtool", "-C", netif, "adaptive-rx", "off")
    tune_under_traffic(netif, peer, "-C", {"rx-usecs": "16", "rx-frames": "44"})


def child_joins_the_partition(netif: str, peer: Peer) -> None:
    child = f"ibtest{os.getpid()}"
    pkey = links.read(netif, "pkey")
    try:
        run("ip", "link", "add", "link", netif, "name", child, "type", "ipoib", "pkey", pkey)
        # It would have its parent's link-local address.
        attempt("ip", "link", "set", "dev", child, "addrgenmode", "none")
        run("ip", "link", "set", "dev", child, "up")
        wait_for_carrier(child)
    finally:
        attempt("ip", "link", "delete", "dev", child)
    tcp(netif, peer)


def errors(netif: str) -> int:
    counts = ip("-statistics", "link", "show", "dev", netif)[0]["stats64"]
    return int(counts["rx"]["errors"] + counts["tx"]["errors"])


def no_errors_under_load(netif: str, peer: Peer) -> None:
    # This teaches the stack the path's MTU, which costs a counted error.
    tcp(netif, peer)
    before = errors(netif)
    tcp(netif, peer)
    if grown := errors(netif) - before:
        raise Failure(f"the interface counted {grown} errors")


CHECKS: list[Callable[[str, Peer], None]] = [
    ping_of_each_size,
    tcp,
    udp,
    multicast,
    ipv6,
    no_errors_under_load,
    small_mtu,
    other_mode,
    big_tcp,
    down_and_up,
    offloads_off,
    small_rings,
    two_channels,
    moderation,
    child_joins_the_partition,
]
