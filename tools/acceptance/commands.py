# SPDX-License-Identifier: GPL-2.0
"""Runs commands on this node, never through a shell."""

import json
import subprocess
import time
from collections.abc import Callable
from typing import Any

# Joins, path queries and a subnet manager's sweep all fit in this.
PATIENCE = 60


class Failure(Exception):
    """Its text is for the admin."""


class Skip(Exception):
    """Its text is the reason."""


def attempt(*command: str, seconds: int = PATIENCE) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=seconds,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 1, "", str(error))


def succeeds(*command: str) -> bool:
    return attempt(*command).returncode == 0


def run(*command: str, seconds: int = PATIENCE) -> str:
    result = attempt(*command, seconds=seconds)
    if result.returncode:
        said = result.stderr.strip() or result.stdout.strip()[-500:]
        raise Failure(f"`{' '.join(command)}` failed: {said}")
    return result.stdout


def ip(*arguments: str) -> list[dict[str, Any]]:
    return list(json.loads(run("ip", "-json", "-details", *arguments)))


def wait_for(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"waited {PATIENCE} s for {what}")
        time.sleep(0.1)
