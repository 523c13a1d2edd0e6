#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Ring sizes, channels, interrupt moderation and ways to poll, all under traffic.

# shellcheck source=lib/connections.sh
. "$(dirname "$0")/lib/connections.sh"

start()
{
	rust_only "cannot be tuned"
	connected_once
}

# tune OPTION SETTING...: `ethtool` on a.
tune()
{
	on a ethtool "$1" iba "${@:2}"
}

# shows OPTION REGEX: of what ethtool prints, in one line.
shows()
{
	expect_match "$(tune "$1" | xargs)" "$2"
}

# lists cqs|qps REGEX
lists()
{
	[[ $(fabric_show a "$1") =~ $2 ]]
}

# Prints what no tuning may disturb.
standing()
{
	link_read a address
	echo "$REPLY"
	link_read a carrier_changes
	echo "$REPLY"
}

# use_queue 0|1: for all that a sends.
use_queue()
{
	local queues=$HOSTS_RUN/a/class/net/iba/queues

	echo 0 >"$queues/tx-$((1 - $1))/xps_cpus"
	printf '%x\n' $(((1 << $(nproc)) - 1)) >"$queues/tx-$1/xps_cpus"
}

two_channels()
{
	(($(nproc) > 1)) || skip "needs two CPUs"
	tune -L combined 2
}

rings_change_under_traffic()
{
	local before size

	start
	before=$(standing)
	shows -g 'RX: 1024 .* TX: 1024 .* RX: 256 .* TX: 128'
	flood_start
	for size in 1024 64 500 128; do
		tune -G rx $size tx $size
		wait_flowing a
	done
	flood_stop
	tune -G rx 33 tx 65
	shows -g 'settings: RX: 64 .* TX: 128'
	wait_for lists qps 'recvs (5[6-9]|6[0-4])([^0-9]|$)'
	refused 'at least 32' tune -G rx 31
	refused 'at least 32' tune -G tx 0
	refused 'exceeds maximum' tune -G tx 1025
	expect_eq "$(standing)" "$before" "the address and the number of carrier changes"

	host_ip a "link set iba down"
	tune -G rx 512
	host_ip a "link set iba up"
	wait_for lists qps 'recvs (4[89].|5..)([^0-9]|$)'
	expect_traffic
}

channels_change_under_traffic()
{
	local before count

	start
	before=$(standing)
	shows -l 'settings: .*Combined: 1'
	two_channels
	flood_start
	background traffic stream from=a to=b "address=${IPV6[b]}" gap=10
	echo $! >>"$FLOODS"
	for count in 1 2 1 2; do
		tune -L combined $count
		counter_is a live_qp -eq $count
		((count == 1)) || use_queue 1
		wait_flowing a
	done
	flood_stop
	expect_eq "$(fabric_show a cqs | grep 'serves send' | grep -o 'vector [0-9]*' | sort -u | wc -l)" 2 \
		"the number of interrupt vectors"
	expect_eq "$(standing)" "$before" "the address and the number of carrier changes"
	statistic_rises a qp_resets fabric_qp a 1 err
	expect_traffic
}

failed_channel_changes_nothing()
{
	local before

	start
	two_channels
	tune -L combined 1
	before=$(standing; statistic a qp_resets)
	fabric_fail a create_qp 1
	refused 'Cannot allocate memory' tune -L combined 2
	shows -l 'settings: .*Combined: 1'
	expect_eq "$(standing; statistic a qp_resets)" "$before" "the address and the resets"
	counter_is a live_cq -eq 2
	expect_traffic
}

# The adapter hands it to the first queue pair, as that did not send it.
second_channels_multicast_is_not_received()
{
	local before

	start
	two_channels
	use_queue 1
	before=$(statistic a rx_drop_own_multicast)
	traffic udp from=a to=b address=192.0.2.255 count=50
	wait_for statistic_reaches a rx_drop_own_multicast $((before + 50))
}

queues_share_one_path_query()
{
	local sm queries queue senders=()

	rust_only "has one queue"
	from_scratch
	hosts_start
	two_channels
	link_read b address
	host_ip a "neigh replace ${IPV4[b]} lladdr $REPLY dev iba"
	queries=$(statistic a path_queries)
	sm=$(<"$FABRIC_RUN/opensm.sm.pid")
	kill -STOP "$sm"
	for queue in 0 1; do
		use_queue $queue
		background traffic udp from=a to=b "address=${IPV4[b]}" count=30 window=30 pause=1
		senders+=($!)
		wait_for process_is $! T
	done
	kill -CONT "$sm" "${senders[@]}"
	wait "${senders[0]}"
	wait "${senders[1]}"
	expect_eq "$(statistic a path_queries)" $((queries + 1)) "the number of path queries"
}

child_with_many_queues()
{
	connected_once
	namespace_add c
	host_ip a "link add link iba name ibc numtxqueues 8 type ipoib" "link set ibc netns c"
	host_configure c
	[[ $DRIVER != ib_ipoib_rs ]] || on c ethtool -L ibc combined "$(nproc)"
	wait_between c b
	parallel_streams c b
}

