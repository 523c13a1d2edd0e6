#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Connected mode: switching, limits, and traffic with the C driver.

# shellcheck source=lib/connections.sh
. "$(dirname "$0")/lib/connections.sh"
# shellcheck source=lib/tracing.sh
. "$(dirname "$0")/lib/tracing.sh"

declare -A GROUP_OF=([a]=ff05::a [b]=ff05::b)

carries_large_packets()
{
	unconnected
	link_is a address '80:*'
	counter_rises a rc_received 1 pings a "${IPV4[b]}" 65492
	pings b "${IPV6[a]}" 65472
	expect_traffic
}

mode_is_switched_up_or_down()
{
	unconnected
	host_ip a "link set iba type ipoib mode datagram"
	expect_link a mode datagram
	expect_link a mtu 2044
	[[ $ADAPTER == mlx5 ]] || link_is a address '80:*'
	host_ip a "link set iba down" "link set iba type ipoib mode connected" \
		"link set iba mtu 65520" "link set iba up"
	expect_match "$(on a ip -d link show iba)" "mode connected"
	wait_for uses_a_connection
	host_ip a "link set iba down"
	set_mode a datagram
	host_ip a "link set iba up"
	wait_connected
	expect_failure uses_a_connection
}

mode_is_switched_under_traffic()
{
	local round

	unconnected
	connected_flood_start
	for ((round = $(scaled 3 100); round > 0; round--)); do
		counter_rises a tx_packets 32 set_mode a datagram
		counter_rises a rc_sent 32 set_mode a connected
	done
	flood_stop
}

first_packets_are_not_lost()
{
	unconnected
	counter_rises a rc_sent 16 sends 16 size=3000
}

# answers_service BYTE: the first request succeeds.
answers_service()
{
	local requests

	unconnected
	counter_read a cm_requests
	requests=$REPLY
	fabric_cm_service a "$1"
	counter_rises a rc_sent 3 sends 3
	counter_is a cm_requests -eq $((requests + 1))
}

asks_for_the_rfc_service_next()
{
	unconnected
	fabric_refuse b 0x10
	counter_rises a rc_sent 3 sends 3
}

# learns_mtu ADDRESS MTU: once a large packet has been tried.
learns_mtu()
{
	on a ping -nq -c1 -W0.2 -M 'do' -s 30000 "$1" &>/dev/null || true
	[[ $(on a ip route get "$1") == *" mtu $2 "* ]]
}

expect_path_mtu()
{
	wait_for learns_mtu "${IPV4[b]}" "$1"
	wait_for learns_mtu "${IPV6[b]}" "$1"
}

refusing_peer_is_reached_by_datagrams()
{
	unconnected
	# Nobody would ask an mlx5 in datagram mode for a connection.
	[[ $ADAPTER == mlx5 ]] || set_mode b datagram
	fabric_refuse b on
	statistic_rises a connect_failures sends 3
	expect_path_mtu 2044
	expect_traffic
}

path_mtu_is_the_peers_limit()
{
	unconnected
	# It takes 9,004 bytes, with the header.
	fabric_cm_private b 000000480000232c
	expect_path_mtu 9000
}

oversize_multicast_is_counted()
{
	unconnected
	statistic_rises a tx_drop_oversize expect_failure on a ping -nqb -c1 -W0.2 -s 30000 192.0.2.255
}

buffers_grow_with_use()
{
	rust_only "posts them at once"
	from_scratch
	hosts_start
	counter_is b srq_wrs -eq 0
	set_mode a connected
	sends 3
	counter_is a live_srq_wrs -le 8
	wait_for counter_is b live_srq_wrs -ge 12
	sends 3 size=60000
	counter_read b live_srq_wrs
	expect_le "$REPLY" 24 "the number of 64 KiB buffers for a first connection"
	grow_srq
}

# new_flow_finds_channel CHANNEL: each call sends from another port, so with another flow hash.
new_flow_finds_channel()
{
	sends 20 size=3000 && debugfs_has iba_connections "established waiting 0 channel $1"
}

each_channel_has_its_own_connection()
{
	local cpu

	[[ -d /sys/devices/system/cpu/cpu1 ]] || skip "two channels need two CPUs"
	unconnected
	echo used >"$STATE"
	[[ $DATA_PATH == enhanced ]] || on a ethtool -L iba combined 2
	wait_connected
	wait_for new_flow_finds_channel 0
	wait_for new_flow_finds_channel 1
	# XPS would move a flow with its sender, to the other connection.
	for cpu in 0 1; do
		echo $((1 << cpu)) >"$HOSTS_RUN/a/class/net/iba/queues/tx-$cpu/xps_cpus"
	done
	trace_start net:net_dev_start_xmit
	for cpu in 0 1 0 1; do
		on a taskset $((1 << cpu)) ping -nq -c1 "-W$((5 * SLACK))" -e 7 -s 3000 "${IPV4[b]}"
	done
	trace_stop
	expect_eq "$(grep -o 'dev=iba queue_mapping=.* len=30[0-9][0-9] ' $TRACING/trace |
		cut -d' ' -f2 | sort -u | wc -l)" 1 "the number of the flow's queues"
	[[ $DATA_PATH == basic ]] || return 0
	on a ethtool -L iba combined 1
	wait_for uses_a_connection
	wait_for has_no_second_connection
}

has_no_second_connection()
{
	! debugfs_has iba_connections "waiting [0-9]+ channel 1"
}

# pair MODE-OF-A MODE-OF-B
pair()
{
	local from to

	set_mode a "$1"
	set_mode b "$2"
	for from in a:b:"$1" b:a:"$2"; do
		to=${from:2:1}
		if [[ $from == *connected ]]; then
			# The C driver lets a new packet overtake those that have waited for the connection.
			[[ $from != b* ]] || reaches b a "${IPV4[a]}"
			counter_rises "$to" rc_received 2 sends_from "${from::1}" "$to" 2 size=65000
		fi
		traffic udp "from=${from::1}" "to=$to" address=192.0.2.255 count=20
		reaches "${from::1}" "$to" "${GROUP_OF[$to]}"
		traffic udp "from=${from::1}" "to=$to" "address=${GROUP_OF[$to]}" count=20
	done
	on a ping -nq -c1 "-W$((5 * SLACK))" -M dont -s 65000 "${IPV4[b]}"
	on b ping -nq -c1 "-W$((5 * SLACK))" -M dont -s 65000 "${IPV4[a]}"
	expect_traffic
}

# talks_to_c on|off: host b runs the C driver; both adapters have SRQs, or neither.
talks_to_c()
{
	rust_only "is the other party"
	from_scratch
	echo b >"$HOSTS_RUN/exempt"
	replug a "srq=$1"
	replug b "srq=$1"
	modprobe ib_ipoib
	modprobe ib_ipoib_rs coexist=1
	host_attach a a 1 ib_ipoib_rs
	host_attach b b 1 ib_ipoib
	host_ip a "address add ${GROUP_OF[a]}/128 dev iba autojoin"
	host_ip b "address add ${GROUP_OF[b]}/128 dev ibb autojoin"
	wait_connected
	pair datagram datagram
	pair connected datagram
	pair connected connected
	pair datagram connected
	close_connections b
}

run_driver_cases carries_large_packets mode_is_switched_up_or_down mode_is_switched_under_traffic \
	first_packets_are_not_lost "answers_service "{0x10,0x01} asks_for_the_rfc_service_next \
	refusing_peer_is_reached_by_datagrams path_mtu_is_the_peers_limit \
	oversize_multicast_is_counted buffers_grow_with_use each_channel_has_its_own_connection \
	"talks_to_c "{on,off}
