#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# send_queue_size and recv_queue_size.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"

# expect_sizes SEND RECEIVE
expect_sizes()
{
	expect_eq "$(<"/sys/module/$DRIVER/parameters/send_queue_size")" "$1" send_queue_size
	expect_eq "$(<"/sys/module/$DRIVER/parameters/recv_queue_size")" "$2" recv_queue_size
}

# queue_holds sends|recvs COUNT
queue_holds()
{
	[[ $(fabric_show a qps)$'\n' == *"$1 $2"[$' \n']* ]]
}

defaults()
{
	from_scratch
	modprobe "$DRIVER"
	expect_sizes 128 256
}

# adjusted REQUESTED SEND RECEIVE
adjusted()
{
	from_scratch
	modprobe "$DRIVER" "send_queue_size=$1" "recv_queue_size=$1"
	hosts_start
	expect_sizes "$2" "$3"
	wait_for queue_holds recvs "$3"
	wait_connected
	traffic udp from=a to=b "address=${IPV4[b]}" count=100 window=1
}

not_a_number_is_refused()
{
	from_scratch
	expect_failure modprobe "$DRIVER" send_queue_size=many
	expect_nothing_left
}

# sends_reach COUNT
sends_reach()
{
	[[ $(fabric_show a qps) =~ .*sends\ ([0-9]+) ]] && ((BASH_REMATCH[1] >= $1))
}

full_send_queue_stops_and_wakes()
{
	connected
	lift_byte_limit a "${IPV4[b]}"
	fabric_hold a sends
	on a ping -q -c400 -l400 -S 1000000 -W0.1 "${IPV4[b]}" || true
	wait_for sends_reach 100
	counter_read a tx_packets
	fabric_hold a none
	wait_for counter_is a tx_packets -ge $((REPLY + 400))
	expect_traffic
}

run_driver_cases defaults "adjusted 1 128 2" "adjusted 300 512 512" "adjusted 3000 4096 4096" \
	"adjusted 100000 8192 8192" not_a_number_is_refused full_send_queue_stops_and_wakes
