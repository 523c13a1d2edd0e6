# SPDX-License-Identifier: GPL-2.0
"""Runs on the peer, sent through ssh: echo servers, and iperf3 on request.

Usage: agent.py IPV4 GROUP [IPV6%INTERFACE]

It listens only on those addresses, changes no setting, and ends with its input.
"""

import json
import socket
import subprocess
import sys
import threading
from contextlib import suppress


def bound(address: str, kind: socket.SocketKind) -> socket.socket:
    family, _, _, _, where = socket.getaddrinfo(address, 0, type=kind)[0]
    server = socket.socket(family, kind)
    server.bind(where)
    return server


def echo_stream(connection: socket.socket) -> None:
    with connection, suppress(OSError):
        for data in iter(lambda: connection.recv(1 << 18), b""):
            connection.sendall(data)


def echo_streams(server: socket.socket) -> None:
    while True:
        threading.Thread(target=echo_stream, args=(server.accept()[0],), daemon=True).start()


def echo_datagrams(server: socket.socket) -> None:
    while True:
        with suppress(OSError):
            server.sendto(*server.recvfrom(65535))


def serve(server: socket.socket) -> int:
    stream = server.type == socket.SOCK_STREAM
    if stream:
        server.listen()
    target = echo_streams if stream else echo_datagrams
    threading.Thread(target=target, args=(server,), daemon=True).start()
    return int(server.getsockname()[1])


def main(ipv4: str, group: str, ipv6: str = "") -> None:
    member = bound(group, socket.SOCK_DGRAM)
    membership = socket.inet_aton(group) + socket.inet_aton(ipv4)
    member.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, membership)
    ports = {
        "tcp": serve(bound(ipv4, socket.SOCK_STREAM)),
        "udp": serve(bound(ipv4, socket.SOCK_DGRAM)),
        "group": serve(member),
    }
    if ipv6:
        ports["tcp6"] = serve(bound(ipv6, socket.SOCK_STREAM))
    print(json.dumps(ports), flush=True)

    servers = []
    try:
        for _ in sys.stdin:
            with bound(ipv4, socket.SOCK_STREAM) as free:
                port = str(free.getsockname()[1])
            command = ["iperf3", "-s", "-1", "-B", ipv4, "-p", port, "--forceflush"]
            servers.append(subprocess.Popen(command, stdout=subprocess.PIPE))
            # Its first output comes once it listens.
            next(iter(servers[-1].stdout or ()))
            print(port, flush=True)
    finally:
        for server in servers:
            server.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])
