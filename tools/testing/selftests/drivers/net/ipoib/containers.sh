#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Children as container runtimes use them, and namespaces that end.

# shellcheck source=lib/connections.sh
. "$(dirname "$0")/lib/connections.sh"
# shellcheck source=lib/netlink.sh
. "$(dirname "$0")/lib/netlink.sh"

# As ipoib-cni does: made under a passing name, with a P_Key that lacks bit 15,
# and then configured and deleted from inside.
life_in_a_container()
{
	connected
	namespace_add c
	child_attach d b pkey 0x8001 mode connected
	host_ip d "link set ibd mtu 9000"
	host_ip a "link add link iba name passing type ipoib pkey 0x0001 mode connected umcast 1" \
		"link set passing netns c"
	host_ip c "link set passing name ibc" "link set ibc mtu 9000"
	host_configure c
	expect_settings c ibc 0x8001 connected 1 9000
	expect_settings a iba 0xffff datagram 0 2044
	link_read a ifindex
	expect_link c iflink "$REPLY"
	expect_between c d
	counter_rises a rc_sent 1 pings c "${IPV4[d]}" 8972

	# A change request cannot move a child to another partition.
	host_ip c "link set ibc type ipoib pkey 0x8002 mode datagram umcast 0" "link set ibc mtu 1500"
	expect_settings c ibc 0x8001 datagram 0 1500
	expect_between c d

	host_ip c "link del ibc"
	host_ip d "link del ibd"
	wait_for counter_is a live_qp -eq 1
	wait_connected
}

made_inside_its_namespace()
{
	connected
	namespace_add c
	host_ip a "link add link iba name ibc netns c mtu 1400 type ipoib"
	host_configure c
	expect_between c b
	# The C driver forgets this MTU when it joins the broadcast group.
	[[ $DRIVER != ib_ipoib_rs ]] || expect_settings c ibc 0xffff datagram 0 1400
	host_ip c "link del ibc"
	# The next child gets the same IPv6 address, and does not announce it.
	host_ip b "neigh flush dev ibb"
}

# have_carrier COUNT: of the interfaces of host a.
have_carrier()
{
	[[ $(on a ip -brief link show type ipoib | grep -c ' UP ') == "$1" ]]
}

# They share every group, which has to outlast all but the last of them.
many_children_on_one_key()
{
	local count child additions=() deletions=()

	connected
	count=$(scaled 8 64)
	for ((child = 0; child < count; child++)); do
		additions+=("link add link iba name pod$child type ipoib pkey 1" "link set pod$child up")
		deletions+=("link del pod$child")
	done
	host_ip a "${additions[@]}"
	child_attach c a pkey 1
	child_attach d b pkey 1
	wait_for have_carrier $((count + 1))
	expect_eq "$(sort -u "$HOSTS_RUN"/a/class/net/pod*/address | wc -l)" "$count" \
		"the number of different link addresses"
	wait_between d c
	host_ip a "${deletions[@]}"
	host_ip d "neigh flush dev ibd"
	host_ip c "neigh flush dev ibc"
	expect_between d c
	host_ip c "link del ibc"
	host_ip d "link del ibd"
	counter_is a live_qp -eq 1
}

# The parent is the other user of the port. The child has dealt with the shared
# group by the time it is in one that it asked for later.
umcast_leaves_a_group_to_its_user()
{
	local shared=239.3.0.1 own=239.3.0.2

	connected_once
	child_attach c a
	wait_between c b
	host_ip b "route add 224.0.0.0/4 dev ibb"
	host_ip a "address add $shared/32 dev iba autojoin"
	reaches b a $shared

	host_ip c "link set ibc type ipoib umcast 1" "address add $shared/32 dev ibc autojoin" \
		"address add $own/32 dev ibc autojoin"
	reaches b c $own
	PATIENCE=1 expect_failure reaches b c $shared
	reaches b a $shared

	host_ip c "address del $shared/32 dev ibc" "link set ibc type ipoib umcast 0" \
		"address add $shared/32 dev ibc autojoin"
	reaches b c $shared
}

