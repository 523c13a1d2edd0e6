# SPDX-License-Identifier: GPL-2.0
"""What one driver answered: a value for each of many named observations."""

import errno
import json
import os
import re
import subprocess
import time
from collections.abc import Callable
from typing import Any

import rtnetlink

NET = "/sys/class/net"
PATIENCE = 15 * int(os.environ.get("SLACK", "1"))
ADAPTER = os.environ.get("ADAPTER", "basic")
ENHANCED = ADAPTER != "basic"
# The flags and the prefix of a link address are the driver's; its QPN is the adapter's.
QPN = re.compile(r"\b([08]0)(?::[0-9a-f]{2}){3}(?=:fe:[8c]0:)")


def read(path: str) -> str:
    """Returns the file's text, or the name of the errno."""
    try:
        with open(path) as file:
            return file.read()
    except OSError as error:
        return errno.errorcode[error.errno or 0]


def write(path: str, text: str) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, text.encode())
    finally:
        os.close(descriptor)


def show(link: str, file: str) -> str:
    return read(f"{NET}/{link}/{file}").strip()


def store(link: str, file: str, text: str) -> None:
    write(f"{NET}/{link}/{file}", text)


def address_of(link: str, file: str = "address") -> bytes:
    return bytes.fromhex(show(link, file).replace(":", ""))


def exists(link: str) -> bool:
    return os.path.exists(f"{NET}/{link}")


def is_up(link: str) -> bool:
    return bool(int(show(link, "flags"), 16) & rtnetlink.IFF_UP)


def fabric_sh(line: str) -> None:
    library = f"{os.path.dirname(__file__)}/../fabric.sh"
    subprocess.run(["bash", "-c", f'. "$0"; {line}', library], check=True)


def fabric(command: str) -> None:
    fabric_sh(f"fabric_ctl {command}")


def run(command: str, text: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(command.split(), input=text, capture_output=True, text=True)


def wait_until(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited in vain until {what}")
        time.sleep(0.02)


def wait_for_file(link: str, file: str, text: str) -> None:
    wait_until(f"{file} of {link} is {text}", lambda: show(link, file) == text)


def bring_up(*links: str) -> None:
    for link in links:
        rtnetlink.change(link, up=True)
    for link in links:
        wait_for_file(link, "operstate", "up")


class Transcript:
    def __init__(self, driver: str) -> None:
        self.driver = driver
        self.section = ""
        self.values: dict[str, str] = {}

    def note(self, name: str, value: object) -> None:
        key = f"{self.section}: {name}"
        assert key not in self.values, f"observed twice: {key}"
        self.values[key] = QPN.sub(r"\1:QPN", str(value))

    def attempt(self, what: str, action: Callable[..., object], /, *args: Any, **more: Any) -> bool:
        """Notes "ok" or the errno, and the extack message of a refusal."""
        try:
            action(*args, **more)
        except OSError as error:
            self.note(what, errno.errorcode[error.errno or 0])
            if isinstance(error, rtnetlink.Refusal):
                self.note(f"{what}, message", error.message)
            return False
        self.note(what, "ok")
        return True

    def fatal_to_c(self, what: str, action: Callable[..., object], /, **settings: Any) -> None:
        if self.driver == "ib_ipoib":
            self.note(what, "oops")
        else:
            self.attempt(what, action, **settings)

    def command(self, line: str, label: str = "") -> str:
        """Notes the exit status with the errno's text, and returns the output."""
        result = run(line)
        reason = result.stderr.strip().rpartition(": ")[2] if result.returncode else ""
        self.note(label + line, f"exit {result.returncode} {reason}".strip())
        return result.stdout

    def listing(self, line: str, label: str = "") -> None:
        """Notes each `name: value` that the command prints."""
        fields: dict[str, str] = {}
        for row in self.command(line, label).splitlines():
            if row.strip():
                name, _, value = (part.strip() for part in row.partition(":"))
                fields[name] = f"{fields.get(name, '')} {value}".strip()
        for name, value in fields.items():
            self.note(f"{label}{line}, {name}", value)

    def json(self, line: str) -> Any:
        return json.loads(self.command(line))

    def tree(self, name: str, value: object) -> None:
        if isinstance(value, dict):
            for key, part in value.items():
                self.tree(f"{name}, {key}", part)
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            self.tree(name, dict(enumerate(value)))
        else:
            self.note(name, value)

    def link(self, link: str) -> None:
        """Notes all that `ip` shows of the link, but its index."""
        (fields,) = self.json(f"ip -j -d link show dev {link}")
        del fields["ifindex"]
        self.tree(f"ip link {link}", fields)

    def files(self, link: str) -> None:
        """Notes the name, mode and text of each file in the link's directory."""
        for entry in os.scandir(f"{NET}/{link}"):
            name = f"{link}/{entry.name}"
            if entry.is_symlink():
                self.note(name, os.readlink(entry))
            elif entry.is_dir():
                self.note(name, " ".join(sorted(os.listdir(entry))))
            elif entry.name in ("ifindex", "iflink", "uevent") or "carrier_" in entry.name:
                self.note(name, f"{entry.stat().st_mode & 0o777:04o}")
            else:
                self.note(name, f"{entry.stat().st_mode & 0o777:04o} {read(entry.path)!r}")
