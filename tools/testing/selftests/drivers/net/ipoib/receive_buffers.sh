#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The driver's own receive buffers: how a packet lies in them, and the memory that they take.

# shellcheck source=lib/connections.sh
. "$(dirname "$0")/lib/connections.sh"
# shellcheck source=lib/python.sh
. "$(dirname "$0")/lib/python.sh"
# shellcheck source=lib/tracing.sh
. "$(dirname "$0")/lib/tracing.sh"

# trace_large_packets HOST COMMAND...: sets REPLY to the least linear part of the packets
# above 1,000 bytes that the host receives.
trace_large_packets()
{
	trace_start net:napi_gro_receive_entry
	"${@:2}"
	trace_stop
	REPLY=$(awk -v "device=ib$1" '{
			for (at = 1; at <= NF; at++)
				if (split($at, pair, "=") == 2)
					field[pair[1]] = pair[2]
		}
		field["dev"] == device && field["len"] > 1000 {
			linear = field["len"] - field["data_len"]
			if (least == "" || linear < least) least = linear
		}
		END { print least }' $TRACING/trace)
}

# A BPF program sees only the linear part, unless it pulls more.
# headers_are_linear udp|icmp|tcp
headers_are_linear()
{
	connected
	case $1 in
	udp)
		trace_large_packets b traffic udp from=a to=b "address=${IPV6[b]}" count=4 size=1900
		expect_ge "$REPLY" 48 "the linear part"
		;;
	icmp)
		trace_large_packets b pings a "${IPV4[b]}" 1900
		expect_ge "$REPLY" 28 "the linear part"
		;;
	tcp)
		on b ethtool -K ibb gro off
		trace_large_packets b traffic tcp from=a to=b "address=${IPV4[b]}" bytes=20000
		expect_ge "$REPLY" 52 "the linear part"
		on b ethtool -K ibb gro on
		;;
	esac
}

# hash_from HOST: sets REPLY to the hash that b gives the large datagrams of that host.
hash_from()
{
	trace_large_packets b traffic udp "from=$1" to=b "address=${IPV4[b]}" count=4 size=1900
	[[ $(<$TRACING/trace) =~ hash=(0x[0-9a-f]+)\ l4_hash=0\ len=19 ]]
	REPLY=${BASH_REMATCH[1]}
}

# GRO keeps few flows for each hash.
senders_have_their_own_hash()
{
	local first

	rust_only "sets no hash"
	connected
	third_host
	wait_between c b
	hash_from a
	first=$REPLY
	hash_from c
	expect_failure test "$REPLY" = "$first"
}

# Host a's buffers are parts of pages, as all are where a page has 64 KiB. Those of b are whole.
small_port_mtu_takes_half_pages()
{
	local size

	rust_only "uses no page pool"
	from_scratch
	replug a mtu=2048
	hosts_start
	expect_traffic
	# Each buffer is used several times, and up to its last byte.
	for size in 300 2016; do
		traffic udp from=b to=a "address=${IPV4[a]}" count=600 window=64 "size=$size"
	done
	python_call first_socket_holds_more a "${IPV4[a]}" b "${IPV4[b]}"
}

first_connection_kills_no_job()
{
	rust_only "takes its buffers when it is loaded"
	[[ ${KERNEL:-} != debug ]] || skip "KASAN keeps freed memory, so no margin can be set"
	from_scratch
	# A full SRQ then takes 64 MiB, which is more than reclaim could find.
	modprobe "$DRIVER" recv_queue_size=1024
	hosts_start
	wait_connected
	counter_rises b rc_received 10 python_call connect_without_memory "${IPV4[b]}"
}

python_start receive_buffers 45
trap python_stop EXIT
run_driver_cases "headers_are_linear "{udp,icmp,tcp} senders_have_their_own_hash \
	first_connection_kills_no_job small_port_mtu_takes_half_pages