# has_pkey HCA PKEY
has_pkey()
{
	grep -qx "$2" "/sys/class/infiniband/$1/ports/1/pkeys/"*
}

# membership_of_b full|limited: everyone else is a limited member of partition 3.
membership_of_b()
{
	local -A pkey=([full]=0x8003 [limited]=0x0003)

	subnet_partitions "Tenant=0x0003, ipoib : ALL=limited, $(fabric_port_guid b)=$1;"
	wait_for has_pkey a 0x0003
	wait_for has_pkey b "${pkey[$1]}"
}

# Whether a packet from c is turned away at the port of b.
is_turned_away()
{
	local before

	counter_read b drop_pkey
	before=$REPLY
	! answers c "${IPV4[d]}" && counter_is b drop_pkey -gt "$before"
}

limited_members_reach_only_full_ones()
{
	connected
	spoils_subnet
	membership_of_b full
	child_attach c a pkey 0x0003
	child_attach d b pkey 0x0003
	expect_between c d
	expect_settings c ibc 0x8003 datagram 0 2044
	in_partition c 80:03

	membership_of_b limited
	wait_for is_turned_away
	wait_for has_carrier c
	wait_for has_carrier d

	membership_of_b full
	expect_between c d
}

# namespace_ends HOST INTERFACE...: they come back to the initial one, and are down.
namespace_ends()
{
	local name

	busybox umount "$HOSTS_RUN/$1"
	ip netns del "$1"
	for name in "${@:2}"; do
		wait_for test -e "/sys/class/net/$name"
		expect_eq "$(<"/sys/class/net/$name/operstate")" down "the state of $name"
	done
}

# take_back HOST: gives it a new namespace, with the interface that it had.
take_back()
{
	namespace_add "$1"
	ip link set "ib$1" netns "$1"
	host_configure "$1"
}

# The child has a connection each way, and its peer goes on sending.
namespace_ends_with_a_child()
{
	connected_once
	child_attach c a pkey 0x8001 mode connected
	child_attach d b pkey 0x8001 mode connected
	expect_between c d
	background_on d ping -nq -i 0.02 "${IPV4[c]}"
	namespace_ends c ibc
	wait_connected
	take_back c
	expect_between c d
	namespace_ends c ibc
	ip link del ibc
	wait_for counter_is a live_qp -eq 1
}

# One child ends with it, and another is elsewhere.
namespace_ends_with_a_parent()
{
	connected_once
	child_attach c a pkey 0x8001
	child_attach d b pkey 0x8001
	host_ip a "link add link iba name blue type ipoib pkey 0x8002" "link set blue up"
	wait_between c d
	namespace_ends a iba blue
	take_back a
	host_ip c "link set ibc up"
	wait_connected
	expect_between c d
	ip link del blue
}

# Held packets keep their conntrack entries, and those the namespace.
held_packets_do_not_pin_a_namespace()
{
	connected_once
	modprobe nf_conntrack enable_hooks=1
	adapter_add third
	ip netns add doomed
	wait_for netdev_of third 1
	ip link set "$NETDEV" netns doomed name ibdoomed up
	link_read b address
	host_ip doomed "address add 192.0.2.9/24 dev ibdoomed" \
		"neigh add 192.0.2.99 lladdr ${REPLY:0:48}de:ad:be:ef dev ibdoomed"
	wait_for answers doomed "${IPV4[b]}"
	fabric_lose_sa third all
	counter_rises third sa_path_requests 1 \
		eval 'on doomed ping -q -c20 -l20 -W0.1 192.0.2.99 || true'
	ip netns del doomed
	ends_within 10 wait_for netdev_of third 1
	ends_within 10 rmmod nf_conntrack
}

run_driver_cases life_in_a_container made_inside_its_namespace many_children_on_one_key \
	umcast_leaves_a_group_to_its_user namespace_ends_with_a_child namespace_ends_with_a_parent \
	limited_members_reach_only_full_ones \
	held_packets_do_not_pin_a_namespace
