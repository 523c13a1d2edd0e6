# SPDX-License-Identifier: GPL-2.0
"""The admin commands, good and bad. Each function is a section, and they run in this order.

A section leaves the links as it found them, unless it says otherwise. What a
section waits for, both drivers have to do.
"""

import array
import fcntl
import os
import socket
import struct
import subprocess

import rtnetlink
from rtnetlink import add, change, delete
from transcript import (
    ENHANCED,
    NET,
    Transcript,
    address_of,
    bring_up,
    exists,
    fabric,
    fabric_sh,
    is_up,
    read,
    run,
    show,
    store,
    wait_for_file,
    wait_until,
    write,
)

# In the order in which differential.sh adds the adapters; ib0 is OpenSM's.
A, B, PLAIN, CSUM, LSO, SECOND_PORT = (f"ib{number}" for number in range(1, 7))
DATAGRAM, CONNECTED = 0, 1
C_DEBUG_LEVEL = "/sys/module/ib_ipoib/parameters/debug_level"
SIOCGMIIPHY, SIOCSHWTSTAMP, SIOCGHWTSTAMP = 0x8947, 0x89B0, 0x89B1


def links() -> str:
    return " ".join(sorted(name for name in os.listdir(NET) if name.startswith(("ib", "kid"))))


def set_mode(link: str, mode: str) -> None:
    """In enhanced mode, only the sections netlink and sysfs ask for connected mode."""
    if not ENHANCED:
        store(link, "mode", f"{mode}\n")


def identity(log: Transcript) -> None:
    log.note("links", links())
    for link in (A, SECOND_PORT):
        log.link(link)
        log.files(link)
        log.note(f"{link} is its own iflink", show(link, "iflink") == show(link, "ifindex"))


def netlink(log: Transcript) -> None:
    """Before any link is up: the C driver's change of mode breaks if another wants the RTNL."""
    for settings in (
        {"mode": CONNECTED},
        {"mode": CONNECTED, "umcast": 7},
        {"mode": 2, "umcast": 0},
        {"mode": b"\0"},
        {"pkey": 0x8001},
        {"mode": DATAGRAM, "umcast": 0},
    ):
        log.attempt(f"change {settings}", change, PLAIN, **settings)
        log.note(f"change {settings}, then", f"{rtnetlink.ipoib_data(PLAIN)} {show(PLAIN, 'mtu')}")

    def try_child(what: str, **settings: rtnetlink.Value) -> None:
        if log.attempt(f"add {what}", add, "kid", **settings):
            log.note(f"add {what}, data", rtnetlink.ipoib_data("kid"))
            for file in ("mtu", "address", "broadcast", "tx_queue_len"):
                log.note(f"add {what}, {file}", show("kid", file))
            delete("kid")

    try_child("connected", link=A, pkey=0x8001, mode=CONNECTED, umcast=1)
    try_child("in mode 2", link=A, mode=2)
    try_child("with no P_Key", link=A)
    for pkey in (0, 0x8000, 1, 0x7FFF):
        try_child(f"with P_Key {pkey:#x}", link=A, pkey=pkey)
    try_child("with an address", link=A, address=address_of(A)[:12] + bytes(range(1, 9)))
    try_child("with a short address", link=A, address=bytes(range(2, 8)))
    try_child("with MTU 1500", link=A, mtu=1500)
    try_child("with MTU 9000", link=A, mtu=9000)
    try_child("with one queue", link=A, numtxqueues=1, numrxqueues=1)
    try_child("with many queues", link=A, numtxqueues=64, numrxqueues=64)
    try_child("with txqueuelen 77", link=A, txqueuelen=77)
    try_child("with no link", pkey=0x8001)
    try_child("on a missing link", link=0x7FFF_0000)
    try_child("on lo", link="lo")

    set_mode(PLAIN, "connected")
    add("kid1", link=PLAIN, pkey=0x8001)
    set_mode(PLAIN, "datagram")
    log.link("kid1")
    log.files("kid1")
    log.note("iflink is the parent", show("kid1", "iflink") == show(PLAIN, "ifindex"))
    try_child("on a child", link="kid1")
    try_child("with a sibling's P_Key", link=PLAIN, pkey=0x8001)
    log.attempt("add with a sibling's name", add, "kid1", link=PLAIN)
    log.attempt("delete_child of a netlink child", store, PLAIN, "delete_child", "0x8001\n")
    log.attempt("delete a child", delete, "kid1")
    log.attempt("delete a parent", delete, PLAIN)
    log.note("links", links())


