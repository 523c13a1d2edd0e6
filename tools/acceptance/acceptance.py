#!/usr/bin/python3 -B
# SPDX-License-Identifier: GPL-2.0
"""`make acceptance`: tests the driver on real adapters, and compares it with the C driver."""

import os
import re
import shutil
import signal
import sys
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import checks
import comparison
import kselftests
import links
import switching
from commands import Failure, Skip
from peer import Peer
from report import Report

CHECKOUT = Path(__file__).resolve().parents[2]
TOOLS = ["dmesg", "ethtool", "ip", "iperf3", "modprobe", "ping", "ssh"]
ENDING_SIGNALS = signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGQUIT


def setting(name: str) -> str:
    return os.environ.get(name, "").strip()


@dataclass
class Request:
    netif: str
    host: str
    seconds: int
    report: Path
    kernel_source: Path


def read_request() -> Request:
    netif, host = setting("NETIF"), setting("PEER") or setting("REMOTE_ARGS")
    if not netif or not host:
        raise Failure("name the interface and the peer: make acceptance NETIF=ib0 PEER=host")
    # The kernel's selftests put both names in lines of shell.
    if not re.fullmatch(r"\w[\w.@:-]*", host, re.ASCII):
        raise Failure(f"PEER must be a host or user@host, as for ssh, not {host!r}")
    if setting("REMOTE_TYPE") not in ("", "ssh"):
        raise Failure("REMOTE_TYPE can only be ssh")
    if not re.fullmatch(r"[1-9][0-9]{0,2}", seconds := setting("DURATION") or "10"):
        raise Failure(f"SECONDS must be a number from 1 to 999, not {seconds!r}")
    if os.geteuid():
        raise Failure("only root can change the link; use sudo")
    if missing := [tool for tool in TOOLS if not shutil.which(tool)]:
        raise Failure(f"install these first: {' '.join(missing)}")
    names = [link["ifname"] for link in links.ipoib_links()]
    if netif not in names or not re.fullmatch(r"\w[\w.-]*", netif, re.ASCII):
        raise Failure(f"NETIF must be an IPoIB interface, not {netif!r}; here: {' '.join(names)}")
    if links.read(netif, "operstate") != "up":
        raise Failure(f"{netif} has to be up, with carrier; see `ethtool {netif}`")

    report = Path(setting("REPORT")).expanduser()
    if not setting("REPORT"):
        report = CHECKOUT / "build" / time.strftime("acceptance-%Y%m%d-%H%M%S.txt")
        report.parent.mkdir(exist_ok=True)
    if report.is_dir() or not os.access(report.parent, os.W_OK):
        raise Failure(f"cannot write {report}; name a file with REPORT=")
    source = setting("KERNEL_SOURCE") or "/usr/src/linux"
    return Request(netif, host, int(seconds), report, Path(source).expanduser())


def get_consent(netif: str, node: switching.Node, obstacle: str) -> None:
    print(f"WARNING: this takes {netif} down several times, and changes its mode, MTU and tuning.")
    if not obstacle:
        names = ", ".join(it.name for it in node.settings)
        print(f"It also changes drivers, which takes away every IPoIB interface: {names}.")
        print("Those in other network namespaces, and qdiscs and tc filters, are not put back.")
    print("Stop the node's jobs first. Do not go on if its root file system is behind IPoIB.")
    if setting("YES").lower() in ("1", "y", "yes", "true"):
        return
    print("Go on? [y/N] ", end="", flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise Failure("nothing was changed; YES=1 answers for a script")


def describe(report: Report, netif: str, node: switching.Node, peer: Peer) -> None:
    report.write(f"ib_ipoib_rs acceptance report, {time.strftime('%F %T %z')}")
    report.write(f"Found loaded: {node.driver} {node.parameters}")
    report.write(f"Peer: {peer.description}")
    report.attach("uname", "-srvm")
    report.attach("git", "-C", str(CHECKOUT), "describe", "--always", "--dirty")
    report.attach("modinfo", "-n", switching.RUST)
    report.attach("lscpu")
    report.attach("ip", "-details", "address", "show", "dev", netif)
    for options in [], ["-i"], ["-g"], ["-l"]:
        report.attach("ethtool", *options, netif)
    facts = "hca_type", "fw_ver", "board_id", "ports/*/rate", "ports/*/state"
    files = [str(path) for it in facts for path in Path("/sys/class/infiniband").glob(f"*/{it}")]
    report.attach("grep", "-H", ".", *sorted(files))


def run_tests(request: Request, report: Report, peer: Peer) -> None:
    netif = request.netif
    baseline = links.save(netif)

    def afresh(body: Callable[[str, Peer], None]) -> None:
        checks.reach(netif, peer)
        try:
            body(netif, peer)
        finally:
            links.apply(baseline)

    for check in checks.CHECKS:
        report.test(check.__name__.replace("_", " "), partial(afresh, check))
    for name in kselftests.CASES:
        script = partial(kselftests.run_script, request.kernel_source, name)
        report.test(f"the kernel's {name}.py", partial(afresh, script))
    report.attach("ethtool", "-S", netif)


def exercise(
    request: Request, report: Report, node: switching.Node, peer: Peer, obstacle: str
) -> None:
    figures = {}

    def use(driver: str) -> None:
        if switching.loaded() != [driver]:
            if obstacle:
                raise Skip(obstacle)
            node.load(driver)
            checks.reach(request.netif, peer)
            # If ssh goes over this link, or the peer is a container here, it is cut off.
            peer.close()
            peer.start_agent()
        checks.reach(request.netif, peer)

    def measure(driver: str) -> None:
        use(driver)
        figures[driver] = comparison.measure(peer, request.seconds)

    if not report.test(f"{switching.RUST} reaches the peer", partial(use, switching.RUST)):
        return
    run_tests(request, report, peer)
    for driver in switching.RUST, switching.C:
        report.test(f"measure {driver}", partial(measure, driver))
    if figures:
        report.say(f"\n{comparison.table(figures)}\n")


def restore(node: switching.Node) -> None:
    if left := node.restore():
        raise Failure(f"these are not as they were: {'; '.join(left)}")


def main() -> int:
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    os.environ["LC_ALL"] = "C"
    request = read_request()
    node, obstacle = switching.Node(), switching.obstacle()
    if obstacle and node.driver != switching.RUST:
        raise Failure(f"cannot change to {switching.RUST}: {obstacle}")

    with closing(Peer(request.host, request.netif, setting("REMOTE_V4"))) as peer:
        get_consent(request.netif, node, obstacle)
        report = Report(request.report)
        describe(report, request.netif, node, peer)
        report.mark_kernel_log()
        for number in ENDING_SIGNALS:
            signal.signal(number, signal.default_int_handler)
        try:
            exercise(request, report, node, peer, obstacle)
        except KeyboardInterrupt:
            report.counts["failed"] += 1
            report.say("Interrupted; putting things back.")
        finally:
            for number in ENDING_SIGNALS:
                signal.signal(number, signal.SIG_IGN)
            report.test("restore the node", partial(restore, node))
            report.test("no kernel warning", report.check_kernel_log)
    report.say(report.summary())
    print(f"The report is {report.path}. It has this node's addresses and GUIDs.")
    return 1 if report.counts["failed"] else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (Failure, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("\nNothing was changed.")
