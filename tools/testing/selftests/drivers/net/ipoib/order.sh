#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# One numbered UDP flow from a to b keeps its order across events, and no datagram
# comes twice. Across an event that replaces no queue, none is lost either.

# shellcheck source=lib/connections.sh
. "$(dirname "$0")/lib/connections.sh"
# shellcheck source=lib/python.sh
. "$(dirname "$0")/lib/python.sh"

# flow_across lossless|lossy COMMAND [COMMAND]: six events, by the commands in turn.
flow_across()
{
	local round commands=("${@:2}")

	python_call start "${GROUP:-${IPV4[b]}}" "${IPV4[a]}" "${IPV4[b]}"
	for round in {0..5}; do
		${commands[round % ${#commands[@]}]}
		python_call advance 100
	done
	python_call finish "$1"
}

# in_mode datagram|connected: both hosts, and a's packets go that way.
in_mode()
{
	connected
	switch_mode b "$1"
	switch_mode a "$1"
	if [[ $1 == connected ]]; then
		# The neighbour's address tells whether it takes connections.
		on a ip neigh flush dev iba
		wait_for uses_a_connection
	else
		# The stack lets a new packet overtake those that have waited for ARP.
		wait_for has_resolved a b
	fi
}

# switch_mode HOST MODE
switch_mode()
{
	echo "$2" >"$HOSTS_RUN/$1/class/net/ib$1/mode"
}

# reregister HCA: returns once the driver has acted on it.
reregister()
{
	counter_rises "$1" sa_joins 1 fabric_event "$1" 1 client_reregister
}

undisturbed()
{
	in_mode datagram
	flow_across lossless true
}

# reregistration MODE
reregistration()
{
	in_mode "$1"
	flow_across lossless "reregister a"
}

multicast_reregistration()
{
	in_mode datagram
	GROUP=239.1.1.1 flow_across lossless "reregister "{a,b}
}

# Each flow's first datagrams wait for a join, while more are sent.
new_groups()
{
	local group

	rust_only "sends held packets through the stack again"
	in_mode datagram
	for group in 239.1.2.{1..12}; do
		python_call start "$group" "${IPV4[a]}" "${IPV4[b]}"
		python_call advance 20
		python_call finish lossy
	done
}

# Held packets are not charged to their socket, so the stack lets it follow its CPU to
# another queue.
sender_changes_cpu_while_it_waits()
{
	local sm

	rust_only "holds only three packets"
	[[ -d /sys/devices/system/cpu/cpu1 ]] || skip "it needs two CPUs"
	in_mode datagram
	link_read b address
	# Under another prefix, b's port is a new destination.
	host_ip a "neigh replace ${IPV4[b]} lladdr ${REPLY:0:30}00:09${REPLY:35} dev iba"
	sm=$(<"$FABRIC_RUN/opensm.sm.pid")
	kill -STOP "$sm"
	python_call send_from_each_cpu_in_turn "${IPV4[b]}" "$sm"
	host_ip a "neigh del ${IPV4[b]} dev iba"
}

pkey_event()
{
	in_mode datagram
	flow_across lossless "fabric_event a 1 pkey_change"
}

# rings HOST tx|rx
rings()
{
	rust_only "cannot resize its rings"
	in_mode datagram
	flow_across lossy "on $1 ethtool -G ib$1 $2 "{256,512}
}

# channels HOST MODE
channels()
{
	rust_only "has one channel"
	[[ -d /sys/devices/system/cpu/cpu1 ]] || skip "two channels need two CPUs"
	in_mode "$2"
	flow_across lossy "on $1 ethtool -L ib$1 combined "{2,1}
}

# mode_switch HOST
mode_switch()
{
	in_mode connected
	flow_across lossless "switch_mode $1 "{datagram,connected}
}

# connection_error HCA
connection_error()
{
	in_mode connected
	flow_across lossy "fabric_rc $1 err"
}

python_start order
trap python_stop EXIT
run_driver_cases undisturbed "reregistration datagram" multicast_reregistration new_groups \
	sender_changes_cpu_while_it_waits pkey_event "rings "{"a tx","b rx"} "channels a datagram" \
	"mode_switch "{a,b} "reregistration connected" "channels b connected" "connection_error "{a,b}
