#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Every verb fails in turn: an error or recovery follows, and nothing leaks.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"

# shellcheck source=lib/phases.sh
. "$(dirname "$0")/lib/phases.sh"

VERB=any

arm()
{
	counter_read a verbs_failed
	FAILED_BEFORE=$REPLY
	fabric_fail a $VERB "$1"
}

was_hit()
{
	fabric_fail a none
	counter_is a verbs_failed -gt "$FAILED_BEFORE"
}

# each_query_of PHASE: the core makes these calls too, so `any` leaves them out.
each_query_of()
{
	rust_only "is not held to this"
	for VERB in query_port query_pkey; do
		"before_$1"
		"phase_$1" 1
		[[ -n $HIT ]] || fail "$VERB was not called"
	done
}

# A reset reads nothing from the port, but an event does. The RDMA core's own call fails
# first, and then the driver's.
# query_fails_after_an_event VERB
query_fails_after_an_event()
{
	rust_only "is not held to this"
	connected
	fabric_fail a "$1" 1 always
	counter_rises a verbs_failed 3 fabric_event a 1 pkey_change
	fabric_fail a none
	expect_recovery 0
}

# No send is left, and no more receive buffers are missing than wait for a batch.
queues_are_at_rest()
{
	[[ $(fabric_show a qps) =~ .*sends\ ([0-9]+)\ recvs\ ([0-9]+) ]] &&
		((BASH_REMATCH[1] == 0 && BASH_REMATCH[2] > 256 - 32))
}

# chain_is_cut send_wr|recv_wr: the adapter takes only a part of one post.
chain_is_cut()
{
	local nth

	rust_only "posts no chains"
	connected
	fabric_irq a 500
	flood_start
	for nth in 1 2 3 7 30; do
		counter_rises a verbs_failed 1 fabric_fail a "$1" $nth
		wait_flowing a
	done
	flood_stop
	lift_faults a
	expect_traffic
	wait_for queues_are_at_rest
}

# keeps_failing VERB: through a link flap and several tries.
keeps_failing()
{
	rust_only "is not held to this"
	connected
	host_ip a "link set iba down"
	counter_rises a verbs_failed 3 raise_with_failing "$1"
	fabric_fail a none
	host_ip a "link set iba up"
	expect_recovery
}

raise_with_failing()
{
	fabric_fail a "$1" 1 always
	background traffic reach from=a to=b "address=${IPV4[b]}" seconds=60
	host_ip a "link set iba up" || true
}

# unloading_waits_or_has_ended PID
unloading_waits_or_has_ended()
{
	log_has 'unloading waits for that' || fabric_process_gone "$1"
}

# The RDMA core refuses to destroy a QP that is still attached to a group, and that QP has
# callbacks in the module.
unloading_waits_for_a_qp()
{
	local unloading

	rust_only "is not held to this"
	connected_once
	fabric_fail a detach_mcast 1 always
	background rmmod "$DRIVER"
	unloading=$!
	wait_for unloading_waits_or_has_ended $unloading
	fabric_process_gone $unloading && fail "rmmod has returned, though the QP is still there"
	counter_rises a verbs_failed 4 true
	expect_failure fabric_process_gone $unloading
	fabric_fail a none
	ends_within 10 wait $unloading
	expect_nothing_left
}

run_driver_cases "each_step_of up" "each_step_of reset" "each_step_of rebuild" \
	"each_query_of up" "query_fails_after_an_event "query_{port,pkey} \
	"chain_is_cut send_wr" "chain_is_cut recv_wr" "keeps_failing create_ah" \
	"keeps_failing attach_mcast" "keeps_failing post_recv" "keeps_failing post_send" \
	unloading_waits_for_a_qp "each_step_of unload" "each_step_of load"
