#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Packets that are larger than the path or the peer takes.

# shellcheck source=lib/connections.sh
. "$(dirname "$0")/lib/connections.sh"

is_too_long()
{
	[[ $(on a ping -n -c1 -W0.2 -M 'do' -s 30000 "$1" 2>&1) == *'too long'* ]]
}

software_segmentation()
{
	connected_once
	on a ethtool -K iba tso off gso on
	link_read a statistics/tx_dropped
	local dropped=$REPLY
	traffic tcp from=a to=b "address=${IPV4[b]}" bytes=3000000
	expect_link a statistics/tx_dropped "$dropped"
}

# A peer without connected mode has no flag in its address, and is never asked.
datagram_peer_is_learnt()
{
	local requests

	connected_once
	set_mode a connected
	link_read b address
	host_ip a "neigh replace ${IPV4[b]} lladdr 00${REPLY:2} dev iba"
	counter_read a cm_requests
	requests=$REPLY
	wait_for is_too_long "${IPV4[b]}"
	expect_match "$(on a ip route get "${IPV4[b]}")" 'mtu 2044'
	traffic tcp from=a to=b "address=${IPV4[b]}" bytes=300000
	counter_is a cm_requests -eq "$requests"
}

narrow_path_is_learnt()
{
	rust_only "ignores the MTU of a path"
	from_scratch
	use_partition a 0x8002
	use_partition b 0x8002
	fabric_path_mtu b 1 2048
	hosts_start
	expect_traffic
	expect_link a mtu 4092
	expect_match "$(on a ip route get "${IPV4[b]}")" 'mtu 2044'
	expect_match "$(on b ip route get "${IPV6[a]}")" 'mtu 2044'
}

run_driver_cases software_segmentation datagram_peer_is_learnt narrow_path_is_learnt
