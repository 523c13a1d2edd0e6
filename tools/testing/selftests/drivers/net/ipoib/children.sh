#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Children: interfaces on further partitions, through sysfs and through netlink.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"

# The interface of the adapter `sm` stays in the initial namespace.
lone_parent()
{
	connected
	netdev_of sm 1
	PARENT=$NETDEV
	SYSFS=/sys/class/net/$PARENT
}

# store FILE TEXT
store()
{
	printf %s "$2" >"$1"
}

# delete_child PKEY NAME
delete_child()
{
	store "$SYSFS/delete_child" "$1"
	wait_for test ! -e "/sys/class/net/$2"
}

sysfs_child()
{
	local child

	lone_parent
	expect_eq "$(<"$SYSFS/pkey")" 0xffff "the parent's pkey"
	echo 0x8001 >"$SYSFS/create_child"
	child=/sys/class/net/$PARENT.8001
	expect_eq "$(<"$child/pkey")" 0x8001 pkey
	expect_eq "$(<"$child/parent")" "$PARENT" parent
	expect_eq "$(<"$child/iflink")" "$(<"$SYSFS/ifindex")" iflink
	expect_eq "$(<"$child/mode")" datagram mode
	expect_match "$(<"$child/broadcast")" '^00:ff:ff:ff:ff:12:40:1b:80:01:'
	[[ ! -e $child/create_child ]] || fail "a child can have children"

	namespace_add c
	ip link set "$PARENT" up
	ip link set "$PARENT.8001" netns c name ibc
	host_configure c
	child_attach d b pkey 0x8001
	expect_between c d
	store "$SYSFS/delete_child" 0x8001
	wait_for counter_is sm live_qp -eq 1
	host_ip d "link del ibd"
	ip link set "$PARENT" down
}

# sysfs_accepts TEXT SUFFIX PKEY
sysfs_accepts()
{
	store "$SYSFS/create_child" "$1"
	expect_eq "$(<"$SYSFS.$2/pkey")" "$3" "the pkey for '$1'"
	delete_child "$3" "$PARENT.$2"
}

sysfs_input()
{
	local text

	lone_parent
	sysfs_accepts 0X80AB 80ab 0x80ab
	sysfs_accepts $' 32770 \n' 8002 0x8002
	sysfs_accepts 1 0001 0x8001
	for text in 0 0x8000 0x10000 -1 blue $'\n'; do
		refused 'Invalid argument' store "$SYSFS/create_child" "$text"
	done
	refused 'not unique' store "$SYSFS/create_child" 0xffff
	store "$SYSFS/create_child" 0x8001
	refused 'not unique|File exists' store "$SYSFS/create_child" 0x8001
	refused 'No such device' store "$SYSFS/delete_child" 0x8003
	refused 'Invalid argument' store "$SYSFS/delete_child" blue
	delete_child 0x8001 "$PARENT.8001"
	wait_for counter_is sm live_qp -eq 1
}

sysfs_needs_net_admin()
{
	lone_parent
	refused 'not permitted' setpriv --bounding-set -net_admin bash -c \
		"echo 0x8001 >$SYSFS/create_child"
	counter_is sm live_qp -eq 1
}

delete_children()
{
	host_ip c "link del ibc"
	host_ip d "link del ibd"
	counter_is a live_qp -eq 1
}

# netlink_child PKEY MTU
netlink_child()
{
	connected
	child_attach c a pkey "$1"
	child_attach d b pkey "$1"
	expect_between c d
	wait_for link_is c mtu "$2"
	expect_failure answers c "${IPV4[b]}"
	delete_children
	wait_connected
}

child_inherits_the_pkey()
{
	connected
	child_attach c a
	expect_between c b
	in_partition c ff:ff
	host_ip c "link del ibc"
}

children_on_one_port_reach_each_other()
{
	connected
	child_attach c a pkey 0xffff
	child_attach d a pkey 0x7fff
	wait_between c d
	wait_between c a
	wait_between d a
	delete_children
	# They shared their groups with the parent, which must still be in them.
	host_ip b "neigh flush dev ibb"
	wait_between b a
}

child_waits_for_its_pkey()
{
	connected
	use_partition a 0xffff
	child_attach c a pkey 0x8001
	child_attach d b pkey 0x8001
	wait_for has_carrier d
	has_no_carrier c
	fabric_pkey a 1 sm
	wait_between c d
	delete_children
}

