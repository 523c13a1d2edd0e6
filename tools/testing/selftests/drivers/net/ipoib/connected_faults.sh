#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Connected mode: connections that die, stall, or cannot be made.

# shellcheck source=lib/connections.sh
. "$(dirname "$0")/lib/connections.sh"

# Like `unconnected`, for a case that counts connections. Each channel would have its own.
unconnected_with_one_channel()
{
	unconnected
	[[ $ADAPTER == mlx5 ]] || return 0
	on a ethtool -L iba combined 1
	on b ethtool -L ibb combined 1
}

# rebuilt_after_failure_of HCA: the packets are sent before the driver has noticed.
rebuilt_after_failure_of()
{
	local round rounds lost

	unconnected_with_one_channel
	sends 3
	rounds=$(scaled 5 500)
	lost=$(statistic a connections_lost)
	for ((round = 0; round < rounds; round++)); do
		fabric_rc "$1" err
		counter_rises a rc_sent 3 sends 3
	done
	expect_eq "$(statistic a connections_lost)" $((lost + rounds)) connections_lost
}

# Writeback over the link may be what frees memory, so reconnecting must not wait for
# I/O. The page allocator's trace shows whether it was allowed to start any.
reconnecting_starts_no_io()
{
	local trace=/sys/kernel/tracing callers

	busybox mount -t tracefs tracefs $trace 2>/dev/null || true
	[[ -d $trace/events/kmem ]] || skip "the kernel has no tracing"
	unconnected
	sends 3
	echo 1 >$trace/options/stacktrace
	echo 'comm ~ "kworker*"' >$trace/events/kmem/mm_page_alloc/filter
	echo 1 >$trace/events/kmem/mm_page_alloc/enable
	fabric_rc a err
	sends 3
	echo 0 >$trace/events/kmem/mm_page_alloc/enable
	callers=$(awk '/gfp_flags=/ { flags = $NF } /ib_ipoib_rs/ { print flags }' $trace/trace | sort -u)
	expect_match "$callers" GFP_ "the flags of the driver's allocations"
	expect_eq "$(grep -E 'GFP_(KERNEL|NOFS|IO|FS)' <<<"$callers" || true)" "" "those that may start I/O"
}

packets_for_a_deaf_peer_are_bounded()
{
	unconnected
	sends 3
	fabric_deaf b on
	background traffic flood from=a to=b "address=${IPV4[b]}" size=60000
	wait_for statistic_reaches a tx_drop_connection_limit 1
	end_process $!
	fabric_deaf b off
	wait_for uses_a_connection
}

no_buffer_is_lost()
{
	local round

	unconnected
	grow_srq
	connected_flood_start
	for ((round = $(scaled 3 100); round > 0; round--)); do
		counter_read b rc_received
		wait_for counter_is b rc_received -ge $((REPLY + 32))
		statistic_rises b accepts fabric_rc b err
	done
	flood_stop
	wait_for srq_is_full
}

peers_share_a_receive_cq()
{
	local cqs

	unconnected
	third_host
	set_mode b datagram
	set_mode c connected
	sends 3
	counter_read b live_cq
	cqs=$REPLY
	counter_rises b rc_received 1 reaches c b "${IPV4[b]}"
	counter_is b live_cq -eq $((cqs + 1))
}

# The drain of one connection polls the CQ that it shares with the other.
closing_one_loses_nothing_of_another()
{
	local round

	unconnected
	third_host
	set_mode c connected
	sends 3
	reaches c b "${IPV4[b]}"
	wait_for counter_is b live_rc -ge 2
	set_mode b datagram
	background traffic udp from=a to=b "address=${IPV4[b]}" count=30000 size=3000 window=8
	for ((round = 0; round < 20; round++)); do
		set_mode c datagram
		wait_for counter_is c live_rc -eq 0
		set_mode c connected
		counter_rises c rc_sent 1 reaches c b "${IPV4[b]}"
	done
	wait $!
}

# malformed_from HOST OTHER PRIVATE-DATA: a's request or b's reply is rejected.
malformed_from()
{
	local accepts

	unconnected_with_one_channel
	sends_from b a 3
	accepts=$(statistic a accepts)
	fabric_cm_private "$1" "$3"
	statistic_rises "$2" rejects sends 3
	counter_rises b rc_sent 3 sends_from b a 3
	expect_eq "$(statistic a accepts)" "$accepts" "accepts of iba"
}

