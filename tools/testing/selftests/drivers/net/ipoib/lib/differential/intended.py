# SPDX-License-Identifier: GPL-2.0
"""How each difference that Documentation/migrating.rst lists shows in the transcripts."""

import re


class Rule:
    """Wherever the key and C's value match, ours has to differ, and to match too.

    All three are regular expressions. An observation that a driver did not make
    has the value "absent". The first rule that covers an observation decides.
    """

    def __init__(self, key: str, of_c: str, of_ours: str) -> None:
        self.key, self.of_c, self.of_ours = key, of_c, of_ours
        self.keys = re.compile(key)

    def covers(self, key: str, of_c: str) -> bool:
        return bool(self.keys.fullmatch(key) and re.fullmatch(self.of_c, of_c))

    def allows(self, of_ours: str) -> bool:
        return bool(re.fullmatch(self.of_ours, of_ours))


ANY = ".*"
SENTENCE = "[A-Z].+ .+"
# What `ethtool -k` shows in datagram mode, with nothing turned off.
FEATURES = r"features: (datagram again, )?ethtool -k \w+"
IDLE_FEATURES = r"features: (connected|turned off), ethtool -k \w+"

# The C driver has these only with CONFIG_INFINIBAND_IPOIB_DEBUG.
NEED_DEBUG_BUILD = ("Debugging aids",)

# By the terms of the page's list.
INTENDED = {
    "The module's name": [
        Rule(r"ethtool: ethtool -i \w+, driver", "ib_ipoib", "ib_ipoib_rs"),
        Rule("parameters: alias", "rtnl-link-ipoib", ""),
    ],
    "Debugging aids": [
        Rule("parameters: (mcast_)?debug_level", "0644", "absent"),
    ],
    "New parameters": [Rule("parameters: (coexist|ipoib_enhanced)", "absent", "0444")],
    "Text written to sysfs": [
        Rule("sysfs: mode '(?i: ?connected.*)'", "EINVAL", "ok"),
        Rule("sysfs: mode '(?i: ?connected.*)', then", "datagram", "connected"),
        Rule("sysfs: umcast ' 1.*, then", "0", "1"),
    ],
    "Text after a number": [
        Rule("sysfs_children: create_child '0x8001 blue.*'", "ok", "EINVAL"),
        Rule("sysfs_children: create_child '0x8001 blue.*', makes", ANY, "absent"),
        Rule("sysfs: umcast '1st.*, then", "1", "0"),
    ],
    "Deleting a child": [Rule("sysfs_children: after create_child 1, '1.*", "ENODEV", "ok")],
    "Files of netlink children": [
        Rule("netlink: kid1/pkey", "absent", "0444 '0x8001..'"),
        Rule("netlink: kid1/mode", "absent", "0644 'datagram..'"),
        Rule("netlink: kid1/umcast", "absent", "0644 '0..'"),
        Rule("netlink: kid1/parent", "absent", "0444 'ib3..'"),
    ],
    "A child's port": [Rule("netlink: kid1/dev_(id|port)", "0444 '(0x)?0..'", "0444 '(0x)?1..'")],
    "An address given at creation": [
        Rule("netlink: add with an address, address", ".*:01:02:03:04:05:06:07:08", ANY),
    ],
    "An MTU given at creation": [Rule("netlink: add with MTU 1500, mtu", "4092", "1500")],
    "The smallest MTU": [
        Rule("mtu: connected, 71", "ok", "EINVAL"),
        Rule("mtu: connected, 71, message", "absent", "none"),
        Rule("mtu: connected, 71, then", "71", "1000"),
    ],
    "Reasons for refusals": [
        # The core refuses the other two before the driver is asked.
        Rule("netlink: (?!.*(short address|sibling's name)).+, message", "none", SENTENCE),
    ],
    "Reasons for no carrier": [
        Rule("up_and_down: without a cable, .*Link detected", "no", r"no \(No cable\)"),
    ],
    "Commands that crash C": [
        Rule("stacking: add on a bond", "oops", "ENODEV"),
        Rule("stacking: add on a bond, message", "absent", SENTENCE),
        Rule("packets: no destination", "oops", "ok"),
    ],
    "A change of address": [Rule("subnet_prefix: neighbours kept", "True", "False")],
    "Captures": [
        Rule("packets: unknown protocol, received", ".*:88:b5:12:34].*", ".*:88:b5:00:00].*"),
        Rule("packets: .*foreign P_Key, sent", ".*:40:1b:ff:ff:.*", ".*:40:1b:80:77:.*"),
    ],
    "More counters": [Rule("ethtool: further counters", "", ".+")],
    "Channels and rings": [
        Rule(r"ethtool: ethtool -[gl] \w+", "exit 1 Operation not supported", "exit 0"),
        Rule(r"ethtool: ethtool -[gl] \w+, .+", "absent", ANY),
        Rule(r".+: ip link .+, num_[rt]x_queues", "1", r"[2-9]|1[0-6]"),
        Rule(".+: ip link .+, qdisc", "(?!noop).+", "mq"),
    ],
    "More interrupt moderation": [
        Rule(r"ethtool: ethtool -C \w+ (tx-|adaptive-).+", "exit 1 Invalid argument", "exit 0"),
        Rule(r"ethtool: .*ethtool -c \w+, tx-(usecs|frames)", "n/a", r"\d+"),
        Rule(r"ethtool: .*ethtool -c \w+, Adaptive RX", "n/a  TX: n/a", "o(n|ff)  TX: o(n|ff)"),
    ],
    "More offloads": [
        Rule(f"{FEATURES}, (tx-checksumming|tcp-segmentation-offload)", "off", "on"),
        Rule(f"{FEATURES}, tx-(checksum-ipv[46]|tcp6?-segmentation)", r"off \[fixed]", "on"),
        Rule(f"{FEATURES}, tx-tcp-mangleid-segmentation", r"off \[fixed]", "off"),
        Rule(
            f"{IDLE_FEATURES}, tx-(checksum-ipv6|tcp6-segmentation)",
            r"off \[fixed]",
            r"off( \[requested on])?",
        ),
        Rule(r"features: ethtool -K \w+ (tso|tx) on", "exit 1 .+", "exit 0"),
        Rule(".+: ip link .+, [gt]so_max_segs", "65535", r"\d+"),
    ],
    "BIG TCP": [Rule(".+: ip link .+, tso_max_size", "65536", "524280")],
    "Time stamps": [Rule(r"ethtool: ethtool -T \w+, software-transmit", "absent", "")],
}

