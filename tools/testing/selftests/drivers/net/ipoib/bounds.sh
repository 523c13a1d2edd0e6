#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Memory, and requests to the SA, stay bounded as peers and groups grow in number.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"

# With no SA to ask again, the peer works only if its path has been kept.
scan_keeps_peers_and_memory()
{
	local before

	rust_only "keeps an entry for every address"
	connected
	# The next case must not find OpenSM busy with what is left of the scan.
	spoils_subnet
	fabric_lose_sa a all
	memory_read
	before=$REPLY
	link_read b address
	scan "$(scaled 20000 100000)" "${REPLY:0:48}de:ad:be:ef"
	memory_read
	note "the scan took $((REPLY - before)) KiB"
	# KASAN keeps what has been freed.
	[[ ${KERNEL:-} == debug ]] || expect_le $((REPLY - before)) 8192 "the growth in KiB"
	traffic udp from=a to=b "address=${IPV4[b]}" count=100
	expect_ge "$(($(statistic a tx_drop_unresolved) + $(statistic a tx_drop_held_limit)))" 10000 drops

	# Nor does the scan keep a new peer out for long.
	fabric_lose_sa a none
	adapter_add third
	# OpenSM may still be working through the scan's requests.
	fabric_until $((60 * SLACK)) fabric_port_active third
	host_attach c third
	wait_between a c
}

# Prints the pages that are neither free nor of a slab, a file or a process, less a constant.
other_pages()
{
	awk '$1 ~ /^(count:|nr_(free|anon|file|page_table)_pages|nr_slab_(un)?reclaimable)$/ { n -= $2 }
		END { print n }' /proc/zoneinfo
}

other_pages_fall_to()
{
	(($(other_pages) <= $1))
}

pages_of_a_burst_are_freed()
{
	local received held

	rust_only "recycles no pages"
	connected_once
	on a ethtool -G iba rx 1024
	received=$(statistic a rx_packets)
	background traffic udp from=b to=a "address=${IPV4[a]}" count=1000 window=1000 size=2000 pause=1
	wait_for statistic_reaches a rx_packets $((received + 900))
	held=$(other_pages)
	end_process $!
	fabric_event a 1 pkey_change
	wait_for other_pages_fall_to $((held - 600))
}

many_destinations()
{
	local before peer count step=300

	connected_once
	link_read b address
	peer=$REPLY
	# The RDMA core repeats each open query every 100 ms. Under KASAN, OpenSM cannot keep up.
	[[ ${KERNEL:-} != debug ]] || step=20
	for ((count = step; count <= 300; count += step)); do
		counter_rises b rx_packets $count scan $count "$peer"
	done
	counter_read a sa_path_requests
	before=$REPLY
	counter_rises b rx_packets 300 scan 300 "$peer"
	counter_read a sa_path_requests
	expect_le $((REPLY - before)) 10 "the number of further path queries"
}

many_groups()
{
	local count before

	connected_once
	count=$(scaled 200 1000)
	counter_read a live_mcast
	before=$REPLY
	background traffic join from=a address=239.2.0.1 "count=$count" "local=${IPV4[a]}"
	fabric_until $((60 * SLACK)) counter_is a live_mcast -ge $((before + count))
	end_process $!
	fabric_until $((60 * SLACK)) counter_is a live_mcast -le "$before"
}

run_driver_cases pages_of_a_burst_are_freed many_destinations many_groups \
	scan_keeps_peers_and_memory
