# SPDX-License-Identifier: GPL-2.0
"""Usage: serve.py MODULE HOSTS-RUN SECONDS

The Python side of python.sh. Each line of input names a function of MODULE and
its arguments. The reply is what the function prints, and then "returned" or
"raised". A call that takes more than SECONDS raises TimeoutError.
"""

import os
import signal
import socket
import sys

SO_RCVBUFFORCE = 33


def enter(host: str) -> None:
    """Moves this thread to the host's network namespace."""
    namespace = os.open(f"/run/netns/{host}", os.O_RDONLY)
    os.setns(namespace, os.CLONE_NEWNET)
    os.close(namespace)


def host_socket(host: str, family: int, kind: int, protocol: int = 0) -> socket.socket:
    """Unless it is a stream, its buffer is so large that a slow reader loses nothing."""
    enter(host)
    new = socket.socket(family, kind, protocol)
    if kind != socket.SOCK_STREAM:
        new.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 200 << 20)
    return new


def link_read(host: str, name: str) -> str:
    """A sysfs attribute of the host's interface."""
    with open(f"{sys.argv[2]}/{host}/class/net/ib{host}/{name}", "rb", buffering=0) as file:
        return file.read().decode().strip()


def time_out(*_: object) -> None:
    raise TimeoutError(f"not done in {sys.argv[3]} s")


def main() -> None:
    module = __import__(sys.argv[1])
    signal.signal(signal.SIGALRM, time_out)
    for line in sys.stdin:
        name, *words = line.split()
        signal.alarm(int(sys.argv[3]))
        try:
            getattr(module, name)(*(int(word) if word.isdigit() else word for word in words))
            outcome = "returned"
        except Exception:
            # Importing this is slow, and only a failure needs it.
            import traceback

            traceback.print_exc(file=sys.stdout)
            outcome = "raised"
        signal.alarm(0)
        print(outcome, flush=True)


if __name__ == "__main__":
    main()