# These come first on such adapters. A term that starts with "On" is for the one that it names.
IN_ENHANCED_MODE = {
    "A child's queues": [
        Rule("netlink: ip link kid1, num_tx_queues", r"\d+", r"\d+"),
    ],
    "On mlx5, the driver's name": [
        Rule(r"ethtool: ethtool -i \w+, driver", r".+\[ib_ipoib]", r".+\[ib_ipoib_rs]"),
    ],
    "On mlx5, more counters": [
        Rule("ethtool: further counters", "tx_added_vlan_packets .+", ".+ path_queries .+"),
    ],
    "On mlx5, a child with too few queues": [
        Rule("netlink: add with one queue", "EINVAL", "ok"),
        Rule("netlink: add with one queue, message", "none", "absent"),
        Rule("netlink: add with one queue, .+", "absent", ANY),
    ],
    "On mlx5, a child's speed": [Rule("up_and_down: kid1?/(speed|duplex)", "EINVAL", ANY)],
    "On mlx5, connected mode": [
        Rule(r"netlink: (change \{'mode': 1.*|add connected), message", ANY, "absent"),
        Rule(r"netlink: change .+, then", ".* mode 0x0 .*", ".* mode 0x1 .*"),
        Rule(r"netlink: (change \{'mode': 1.*}|add connected)", "EINVAL", "ok"),
        Rule("netlink: add connected, .+", "absent", ANY),
        Rule("sysfs: mode .+", "EINVAL|datagram", "ok|connected"),
    ],
    "On hfi1, queues and moderation": [
        Rule("netlink: kid1/queues", ANY, ANY),
        Rule("ethtool: .*ethtool -[cC] .+", ANY, "absent|exit 1 Operation not supported"),
    ],
}
