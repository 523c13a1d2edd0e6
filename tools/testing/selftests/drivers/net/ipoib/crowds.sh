#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The start of a job: hundreds of new peers or thousands of groups at once cost no packet.

# shellcheck source=lib/connections.sh
. "$(dirname "$0")/lib/connections.sh"
# shellcheck source=lib/children.sh
. "$(dirname "$0")/lib/children.sh"

# arrived_or_dropped DROPPED COMMAND...: the command succeeds, or a's tx_dropped has changed.
arrived_or_dropped()
{
	"${@:2}" || ! link_is a statistics/tx_dropped "$1"
}

# expect_no_drop SENDING-COMMAND ARRIVAL-COMMAND: each is split into words.
expect_no_drop()
{
	local dropped

	link_read a statistics/tx_dropped
	dropped=$REPLY
	clock_start
	$1
	# shellcheck disable=SC2086 # several words
	fabric_until $((60 * SLACK)) arrived_or_dropped "$dropped" $2
	expect_link a statistics/tx_dropped "$dropped"
}

has_received()
{
	link_read b statistics/rx_bytes && ((REPLY >= $1))
}

# first_packets_arrive COUNT: one of 2,000 bytes to each of that many new GIDs of b's port.
first_packets_arrive()
{
	local bytes queries

	link_read b statistics/rx_bytes
	bytes=$((REPLY + 2000 * $1))
	counter_read a sa_path_requests
	queries=$REPLY
	link_read b address
	expect_no_drop "scan $1 $REPLY 2000" "has_received $bytes"
	counter_read a sa_path_requests
	queries=$((REPLY - queries))
	clock_read
	note "$1 first packets took $REPLY ms and $queries path queries"
}

# new_peers COUNT
new_peers()
{
	rust_only "loses a few"
	connected_once
	first_packets_arrive "$1"
}

# stop_for_most_of_300_ms PID
stop_for_most_of_300_ms()
{
	kill -STOP "$1"
	sleep 0.29
	kill -CONT "$1"
	sleep 0.01
}

# new_peers_of_a_slow_sa COUNT
new_peers_of_a_slow_sa()
{
	rust_only "loses most"
	connected_once
	# If the case fails, OpenSM may be left stopped.
	spoils_subnet
	repeat_start stop_for_most_of_300_ms "$(<"$FABRIC_RUN/opensm.sm.pid")"
	first_packets_arrive "$1"
	repeat_stop
	echo used >"$STATE"
}

# children_have_received COUNT BYTES: each of b's.
children_have_received()
{
	local child

	for ((child = $1; child > 0; child--)); do
		child_read b $child statistics/rx_bytes && ((REPLY >= $2)) || return
	done
}

# send_to_each LINK-ADDRESSES: with commas between them.
send_to_each()
{
	traffic frame from=a device=iba protocol=0x0800 "payload=$(payload 8000)" "destination=$1"
}

# new_connections COUNT: to that many children of b. A datagram could not carry the packets.
new_connections()
{
	local child addresses=

	rust_only "needs several GiB for so many children"
	from_scratch
	modprobe "$DRIVER" recv_queue_size=8
	hosts_start
	wait_connected
	children_add b "$1"
	fabric_until $((60 * SLACK)) children_have_carrier b "$1"
	for ((child = 1; child <= $1; child++)); do
		child_read b $child address
		addresses+=,$REPLY
	done
	set_mode a connected
	# However fast the machine is, the last requests then wait over half a second for their turn.
	fabric_irq b 150000
	expect_no_drop "send_to_each ${addresses#,}" "children_have_received $1 8000"
	clock_read
	note "$1 connections took $REPLY ms"
	counter_is a live_rc -ge "$1"
	fabric_irq b "${IRQ_DELAY:-0}"
}

# More requests go unanswered than may be under way at once.
dead_peers_leave_room_for_a_live_one()
{
	local dead

	rust_only "has no limit on requests"
	from_scratch
	hosts_start
	third_host
	wait_connected
	link_read c address
	dead=$REPLY
	counter_rises c rx_packets 130 scan 130 "$dead"
	fabric_state c 1 init
	set_mode b connected
	set_mode a connected
	counter_rises a cm_requests 48 scan 130 "$dead"
	expect_match "$(on a ping -n -c8 -i0.25 "-W$((5 * SLACK))" -M 'do' -s 8000 "${IPV4[b]}" 2>&1)" \
		' 8 received' "the output of ping"
	expect_failure grep mtu <<<"$(on a ip route get "${IPV4[b]}")"
}

has_subscribed()
{
	(($(grep -c 'send_only: *no' "$DEBUGFS/iba_mcg") >= $1))
}

# Neighbour discovery has to send to one more group, and must not wait for all the joins.
subscriptions_leave_room_for_senders()
{
	local count=8200

	rust_only "joins one group after another"
	connected_once
	spoils_subnet
	# While the link is up, the driver would be given the whole list again for each group.
	host_ip a "link set iba down"
	background traffic join from=a address=239.2.0.1 count=$count "local=${IPV4[a]}"
	fabric_until $((60 * SLACK)) process_is_parked $!
	host_ip a "link set iba up"
	wait_for has_carrier a
	wait_for has_subscribed $count
	reaches a b "${IPV6[b]}"
	counter_read a live_mcast
	note "the neighbour was found after $REPLY joins"
	expect_le "$REPLY" $((count / 2)) "that number"
	host_ip a "link set iba down"
}

# process_is_parked PID: `traffic join` has joined all its groups.
process_is_parked()
{
	[[ $(<"/proc/$1/wchan") == *futex* ]]
}

run_driver_cases "new_peers $(scaled 1500 4000)" "new_peers_of_a_slow_sa 400" \
	dead_peers_leave_room_for_a_live_one "new_connections $(scaled 300 400)" \
	subscriptions_leave_room_for_senders
