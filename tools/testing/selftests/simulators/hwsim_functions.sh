#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The fabric's virtual functions and alias GUIDs, as the C driver sees them.

# shellcheck source=lib/hwsim.sh
. "$(dirname "$0")/lib/hwsim.sh"

ALIAS=0x0211223344556677

# interface [OPTION...]: sets NETDEV to the driver's interface on a new adapter.
interface()
{
	fresh_adapter "$@"
	[[ -d /sys/module/$DRIVER ]] || modprobe "$DRIVER"
	netdev_of a 1
}

functions_keep_their_settings()
{
	local shown guids='NODE_GUID 00:11:22:33:44:55:66:77, PORT_GUID 88:99:aa:bb:cc:dd:ee:ff'

	interface vfs=3
	# The kernel takes one GUID from a request.
	ip link set "$NETDEV" vf 1 state disable node_guid 00:11:22:33:44:55:66:77
	ip link set "$NETDEV" vf 1 port_guid 88:99:aa:bb:cc:dd:ee:ff
	fabric_ctl vf_stats a 2 11 12 13 14 15
	shown=$(ip link show "$NETDEV")
	expect_match "$shown" "vf 0 .*GUID [0:]+, link-state auto.*vf 1 .*$guids, link-state disable"
	expect_match "$shown" $'vf 2 [^\n]*GUID [0:]+, link-state auto[^\n]*$'
	expect_match "$(ip -s link show "$NETDEV")" 'vf 2 .* 13 +11 +15 .* 14 +12 '
	refused Invalid ip link set "$NETDEV" vf 3 state enable
	refused Invalid ip link set "$NETDEV" vf 3 port_guid 88:99:aa:bb:cc:dd:ee:ff
}

verbs_of_functions_can_fail()
{
	local verb

	interface vfs=64
	fabric_fail a set_vf_link_state 1
	refused memory ip link set "$NETDEV" vf 63 state enable
	fabric_fail a set_vf_guid 1
	refused memory ip link set "$NETDEV" vf 63 node_guid 00:11:22:33:44:55:66:77
	for verb in get_vf_{config,stats,guid}; do
		fabric_fail a "$verb" 1
		ip -s link show "$NETDEV" >/dev/null
	done
	expect_counter a verbs_failed 5
	expect_match "$(ip link show "$NETDEV")" 'vf 63 .*NODE_GUID [0:]+, .*link-state auto'
}

plain_adapter_has_no_functions()
{
	interface
	[[ $(ip link show "$NETDEV") != *'vf 0'* ]] || fail "a function is listed"
	refused 'not supported' ip link set "$NETDEV" vf 0 state enable
	expect_failure compgen -G '/sys/bus/ib_hwsim*'
}

# The driver lets only a physical function change its address.
virtual_function_is_marked()
{
	local address

	interface function=virtual
	address=$(<"/sys/class/net/$NETDEV/address")
	refused 'not supported' ip link set "$NETDEV" address "${address%??}77"
}

alias_carries_traffic()
{
	local address

	fresh_adapter vfs=1
	refused 'temporarily unavailable' fabric_ctl guid a 1 "1=$ALIAS"
	adapter_add b
	fabric_add sm
	fabric_sm_start sm
	fabric_wait_active a
	fabric_wait_active b
	hosts_start

	fabric_ctl guid a 1 "1=$ALIAS"
	wait_for port_has a 1 gids/1 'fe80:*:0211:2233:4455:6677'
	refused exists fabric_ctl guid b 1 "1=$ALIAS"
	link_read a address
	address=${REPLY:0:36}02:11:22:33:44:55:66:77
	host_ip a "link set iba down" "link set iba address $address" "link set iba up"
	wait_for has_carrier a
	wait_connected
	expect_match "$(on b ip neigh show "${IPV4[a]}")" "lladdr $address"
	traffic tcp from=b to=a "address=${IPV4[a]}" bytes=100000

	on a ip link set iba down
	wait_for fabric_ctl guid a 1 1=none
	wait_for port_has a 1 gids/1 '*:0000:0000:0000:0000'
	expect_violations a
}

run_fabric_cases functions_keep_their_settings verbs_of_functions_can_fail \
	plain_adapter_has_no_functions virtual_function_is_marked alias_carries_traffic
