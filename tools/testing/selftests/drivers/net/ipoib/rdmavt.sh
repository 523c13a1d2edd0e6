#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Basic mode on hfi1, whose verbs are those of rdmavt. The script adds its own adapters.

# shellcheck source=lib/connections.sh
. "$(dirname "$0")/lib/connections.sh"

# No driver is loaded, and a and b are hfi1 adapters.
adapters()
{
	rust_only "has no parameter for basic mode"
	ADAPTER=hfi1 from_scratch
}

load()
{
	modprobe ib_ipoib_rs ipoib_enhanced=0
	hosts_start
	wait_connected
}

# burst_to_a COUNT: sends that many frames while a cannot repost, and expects a drop.
burst_to_a()
{
	fabric_hold a completions
	counter_rises a drop_no_buffer 1 \
		traffic frame from=b device=ibb protocol=0x0800 payload=45000014 "count=$1" \
		"destination=$(<"$HOSTS_RUN/a/class/net/iba/address")"
	fabric_hold a none
	expect_no_violations
	wait_for answers b "${IPV4[a]}"
}

# After a reset rdmavt still counts the receives of the longer ring, and would go beyond a
# shorter one. So the ring shrinks as datagrams arrive.
# receive_ring_shrinks up|down
receive_ring_shrinks()
{
	local address

	adapters
	load
	link_read a address
	address=$REPLY
	host_ip a "link set iba $1"
	on a ethtool -G iba rx 32
	host_ip a "link set iba up"
	expect_match "$(on a ethtool -g iba | xargs)" 'settings: RX: 32 '
	wait_connected

	burst_to_a 300
	burst_to_a 64
	on a ethtool -G iba rx 512
	expect_traffic
	expect_link a address "$address"
}

has_no_failed_connection()
{
	[[ $(fabric_show a connections) != *'state ERR'* ]]
}

# Prints the QPs with which a is connected to b.
qps_to_b()
{
	fabric_show a connections | awk -v "lid=$(</sys/class/infiniband/b/ports/1/lid)" \
		'$NF == lid { print $2 }'
}

# hfi1 raises no LAST_WQE_REACHED for a QP that a failed send has taken to ERR.
dead_peer_spares_other_connections()
{
	local host before

	adapters
	ADAPTER=hfi1 adapter_add c
	load
	host_attach c
	for host in a b c; do
		set_mode "$host" connected
		# Peers learn from ARP that an interface takes connections.
		host_ip "$host" "neigh flush dev ib$host"
	done
	wait_for uses_a_connection
	reaches a c "${IPV4[c]}"
	counter_rises c rc_received 3 traffic udp from=a to=c "address=${IPV4[c]}" count=3
	before=$(qps_to_b)
	expect_match "$before" '^0x' "the list of QPs to b"

	fabric_cable c 1 out
	statistic_rises a connections_lost expect_failure answers a "${IPV4[c]}"
	wait_for has_no_failed_connection
	sends 3
	expect_eq "$(statistic a qp_forced_resets)" 0 qp_forced_resets
	expect_match "$(qps_to_b)" "${before//$'\n'/.*}" "the list of QPs to b"
}

# Unicast has SL 1 and the broadcast group SL 0. hfi1 would let either overtake the other.
# one_sl_is_congested 0|1
one_sl_is_congested()
{
	local addresses=(192.0.2.255 "${IPV4[b]}") sl sender senders=() resets

	adapters
	fabric_ctl path_sl a 1 1
	load
	lift_byte_limit a "${IPV4[b]}"
	resets=$(statistic a qp_resets)

	fabric_ctl congest a "$1"
	for sl in "$1" $((1 - $1)) "$1"; do
		background traffic udp from=a to=b "address=${addresses[sl]}" count=8 size=1000 pause=1
		senders+=($!)
		wait_for process_is $! T
	done
	fabric_ctl congest a none
	for sender in "${senders[@]}"; do
		kill -CONT "$sender"
		wait "$sender"
	done
	expect_traffic
	fabric_ctl path_sl a 1 sm
	expect_eq "$(statistic a tx_errors)" 0 tx_errors
	expect_eq "$(statistic a qp_resets)" "$resets" qp_resets
}

has_a_backlog()
{
	debugfs_has iba_rings 'backlog 1 '
}

# A datagram of another SL waits until the whole ring is free, and the ring then gets shorter.
send_ring_shrinks_behind_an_sl()
{
	local destination

	adapters
	fabric_ctl path_sl a 1 1
	load
	lift_byte_limit a "${IPV4[b]}"
	fabric_ctl congest a 0
	for destination in "$HOSTS_RUN"/{a/class/net/iba/broadcast,b/class/net/ibb/address}; do
		traffic frame from=a device=iba protocol=0x0800 payload=45000014 count=1 \
			"destination=$(<"$destination")"
	done
	wait_for has_a_backlog
	on a ethtool -G iba tx 64
	# The congested send is not flushed either.
	forced_stops a
	fabric_ctl congest a none
	fabric_ctl path_sl a 1 sm
	expect_traffic
	expect_eq "$(statistic a reset_tx_timeout)" 0 reset_tx_timeout
}

# The verbs of hfi1 refuse a datagram above 8192 bytes, though the group's MTU is 10240.
# A peer in enhanced mode sends longer ones.
omni_path_mtu()
{
	local host

	adapters
	for host in a b; do
		ADAPTER=hfi1 replug "$host" opa=on
		use_partition "$host" 0x8002
	done
	load
	link_read a mtu
	traffic udp from=a to=b "address=${IPV4[b]}" count=8 size=$((REPLY - 28))
	expect_link a mtu 8188
	traffic tcp from=a to=b "address=${IPV4[b]}" bytes=1000000
	counter_is a drop_too_long -eq 0

	# Beside ours, the C driver takes the enhanced path.
	unload_drivers
	echo a b >"$HOSTS_RUN/exempt"
	modprobe ib_ipoib
	modprobe ib_ipoib_rs coexist=1
	host_attach a a 1 ib_ipoib_rs
	host_attach b b 1 ib_ipoib
	wait_for link_is b mtu 10236
	wait_connected
	traffic udp from=b to=a "address=${IPV4[a]}" count=8 size=10208
}

run_driver_cases "receive_ring_shrinks "{up,down} dead_peer_spares_other_connections \
	"one_sl_is_congested "{0,1} send_ring_shrinks_behind_an_sl omni_path_mtu
