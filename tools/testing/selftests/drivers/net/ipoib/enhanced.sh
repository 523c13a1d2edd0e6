#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What is particular to enhanced mode, with ADAPTER=mlx5 or ADAPTER=hfi1.

# shellcheck source=lib/connections.sh
. "$(dirname "$0")/lib/connections.sh"

# shellcheck source=lib/netlink.sh
. "$(dirname "$0")/lib/netlink.sh"

# Exists while host a is in enhanced mode, b is in basic mode, and they are connected.
MIXED=$HOSTS_RUN/mixed

# Adapter b offers no data path of its own.
use_a_basic_peer()
{
	rust_only "is proved by the simulators' own tests"
	from_scratch
	spoils_subnet
	rm -f "$MIXED"
	fabric_remove b
	case $ADAPTER in
	mlx5) adapter_add b enhanced=off ;;
	*) ADAPTER=basic adapter_add b ;;
	esac
	fabric_wait_active b
}

start()
{
	[[ $(<"$STATE") != spoilt || ! -e $MIXED ]] || return 0
	use_a_basic_peer
	hosts_start
	wait_connected
	: >"$MIXED"
}

leaves_hosts_changed()
{
	rm -f "$MIXED"
}

provider_carries_the_traffic()
{
	start
	counter_rises a netdev_sends 10 counter_rises a netdev_receives 10 expect_traffic
	[[ $ADAPTER != hfi1 ]] || counter_is a netdev_qkey_excused -eq 0
	expect_match "$(case_log)" 'ib[0-9]+: enhanced mode' "the log"
	expect_match "$(case_log)" 'ib[0-9]+: basic mode' "the log"
}

# As with the C driver, the address on hfi1 invites connections in either mode.
address_flag_follows_the_mode()
{
	local rest flags=80

	start
	[[ $ADAPTER != mlx5 ]] || flags=00
	link_read a address
	rest=${REPLY:3}
	expect_link a address "$flags:$rest"
	set_mode a connected
	expect_link a address "80:$rest"
	link_flap a
	wait_connected
	expect_link a address "80:$rest"
	wait_for neighbour_has_address b "${IPV4[a]}" "80:$rest"
	set_mode a datagram
	expect_link a address "$flags:$rest"
	wait_for neighbour_has_address b "${IPV4[a]}" "$flags:$rest"
}

# neighbour_has_address HOST IP LINK-ADDRESS
neighbour_has_address()
{
	[[ $(on "$1" ip neighbour show "$2") == *"lladdr $3 "* ]]
}

connections_run_beside_the_provider()
{
	local opens

	start
	counter_read a netdev_opens
	opens=$REPLY
	set_mode a connected
	# The stack would hold only three large packets while it asks for the neighbour again.
	wait_connected
	counter_rises a rc_sent 4 sends 4 size=60000
	counter_rises a netdev_sends 20 traffic udp from=a to=b address=192.0.2.255 count=20
	counter_rises a netdev_receives 20 traffic udp from=b to=a "address=${IPV4[a]}" count=20
	expect_traffic
	set_mode a datagram
	wait_for counter_is a live_rc -eq 0
	counter_rises a netdev_sends 20 sends 20
	counter_is a netdev_opens -eq "$opens"
}

datagram_mode_has_no_part_of_a_connection()
{
	use_a_basic_peer
	hosts_start
	expect_traffic
	counter_is a live_srq -eq 0
	counter_is a live_rc -eq 0
}

# The flag in our address tells it not to connect.
connected_peer_sends_datagrams()
{
	use_a_basic_peer
	hosts_start
	host_ip b "link set ibb type ipoib mode connected" "link set ibb mtu 2044"
	expect_traffic
	expect_eq "$(statistic b connects)" 0 "the number of connections asked for"
}

ethtool_shows_both_drivers()
{
	local names

	start
	expect_match "$(on a ethtool -i iba)" $'^driver: (mlx5_core.)?ib_ipoib_rs]?\n'
	expect_ge "$(statistic a path_queries)" 1 path_queries
	expect_ge "$(statistic a rx_packets)" 1 rx_packets
	names=$(on a ethtool -S iba | cut -d: -f1 | sort)
	expect_eq "$(uniq -d <<<"$names")" "" "the list of repeated names"
	if [[ $ADAPTER == mlx5 ]]; then
		expect_match "$names" 'rx0_packets'
		on a ethtool -G iba rx 256
		expect_match "$(on a ethtool -g iba)" $'Current.*RX:\t+256\n'
	else
		expect_failure on a ethtool -g iba
	fi
	fabric_cable a 1 out
	wait_for has_no_carrier a
	expect_match "$(on a ethtool iba)" 'Link detected: no \(No cable\)'
	fabric_cable a 1 in
	wait_connected
}

queue_is_stopped()
{
	[[ $(on a tc -s qdisc show dev iba root) =~ backlog\ [0-9A-Za-z]+\ [1-9] ]]
}

send_frames()
{
	taskset 1 traffic frame from=a device=iba protocol=0x0800 "payload=${PAYLOAD:-45000014}" "$@"
}

