#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What an idle interface keeps, gives up and asks its adapter, over minutes and hours.

# shellcheck source=lib/connections.sh
. "$(dirname "$0")/lib/connections.sh"
# shellcheck source=lib/children.sh
. "$(dirname "$0")/lib/children.sh"

GROUP=239.1.2.3
# That group in debugfs.
GROUP_GID=ff12:401b:ffff:0:0:0:f01:203

start()
{
	rust_only "keeps other times"
	[[ -n ${SKIP_IDLE:-} ]] || skip "it needs a guest that skips idle time"
	connected_once
}

# Each host has to find the other anew: by ARP, and through its solicited-node group.
neighbours_are_found()
{
	local address

	for address in "${IPV4[b]}" "${IPV6[b]}"; do
		host_ip a "neigh flush dev iba"
		host_ip b "neigh flush dev ibb"
		reaches a b "$address"
	done
}

peers_outlast_an_hour_without_a_manager()
{
	start
	spoils_subnet
	neighbours_are_found
	fabric_sm_stop sm
	sleep 3600
	neighbours_are_found
	expect_traffic
	set_mode a connected
	wait_for uses_a_connection
}

idle_path_is_checked_at_its_next_use()
{
	start
	link_read b address
	host_ip a "neigh replace ${IPV4[b]} lladdr $REPLY dev iba nud permanent"
	sleep 1300
	debugfs_has iba_path 'complete: +yes' || fail "the path has gone"
	counter_rises a sa_path_requests 1 sends 1
}

has_left_the_group()
{
	! debugfs_has iba_mcg "$GROUP_GID"
}

# Host a sends to a group of b's.
send_to_the_group()
{
	host_ip a "route replace 224.0.0.0/4 dev iba"
	host_ip b "address replace $GROUP/32 dev ibb autojoin"
	reaches a b $GROUP
	debugfs_has iba_mcg "$GROUP_GID"
}

# Each group takes one of the subnet's few multicast LIDs.
idle_send_only_group_is_left()
{
	local leaves

	start
	send_to_the_group
	counter_read a sa_leaves
	leaves=$REPLY
	sleep 150
	has_left_the_group || fail "the group is still there"
	counter_is a sa_leaves -gt "$leaves"
}

idle_send_only_group_waits_for_the_manager()
{
	start
	send_to_the_group
	fabric_lose_sa a all
	sleep 300
	debugfs_has iba_mcg "$GROUP_GID" || fail "the group has gone"
	fabric_lose_sa a none
	sleep 300
	has_left_the_group || fail "the group is still there"
}

# The port is read every 16 s. The fault counts the queries: it strikes at the sixth.
port_is_read_once_for_all_children()
{
	start
	children_add a 8
	wait_for children_have_carrier a 8
	sleep 20
	fabric_clear a
	fabric_fail a query_port 6
	sleep 60
	counter_is a verbs_failed -eq 0 || fail "the port was read more than 5 times in a minute"
	sleep 60
	counter_is a verbs_failed -eq 1 || fail "the port was read less than 6 times in two minutes"
}

run_driver_cases idle_send_only_group_is_left idle_send_only_group_waits_for_the_manager \
	idle_path_is_checked_at_its_next_use port_is_read_once_for_all_children \
	peers_outlast_an_hour_without_a_manager
