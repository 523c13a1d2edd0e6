#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A port with many children recovers and unloads without keeping RTNL from others.
# CHILDREN=N adds a case that notes what N children cost; the full run does that for 100.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"
# shellcheck source=lib/children.sh
. "$(dirname "$0")/lib/children.sh"
# shellcheck source=lib/tracing.sh
. "$(dirname "$0")/lib/tracing.sh"

FEW=64

# start COUNT: host a has that many children.
start()
{
	rust_only "is not held to this"
	from_scratch
	modprobe "$DRIVER" recv_queue_size=32
	hosts_start
	children_add a "$1"
	fabric_until $(((15 + $1 / 10) * SLACK)) children_have_carrier a "$1"
}

# Takes RTNL, and keeps the longest time in ms that this has taken in $CASE_DIR/wait.
take_rtnl()
{
	clock_start
	echo 1000 >"$HOSTS_RUN/a/class/net/lo/tx_queue_len"
	clock_read
	if ((REPLY > ${LONGEST:--1})); then
		LONGEST=$REPLY
		echo "$LONGEST" >"$CASE_DIR/wait"
	fi
	sleep 0.001
}

# children_have_changed COUNT up|down TIMES: unlike the state, this count is read without RTNL.
children_have_changed()
{
	children_are a "$1" "carrier_$2_count" "$3"
}

# port_flap COUNT: with that many children, while another process keeps taking RTNL. Sets
# PARENT_MS and ALL_MS to the times from the port's return until there is carrier.
port_flap()
{
	local patience=$(((15 + $1 / 10) * SLACK)) downs ups parent_ups

	child_read a 1 carrier_down_count
	downs=$REPLY
	child_read a 1 carrier_up_count
	ups=$REPLY
	link_read a carrier_up_count
	parent_ups=$REPLY
	repeat_start take_rtnl
	TAKER=$!
	fabric_state a 1 init
	fabric_until $patience children_have_changed "$1" down $((downs + 1))
	clock_start
	fabric_state a 1 sm
	fabric_until $patience link_is a carrier_up_count $((parent_ups + 1))
	clock_read
	PARENT_MS=$REPLY
	fabric_until $patience children_have_changed "$1" up $((ups + 1))
	clock_read
	ALL_MS=$REPLY
	repeat_stop
}

# A flap in which the worker shares RTNL. Sets REPLY to the parent's place among the interfaces
# that get carrier.
traced_flap()
{
	local count parent most turns

	trace_start kprobes:netif_carrier_on kprobes:rtnl_unlock
	port_flap $FEW
	trace_stop
	# Of the interfaces that got carrier: their number, the parent's place among them, the most
	# in one hold of RTNL, and how often the other process had RTNL between the first and the last.
	read -r count parent most turns < <(awk -v "taker=-$TAKER " '
		/ netif_carrier_on: / && !seen[$NF]++ {
			count++
			if ($NF ~ /"iba"/) parent = count
			if (++held > most) most = held
			turns = taken
		}
		/ rtnl_unlock: / { held = 0; if (count && index($0, taker)) taken++ }
		END { print count + 0, parent + 0, most + 0, turns + 0 }' $TRACING/trace)
	note "the parent was number $parent of $count; at most $most in one hold of RTNL;" \
		"another process had it $turns times meanwhile"
	expect_eq "$count" $((FEW + 1)) "the number of interfaces that got carrier"
	expect_eq "$most" 1 "the most interfaces in one hold of RTNL"
	expect_ge "$turns" 1 "the number of the other process's turns"
	REPLY=$parent
}

recovery_shares_rtnl()
{
	local errors place

	trace_probe netif_carrier_on 'name=dev->name:string'
	trace_probe rtnl_unlock
	start $FEW
	# The RDMA core refuses joins for a moment after a port event. A parent that meets this waits
	# out its backoff while the children go ahead, so such a flap says nothing of the worker's order.
	for _ in {1..5}; do
		errors=$(statistic a join_local_error)
		traced_flap
		place=$REPLY
		((place > FEW && $(statistic a join_local_error) > errors)) || break
		note "the RDMA core refused a join of the parent's"
	done
	expect_le "$place" $FEW "the parent's place"
	wait_connected
}

# Each batch waits for several RCU grace periods. Each of the three ports has one.
children_are_unregistered_together()
{
	trace_probe unregister_netdevice_many_notify list=head:x64 'first=head->next:x64'
	start $FEW
	trace_start kprobes:unregister_netdevice_many_notify
	rmmod "$DRIVER"
	trace_stop
	# The core also makes calls with an empty list, which points to itself.
	REPLY=$(grep ' list=' $TRACING/trace | grep -Ecv ' list=(\w+) first=\1$')
	expect_eq "$REPLY" 3 "the number of batches"
	expect_nothing_left
}

# Sets REPLY to the hundredths of a second for which the CPUs have not been idle.
busy_read()
{
	local up idle cpus=(/sys/devices/system/cpu/cpu[0-9]*)

	read -r up idle </proc/uptime
	REPLY=$((${#cpus[@]} * 10#${up/./} - 10#${idle/./}))
}

# costs COUNT: all get carrier again, and nothing is left. The times are only noted.
costs()
{
	local busy

	start "$1"
	busy_read
	busy=$REPLY
	# One period of the driver's reading of the port.
	sleep 16
	busy_read
	note "$1 children: the idle guest uses $(((REPLY - busy) * 10 / 16))/1000 of a CPU"
	port_flap "$1"
	note "after a flap, the parent has carrier in $PARENT_MS ms and all in $ALL_MS ms;" \
		"the longest wait for RTNL is $(<"$CASE_DIR/wait") ms"
	wait_connected
	repeat_start take_rtnl
	clock_start
	rmmod "$DRIVER"
	clock_read
	repeat_stop
	note "rmmod takes $REPLY ms; the longest wait for RTNL is $(<"$CASE_DIR/wait") ms"
	expect_nothing_left
}

[[ -z ${FULL:-} ]] || : "${CHILDREN:=100}"
run_driver_cases recovery_shares_rtnl children_are_unregistered_together "${CHILDREN:+costs $CHILDREN}"
