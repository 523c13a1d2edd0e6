#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The interface follows its port, unaided.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"

cable_pull()
{
	connected
	flood_start
	fabric_cable a 1 out
	wait_for has_no_carrier a
	has_carrier b
	fabric_cable a 1 in
	wait_for has_carrier a
	wait_flowing a
	flood_stop
	expect_traffic
}

up_without_a_cable()
{
	connected
	host_ip a "link set iba down"
	fabric_cable a 1 out
	host_ip a "link set iba up"
	has_no_carrier a
	fabric_cable a 1 in
	wait_for has_carrier a
	expect_traffic
}

event_storm()
{
	local event round rounds
	local events=(port_err port_active lid_change pkey_change gid_change client_reregister)

	# mlx5 has no such event.
	[[ $ADAPTER == mlx5* ]] || events+=(sm_change)
	connected
	rounds=$(scaled 3 30)
	flood_start
	for ((round = 0; round < rounds; round++)); do
		for event in "${events[@]}"; do
			fabric_event a 1 "$event"
		done
	done
	wait_flowing a
	flood_stop
	expect_traffic
}

reregistration_joins_again()
{
	connected
	counter_read a sa_joins
	fabric_event a 1 client_reregister
	wait_for counter_is a sa_joins -gt "$REPLY"
	wait_for has_carrier a
	expect_traffic
}

# The new OpenSM knows no member of any group.
subnet_manager_restart()
{
	connected
	fabric_sm_stop sm
	fabric_sm_start sm
	host_ip a "neigh flush dev iba"
	host_ip b "neigh flush dev ibb"
	expect_traffic
}

pkey_change_moves_the_interface()
{
	connected_once
	use_partition a 0x8001
	wait_for in_partition a 80:01
	expect_failure answers a "${IPV4[b]}"
	use_partition b 0x8001
	wait_for in_partition b 80:01
	wait_for answers a "${IPV4[b]}"
}

pkey_change_takes_groups_and_ipv6_along()
{
	rust_only "keeps the groups of the old partition"
	connected_once
	host_ip a "route add 224.0.0.0/4 dev iba"
	host_ip b "address add 239.1.2.3/32 dev ibb autojoin"
	use_partition a 0x8002
	use_partition b 0x8002
	wait_for in_partition a 80:02
	wait_for in_partition b 80:02
	wait_for link_is a mtu 4092
	wait_for link_is b mtu 4092
	# Neighbour discovery has to use the solicited-node groups again.
	host_ip a "neigh flush dev iba"
	host_ip b "neigh flush dev ibb"
	expect_traffic
	wait_for traffic udp from=a to=b address=239.1.2.3 count=1
	fabric_pkey a 1 sm
	fabric_pkey b 1 sm
	wait_for in_partition a ff:ff
	wait_for link_is a mtu 2044
	wait_for link_is b mtu 2044
	expect_traffic
}

no_carrier_until_the_pkey_is_valid()
{
	from_scratch
	use_partition a 0
	modprobe "$DRIVER"
	host_attach a
	host_attach b
	wait_for has_carrier b
	has_no_carrier a
	counter_is a sa_joins -eq 0
	fabric_pkey a 1 sm
	wait_for in_partition a ff:ff
	wait_for answers a "${IPV4[b]}"
}

run_driver_cases cable_pull up_without_a_cable event_storm reregistration_joins_again \
	subnet_manager_restart pkey_change_moves_the_interface \
	pkey_change_takes_groups_and_ipv6_along no_carrier_until_the_pkey_is_valid
