#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# BIG TCP: the driver takes packets of more than 64 KiB, and gives the adapter none.

# shellcheck source=lib/connections.sh
. "$(dirname "$0")/lib/connections.sh"
# shellcheck source=lib/tracing.sh
. "$(dirname "$0")/lib/tracing.sh"

LIMIT=185000

# start MODE: TCP on host a makes the largest packets that it may, whatever its rate.
start()
{
	local host

	rust_only "takes at most 64 KiB"
	from_scratch
	hosts_start
	for host in a b; do
		set_mode $host "$1"
		host_ip $host "link set ib$host "{gso,gro}{,_ipv4}"_max_size $LIMIT"
	done
	on a sysctl -qw net.ipv4.tcp_min_tso_segs=255 net.ipv4.tcp_early_retrans=0
	wait_connected
}

# stream ADDRESS: a verified stream, some of which is in big packets.
stream()
{
	trace_mount
	echo 'len > 66000' >$TRACING/events/net/net_dev_queue/filter
	trace_start net:net_dev_queue
	traffic tcp from=a to=b "address=$1" bytes=6000001
	trace_stop
	echo 0 >$TRACING/events/net/net_dev_queue/filter
	trace_has 'dev=iba' || fail "the stack sent no big packet"
}

expect_nothing_lost()
{
	expect_eq "$(statistic a tx_drop_offload)" 0 "the number of packets that could not be cut"
	expect_eq "$(on b nstat -asz TcpInCsumErrors | awk 'NR == 2 { print $2 }')" 0 "wrong checksums"
	counter_is a lso_too_long -eq 0
}

# big_packets_arrive MODE
big_packets_arrive()
{
	start "$1"
	# Without TSO, as on hfi1 or on basic mode's connections, the stack cuts them.
	[[ $(on a ethtool -k iba) != *'tcp-segmentation-offload: off'* ]] ||
		expect_match "$(on a ethtool -k iba)" 'generic-segmentation-offload: on'
	stream "${IPV4[b]}"
	stream "${IPV6[b]}"
	expect_nothing_lost
}

default_stays_at_64_kib()
{
	connected
	expect_match "$(on a ip -d link show iba)" ' gso_max_size 65536 '
}

# The stack offers the whole packet again, of which the first parts have gone.
queue_fills_between_parts()
{
	start datagram
	on a ethtool -G iba tx 64
	on a ethtool -L iba combined 1
	wait_connected
	lift_byte_limit a "${IPV4[b]}"
	fabric_irq a 20000
	stream "${IPV4[b]}"
	expect_nothing_lost
}

run_driver_cases default_stays_at_64_kib "big_packets_arrive "{datagram,connected} \
	queue_fills_between_parts
