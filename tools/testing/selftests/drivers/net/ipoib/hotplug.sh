#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Adapters and the module come and go.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"

# expect_interfaces COUNT: in the initial namespace.
expect_interfaces()
{
	local found=(/sys/class/net/ib[0-9]*)

	expect_eq "${#found[@]}" "$1" "the number of interfaces"
}

one_interface_for_each_infiniband_port()
{
	from_scratch
	adapter_add mixed ports=eth,ib
	modprobe "$DRIVER"
	expect_interfaces 4
	netdev_of mixed 2
	expect_eq "$(<"/sys/class/net/$NETDEV/dev_port")" 1 dev_port

	# The interfaces exist as soon as the adapter does.
	adapter_add dual ports=ib,ib
	expect_interfaces 6
	netdev_of dual 1
	netdev_of dual 2
	fabric_remove dual
	expect_interfaces 4

	host_attach a mixed 2
	host_attach b
	expect_traffic
}

event_on_one_port_leaves_the_other_alone()
{
	local changes

	from_scratch
	modprobe "$DRIVER"
	adapter_add dual ports=ib,ib
	host_attach a dual 1
	host_attach b
	netdev_of dual 2
	ip link set "$NETDEV" up
	wait_for grep -qx up "/sys/class/net/$NETDEV/operstate"
	wait_connected
	link_read a carrier_changes
	changes=$REPLY

	fabric_cable dual 2 out
	wait_for grep -qx 0 "/sys/class/net/$NETDEV/carrier"
	fabric_pkey dual 2 0=0x8001 1=0xffff
	fabric_event dual 2 client_reregister
	traffic udp from=a to=b "address=${IPV4[b]}" count=500
	fabric_cable dual 2 in
	wait_for grep -qx up "/sys/class/net/$NETDEV/operstate"
	expect_link a carrier_changes "$changes"
	link_is a broadcast '*:40:1b:ff:ff:*'
}

removal_under_traffic()
{
	local round rounds guid

	connected_once
	rounds=$(scaled 2 5)
	link_read a address
	guid=${REPLY:36}
	for ((round = 0; round < rounds; round++)); do
		flood_start
		fabric_remove a
		expect_failure link_is a type 32
		flood_stop
		adapter_add a
		host_attach a
		link_is a address "*$guid"
		host_ip b "neigh flush dev ibb"
		wait_connected
	done
	expect_traffic
}

unload_under_traffic()
{
	local round rounds

	connected_once
	rounds=$(scaled 2 10)
	for ((round = 0; round < rounds; round++)); do
		flood_start
		rmmod "$DRIVER"
		expect_nothing_left
		flood_stop
		hosts_start
		wait_connected
	done
}

unload_while_the_sa_is_silent()
{
	local sm

	from_scratch
	modprobe "$DRIVER"
	sm=$(<"$FABRIC_RUN/opensm.sm.pid")
	kill -STOP "$sm"
	host_attach a
	wait_for counter_is a sa_joins -gt 0
	has_no_carrier a
	rmmod "$DRIVER"
	kill -CONT "$sm"
	expect_nothing_left
}

removal_after_a_fatal_error()
{
	rust_only "ignores the event"
	connected_once
	fabric_event a 1 device_fatal
	wait_for has_no_carrier a
	fabric_remove a
	adapter_add a
	host_attach a
	host_ip b "neigh flush dev ibb"
	expect_traffic
}

run_driver_cases one_interface_for_each_infiniband_port \
	event_on_one_port_leaves_the_other_alone removal_under_traffic unload_under_traffic \
	removal_after_a_fatal_error unload_while_the_sa_is_silent
