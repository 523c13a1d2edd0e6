#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Every allocation fails in turn: an error or recovery follows, and nothing
# leaks. Needs the debug kernel, where kmemleak has the last word.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"

# shellcheck source=lib/phases.sh
. "$(dirname "$0")/lib/phases.sh"

arm()
{
	(($1 > 1)) || aim_at_driver "$INJECTOR" "$NEAR"
	fail_allocation "$INJECTOR" "$1"
}

was_hit()
{
	allocation_failed "$INJECTOR"
}

# slabs_of PHASE
slabs_of()
{
	needs_fault_injection
	INJECTOR=$SLAB each_step_of "$1"
}

# pages_of PHASE
pages_of()
{
	needs_fault_injection
	INJECTOR=$PAGES each_step_of "$1"
}

largest_queues_need_no_contiguous_pages()
{
	needs_fault_injection
	from_scratch
	modprobe "$DRIVER" send_queue_size=8192 recv_queue_size=8192
	host_attach a
	host_attach b
	aim_at_driver "$PAGES" 32
	# On this kernel a new slab of 4 KiB objects takes four pages.
	injector "$PAGES" min-order=3 interval=1 times=-1 probability=100
	child_attach c a
	expect_between c b
	allocations_succeed
}

run_driver_cases "slabs_of up" "pages_of up" "slabs_of reset" "slabs_of unload" \
	largest_queues_need_no_contiguous_pages "slabs_of load"
