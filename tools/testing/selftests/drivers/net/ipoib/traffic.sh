#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Unicast, broadcast and multicast traffic, and its statistics.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"

# resolves 4|6 ADDRESS
resolves()
{
	connected
	host_ip a "neigh flush dev iba"
	host_ip b "neigh flush dev ibb"
	on a ping -c1 "-W$((5 * SLACK))" "$2"
	link_read b address
	expect_match "$(on a ip "-$1" neigh show "$2")" "lladdr $REPLY"
}

arp() { resolves 4 "${IPV4[b]}"; }
neighbour_discovery() { resolves 6 "${IPV6[b]}"; }

link_local_address_comes_from_the_guid()
{
	local guid address

	connected
	guid=$(</sys/class/infiniband/b/ports/1/gids/0)
	printf -v address 'fe80::%x%s' $((0x${guid:20:4} | 0x200)) "${guid:24}"
	on a ping -c1 "-W$((5 * SLACK))" "$address%iba"
}

# tcp ADDRESS
tcp()
{
	connected
	traffic tcp from=a to=b "address=$1" "bytes=$(scaled 3000000 20000000)"
}

# Small, either side of a copy threshold, exactly the MTU, and in fragments.
udp_sizes()
{
	local size

	connected
	for size in 8 200 300 2016 2017; do
		traffic udp from=a to=b "address=${IPV4[b]}" "count=$(scaled 100 1000)" "size=$size"
	done
	traffic udp from=b to=a "address=${IPV6[a]}" count=8 size=65000 window=1
}

broadcast()
{
	connected
	traffic udp from=a to=b address=192.0.2.255 count=50
}

statistics_are_exact()
{
	local name before=() i=0
	local names=(a:tx_packets:100 a:tx_bytes:103200 b:rx_packets:100 b:rx_bytes:102800
		b:multicast:0 a:tx_dropped:0 b:rx_dropped:0)

	connected_once
	# Nothing else may be on the wire: no IPv6, no ARP.
	on a sysctl -qw net.ipv6.conf.iba.disable_ipv6=1
	on b sysctl -qw net.ipv6.conf.ibb.disable_ipv6=1
	link_read b address
	host_ip a "neigh replace ${IPV4[b]} lladdr $REPLY dev iba"
	link_read a address
	host_ip b "neigh replace ${IPV4[a]} lladdr $REPLY dev ibb"
	on a ping -c2 -i 0.5 "${IPV4[b]}"

	for name in "${names[@]}"; do
		IFS=: read -ra name <<<"$name"
		link_read "${name[0]}" "statistics/${name[1]}"
		before+=("$REPLY")
	done
	traffic udp from=a to=b "address=${IPV4[b]}" count=100 size=1000
	for name in "${names[@]}"; do
		IFS=: read -ra name <<<"$name"
		wait_for link_is "${name[0]}" "statistics/${name[1]}" $((before[i] + name[2]))
		i=$((i + 1))
	done
	expect_eq "$(statistic a tx_packets)" $((before[0] + 100)) "ethtool's tx_packets"
}

# The SA is stopped until the whole burst has been sent.
packets_wait_for_the_path_in_order()
{
	local count=60 queries sm

	# The C driver holds only three.
	[[ $DRIVER == ib_ipoib_rs ]] || count=3
	from_scratch
	hosts_start
	link_read b address
	# Another prefix, as in `scan`: an old socket may have fetched b's own path already.
	[[ $DRIVER != ib_ipoib_rs ]] || REPLY=${REPLY:0:30}00:07${REPLY:35}
	host_ip a "neigh replace ${IPV4[b]} lladdr $REPLY dev iba"
	counter_read a sa_path_requests
	queries=$REPLY
	sm=$(<"$FABRIC_RUN/opensm.sm.pid")
	kill -STOP "$sm"
	traffic udp from=a to=b "address=${IPV4[b]}" "count=$count" "window=$count" "resume=$sm"
	counter_is a sa_path_requests -gt "$queries"
}

# join_send_leave GROUP/LENGTH
join_send_leave()
{
	local group=${1%/*} sender receiver joins leaves seen

	connected
	host_ip a "route replace 224.0.0.0/4 dev iba"
	counter_read a live_mcast
	sender=$REPLY
	counter_read b live_mcast
	receiver=$REPLY
	counter_read a sa_joins
	joins=$REPLY

	host_ip b "address add $1 dev ibb autojoin"
	wait_for counter_is b live_mcast -gt "$receiver"
	# OpenSM programs the switch only after it has answered a join.
	wait_for delivered "$group"
	link_read b statistics/multicast
	seen=$REPLY
	traffic udp from=a to=b "address=$group" count=100 size=1500
	counter_is a sa_joins -gt "$joins"
	counter_is a live_mcast -eq "$sender" || fail "the sender attached to the group"
	link_read b statistics/multicast
	# mlx5 keeps no such count.
	[[ $ADAPTER == mlx5 ]] || expect_ge "$REPLY" $((seen + 100)) "multicast of ibb"

	counter_read b sa_leaves
	leaves=$REPLY
	host_ip b "address del $1 dev ibb"
	wait_for counter_is b live_mcast -eq "$receiver"
	wait_for counter_is b sa_leaves -gt "$leaves"
}

# delivered GROUP: whether a burst from a reaches the adapter of b.
delivered()
{
	local before

	counter_read b rx_packets
	before=$REPLY
	on a ping -nq -c8 -l8 -W0.2 -I iba "$1" >/dev/null || true
	counter_is b rx_packets -ge $((before + 8))
}

own_multicast_is_not_received()
{
	local before

	connected
	link_read a statistics/rx_packets
	before=$REPLY
	traffic udp from=a to=b address=192.0.2.255 count=200
	link_read a statistics/rx_packets
	((REPLY - before < 50)) || fail "a received $((REPLY - before)) of its own broadcasts"
}

run_driver_cases arp neighbour_discovery link_local_address_comes_from_the_guid \
	"tcp ${IPV4[b]}" "tcp ${IPV6[b]}" udp_sizes broadcast own_multicast_is_not_received \
	"join_send_leave 239.1.2.3/32" "join_send_leave ff05::1234/128" statistics_are_exact \
	packets_wait_for_the_path_in_order
