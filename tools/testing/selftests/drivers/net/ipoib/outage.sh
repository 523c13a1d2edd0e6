#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The driver tells a dead subnet manager from one that refuses. The kernel of a dead one's
# host turns down each request in its place, which the RDMA core reports as a refusal.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"

SILENT='iba: the subnet manager does not answer; known peers stay in reach, new ones cannot be found'
BACK='iba: the subnet manager answers again'

start()
{
	rust_only "does not tell the two apart"
	connected
}

# Until the case ends, the kernel offers each path query to a stand-in for ibacm.
path_cache_start()
{
	background python3 -BS "$(dirname "$0")/lib/path_cache.py" >"$CASE_DIR/cache"
	wait_for grep -q ready "$CASE_DIR/cache"
}

# fails path|join LINK-ADDRESS: a sends there, and the request to the SA fails.
fails()
{
	local before

	before=$(statistic a "$1_failures")
	traffic frame from=a device=iba protocol=0x0800 payload=45000014 "destination=$2"
	wait_for statistic_reaches a "$1_failures" $((before + 1))
}

refusals()
{
	echo $(($(statistic a path_refused) + $(statistic a join_refused)))
}

# expect_logged LINE TIMES
expect_logged()
{
	expect_eq "$(case_log | grep -cF "$1" || true)" "$2" "the number of lines '$1'"
}

dead_manager_is_counted_and_logged()
{
	local refused number

	start
	spoils_subnet
	refused=$(refusals)
	fabric_sm_stop sm
	for number in 1 2 3; do
		unknown_address b $number
		fails path "$REPLY"
		link_read a broadcast
		fails join "${REPLY:0:48}0f:01:02:0$number"
	done
	expect_eq "$(refusals)" "$refused" "the number of refusals"
	expect_ge "$(statistic a path_unanswered)" 3 path_unanswered
	expect_ge "$(statistic a join_unanswered)" 3 join_unanswered
	wait_for log_has "$SILENT"
	debugfs_has iba_state 'sa: silent'
	wait_connected
	expect_logged "$BACK" 0

	fabric_sm_start sm
	wait_for log_has "$BACK"
	wait_for debugfs_has iba_state 'sa: answers'
	expect_logged "$SILENT" 1
	expect_logged "$BACK" 1
}

# The cache grants the path to our own port, so that path proves nothing about the SA.
route_outlasts_the_manager_behind_a_cache()
{
	local refused failures

	start
	spoils_subnet
	path_cache_start
	refused=$(refusals)
	failures=$(statistic a path_failures)
	fabric_sm_stop sm
	background traffic flood from=a to=b "address=${IPV4[b]}" gap=50
	counter_rises a sa_joins 1 fabric_event a 1 client_reregister
	wait_for has_given_up_or_failed $((failures + 4))
	end_process $!
	expect_eq "$(refusals)" "$refused" "the number of refusals"
	grep -q 'passed on' "$CASE_DIR/cache"
	has_carrier a
	traffic udp from=a to=b "address=${IPV4[b]}" count=10
	debugfs_has iba_state 'sa: silent'
}

# has_given_up_or_failed PATH-FAILURES
has_given_up_or_failed()
{
	has_no_carrier a || statistic_reaches a path_failures "$1"
}

live_manager_refuses_behind_a_cache()
{
	local refused unanswered

	start
	path_cache_start
	refused=$(statistic a path_refused)
	unanswered=$(statistic a path_unanswered)
	link_read b address
	fails path "${REPLY:0:48}de:ad:be:ef"
	grep -q 'passed on' "$CASE_DIR/cache"
	expect_eq "$(statistic a path_refused)" $((refused + 1)) path_refused
	expect_eq "$(statistic a path_unanswered)" "$unanswered" path_unanswered
	expect_logged "$SILENT" 0
	debugfs_has iba_state 'sa: answers' || fail "debugfs does not say that the SA answers"
}

join_groups()
{
	background traffic join from=a address=239.2.0.1 count=200 "local=${IPV4[a]}"
}

churn_groups()
{
	join_groups
	sleep 0.7
	end_process $!
}

sm_host_loses_carrier_with_its_cable()
{
	connected_once
	host_attach c sm
	wait_between c b
	fabric_cable sm 1 out
	wait_for has_no_carrier c
	fabric_cable sm 1 in
	wait_between c b
}

groups_churn_while_the_sm_restarts()
{
	local before round group

	connected_once
	counter_read a live_mcast
	before=$REPLY
	repeat_start churn_groups
	for ((round = 0; round < $(scaled 1 3); round++)); do
		wait_for counter_is a live_mcast -gt "$before"
		fabric_sm_stop sm
		fabric_sm_start sm
	done
	repeat_stop

	join_groups
	fabric_until $((30 * SLACK)) counter_is a live_mcast -ge $((before + 200))
	fabric_sm_stop sm
	counter_rises a sa_joins 200 fabric_sm_start sm
	fabric_until $((30 * SLACK)) counter_is a live_mcast -ge $((before + 200))
	host_ip b "route add 224.0.0.0/4 dev ibb"
	for group in 1 100 200; do
		reaches b a "239.2.0.$group"
	done
}

run_driver_cases live_manager_refuses_behind_a_cache route_outlasts_the_manager_behind_a_cache \
	dead_manager_is_counted_and_logged \
	sm_host_loses_carrier_with_its_cable groups_churn_while_the_sm_restarts
