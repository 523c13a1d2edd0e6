#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Link down, deletion, unloading and removal end in time, whatever is withheld.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"

# So many that a drain deadline for each in turn would overrun the limit.
CHILDREN=7

# add_children COUNT: on host a.
add_children()
{
	local child commands=()

	for ((child = 1; child <= $1; child++)); do
		commands+=("link add link iba name blue$child type ipoib pkey 0x8001" "link set blue$child up")
	done
	host_ip a "${commands[@]}"
	wait_for grep -qx up "$HOSTS_RUN/a/class/net/blue$1/operstate"
}

# Each obstacle leaves work outstanding.
dead_sm()
{
	local first

	fabric_lose_sa a all
	counter_rises a sa_replies_lost 1 fabric_event a 1 client_reregister
	link_read b address
	# Each case has destinations of its own. Known ones are asked for again only if the
	# driver has seen the event by then.
	printf -v first %s%02x%s "${REPLY:0:27}" "$KTAP_TESTNO" "${REPLY:29}"
	counter_rises a sa_path_requests 1 scan 100 "$first"
}

no_completions()
{
	lift_byte_limit a "${IPV4[b]}"
	# On a slow machine, they stay withheld for longer than it waits.
	allow_kernel_message 'NETDEV WATCHDOG'
	fabric_hold a completions
	on a ping -q -c20 -l20 -S 1000000 -W0.1 "${IPV4[b]}" || true
}

no_flushes()
{
	fabric_hold a flushes
}

link_down() { host_ip a "link set iba down"; }
child_deletion() { host_ip a "link del blue1"; }
unloading() { rmmod "$DRIVER"; }
removal() { fabric_remove a; }

# ends ACTION OBSTACLE
ends()
{
	local stopped=1 before

	[[ $2 == dead_sm ]] || rust_only "frees what the adapter still owns"
	connected
	case $1 in
	child_deletion) add_children 1 ;;
	unloading | removal)
		echo used >"$STATE"
		add_children $CHILDREN
		stopped=$((CHILDREN + 1))
		;;
	esac
	# A provider's queues are not the driver's to drain. On hfi1 it has one of its own.
	[[ $2 != dead_sm && $ADAPTER != mlx5 ]] || stopped=0
	[[ $DRIVER != ib_ipoib_rs ]] || before=$(statistic a qp_forced_resets)

	"$2"
	ends_within 10 "$1"
	note "$1 with $2 took $REPLY ms"
	forced_stops a
	[[ $DRIVER != ib_ipoib_rs ]] || expect_eq "$REPLY" "$stopped" "the number of forced stops"
	[[ $1 == removal ]] || lift_faults a

	case $1 in
	link_down)
		[[ $DRIVER != ib_ipoib_rs ]] ||
			expect_eq "$(statistic a qp_forced_resets)" $((before + stopped)) qp_forced_resets
		host_ip a "link set iba up"
		wait_connected
		;;
	child_deletion) wait_connected ;;
	unloading) expect_nothing_left ;;
	esac
}

# socket_holds_packets_during ACTION: they must still be whole afterwards.
socket_holds_packets_during()
{
	local reader

	connected_once
	link_read a statistics/rx_packets
	background traffic udp from=b to=a "address=${IPV4[a]}" count=100 window=100 size=2000 pause=1
	reader=$!
	wait_for statistic_reaches a rx_packets $((REPLY + 100))
	wait_for process_is $reader T
	ends_within 10 "$1"
	[[ $1 == removal ]] || expect_nothing_left
	kill -CONT $reader
	wait $reader
}

cases=()
for action in link_down child_deletion unloading removal; do
	for obstacle in dead_sm no_completions no_flushes; do
		cases+=("ends $action $obstacle")
	done
done
run_driver_cases "${cases[@]}" "socket_holds_packets_during unloading" \
	"socket_holds_packets_during removal"
