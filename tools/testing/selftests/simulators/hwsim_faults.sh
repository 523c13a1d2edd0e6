#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The faults of an adapter, as a verbs client sees them.

# shellcheck source=lib/hwsim.sh
. "$(dirname "$0")/lib/hwsim.sh"

qp_error()
{
	ready recv
	fabric_qp a 1 err
	wait_for events_are 0 0 1
	client send
	wait_completions 2
	client query poll
	expect_transcript ERR "recv WR flushed" "send WR flushed"
	expect_violations a
}

send_queue_error()
{
	ready recv
	fabric_qp a 1 sqe
	client unsignalled send=2
	wait_completions 2
	fabric_inject a 1 01
	client query poll rts query
	expect_transcript SQE "send local QP operation error" "send WR flushed" \
		"recv len 41 slid 0xbfff qpn 0xfffffe data 01" RTS
	expect_violations a
}

cq_error()
{
	ready recv
	fabric_cq a
	wait_for events_are 0 1 1
	client query reset init rtr rts send
	expect_transcript ERR
	wait_for counter_is a drop_link_down -eq 1
	expect_counter a completions 0
	client close open init rtr rts send
	wait_completions 1
	expect_violations a
}

fatal_error()
{
	local step

	ready recv arm
	fabric_fatal a
	expect_counter a events 1
	wait_for events_are 1 0 0
	fabric_mute a none
	fabric_lid a 1 0x2000
	fabric_cq a
	expect_counter a events 1
	events_are 1 0 0
	for step in send recv err init query; do
		refused Input/output client "$step"
	done
	refused Input/output cat /sys/class/infiniband/a/ports/1/state
	client arm poll reset close
	expect_transcript "recv WR flushed"
	refused Input/output client open
	fabric_remove a
	expect_violations a
}

hold_sends()
{
	ready
	fabric_hold a sends
	client send recv
	fabric_inject a 1 -
	client poll
	expect_transcript "recv len 40 slid 0xbfff qpn 0xfffffe data "
	client err
	wait_completions 2
	client poll
	expect_transcript "send WR flushed"
}

hold_completions()
{
	ready arm
	fabric_hold a completions
	client send
	wait_completions 1
	client poll events
	expect_transcript "interrupts 0 cq_err 0 qp_fatal 0"
	fabric_hold a none
	wait_for events_are 1 0 0
	client poll
	expect_transcript "send success"
}

hold_flushes()
{
	ready recv
	fabric_hold a flushes
	client err send poll
	expect_counter a flushes 0
	fabric_hold a none
	wait_for counter_is a flushes -eq 2
}

delayed_interrupt()
{
	ready
	fabric_irq a 1000000
	client arm send send poll
	expect_transcript
	wait_for events_are 1 0 0
	expect_counter a completions 2
}

# These steps make these calls.
STEPS=(open init rtr rts query send recv arm)
VERBS=(alloc_pd create_cq create_qp create_ah modify_qp{,,} query_qp post_send post_recv req_notify_cq)

# Fails one call of the steps, and then takes the client apart.
expect_one_failure()
{
	fabric_clear a
	fabric_fail a "$@"
	refused memory client "${STEPS[@]}"
	expect_counter a verbs_failed 1
	client close
}

fail_each_verb_by_name()
{
	local verb previous=

	fresh_adapter
	for verb in "${VERBS[@]}"; do
		[[ $verb == "$previous" ]] || expect_one_failure "$verb" 1
		previous=$verb
	done
	fabric_clear a
	fabric_audit a
	expect_violations a
}

fail_any_verb_in_turn()
{
	local nth

	fresh_adapter
	for nth in "${!VERBS[@]}"; do
		expect_one_failure any $((nth + 1))
	done
	fabric_fail a any $((${#VERBS[@]} + 1))
	client "${STEPS[@]}"
	expect_counter a verbs_failed 1
}

fail_once_or_always()
{
	ready
	fabric_fail a query_qp 2
	refused memory client query query
	expect_transcript RTS
	client query
	fabric_fail a query_qp 1 always
	refused memory client query
	refused memory client arm query
	fabric_fail a query_qp 1 einval
	refused Invalid client query
	client query
	fabric_fail a query_qp 1 always
	fabric_fail a none
	client query
	expect_counter a verbs_failed 4
}

# fail_within_a_chain send|recv
fail_within_a_chain()
{
	ready
	fabric_fail a "$1_wr" 3
	refused memory client "$1=4"
	expect_transcript "accepted 2"
	expect_counter a "$1_wrs" 2
	expect_violations a
}

fail_port_queries()
{
	local port=/sys/class/infiniband/a/ports/1

	fresh_adapter
	fabric_fail a query_port 1 always
	refused memory cat "$port/lid"
	fabric_fail a query_pkey 1 always
	refused memory cat "$port/pkeys/0"
	fabric_clear a
	fabric_fail a query_gid 1
	fabric_event a 1 gid_change
	wait_for counter_is a verbs_failed -eq 1
}

injected_headers()
{
	local zeros own source=fe800000000000000000000000000007 group=ff12401bffff000000000000ffffffff

	printf -v zeros %0200d 0
	ready recv=4
	own=$(</sys/class/infiniband/a/ports/1/gids/0)
	fabric_inject a 1 0800aBcD slid=7 qpn=1
	fabric_inject a 1 01 "sgid=$source"
	fabric_inject a 1 02 "sgid=$own" "dgid=$group"
	fabric_inject a 1 "$zeros"
	client poll
	expect_transcript "recv len 44 slid 0x7 qpn 0x1 data 0800abcd" \
		"recv len 41 slid 0xbfff qpn 0xfffffe data 01" "sgid $source dgid ${own//:/}" \
		"recv len 41 slid 0xbfff qpn 0xfffffe data 02" "sgid ${own//:/} dgid $group" \
		"recv local length error"
	expect_violations a
}

run_fabric_cases qp_error send_queue_error cq_error fatal_error hold_sends hold_completions \
	hold_flushes delayed_interrupt fail_each_verb_by_name fail_any_verb_in_turn \
	fail_once_or_always "fail_within_a_chain send" "fail_within_a_chain recv" \
	fail_port_queries injected_headers