def sysfs(log: Transcript) -> None:
    for text in ("connected\n", "datagram\n", "connected", "CONNECTED\n", " connected \n", "rc\n"):
        log.attempt(f"mode {text!r}", store, PLAIN, "mode", text)
        log.note(f"mode {text!r}, then", show(PLAIN, "mode"))
        store(PLAIN, "mode", "datagram\n")
    for text in ("1\n", "1", "0\n", "2\n", "0x10\n", "010\n", "-1\n", "on\n", " 1\n", "1st\n"):
        store(PLAIN, "umcast", "0\n")
        log.attempt(f"umcast {text!r}", store, PLAIN, "umcast", text)
        log.note(f"umcast {text!r}, then", show(PLAIN, "umcast"))
    store(PLAIN, "umcast", "1\n")
    store(PLAIN, "umcast", "junk\n")
    log.note("umcast after junk", show(PLAIN, "umcast"))
    log.attempt("write pkey", store, PLAIN, "pkey", "0x8001\n")


def sysfs_children(log: Transcript) -> None:
    def children() -> list[str]:
        return [name for name in os.listdir(NET) if name.startswith(f"{A}.")]

    good = ("0x8001\n", "0X800A", "32769\n", "0100001\n", "1\n", "0x7fff\n", " 0x8001 \n")
    bad = ("0\n", "0x8000\n", "0xffff\n", "0x10000\n", "-1\n", "blue\n", "\n", "0x8001 blue\n")
    for text in good + bad:
        log.attempt(f"create_child {text!r}", store, A, "create_child", text)
        for child in children():
            log.note(f"create_child {text!r}, makes", f"{child} {show(child, 'pkey')}")
            delete(child)

    child = f"{A}.8001"
    store(A, "create_child", "0x8001\n")
    log.link(child)
    log.files(child)
    log.attempt("create_child twice", store, A, "create_child", "0x8001\n")
    for text in ("0\n", "1\n", "0x8000\n", "0x8002\n", "0xffff\n", "0x10000\n", "-1\n", "blue\n"):
        log.attempt(f"delete_child {text!r}", store, A, "delete_child", text)
    for file, pkey in (("create_child", "0x8002"), ("delete_child", "0x8001")):
        result = run(f"setpriv --bounding-set -net_admin tee {NET}/{A}/{file}", f"{pkey}\n")
        log.note(f"{file} without CAP_NET_ADMIN", result.stderr.strip())
    change(child, name="kid")
    log.attempt("create_child beside a renamed one", store, A, "create_child", "0x8001\n")
    log.attempt("delete_child of a renamed one", store, A, "delete_child", "0x8001")
    wait_until("the child is gone", lambda: not exists("kid"))

    for text in ("1\n", "0x8001\n"):
        store(A, "create_child", "1\n")
        if not log.attempt(f"after create_child 1, {text!r}", store, A, "delete_child", text):
            delete(f"{A}.0001")
        wait_until("the child is gone", lambda: not children())

    add(child, link=B)
    log.attempt("create_child with its name taken", store, A, "create_child", "0x8001\n")
    delete(child)
    change(A, name="ib_of_fifteen_c")
    store("ib_of_fifteen_c", "create_child", "0x8001\n")
    log.note("links of a long name", links())
    change("ib_of_fifteen_c", name=A)
    log.note("parent after a rename", show("ib_of_fift.8001", "parent"))
    delete("ib_of_fift.8001")


