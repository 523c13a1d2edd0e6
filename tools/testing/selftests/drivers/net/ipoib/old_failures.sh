#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Failures of earlier InfiniBand stacks, each provoked as it arose there.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"

# Late interrupts make receive handlers repost just as the QP is stopped.
no_receive_is_posted_in_reset()
{
	local round rounds

	connected
	rounds=$(scaled 6 20)
	fabric_irq a 2000
	flood_start
	for ((round = 0; round < rounds; round++)); do
		counter_rises a qp_resets 1 host_ip a "link set iba down"
		expect_match "$(fabric_show a qps)" "state RESET sends 0 recvs 0"
		counter_rises a rx_packets 32 host_ip a "link set iba up"
	done
	flood_stop
	lift_faults a
	expect_eq "$(fabric_violations a post_recv_bad_state)" 0 post_recv_bad_state
}

# killed_in_turn COMMAND...: each time a little later.
killed_in_turn()
{
	local delay

	for delay in $(scaled '0.05 0.15 0.4' "$(echo 0.{0..4}{1,3,5,7,9})"); do
		background "$@"
		sleep "$delay"
		end_process $!
	done
}

killed_processes_leave_nothing()
{
	local groups

	connected
	counter_read a live_mcast
	groups=$REPLY
	killed_in_turn traffic join from=a address=239.2.0.1 count=40 "local=${IPV4[a]}"
	wait_for counter_is a live_mcast -le "$groups"
	killed_in_turn traffic stream from=a to=b "address=${IPV4[b]}"

	printf 'link add link iba name blue type ipoib\nlink set blue up\nlink del blue\n%.0s' {1..100} \
		>"$CASE_DIR/commands"
	killed_in_turn nsenter --net=/run/netns/a ip -force -batch "$CASE_DIR/commands"
	[[ ! -e $HOSTS_RUN/a/class/net/blue ]] || host_ip a "link del blue"
	counter_is a live_qp -eq 1
	wait_connected
}

killed_modprobe_and_rmmod_leave_nothing()
{
	connected_once
	killed_in_turn rmmod "$DRIVER"
	unload_drivers
	killed_in_turn modprobe "$DRIVER"
	unload_drivers
	expect_nothing_left
}

# A sender sleeps until its packets complete, which they never would.
closing_wakes_a_waiting_sender()
{
	local sender

	rust_only "waits out its deadline"
	connected
	lift_byte_limit a "${IPV4[b]}"
	fabric_hold a sends
	link_read b address
	counter_rises a send_wrs 20 background traffic frame from=a device=iba protocol=0x0800 \
		"destination=$REPLY" "payload=$(printf '00%.0s' {1..1500})" count=100000
	sender=$!
	wait_for process_is $sender S
	ends_within 10 host_ip a "link set iba down"
	wait_for fabric_process_gone $sender
	fabric_hold a none
	host_ip a "link set iba up"
	wait_connected
}

# The completions sit in the CQ when the deletion starts, and show up during it.
no_completion_outlives_its_qp()
{
	local deletion

	connected
	child_attach c a pkey 0x8001
	child_attach d b pkey 0x8001
	wait_between c d
	lift_byte_limit c "${IPV4[d]}"
	fabric_hold a completions
	counter_rises a completions 20 background_on c ping -q -c20 -l20 "${IPV4[d]}"
	counter_read a flushes
	background_on c ip link del ibc
	deletion=$!
	wait_for counter_is a flushes -gt "$REPLY"
	counter_is a live_qp -eq 2 || fail "the QP went before its completions"
	fabric_hold a none
	wait $deletion
	counter_is a live_qp -eq 1
	expect_no_violations
	host_ip d "link del ibd"
	wait_connected
}

# Each verb of a child's creation fails in turn.
# After one refusal, the driver asks an adapter with flow steering for a plain QP.
failed_setup_unwinds()
{
	local nth objects steps=("create_cq 1" "create_cq 2" "create_qp 1 always")

	case $ADAPTER in
	mlx5) steps=("netdev_setup 1") ;;
	hfi1) steps+=("netdev_setup 1" "netdev_init 1") ;;
	esac
	connected
	objects=$(fabric_show a counters | grep -E 'live_(pd|cq|qp|netdev)')
	for nth in "${steps[@]}"; do
		# shellcheck disable=SC2086 # several words
		fabric_fail a $nth
		expect_failure host_ip a "link add link iba name blue type ipoib pkey 0x8001"
		expect_eq "$(fabric_show a counters | grep -E 'live_(pd|cq|qp|netdev)')" "$objects" objects
	done
	fabric_fail a none
	wait_connected
}

run_driver_cases no_receive_is_posted_in_reset closing_wakes_a_waiting_sender \
	no_completion_outlives_its_qp failed_setup_unwinds killed_processes_leave_nothing \
	killed_modprobe_and_rmmod_leave_nothing