every_interface_shows_its_kind()
{
	local pair

	lone_parent
	store "$SYSFS/create_child" 0x8001
	ip link add link "$PARENT" name blue type ipoib pkey 0x8012 mode datagram umcast 1
	for pair in "$PARENT ffff 0" "$PARENT.8001 8001 0" "blue 8012 1"; do
		read -ra pair <<<"$pair"
		expect_match "$(ip -d link show "${pair[0]}")" \
			"ipoib +pkey +0x${pair[1]} +mode +datagram +umcast +0*${pair[2]} "
	done
	ip link set blue type ipoib umcast 0
	expect_match "$(ip -d link show blue)" 'umcast +0+ '
	ip link del blue
	ip link del "$PARENT.8001"
	ip link del "$PARENT" || true
	[[ -e $SYSFS ]] || fail "ip link del removed a parent"
	counter_is sm live_qp -eq 1
}

bad_requests_are_refused()
{
	local why=^Error: arguments

	# The C driver gives only an errno.
	[[ $DRIVER == ib_ipoib_rs ]] || why=.
	lone_parent
	ip link add other type dummy
	ip link add link "$PARENT" name blue type ipoib pkey 0x8012
	for arguments in "name red type ipoib" "link other name red type ipoib" \
		"link blue name red type ipoib" "link $PARENT name red type ipoib pkey 0" \
		"link $PARENT name red type ipoib pkey 0x8000"; do
		# shellcheck disable=SC2086 # several words
		refused "$why" ip link add $arguments
	done
	refused 'File exists' ip link add link "$PARENT" name blue type ipoib pkey 0x8013
	ip -batch - <<<$'link del blue\nlink del other'
	counter_is sm live_qp -eq 1
}

# They start at once, so several queues ask for one new path together.
eight_queues_eight_streams()
{
	connected
	namespace_add c
	host_ip a "link add link iba name ibc numtxqueues 8 type ipoib pkey 0x8001" \
		"link set ibc netns c"
	host_configure c
	child_attach d b pkey 0x8001
	wait_for has_carrier c
	wait_for has_carrier d
	parallel_streams c d
	[[ $DRIVER != ib_ipoib_rs ]] ||
		expect_eq $(($(statistic c path_queries) - $(statistic c path_failures))) 1 "paths"
	delete_children
}

# child_rounds COUNT: each command has 5 s.
child_rounds()
{
	local round

	for ((round = 0; round < $1; round++)); do
		ends_within 5 host_ip a "link add link iba name blue type ipoib pkey 0x8001" \
			"link set blue up"
		sleep "0.0$((round % 10))"
		ends_within 5 host_ip a "link set blue down" "link del blue"
	done
	counter_is a live_qp -eq 1
}

reregister()
{
	fabric_event a 1 client_reregister
	sleep 0.03
}

# made_and_deleted_during COMMAND...
made_and_deleted_during()
{
	rust_only "can crash in this race"
	connected
	repeat_start "$@"
	child_rounds "$(scaled 6 20)"
	repeat_stop
	wait_connected
}

sysfs_child_round()
{
	store "$1/create_child" 0x8002 2>/dev/null || true
	store "$1/delete_child" 0x8002 2>/dev/null || true
	store "$1/mode" $'connected\n' 2>/dev/null || true
	store "$1/mode" $'datagram\n' 2>/dev/null || true
}

children_go_with_their_adapter()
{
	rust_only "can crash in this race"
	connected_once
	child_attach c a pkey 0x8001
	wait_for has_carrier c
	repeat_start sysfs_child_round "$HOSTS_RUN/a/class/net/iba"
	wait_for counter_is a live_qp -eq 3
	ends_within 10 fabric_remove a
	repeat_stop
	expect_failure link_is c type 32
}

run_driver_cases sysfs_child sysfs_input sysfs_needs_net_admin "netlink_child 0x8001 2044" \
	"netlink_child 0x0002 4092" child_inherits_the_pkey children_on_one_port_reach_each_other \
	child_waits_for_its_pkey every_interface_shows_its_kind bad_requests_are_refused \
	eight_queues_eight_streams "made_and_deleted_during link_flap a" \
	"made_and_deleted_during reregister" children_go_with_their_adapter