connections_are_spread_over_channels()
{
	start
	two_channels
	child_attach d b
	set_mode b connected
	set_mode d connected
	wait_between b a
	wait_between d a
	# One shared receive queue for each.
	counter_is a live_srq -eq 2
	tune -L combined 1
	traffic tcp from=b to=a "address=${IPV4[a]}" bytes=300000
	traffic tcp from=d to=a "address=${IPV4[a]}" bytes=300000
}

in_flight()
{
	link_is a queues/tx-0/byte_queue_limits/inflight "$1"
}

byte_limit_counts_only_datagrams()
{
	start
	fabric_hold a sends
	expect_failure on a ping -c1 -W0.1 -s 1000 "${IPV4[b]}"
	in_flight '1[0-9][0-9][0-9]'
	fabric_hold a none
	wait_for in_flight 0

	set_mode a connected
	wait_for uses_a_connection
	fabric_deaf b on
	expect_failure on a ping -c1 -W0.1 -s 30000 "${IPV4[b]}"
	wait_for in_flight 0
	fabric_deaf b off
}

# Nothing will complete for them.
byte_limit_forgets_refused_sends()
{
	start
	fabric_fail a post_send 1 always
	statistic_rises a tx_errors expect_failure on a ping -c1 -W0.1 "${IPV4[b]}"
	fabric_fail a none
	wait_for in_flight 0
	expect_traffic
}

coalescing_reaches_the_adapter()
{
	start
	tune -C rx-usecs 50 rx-frames 16 tx-usecs 70 tx-frames 8
	shows -c 'rx-usecs: 50 rx-frames: 16 .*tx-usecs: 70 tx-frames: 8 '
	lists cqs 'recv count 16 period 50'
	lists cqs 'send count 8 period 70'
	refused 65535 tune -C rx-usecs 65536
	expect_traffic

	link_read a address
	set -- "$REPLY"
	fabric_cq a
	wait_for address_is_not a "$1"
	wait_for lists cqs 'recv count 16 period 50'
	forced_stops a
	set_mode b connected
	wait_between b a
	wait_for lists cqs 'recv count 16 period 50.*recv count 16 period 50'
}

is_adapting()
{
	lists cqs 'recv count [1-9][0-9]* period [1-9]' && lists cqs 'send count [1-9][0-9]* period [1-9]'
}

moderation_adapts_until_the_admin_chooses()
{
	start
	tune -C adaptive-rx on adaptive-tx on
	flood_start
	fabric_until $((60 * SLACK)) is_adapting
	tune -C adaptive-rx off adaptive-tx off
	wait_flowing a
	flood_stop
	lists cqs 'recv count 0 period 0'
	lists cqs 'send count 0 period 0'
}

adapters_limit_moderation()
{
	rust_only "cannot be tuned"
	from_scratch
	replug a moderation=4095
	replug b moderation=off
	hosts_start
	tune -C rx-usecs 10
	refused 'adapter refuses' tune -C rx-usecs 20 tx-usecs 4096
	shows -c 'rx-usecs: 10 .*tx-usecs: 0 '
	lists cqs 'recv count 0 period 10'
	on b ethtool -C ibb rx-usecs 5000 adaptive-tx on
	expect_match "$(on b ethtool -c ibb | xargs)" 'rx-usecs: 5000'
	expect_traffic
}

napi_runs_in_threads()
{
	local threaded

	start
	flood_start
	for threaded in 1 0 1; do
		echo $threaded >"$HOSTS_RUN/a/class/net/iba/threaded"
		wait_flowing a
		statistic_rises a qp_resets fabric_qp a 1 err
		wait_flowing a
	done
	flood_stop
	pgrep '^napi/iba'
	# The core would wait for ever for a disabled instance's thread, so there is none.
	host_ip a "link set iba down"
	expect_match "$({ echo 0 >"$HOSTS_RUN/a/class/net/iba/threaded"; } 2>&1 || true)" 'not supported'
	host_ip a "link set iba up"
	expect_traffic
	pgrep '^napi/iba'
}

has_polled_busily()
{
	traffic udp from=b to=a "address=${IPV4[a]}" count=20 window=1
	[[ $(on a nstat -asz TcpExtBusyPollRxPackets) =~ Packets\ +[1-9] ]]
}

sockets_poll_busily()
{
	local period=60000

	# The longest that mlx5 takes.
	[[ $ADAPTER != mlx5-basic ]] || period=4095
	start
	tune -C rx-usecs $period
	sysctl -qw net.core.busy_read=100000
	wait_for has_polled_busily || set -- failed
	sysctl -qw net.core.busy_read=0
	expect_eq "${1:-polled}" polled
	tune -C rx-usecs 0
	expect_traffic
}

run_driver_cases rings_change_under_traffic channels_change_under_traffic \
	failed_channel_changes_nothing second_channels_multicast_is_not_received \
	queues_share_one_path_query child_with_many_queues connections_are_spread_over_channels \
	byte_limit_counts_only_datagrams byte_limit_forgets_refused_sends \
	coalescing_reaches_the_adapter moderation_adapts_until_the_admin_chooses napi_runs_in_threads \
	sockets_poll_busily adapters_limit_moderation
