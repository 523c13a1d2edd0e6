# SPDX-License-Identifier: GPL-2.0
"""Changes between the two drivers, keeping the node's interfaces as they were."""

from pathlib import Path

import links
from commands import Failure, attempt, run, succeeds, wait_for

RUST = "ib_ipoib_rs"
C = "ib_ipoib"
# The file of the Rust driver that loads under the C driver's name.
DROP_IN = "ib_ipoib_rs_dropin"
MODULES = Path("/sys/module")
# The comparison gives both drivers the same values of these.
SHARED_PARAMETERS = ("send_queue_size", "recv_queue_size", "max_nonsrq_conn_qp")


def loaded_modules() -> list[str]:
    return [name for name in (RUST, C) if (MODULES / name).exists()]


def is_drop_in(module: str) -> bool:
    version = MODULES / module / "version"
    return module == C and version.exists() and version.read_text().strip().endswith("-rs")


def loaded() -> list[str]:
    """Returns the drivers, whatever their modules are called."""
    return [RUST if is_drop_in(module) else module for module in loaded_modules()]


def obstacle() -> str:
    """Returns why the driver must not be changed, or nothing."""
    for name in RUST, C:
        if not succeeds("modinfo", name):
            return f"{name} is not installed for this kernel"
    for name in "ib_core", "ib_cm":
        taint = MODULES / name / "taint"
        if taint.exists() and "O" in taint.read_text():
            return f"{name} is not the kernel's own"
    for link in links.ipoib_links():
        name = link["ifname"]
        if "master" in link:
            return f"{name} would lose its place in {link['master']}"
        if "link" in link or "link_index" in link:
            return f"the child {name} would be lost"
        if link.get("permaddr", link["address"])[-23:] != links.guid_of(link):
            return f"{name} would lose the GUID that it was given"
    return ""


class Node:
    """Remembers how the node was found."""

    def __init__(self) -> None:
        if len(loaded()) != 1:
            raise Failure(f"exactly one of {RUST} and {C} has to be loaded")
        self.driver = loaded()[0]
        module = loaded_modules()[0]
        self.files = {RUST: DROP_IN if is_drop_in(module) else RUST, C: C}
        files = sorted((MODULES / module / "parameters").glob("*"))
        self.parameters = {path.name: path.read_text().strip() for path in files}
        self.settings = [links.save(link["ifname"]) for link in links.ipoib_links()]
        self.reloaded = False

    def load(self, driver: str) -> None:
        self.reloaded = True
        for name in loaded_modules():
            run("rmmod", name)
        values = [
            f"{name}={value}"
            for name, value in self.parameters.items()
            if driver == self.driver or name in SHARED_PARAMETERS
        ]
        # After `ib-ipoib-rs enable`, the C driver's name would give ours.
        run("modprobe", "--ignore-install", self.files[driver], *values)
        self.configure()

    def configure(self) -> None:
        if self.reloaded:
            self.rename()
        for settings in self.settings:
            links.apply(settings)

    def rename(self) -> None:
        def names() -> dict[str, str]:
            return {links.guid_of(link): link["ifname"] for link in links.ipoib_links()}

        wanted = {it.guid: it.name for it in self.settings}
        wait_for("the interfaces to return", lambda: wanted.keys() <= names().keys())
        attempt("udevadm", "settle")
        # In two steps, as two interfaces may have each other's names.
        wrong = {guid: name for guid, name in names().items() if wanted.get(guid, name) != name}
        for number, name in enumerate(wrong.values()):
            run("ip", "link", "set", "dev", name, "down", "name", f"ibrename{number}")
        for number, guid in enumerate(wrong):
            run("ip", "link", "set", "dev", f"ibrename{number}", "name", wanted[guid])

    def restore(self) -> list[str]:
        """Returns what is not as it was."""
        try:
            if loaded() == [self.driver]:
                self.configure()
            else:
                self.load(self.driver)
            return [
                f"{it.name}: {what}"
                for it in self.settings
                for what in links.settle(it).differences(it)
            ]
        except (Failure, OSError) as error:
            return [str(error)]
