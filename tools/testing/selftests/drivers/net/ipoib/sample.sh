#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The dummy Ethernet device of samples/rust, which uses rust/net without the driver.

# shellcheck source=lib/ktap.sh
. "$(dirname "$0")/lib/ktap.sh"

DEVICE=rdummy0
SYSFS=/sys/class/net/$DEVICE

case_cleanup()
{
	[[ ! -d /sys/module/rust_dummy ]] || rmmod rust_dummy
}

address_can_be_set()
{
	modprobe rust_dummy
	expect_match "$(ip link show "$DEVICE")" 'mtu 1500 .*link/ether .[26ae]:.* brd ff:ff:ff:ff:ff:ff'
	ip link set "$DEVICE" address 02:00:00:00:00:07
	refused 'Invalid argument' ip link set "$DEVICE" address 03:00:00:00:00:07
	expect_eq "$(<"$SYSFS/address")" 02:00:00:00:00:07 "the address"
}

packet_is_counted()
{
	modprobe rust_dummy
	# IPv6 would send packets of its own.
	ip link set "$DEVICE" addrgenmode none
	echo 1 >"/proc/sys/net/ipv6/conf/$DEVICE/disable_ipv6"
	ip address add 198.51.100.1/24 dev "$DEVICE"
	ip link set "$DEVICE" up
	expect_eq "$(<"$SYSFS/carrier")" 1 "the carrier"
	printf hello >/dev/udp/198.51.100.2/9
	expect_eq "$(<"$SYSFS/statistics/tx_packets")" 1 tx_packets
	expect_eq "$(<"$SYSFS/statistics/tx_bytes")" $((14 + 20 + 8 + 5)) tx_bytes
}

ethtool_has_only_what_is_implemented()
{
	modprobe rust_dummy
	expect_match "$(ethtool -i "$DEVICE")" '^driver: rust_dummy'
	refused 'not supported' ethtool -g "$DEVICE"
	refused 'not supported' ethtool -c "$DEVICE"
}

unloading_removes_the_device()
{
	modprobe rust_dummy
	ip link set "$DEVICE" up
	rmmod rust_dummy
	expect_failure test -e "$SYSFS"
}

run_cases address_can_be_set packet_is_counted ethtool_has_only_what_is_implemented \
	unloading_removes_the_device