def up_and_down(log: Transcript) -> None:
    """Leaves A and B up."""
    for link in (A, B):
        write(f"/proc/sys/net/ipv6/conf/{link}/disable_ipv6", "1")
    before = address_of(CSUM)
    add("kid", link=CSUM, pkey=0x8002)
    add("kid1", link=CSUM, pkey=0x8077)
    log.attempt("up without the P_Key", change, "kid1", up=True)
    bring_up(A, B, CSUM)
    wait_for_file("kid", "operstate", "up")
    for link in (CSUM, "kid", "kid1"):
        for file in ("flags", "carrier", "mtu", "broadcast", "speed", "duplex"):
            log.note(f"{link}/{file}", show(link, file))
    fabric("cable csum 1 out")
    wait_for_file(CSUM, "carrier", "0")
    log.listing(f"ethtool {CSUM}", "without a cable, ")
    change(CSUM, up=False)
    wait_until("the children are down", lambda: not is_up("kid") and not is_up("kid1"))
    log.attempt("up without a cable", change, CSUM, up=True)
    log.note("carrier without a cable", show(CSUM, "carrier"))
    # The C driver crashes if a child is deleted while its worker is about to set it up.
    wait_until("the children are up", lambda: is_up("kid") and is_up("kid1"))
    delete("kid")
    delete("kid1")
    change(CSUM, up=False)
    log.note("the address is kept", address_of(CSUM) == before)


def mtu(log: Transcript) -> None:
    def try_mtus(when: str, link: str, *values: int) -> None:
        for value in values:
            change(link, mtu=1000)
            log.attempt(f"{when}, {value}", change, link, mtu=value)
            log.note(f"{when}, {value}, then", show(link, "mtu"))

    def switch(mode: str, when: str) -> None:
        set_mode(A, mode)
        log.note(f"to {mode} {when}", show(A, "mtu"))

    # The first entry of the P_Key table decides a parent's partition, and so its MTU.
    fabric("pkey b 1 0=0x8002 1=0xffff 2=0 3=0")
    wait_for_file(B, "mtu", "4092")
    log.note("in another partition", f"{show(B, 'pkey')} {show(B, 'broadcast')}")
    change(B, mtu=1500)
    fabric("pkey b 1 sm")
    wait_for_file(B, "pkey", "0xffff")
    wait_for_file(B, "carrier", "1")
    log.note("a chosen MTU after a change of partition", show(B, "mtu"))

    try_mtus("never up", LSO, 71, 72, 4092, 4093)
    try_mtus("datagram", A, 0, 71, 72, 2044, 2045, 4092, 4093, 65520, 65521, 1500)
    switch("connected", "from 1500")
    try_mtus("connected", A, 71, 72, 2044, 65520, 65521, 9000)
    switch("connected", "again")
    switch("datagram", "from 9000")
    switch("connected", "from 2044")
    change(A, mtu=1400)
    switch("datagram", "from 1400")
    change(A, mtu=2044)


def address(log: Transcript) -> None:
    own, guid = address_of(LSO), bytes(range(1, 9))
    log.attempt("while up", change, A, address=address_of(A)[:12] + guid)
    add("kid", link=LSO, pkey=0x8001)
    for what, value in {
        "other flags": b"\0" + own[1:],
        "another QPN": own[:1] + b"\x12\x34\x56" + own[4:],
        "another prefix": own[:11] + b"\1" + own[12:],
        "a zero GUID": own[:12] + bytes(8),
        "six bytes": own[:6],
        "another GUID": own[:12] + guid,
        "its own": own,
    }.items():
        log.attempt(what, change, LSO, address=value)
        log.note(f"{what}, then", f"{show(LSO, 'address')} {show('kid', 'address')}")
    log.attempt("of a child", change, "kid", address=address_of("kid")[:12] + guid)
    log.note("of a child, then", f"{show(LSO, 'address')} {show('kid', 'address')}")
    delete("kid")

    fabric(f"guid lso 1 1=0x{guid.hex()}")
    gid = "/sys/class/infiniband/lso/ports/1/gids/1"
    wait_until("the port has the GUID", lambda: read(gid).endswith("0708\n"))
    for what, value in (("an alias GUID", own[:12] + guid), ("its own again", own)):
        change(LSO, address=value)
        bring_up(LSO)
        log.note(f"up with {what}", show(LSO, "address"))
        change(LSO, up=False)


