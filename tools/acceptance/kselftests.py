# SPDX-License-Identifier: GPL-2.0
"""Runs those of the kernel's own driver selftests that need no compiled helper."""

import re
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from commands import Failure, Skip, attempt, succeeds
from peer import Peer

SELFTESTS = "tools/testing/selftests"
PARTS = [
    f"{SELFTESTS}/drivers/net/lib",
    f"{SELFTESTS}/net/lib",
    "tools/net/ynl/pyynl",
    "Documentation/netlink",
]
CASES = {
    "ping": ["test_default_v4"],
    "queues": ["get_queues", "addremove_queues", "check_down"],
    "stats": ["pkt_byte_sum", "qstat_by_ifindex", "check_down"],
}


def copy_tree(source: Path, tree: Path, script: str) -> None:
    for part in PARTS:
        shutil.copytree(source / part, tree / part)
    shutil.copy(source / script, tree / script)
    # The tests cannot decode a link whose kind this file lacks.
    [spec] = tree.glob("Documentation/netlink/specs/rt[-_]link.yaml")
    if "value: ipoib\n" not in (text := spec.read_text()):
        start = "    name: linkinfo-data-msg\n    formats:\n"
        spec.write_text(text.replace(start, f"{start}      -\n        value: ipoib\n"))


def run_script(source: Path, name: str, netif: str, peer: Peer) -> None:
    script = f"{SELFTESTS}/drivers/net/{name}.py"
    if not (source / script).exists():
        raise Skip("KERNEL_SOURCE names no kernel source")
    if not shutil.which("socat") or not succeeds(sys.executable, "-c", "import yaml, jsonschema"):
        raise Skip("it needs socat, python3-yaml and python3-jsonschema")
    settings = [f"NETIF={netif}", f"LOCAL_V4={peer.local_ipv4}", f"REMOTE_V4={peer.ipv4}"]
    settings += ["REMOTE_TYPE=ssh", f"REMOTE_ARGS={peer.host}"]
    options = [word for case in CASES[name] for word in ("-t", case)]
    with TemporaryDirectory() as tree:
        copy_tree(source, Path(tree), script)
        result = attempt(
            "env", *settings, sys.executable, f"{tree}/{script}", *options, seconds=900
        )
    verdicts = re.findall(r"^ok \d+ (.*)", result.stdout, re.MULTILINE)
    if result.returncode or len(verdicts) != len(CASES[name]):
        raise Failure(result.stdout + result.stderr)
    if all("# SKIP" in it for it in verdicts):
        raise Skip(verdicts[0])
