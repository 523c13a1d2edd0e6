# SPDX-License-Identifier: GPL-2.0
"""The node at the far end, reached through ssh."""

import ipaddress
import json
import select
import shlex
import subprocess
from pathlib import Path
from typing import Any

from commands import PATIENCE, Failure, attempt, ip

GROUP = "239.255.77.77"
SSH = ["ssh", "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=30", "--"]
SURVEY = """PATH=$PATH:/usr/sbin:/sbin
for tool in ip python3 iperf3; do
    command -v $tool >/dev/null || { echo "it has no $tool" >&2; exit 1; }
done
ip -json -details address; uname -srm; ls /sys/module | grep ^ib_ipoib
cat /sys/module/ib_ipoib*/version 2>/dev/null; true"""


def addresses(link: dict[str, Any], family: str) -> list[dict[str, Any]]:
    usable = [it for it in link["addr_info"] if not it.get("tentative")]
    return [it for it in usable if it["family"] == family]


class Peer:
    def __init__(self, host: str, netif: str, wanted_ipv4: str) -> None:
        self.host = host
        survey = attempt(*SSH, host, shlex.join(["sh", "-c", SURVEY]))
        if survey.returncode:
            raise Failure(f"cannot use {host}, by ssh without a password: {survey.stderr.strip()}")
        # A login script may have printed something first.
        listing, *facts = survey.stdout[survey.stdout.find("[{") :].splitlines()
        local = ip("address", "show", "dev", netif)[0]
        link, self.ipv4, self.local_ipv4 = self.choose(json.loads(listing), local, wanted_ipv4)
        if ip("route", "get", self.ipv4)[0].get("dev") != netif:
            raise Failure(f"the route to {self.ipv4} does not go through {netif}")

        self.mtu = int(link["mtu"])
        mode = link.get("linkinfo", {}).get("info_data", {}).get("mode", "unknown")
        self.description = ", ".join([*facts, link["ifname"], f"{mode} mode", f"MTU {self.mtu}"])
        near = [it["local"] for it in addresses(link, "inet6") if it["scope"] == "link"]
        has_ipv6 = near and addresses(local, "inet6")
        self.ipv6 = f"{near[0]}%{netif}" if has_ipv6 else ""

        source = (Path(__file__).parent / "agent.py").read_text()
        own_ipv6 = [f"{near[0]}%{link['ifname']}"] if has_ipv6 else []
        self.command = shlex.join(["python3", "-c", source, self.ipv4, GROUP, *own_ipv6])
        self.start_agent()

    def start_agent(self) -> None:
        self.agent = subprocess.Popen(
            [*SSH, self.host, self.command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        while not (line := self.answer()).startswith('{"tcp"'):
            pass
        self.ports: dict[str, int] = json.loads(line)

    def choose(
        self, links: list[dict[str, Any]], local: dict[str, Any], wanted: str
    ) -> tuple[dict[str, Any], str, str]:
        """Returns the peer's link, its address in one of our subnets, and ours in that."""
        for ours in addresses(local, "inet"):
            subnet = ipaddress.ip_interface(f"{ours['local']}/{ours['prefixlen']}").network
            for link in (it for it in links if it.get("link_type") == "infiniband"):
                for theirs in (it["local"] for it in addresses(link, "inet")):
                    if wanted in ("", theirs) and ipaddress.ip_address(theirs) in subnet:
                        return link, theirs, ours["local"]
        address = f"the address {wanted}" if wanted else "an IPv4 address"
        raise Failure(
            f"no IPoIB interface of {self.host} has {address} in a subnet of {local['ifname']}"
        )

    def answer(self) -> str:
        output = self.agent.stdout
        if output and select.select([output], [], [], PATIENCE)[0] and (line := output.readline()):
            return line.decode(errors="replace").strip()
        raise Failure(f"the helper on {self.host} does not answer")

    def start_iperf3(self) -> str:
        """Returns the port of a server for one measurement."""
        if self.agent.stdin:
            self.agent.stdin.write(b"\n")
        return self.answer()

    def close(self) -> None:
        try:
            self.agent.communicate(timeout=10)
        except subprocess.TimeoutExpired:
            self.agent.kill()