def ethtool(log: Transcript) -> None:
    for option in ("", "-i", "-c", "-g", "-l", "-T", "-P", "-a"):
        log.listing(f"ethtool {option} {A}")
    counters = [row.split(":")[0].strip() for row in log.command(f"ethtool -S {A}").splitlines()]
    log.note("the first eight counters", " ".join(counters[1:9]))
    log.note("further counters", " ".join(counters[9:]))

    for settings in (
        "rx-usecs 65535 rx-frames 16",
        "rx-usecs 65536",
        "rx-frames 65536",
        "rx-usecs-irq 8",
    ):
        log.command(f"ethtool -C {A} {settings}")
    change(A, up=False)
    bring_up(A)
    log.listing(f"ethtool -c {A}", "after down and up, ")
    log.command(f"ethtool -C {A} rx-usecs 0 rx-frames 0")
    for settings in ("rx-usecs 8", "tx-usecs 8 tx-frames 8", "adaptive-rx on adaptive-tx on"):
        log.command(f"ethtool -C {PLAIN} {settings}")
    log.command(f"ethtool -s {A} speed 2500")

    # The ioctl takes a pointer to the settings, here all zero: no time stamps.
    settings_buffer = array.array("i", [0, 0, 0])
    request = struct.pack("16sP16x", A.encode(), settings_buffer.buffer_info()[0])
    with socket.socket() as any_socket:
        for number in (SIOCGMIIPHY, SIOCSHWTSTAMP, SIOCGHWTSTAMP):
            log.attempt(f"ioctl {number:#x}", fcntl.ioctl, any_socket, number, request)


def features(log: Transcript) -> None:
    for link in (PLAIN, CSUM, LSO):
        log.listing(f"ethtool -k {link}")
    add("kid", link=LSO, pkey=0x8001)
    log.listing("ethtool -k kid")
    delete("kid")
    set_mode(LSO, "connected")
    log.listing(f"ethtool -k {LSO}", "connected, ")
    set_mode(LSO, "datagram")
    log.listing(f"ethtool -k {LSO}", "datagram again, ")
    log.command(f"ethtool -K {LSO} rx off tx off")
    log.listing(f"ethtool -k {LSO}", "turned off, ")
    log.command(f"ethtool -K {LSO} rx on tx on")
    log.command(f"ethtool -K {LSO} sg off")
    log.command(f"ethtool -K {CSUM} tso on")
    log.command(f"ethtool -K {PLAIN} tx on")


def sriov(log: Transcript) -> None:
    for link, vf, name, value in (
        (LSO, 0, "state", 1),
        (LSO, 15, "state", 2),
        (LSO, 1, "state", 3),
        (LSO, 16, "state", 1),
        (LSO, 2, "node_guid", 0x0102030405060708),
        (LSO, 2, "port_guid", 0x1112131415161718),
        (LSO, 16, "port_guid", 1),
        (LSO, 0, "mac", b"\2\3\4\5\6\7"),
        (LSO, 0, "vlan", 7),
        (LSO, 0, "spoofchk", 1),
        (LSO, 0, "trust", 1),
        (SECOND_PORT, 3, "state", 2),
        (PLAIN, 0, "state", 1),
        (PLAIN, 0, "node_guid", 1),
        # This adapter is itself a virtual function.
        (CSUM, 0, "state", 1),
    ):
        log.attempt(f"{link} vf {vf} {name}", rtnetlink.change_vf, link, vf, name, value)
    log.command(f"ip link set dev {LSO} vf 4 state disable")
    fabric("vf_stats lso 15 1 2 3 4 5")
    log.link(CSUM)
    # Asked for by name, the reply has to fit a buffer that is sized beforehand.
    for link in (LSO, SECOND_PORT):
        shown = log.json(f"ip -j -s link show dev {link}")
        log.tree(f"VFs of {link}", shown[0]["vfinfo_list"])
        assert len(shown[0]["vfinfo_list"]) == 16
    add("kid", link=LSO, pkey=0x8001)
    log.attempt("through a child", rtnetlink.change_vf, "kid", 5, "state", 2)
    delete("kid")


