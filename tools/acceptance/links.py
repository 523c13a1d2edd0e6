# SPDX-License-Identifier: GPL-2.0
"""Saves the settings of IPoIB interfaces, and puts them back."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from commands import Failure, attempt, ip, run, wait_for

NET = Path("/sys/class/net")
FOREVER = 0xFFFFFFFF
TUNING = {
    "-L": "combined",
    "-G": "rx|tx",
    "-C": "[rt]x-usecs|[rt]x-frames|adaptive-[rt]x",
    "-K": "[a-z0-9_-]+",
}


def ipoib_links() -> list[dict[str, Any]]:
    return [it for it in ip("link") if it.get("linkinfo", {}).get("info_kind") == "ipoib"]


def guid_of(link: dict[str, Any]) -> str:
    return str(link["address"][-23:])


def read(name: str, attribute: str) -> str:
    return (NET / name / attribute).read_text().strip()


def write(name: str, attribute: str, value: str) -> None:
    (NET / name / attribute).write_text(value + "\n")


def tuning(name: str, option: str) -> dict[str, str]:
    """Returns the present values of what that option of ethtool sets."""
    text = attempt("ethtool", option.lower(), name).stdout.lower()
    text = text.rpartition("current hardware settings:")[2]
    text = re.sub(r"adaptive rx: (\S+) +tx:", r"adaptive-rx: \1\nadaptive-tx:", text)
    return dict(re.findall(rf"^\s*({TUNING[option]}):\s+(on|off|\d+)$", text, re.MULTILINE))


def sysctls(name: str) -> dict[Path, str]:
    values = {}
    for version in "ipv4", "ipv6":
        for table in "conf", "neigh":
            for path in sorted(Path("/proc/sys/net", version, table, name).glob("*")):
                # The kernel logs a complaint about these two, which have twins in ms.
                if path.name not in ("base_reachable_time", "retrans_time"):
                    with suppress(OSError):
                        values[path] = path.read_text()
    return values


def address_words(address: dict[str, Any]) -> list[str]:
    words = [address["local"], "peer", address["address"]] if "address" in address else []
    words = words or [address["local"]]
    words[-1] += f"/{address['prefixlen']}"
    for key in "broadcast", "label", "metric", "scope":
        if key in address:
            words += [key, str(address[key])]
    return words + [flag for flag in ("noprefixroute", "nodad") if address.get(flag)]


def lifetime_words(address: dict[str, Any]) -> list[str]:
    valid, preferred = address["valid_life_time"], address["preferred_life_time"]
    return [] if valid == FOREVER else ["valid_lft", str(valid), "preferred_lft", str(preferred)]


def routes(name: str) -> list[list[str]]:
    """Returns those that the kernel does not make by itself, direct ones first."""
    found = []
    for family in "-4", "-6":
        for line in run("ip", family, "route", "show", "table", "all", "dev", name).splitlines():
            if not re.search(r"proto (kernel|ra)\b", line):
                found.append([family, *re.sub(r"linkdown|expires \S+", "", line).split()])
    return sorted(found, key=lambda words: ("via" in words, words))


@dataclass
class Settings:
    name: str
    guid: str
    up: bool
    mode: str
    umcast: str
    mtu: int
    txqueuelen: int
    addresses: list[list[str]]
    routes: list[list[str]]
    neighbours: list[list[str]]
    ethtool: dict[str, dict[str, str]]
    sysctls: dict[Path, str]
    # Only compared: a change is reported, not undone.
    qdisc: str
    lifetimes: dict[str, list[str]] = field(compare=False)

    def differences(self, other: "Settings") -> list[str]:
        names = [it.name for it in fields(self) if it.compare]
        return [name for name in names if getattr(self, name) != getattr(other, name)]


def save(name: str) -> Settings:
    link = ip("address", "show", "dev", name)[0]
    ours = [it for it in link["addr_info"] if not it.get("protocol", "").startswith("kernel")]
    return Settings(
        name=name,
        guid=guid_of(link),
        up="UP" in link["flags"],
        mode=link["linkinfo"]["info_data"]["mode"],
        umcast=str(int(link["linkinfo"]["info_data"]["umcast"], 16)),
        mtu=link["mtu"],
        txqueuelen=link.get("txqlen", 0),
        addresses=[address_words(it) for it in ours],
        routes=routes(name),
        neighbours=sorted(
            [it["dst"], "lladdr", it["lladdr"]]
            for it in ip("neighbour", "show", "dev", name, "nud", "permanent")
        ),
        ethtool={option: tuning(name, option) for option in TUNING},
        sysctls=sysctls(name),
        qdisc=link["qdisc"] if "UP" in link["flags"] else "",
        lifetimes={address_words(it)[0]: lifetime_words(it) for it in ours},
    )


def apply(wanted: Settings) -> None:
    """Does as much as the driver allows. Compare afterwards, to learn what it did not."""
    name = wanted.name
    now = save(name)
    if not now.differences(wanted):
        return
    if (now.mode, now.umcast) != (wanted.mode, wanted.umcast):
        kind = ["type", "ipoib", "mode", wanted.mode, "umcast", wanted.umcast]
        attempt("ip", "link", "set", "dev", name, *kind)
    state = ["up" if wanted.up else "down", "txqueuelen", str(wanted.txqueuelen)]
    attempt("ip", "link", "set", "dev", name, "mtu", str(wanted.mtu))
    for path, value in sysctls(name).items():
        if wanted.sysctls.get(path, value) != value:
            with suppress(OSError):
                path.write_text(wanted.sysctls[path])
    attempt("ip", "link", "set", "dev", name, *state)
    for option, values in wanted.ethtool.items():
        for key, value in tuning(name, option).items():
            if values.get(key, value) != value:
                attempt("ethtool", option, name, key, values[key])
    # Each of these fails, harmlessly, if the thing is still there.
    for words in wanted.addresses:
        attempt("ip", "address", "add", *words, *wanted.lifetimes[words[0]], "dev", name)
    for family, *words in wanted.routes:
        attempt("ip", family, "route", "append", *words, "dev", name)
    for words in wanted.neighbours:
        attempt("ip", "neighbour", "replace", *words, "dev", name, "nud", "permanent")


def settle(wanted: Settings) -> Settings:
    """Returns the settings once the MTU, which follows the broadcast group, is as wanted."""
    with suppress(Failure):
        wait_for("the MTU", lambda: int(read(wanted.name, "mtu")) == wanted.mtu)
    return save(wanted.name)
