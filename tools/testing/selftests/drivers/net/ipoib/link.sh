#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What the interface looks like, and how it is configured.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"

identity()
{
	connected
	expect_link a type 32
	expect_link a addr_len 20
	expect_link a dev_port 0
	expect_link a tx_queue_len 1000
	expect_link a mtu 2044
	link_read a ifindex
	expect_link a iflink "$REPLY"
	expect_match "$(on a ip link show iba)" '<BROADCAST,MULTICAST,UP,LOWER_UP>.*link/infiniband'
}

address_is_qpn_and_gid()
{
	local address gid

	connected
	link_read a address
	address=${REPLY//:/}
	gid=$(</sys/class/infiniband/a/ports/1/gids/0)
	expect_eq "${address:8}" "${gid//:/}" "the GID"
	expect_match "$(fabric_show a qps)" "qpn 0x${address:2:6} port 1 state RTS"
	expect_link a broadcast 00:ff:ff:ff:ff:12:40:1b:ff:ff:00:00:00:00:00:00:ff:ff:ff:ff
}

ethtool_names_driver_and_adapter()
{
	local info parent

	connected
	info=$(on a ethtool -i iba)
	parent=$(realpath /sys/class/infiniband/a/device)
	expect_match "$info" "^driver: (mlx5_core.)?$DRIVER]?"$'\n'
	expect_match "$info" "bus-info: ${parent##*/}"$'\n'
	expect_eq "$(realpath "$HOSTS_RUN/a/class/net/iba/device")" "$HOSTS_RUN/a${parent#/sys}"
}

ethtool_lists_the_usual_counters_first()
{
	connected
	expect_eq "$(on a ethtool -S iba | sed -n '2,9s/:.*//p' | xargs)" \
		"rx_packets tx_packets rx_bytes tx_bytes tx_errors rx_dropped tx_dropped multicast"
}

mtu_rules()
{
	local mtu

	connected
	for mtu in 71 4093 65520; do
		expect_failure on a ip link set iba mtu "$mtu"
		expect_link a mtu 2044
	done
	host_ip a "link set iba mtu 1500"
	expect_link a mtu 1500
	expect_failure on a ping -c1 -M "do" -s 1473 "${IPV4[b]}"
	# The port could carry this much, but the broadcast group cannot.
	host_ip a "link set iba mtu 4092"
	expect_link a mtu 2044
	host_ip a "link set iba mtu 2044"
	on a ping -c1 -M "do" -s 2016 "${IPV4[b]}"
}

down_and_up_keeps_the_address()
{
	local address

	connected
	link_read a address
	address=$REPLY
	host_ip a "link set iba down"
	wait_for counter_is a live_mcast -eq 0
	expect_match "$(fabric_show a qps)" "state RESET sends 0 recvs 0"
	expect_failure answers b "${IPV4[a]}"
	host_ip a "link set iba up"
	wait_for has_carrier a
	expect_link a address "$address"
	expect_traffic
}

ifconfig_works()
{
	connected_once
	on a ifconfig iba down
	expect_link a operstate down
	on a ifconfig iba 192.0.2.7 netmask 255.255.255.0 mtu 1400 up
	wait_for answers b 192.0.2.7
	expect_match "$(on a ifconfig iba)" 'UP,BROADCAST,RUNNING,MULTICAST>  mtu 1400.*inet 192.0.2.7'
}

smallest_mtu_carries_ipv4()
{
	connected_once
	host_ip a "link set iba mtu 72"
	expect_link a mtu 72
	traffic udp from=a to=b "address=${IPV4[b]}" count=4 size=500
}

mtu_follows_a_4k_group()
{
	from_scratch
	use_partition a 0x8002
	use_partition b 0x8002
	hosts_start
	wait_for link_is a mtu 4092
	wait_for link_is b mtu 4092
	expect_traffic
	on a ping -c1 -M "do" -s 4064 "${IPV4[b]}"
	traffic udp from=a to=b "address=${IPV4[b]}" count=600 size=4064
}

udev_reads_quietly()
{
	rust_only "logs a hint"
	connected
	dmesg -C
	link_read a dev_port
	expect_link a dev_id 0x0
	expect_eq "$(dmesg | grep -E 'dev_(id|port)' || true)" "" "the log"
}

run_driver_cases identity address_is_qpn_and_gid ethtool_names_driver_and_adapter \
	ethtool_lists_the_usual_counters_first mtu_rules down_and_up_keeps_the_address \
	ifconfig_works smallest_mtu_carries_ipv4 mtu_follows_a_4k_group \
	udev_reads_quietly
