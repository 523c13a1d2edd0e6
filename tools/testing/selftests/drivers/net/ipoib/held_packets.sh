#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A packet that waits for a path or a connection is treated like any other: it gets its ICMP
# error and its time stamp, passes the stack once, and keeps its place.

# shellcheck source=lib/connections.sh
. "$(dirname "$0")/lib/connections.sh"
# shellcheck source=lib/python.sh
. "$(dirname "$0")/lib/python.sh"

# neighbour_is LINK-ADDRESS: a takes that for b's, so it needs no ARP before its first packet.
neighbour_is()
{
	host_ip a "neigh replace ${IPV4[b]} lladdr $1 dev iba nud permanent" \
		"neigh replace ${IPV6[b]} lladdr $1 dev iba nud permanent"
}

# held_for_the_path FUNCTION [ARGUMENT...]: of lib/held_packets.py, which stops OpenSM while it
# sends. Host a must have no path to its neighbour.
held_for_the_path()
{
	counter_rises a sa_path_requests 1 python_call "$1" "$(<"$FABRIC_RUN/opensm.sm.pid")" "${@:2}"
}

start()
{
	rust_only "holds only three packets"
	from_scratch
}

oversize_for_a_narrow_path()
{
	start
	use_partition a 0x8002
	use_partition b 0x8002
	fabric_path_mtu b 1 2048
	hosts_start
	wait_for link_is a mtu 4092
	unknown_address b 1
	neighbour_is "$REPLY"
	held_for_the_path oversize 3000 2044 "${IPV4[b]}" "${IPV6[b]}"
}

# A peer without connected mode has no flag in its address.
oversize_for_a_datagram_peer()
{
	start
	hosts_start
	set_mode a connected
	unknown_address b 1
	neighbour_is "00${REPLY:2}"
	held_for_the_path oversize 8000 2044 "${IPV4[b]}" "${IPV6[b]}"
}

# oversize_for_a_connection new|known: whether a has the path to b.
oversize_for_a_connection()
{
	start
	hosts_start
	invite_connections b
	[[ $1 == new ]] || wait_connected
	# It takes 9,004 bytes, with the header.
	fabric_cm_private b 000000480000232c
	set_mode a connected
	link_read b address
	neighbour_is "$REPLY"
	counter_rises a cm_requests 1 python_call oversize "$(<"$FABRIC_RUN/opensm.sm.pid")" \
		12000 9000 "${IPV4[b]}" "${IPV6[b]}"
}

# first_packet_gets_its_time_stamp datagram|connected
first_packet_gets_its_time_stamp()
{
	if [[ $ADAPTER == mlx5 && $1 == datagram ]] &&
		! grep -q skb_tx_timestamp "$KERNEL_DIR/source/drivers/net/ethernet/mellanox/mlx5/core/en_tx.c"; then
		skip "this kernel's mlx5 gives no software time stamps"
	fi
	start
	hosts_start
	if [[ $1 == connected ]]; then
		invite_connections b
		set_mode a connected
		link_read b address
		neighbour_is "$REPLY"
		counter_rises a rc_sent 1 python_call stamped "$(<"$FABRIC_RUN/opensm.sm.pid")" "${IPV4[b]}"
	else
		unknown_address b 1
		neighbour_is "$REPLY"
		held_for_the_path stamped "${IPV4[b]}"
	fi
}

captured_once()
{
	start
	hosts_start
	unknown_address b 1
	neighbour_is "$REPLY"
	held_for_the_path send_numbered "${IPV4[b]}"
	python_call expect_numbered
}

# The path comes while the provider's ring is full, and later packets wait in the qdisc.
full_queue_keeps_the_order()
{
	local known=192.0.2.99

	start
	hosts_start
	on a ethtool -L iba combined 1
	on a ethtool -G iba tx 64
	host_ip b "address add $known/24 dev ibb"
	link_read b address
	host_ip a "neigh replace $known lladdr $REPLY dev iba nud permanent"
	unknown_address b 1
	host_ip a "neigh replace ${IPV4[b]} lladdr $REPLY dev iba nud permanent"
	lift_byte_limit a $known
	fabric_hold a sends
	held_for_the_path send_numbered "${IPV4[b]}" $known
	wait_for debugfs_has iba_path $'GID: fe80:0:1:[^\n]*\n  complete: +yes'
	expect_match "$(on a tc -s qdisc show dev iba root)" 'backlog [0-9A-Za-z]+ [1-9]' "the qdisc"
	fabric_hold a none
	python_call expect_numbered
}

python_start held_packets
trap python_stop EXIT
run_driver_cases oversize_for_a_{narrow_path,datagram_peer} "oversize_for_a_connection "{new,known} \
	"first_packet_gets_its_time_stamp "{datagram,connected} captured_once full_queue_keeps_the_order