# failed_attempt_is_torn_down HCA: each verb of a connection's set-up fails in turn.
failed_attempt_is_torn_down()
{
	local verb step

	for verb in create_cq:2 create_qp:1 modify_qp:3; do
		for ((step = 1; step <= ${verb#*:}; step++)); do
			unconnected
			# This frees the SRQ, whose CQ is the first of a connection.
			[[ $verb != create_cq* ]] || { link_flap "$1" && wait_for has_carrier "$1"; }
			# Or an ICMP error for a late probe would make a second connection.
			set_mode b datagram
			fabric_fail "$1" "${verb%:*}" "$step"
			counter_rises "$1" verbs_failed 1 wait_for uses_a_connection
			wait_for counter_is "$1" live_rc -eq 1
		done
	done
}

# failed_srq_is_made_again VERB HCA
failed_srq_is_made_again()
{
	unconnected
	link_flap "$2"
	fabric_fail "$2" "$1" 1
	counter_rises "$2" verbs_failed 1 wait_for uses_a_connection
}

datagram_completions_are_delayed()
{
	unconnected
	background traffic flood from=a to=b address=192.0.2.255 gap=1
	fabric_irq a 2000
	traffic tcp from=a to=b "address=${IPV4[b]}" bytes=2000000
	fabric_irq a "${IRQ_DELAY:-0}"
}

# One blocking socket of a's fills its buffer with packets for b, and then sends to c.
# Prints the milliseconds that this took.
send_to_b_then_c()
{
	# shellcheck disable=SC2016 # Perl's variables
	on a timeout 20 perl -MSocket -e '
		sub now { open(my $file, "<", "/proc/uptime") or die $!; 1000 * <$file> }
		socket(S, AF_INET, SOCK_DGRAM, 0) or die $!;
		$start = now();
		send(S, "x" x 8000, 0, sockaddr_in(9, inet_aton($_))) or die $!
			for ($ARGV[0]) x 100, $ARGV[1];
		print int(now() - $start)' "${IPV4[b]}" "${IPV4[c]}"
}

deaf_peer_delays_no_other()
{
	local received held unanswered

	unconnected
	third_host
	invite_connections c
	sends 3
	reaches a c "${IPV4[c]}"
	counter_read c rc_received
	received=$REPLY
	counter_read a rc_unanswered
	unanswered=$REPLY
	fabric_deaf b on
	held=$(send_to_b_then_c)
	note "the socket was held for $held ms"
	expect_le "$held" $((SLACK * 1000)) "that time"
	ends_within 1 wait_for counter_is c rc_received -gt "$received"
	counter_is a rc_unanswered -gt "$unanswered"
	fabric_deaf b off
	wait_for uses_a_connection
}

# Host b polls nothing, so its SRQ runs empty, until a has lost a connection. Sets NOT_READY
# to the RNR NAKs that a has had, and REQUESTS to the connections that it has asked for.
exhaust_the_receiver()
{
	set_mode a connected
	wait_for uses_a_connection
	fabric_hold b completions
	link_read b address
	traffic frame from=a device=iba protocol=0x0800 payload=45000014 count=24 "destination=$REPLY"
	wait_for statistic_reaches a connections_lost 1
	counter_read a rc_not_ready
	NOT_READY=$REPLY
	counter_read a cm_requests
	REQUESTS=$REPLY
	fabric_hold b none
	note "$NOT_READY RNR NAKs on $REQUESTS connections"
}

# The C driver's RNR timer is 655 ms, in which a new connection can be made many times over.
c_receiver_is_not_waited_for()
{
	rust_only "is the other party"
	from_scratch
	echo b >"$HOSTS_RUN/exempt"
	modprobe ib_ipoib recv_queue_size=16
	modprobe ib_ipoib_rs coexist=1
	host_attach a a 1 ib_ipoib_rs
	host_attach b b 1 ib_ipoib
	set_mode b connected
	exhaust_the_receiver
	expect_ge "$NOT_READY" 1 "the number of RNR NAKs"
	expect_le "$NOT_READY" "$REQUESTS" "the number of RNR NAKs"
	wait_for uses_a_connection
	close_connections b
}

our_receiver_is_waited_for()
{
	rust_only "allows no RNR retry"
	from_scratch
	modprobe ib_ipoib_rs recv_queue_size=16
	hosts_start
	exhaust_the_receiver
	expect_ge "$NOT_READY" 7 "the number of RNR NAKs"
	expect_le "$REQUESTS" $((NOT_READY / 7 + 1)) "the number of connections"
	wait_connected
	# The hold hid completions from the drain of b's connection, and their buffers with them.
	host_ip b "link set ibb down"
	forced_stops b
}

flip_mode()
{
	set_mode a datagram 2>/dev/null || true
	set_mode a connected 2>/dev/null || true
}

mode_flips_while_the_adapter_goes()
{
	unconnected
	echo used >"$STATE"
	expect_traffic
	repeat_start flip_mode
	ends_within 10 fabric_remove a
	repeat_stop
}

connections_without_srq_are_limited()
{
	rust_only "never falls back to datagrams"
	from_scratch
	replug b srq=off
	modprobe ib_ipoib_rs max_nonsrq_conn_qp=1
	hosts_start
	third_host
	spoils_subnet
	set_mode a connected
	set_mode c connected
	wait_for uses_a_connection
	statistic_rises b rejects reaches c b "${IPV4[b]}"
	counter_is c rc_sent -eq 0
	counter_is b live_rc -eq 1
	uses_a_connection
}

# second_channel_is_refused: each call sends from another port, so with another flow hash.
second_channel_is_refused()
{
	reaches a b "${IPV4[b]}" && statistic_reaches b rejects 1
}

# At the limit, a peer's new connection replaces only one of its own that is silent.
busy_connection_is_not_evicted()
{
	rust_only "has one channel"
	[[ -d /sys/devices/system/cpu/cpu1 ]] || skip "two channels need two CPUs"
	from_scratch
	replug b srq=off
	modprobe ib_ipoib_rs max_nonsrq_conn_qp=1
	hosts_start
	on a ethtool -L iba combined 2
	wait_connected
	background traffic flood from=a to=b "address=${IPV4[b]}"
	counter_rises b rc_received 100 set_mode a connected
	wait_for second_channel_is_refused
}

run_driver_cases "rebuilt_after_failure_of "{a,b} reconnecting_starts_no_io \
	packets_for_a_deaf_peer_are_bounded no_buffer_is_lost "malformed_from a b 00" \
	"malformed_from b a 0000004800000004" "failed_attempt_is_torn_down "{a,b} \
	"failed_srq_is_made_again "{create_srq,post_srq_recv}" "{a,b} \
	peers_share_a_receive_cq closing_one_loses_nothing_of_another \
	datagram_completions_are_delayed deaf_peer_delays_no_other mode_flips_while_the_adapter_goes \
	c_receiver_is_not_waited_for our_receiver_is_waited_for connections_without_srq_are_limited \
	busy_connection_is_not_evicted
