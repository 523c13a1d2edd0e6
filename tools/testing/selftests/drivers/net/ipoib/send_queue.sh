#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What the driver does with the sends that the adapter refuses.

# shellcheck source=lib/connections.sh
. "$(dirname "$0")/lib/connections.sh"
# shellcheck source=lib/python.sh
. "$(dirname "$0")/lib/python.sh"

# Host a's adapter has no LSO, so the driver makes a send of each segment of a TCP packet.
without_lso()
{
	rust_only "has neither BQL nor segmentation of its own"
	if [[ $(<"$STATE") != spoilt ]]; then
		from_scratch
		replug a offloads=none
		hosts_start
	fi
	wait_connected
}

# EINVAL is about the packet, so the driver resets nothing, and BQL's count is not
# cleared. Unless the driver takes the refused bytes off it, the queue stays stopped.
refused_bytes_leave_bql()
{
	local resets

	without_lso
	# The refused send takes a slot that a segment has had, and must not pass for one.
	traffic tcp from=a to=b "address=${IPV4[b]}" bytes=3000000
	resets=$(statistic a qp_resets)
	fabric_fail a post_send 1 always einval
	traffic frame from=a device=iba protocol=0x0800 payload=45000014 \
		"destination=$(<"$HOSTS_RUN/b/class/net/ibb/address")"
	wait_for statistic_reaches a tx_errors 1
	fabric_fail a none
	wait_for link_is a queues/tx-0/byte_queue_limits/inflight 0
	expect_eq "$(statistic a qp_resets)" "$resets" "the number of resets"
	expect_ge "$(statistic a tx_flushed)" 1 "the number of sends that were freed"
	wait_connected
}

# The send of the last segment owns the packet. If the adapter takes only the first few, the
# packet has to stay until the reset. Unlike TCP, a packet socket keeps no reference to the
# pages, so the checker sees it if the driver frees them early.
posted_segments_keep_their_packet()
{
	local taken resets

	without_lso
	for taken in 1 20 29; do
		lift_byte_limit a "${IPV4[b]}"
		resets=$(statistic a qp_resets)
		fabric_hold a sends
		fabric_fail a send_wr $((taken + 1)) always
		python_call virtio_send "${IPV4[b]}" "${IPV4[a]}" 60000 2000 64
		wait_for statistic_reaches a qp_resets $((resets + 1))
		lift_faults a
		wait_connected
		# No completion is due for the unsignalled sends, so the reset may find them there.
		forced_stops a
	done
}

python_start skbs
trap python_stop EXIT
run_driver_cases refused_bytes_leave_bql posted_segments_keep_their_packet
