#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Each count of the fabric's checker, provoked by a client that breaks one rule.

# shellcheck source=lib/hwsim.sh
. "$(dirname "$0")/lib/hwsim.sh"

proper_use_counts_nothing()
{
	ready arm recv=4 unsignalled send=3 send
	wait_for events_are 1 0 0
	client poll
	expect_transcript "send success"
	client send=4
	wait_completions 5
	client err
	wait_completions 9
	client poll reset close
	expect_transcript "send success"{,,,} "recv WR flushed"{,,,}
	fabric_audit a
	expect_violations a
}

post_send_bad_state()
{
	local step

	fresh_adapter
	for step in open init rtr; do
		refused Invalid client "$step" send
	done
	expect_violations a post_send_bad_state=3
}

post_recv_bad_state()
{
	fresh_adapter
	refused Invalid client open recv
	client init recv
	expect_violations a post_recv_bad_state=1
}

illegal_transition()
{
	fresh_adapter
	refused Invalid client open err
	refused Invalid client init rts
	client query
	expect_transcript INIT
	expect_violations a illegal_transition=2
}

send_queue_overrun()
{
	ready send=3
	wait_completions 3
	refused memory client send=2
	expect_transcript "accepted 1"
	client poll send=3
	expect_violations a send_queue_overrun=1
}

unsignalled_sends_keep_their_slots()
{
	ready unsignalled send=4
	wait_for counter_is a drop_link_down -eq 4
	refused memory client poll send
	expect_violations a send_queue_overrun=1
}

recv_queue_overrun()
{
	ready
	refused memory client recv=5
	expect_transcript "accepted 4"
	expect_violations a recv_queue_overrun=1
}

cq_overrun()
{
	fresh_adapter
	client open=2 init rtr rts send=3
	wait_for events_are 0 1 1
	expect_violations a cq_overrun=1
}

reset_with_work()
{
	ready recv reset
	expect_violations a reset_with_work=1
	client init recv err
	wait_completions 1
	client reset
	expect_violations a reset_with_work=2
}

destroy_with_work()
{
	ready recv close
	expect_violations a destroy_with_work=1
}

send_buffer_changed()
{
	ready
	fabric_hold a sends
	client send scribble
	fabric_hold a none
	wait_completions 1
	client poll
	expect_transcript "send local protection error"
	expect_violations a buffer_released=1
}

receive_buffer_changed()
{
	ready recv scribble
	fabric_inject a 1 00
	client poll
	expect_transcript "recv local protection error"
	expect_violations a buffer_released=1
}

buffer_freed()
{
	if [[ $DMA == real && $(</proc/cmdline) =~ swiotlb=[^\ ]*force ]]; then
		skip "the adapter sees only a bounce buffer"
	fi
	ready send
	wait_completions 1
	client free poll
	expect_violations a buffer_released=1
}

ah_released()
{
	ready send
	wait_completions 1
	client destroy_ah poll
	expect_violations a ah_released=1
}

bad_request()
{
	local flaw

	ready
	for flaw in bad_key bad_address bad_sges; do
		refused Invalid client "$flaw" send
		refused Invalid client "$flaw" recv
	done
	refused Invalid client bad_opcode send
	refused Invalid client destroy_ah send
	expect_violations a bad_request=8
}

object_leaked()
{
	ready
	fabric_audit a
	expect_violations a object_leaked=4
}

counts_are_per_adapter_and_outlive_it()
{
	ready recv close
	adapter_add b
	fabric_remove a
	fabric_remove b
	expect_violations a destroy_with_work=1
	expect_violations b
	fabric_clear a
	expect_violations a
}

run_fabric_cases proper_use_counts_nothing post_send_bad_state post_recv_bad_state \
	illegal_transition send_queue_overrun unsignalled_sends_keep_their_slots \
	recv_queue_overrun cq_overrun reset_with_work destroy_with_work send_buffer_changed \
	receive_buffer_changed buffer_freed ah_released bad_request object_leaked \
	counts_are_per_adapter_and_outlive_it
