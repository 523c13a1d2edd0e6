#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A node in trouble says why, and floods neither its log nor the SA.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"

# The most requests in a minute from an interface that waits for its broadcast
# group. A path query follows each refusal, and the RDMA core sends a request that
# gets no answer 11 times.
REFUSED_REQUESTS=26
UNANSWERED_REQUESTS=110

LOG_LINES=10

# Host a gets no answers, and b is in a partition without a broadcast group. The
# first minute is the busiest, and most of its requests fall in the first 20 s.
waiting_node_is_quiet()
{
	local seconds host

	from_scratch
	spoils_subnet
	seconds=20
	[[ -z ${SKIP_IDLE:-} ]] || seconds=60
	subnet_partitions 'Bare=0x0003 : ALL=full;'
	use_partition b 0x8003
	fabric_lose_sa a all
	modprobe "$DRIVER"
	host_attach a
	host_attach b
	sleep "$seconds"

	counter_read a sa_requests
	note "$REPLY unanswered requests in $seconds s"
	expect_ge "$REPLY" 2 "the number of unanswered requests"
	expect_le "$REPLY" $UNANSWERED_REQUESTS "the number of unanswered requests"
	counter_read b sa_requests
	note "$REPLY refused requests in $seconds s"
	expect_ge "$REPLY" 2 "the number of refused requests"
	expect_le "$REPLY" $REFUSED_REQUESTS "the number of refused requests"
	if [[ $DRIVER == ib_ipoib_rs ]]; then
		expect_logged a 'no (answer|reply)|not answer'
		expect_logged b 'broadcast group'
	fi

	subnet_partitions 'Bare=0x0003, ipoib : ALL=full;'
	fabric_lose_sa a none
	for host in a b; do
		fabric_until $((16 * SLACK)) has_carrier "$host"
	done
}

# logged HOST REGEX
logged()
{
	[[ $(case_log | grep "ib$1: ") =~ $2 ]]
}

# expect_logged HOST REGEX: and that the log is short.
expect_logged()
{
	wait_for logged "$@"
	expect_le "$(case_log | grep -v renamed | grep -c "ib$1: ")" $LOG_LINES "the log lines of ib$1"
}

log_names_the_cause()
{
	rust_only "is silent"
	from_scratch
	hosts_start
	fabric_cable a 1 out
	expect_logged a 'cable|link is down|physical'
	fabric_state a 1 init
	fabric_cable a 1 in
	expect_logged a 'subnet manager'
	use_partition b 0
	expect_logged b 'P_Key|partition'
}

log_stays_short_under_repeated_faults()
{
	local round

	rust_only "does not recover from a QP error"
	from_scratch
	hosts_start
	for ((round = 0; round < 40; round++)); do
		counter_rises a qp_resets 1 fabric_qp a 1 err
		fabric_inject a 1 08
		wait_for qp_is_running a
	done
	expect_match "$(case_log)" 'iba: .*(QP|queue)'
	expect_le "$(case_log | grep -c 'iba: ')" $((3 * LOG_LINES)) "the number of log lines"
}

run_driver_cases log_names_the_cause log_stays_short_under_repeated_faults waiting_node_is_quiet