# batch_that_ends_in_a_drop_is_sent destination|oversize|unresolved: the packets ahead of
# it were given to the provider with a promise of more. The last kind is held before its drop.
batch_that_ends_in_a_drop_is_sent()
{
	local peer sent=0 received queue

	[[ -n $(tc qdisc show 2>/dev/null) ]] || skip "the kernel does not show its qdiscs"
	start
	leaves_hosts_changed
	on a ethtool -L iba combined 1
	fabric_path_mtu b 1 1024
	link_flap a
	wait_connected
	on a sysctl -qw net.ipv6.conf.iba.disable_ipv6=1
	link_read b address
	peer=$REPLY
	host_ip a "neigh replace ${IPV4[b]} lladdr $peer dev iba nud permanent"
	queue=$HOSTS_RUN/a/class/net/iba/queues/tx-0/byte_queue_limits
	received=$(statistic b rx_packets)
	echo 0 >"$queue/limit_max"
	wait_for answers a "${IPV4[b]}"
	fabric_hold a sends
	until queue_is_stopped; do
		send_frames "destination=$peer" count=8
		sent=$((sent + 8))
	done
	case $1 in
	destination) send_frames "destination=${peer//[1-9a-f]/0}" ;;
	oversize) PAYLOAD=45$(printf %03000d 0) send_frames "destination=$peer" ;;
	unresolved) send_frames "destination=${peer:0:48}de:ad:be:ef" ;;
	esac
	echo max | tee "$queue/limit_max" >"$queue/limit_min"
	fabric_hold a none
	wait_for statistic_reaches a "tx_drop_$1" 1
	counter_is a live_unrung -eq 0
	wait_for statistic_reaches b rx_packets $((received + sent))
}

# Bulk TCP reaches hfi1 in batches. The checker counts a close in the middle of one.
restarts_cut_no_batch()
{
	local round

	start
	background traffic stream from=a to=b "address=${IPV4[b]}"
	for ((round = 0; round < $(scaled 40 200); round++)); do
		counter_rises a netdev_sends 20 true
		counter_rises a netdev_opens 1 fabric_qp a 1 err
	done
	kill $!
	wait $!
	wait_connected
}

# The groups are left while the queue pair is in RESET, where hfi1 cannot find it.
failed_restart_leaks_no_queue_pair()
{
	start
	link_read a address
	fabric_fail a netdev_open 1
	fabric_qp a 1 err
	wait_for address_is_not a "$REPLY"
	wait_connected
	counter_is a live_qp -eq 1
}

# ARP that repeats itself has the path checked, and the dead manager's host refuses it.
route_outlasts_the_manager()
{
	local failures

	start
	leaves_hosts_changed
	link_read b address
	on a sysctl -qw net.ipv4.neigh.iba.ucast_solicit=1000
	host_ip a "neigh replace ${IPV4[b]} lladdr $REPLY dev iba nud permanent"
	failures=$(statistic a path_failures)
	fabric_sm_stop sm
	link_read b address
	host_ip a "neigh replace 192.0.2.99 lladdr $REPLY dev iba nud probe"
	wait_for statistic_reaches a path_failures $((failures + 4))
	traffic udp from=a to=b "address=${IPV4[b]}" count=10
}

# mlx5 would take whatever has the parent's index there for the parent.
child_stays_near_its_parent()
{
	start
	namespace_add c
	expect_match "$(on a ip link add link iba name blue netns c type ipoib 2>&1 || true)" \
		"in its parent's namespace"
	echo 0x8001 >"$HOSTS_RUN/a/class/net/iba/create_child"
	[[ -e $HOSTS_RUN/a/class/net/iba.8001 ]] || fail "the child is not beside its parent"
	echo 0x8001 >"$HOSTS_RUN/a/class/net/iba/delete_child"
	wait_for counter_is a live_netdev -eq 1
}

# Netlink allocates a child before it knows the parent. On mlx5, a child with a larger
# MTU than its parent's has to fit the parent's buffers.
children_of_each_kind()
{
	use_a_basic_peer
	hosts_start
	child_attach c a pkey 0x8002
	child_attach d b pkey 0x8002
	expect_between c d
	expect_link c mtu 4092
	expect_match "$(on d ethtool -l ibd)" $'maximums:.*Combined:\t'"$(nproc)"$'\n.*Current'
}

parameter_selects_the_basic_path()
{
	rust_only "has no such parameter"
	leaves_hosts_changed
	from_scratch
	modprobe ib_ipoib_rs ipoib_enhanced=0
	hosts_start
	host_ip a "link set iba type ipoib mode connected"
	host_ip b "link set ibb type ipoib mode connected"
	expect_traffic
	expect_ge "$(statistic a connects)" 1 connects
	counter_is a live_netdev -eq 0
	counter_is b live_netdev -eq 0
	expect_eq "$(case_log | grep -c ': basic mode')" 3 "the number of lines that name the path"
}

# Beside C, which has the provider, ours takes the basic path.
talks_to_c()
{
	rust_only "is the other party"
	leaves_hosts_changed
	from_scratch
	echo a b >"$HOSTS_RUN/exempt"
	modprobe ib_ipoib
	modprobe ib_ipoib_rs coexist=1
	host_attach a a 1 ib_ipoib_rs
	ip link set "$(interface_of_c b)" netns b name ibb
	host_configure b
	expect_traffic
	counter_is a live_netdev -eq 1
}

interface_of_c()
{
	local name

	for name in /sys/class/infiniband/"$1"/device/net/*; do
		[[ $(ethtool -i "${name##*/}") == "driver: ib_ipoib_rs"* ]] || echo "${name##*/}"
	done
}

leaves_hosts_changed
run_driver_cases datagram_mode_has_no_part_of_a_connection connected_peer_sends_datagrams \
	provider_carries_the_traffic address_flag_follows_the_mode connections_run_beside_the_provider \
	ethtool_shows_both_drivers child_stays_near_its_parent \
	restarts_cut_no_batch failed_restart_leaks_no_queue_pair \
	"batch_that_ends_in_a_drop_is_sent "{destination,oversize,unresolved} route_outlasts_the_manager \
	children_of_each_kind parameter_selects_the_basic_path talks_to_c
