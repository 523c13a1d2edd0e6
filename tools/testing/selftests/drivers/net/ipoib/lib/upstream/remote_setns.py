# SPDX-License-Identifier: GPL-2.0
"""REMOTE_TYPE=setns for the kernel's selftests: the far host is a network namespace.

Their own `netns` type goes through `ip netns exec` for each command. In an
emulated guest that takes much of the second for which a receiver waits.
"""

import os
import subprocess
from pathlib import Path


class Remote:
    def __init__(self, name: str, _directory: str) -> None:
        self.namespace = os.open(f"/run/netns/{name}", os.O_RDONLY)
        self.home = os.open("/proc/self/ns/net", os.O_RDONLY)

    def cmd(self, command: str) -> subprocess.Popen[bytes]:
        os.setns(self.namespace)
        try:
            # Bash becomes the command, so that a signal reaches it. Dash would not.
            return subprocess.Popen(
                ["bash", "-c", command], stdout=subprocess.PIPE, stderr=subprocess.PIPE
            )
        finally:
            os.setns(self.home)

    def deploy(self, program: Path) -> Path:
        return program