def stacking(log: Transcript) -> None:
    log.command("ip link add ibbond type bond mode active-backup")
    log.attempt("enslave", change, LSO, master="ibbond")
    for file in ("type", "addr_len", "address", "broadcast", "bonding/fail_over_mac"):
        log.note(f"bond's {file}", show("ibbond", file))
    log.fatal_to_c("add on a bond", add, name="kid", link="ibbond")
    delete("ibbond")
    log.command(f"ip link add link {A} name kid type vlan id 7")

    add("kid", link=SECOND_PORT, pkey=0x8001)
    with subprocess.Popen(
        ["unshare", "--net", "sh", "-c", "echo; read -r end"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as holder:
        assert holder.stdout and holder.stdout.readline()
        with open(f"/proc/{holder.pid}/ns/net") as namespace:
            for link in (SECOND_PORT, "kid"):
                log.attempt(f"move {link} to a namespace", change, link, netns=namespace.fileno())
    wait_until("both are back", lambda: exists(SECOND_PORT) and exists("kid"))
    delete("kid")


def subnet_prefix(log: Transcript) -> None:
    """Leaves the subnet with another prefix."""
    neighbour = f"198.51.100.1 dev {A}"
    log.command(f"ip neighbour add {neighbour} lladdr {show(A, 'broadcast')}")
    fabric_sh("fabric_sm_stop sm && fabric_sm_start sm 1 --subnet_prefix 0xfec0000000000001")
    wait_until("the address follows", lambda: address_of(A)[5] == 0xC0)
    wait_for_file(A, "carrier", "1")
    log.note("address", show(A, "address"))
    # Takes the RTNL, and so comes after the notification of the change.
    change(A, up=True)
    # The stack flushes a link's neighbours when it hears of a new address.
    log.note("neighbours kept", bool(run(f"ip neighbour show {neighbour}").stdout))


def removal(log: Transcript) -> None:
    """Leaves no adapter."""
    # The C driver has the files only in a build that has this parameter.
    is_plain = log.driver == "ib_ipoib" and not os.path.exists(C_DEBUG_LEVEL)
    log.note("debugfs", is_plain or os.path.exists(f"/sys/kernel/debug/ipoib/{A}_path"))
    store(A, "create_child", "0x8001\n")
    add("kid", link=A)
    adapters = sorted(set(os.listdir("/sys/class/infiniband")) - {"sm"})
    fabric_sh(" && ".join(f"fabric_remove {adapter}" for adapter in adapters))
    log.note("links", links())
    fabric_sh("fabric_sm_stop sm && fabric_remove sm")


def parameters(log: Transcript) -> None:
    directory = f"/sys/module/{log.driver}/parameters"
    names = ("send_queue_size", "recv_queue_size", "max_nonsrq_conn_qp")

    # Not 0 or less, for which the C driver shifts out of bounds.
    for value in ("default", "1", "0x12c", "100000", "many"):
        run(f"rmmod {log.driver}")
        given = "" if value == "default" else " ".join(f"{name}={value}" for name in names)
        result = run(f"modprobe {log.driver} {given}")
        log.note(f"load with {value}", result.stderr.strip().rpartition(": ")[2] or "ok")
        if not result.returncode:
            values = (read(f"{directory}/{name}").strip() for name in names)
            log.note(f"load with {value}, then", " ".join(values))
        if value == "default":
            for entry in os.scandir(directory):
                log.note(entry.name, f"{entry.stat().st_mode & 0o777:04o}")
    log.note("alias", run(f"modinfo -F alias {log.driver}").stdout.strip())
