#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What is built on the interface: rdma_cm, bonds and VRFs, and what they read.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"
# shellcheck source=lib/features.sh
. "$(dirname "$0")/lib/features.sh"

LIB=$(dirname "$0")/lib

# rdma_connects FROM TO ADDRESS
rdma_connects()
{
	wait_for answers "$1" "$3"
	"$LIB/rdma_connect.py" "$@"
}

speed_is_the_ports()
{
	local rate

	connected
	read -r rate _ </sys/class/infiniband/a/ports/1/rate
	expect_match "$(on a ethtool iba)" "Speed: ${rate}000Mb/s.*Duplex: Full.*Link detected: yes"
	fabric_cable a 1 out
	wait_for has_no_carrier a
	expect_match "$(on a ethtool iba)" 'Speed: Unknown!.*Link detected: no'
	fabric_cable a 1 in
	wait_connected
}

rdma_cm_to_a_parent()
{
	needs rdma_ucm
	connected
	rdma_connects a b "${IPV4[b]}"
	rdma_connects b a "${IPV6[a]}"
}

# The parent has the same GID and P_Key, so only the IP address tells them apart.
rdma_cm_to_a_child()
{
	needs rdma_ucm
	connected_once
	child_attach c a
	rdma_connects b c "${IPV4[c]}"
	rdma_connects b c "${IPV6[c]}"
	rdma_connects b a "${IPV4[a]}"
}

rdma_cm_in_a_vrf()
{
	needs rdma_ucm vrf
	connected_once
	host_ip a "link add red up type vrf table 10" "link set iba master red" \
		"route add 192.0.2.0/24 dev iba" "route add local ${IPV4[a]} dev iba table local"
	rdma_connects b a "${IPV4[a]}"
	host_ip a "link del red" "route flush table local dev iba"
}

# OpenSM takes any link-local source GID, so neither prefix is that one. It refuses
# a path query whose source has the old prefix.
rdma_cm_follows_the_subnet_prefix()
{
	local prefix host

	needs rdma_ucm
	connected
	spoils_subnet
	background_on a ping -nq -i 0.1 "${IPV4[b]}"
	for prefix in 1 2; do
		fabric_sm_stop sm
		fabric_sm_start sm 1 --subnet_prefix "0xfec000000000000$prefix"
		for host in a b; do
			wait_for link_is $host address "??:??:??:??:fe:c0:00:00:00:00:00:0$prefix:*"
		done
	done
	for host in a b; do
		host_ip $host "neigh flush dev ib$host"
	done
	wait_connected
	rdma_connects a b "${IPV4[b]}"
}

# Host a gets the subnet manager's port as iba2, and both go under a bond.
bond_start()
{
	needs bonding
	connected_once
	netdev_of sm 1
	ip link set "$NETDEV" netns a name iba2
	host_ip a "link set iba down" "address flush dev iba" \
		"link add bond type bond mode active-backup miimon 100 num_grat_arp 5" \
		"link set iba master bond" "link set iba2 master bond" "link set bond up" \
		"address add ${IPV4[a]}/24 dev bond"
	wait_for has_carrier a
	wait_for answers b "${IPV4[a]}"
}

is_active()
{
	[[ $(<"$HOSTS_RUN/a/class/net/bond/bonding/active_slave") == "$1" ]]
}

bond_fails_over()
{
	local round port

	bond_start
	background_on b ping -nq -i 0.05 "${IPV4[a]}"
	for ((round = 0; round < $(scaled 3 50); round++)); do
		for port in iba2 iba; do
			wait_for host_ip a "link set bond type bond active_slave $port"
			wait_for answers b "${IPV4[a]}"
		done
	done
	fabric_cable a 1 out
	wait_for is_active iba2
	wait_for answers b "${IPV4[a]}"
	traffic tcp from=b to=a "address=${IPV4[a]}" bytes=300000
	fabric_cable a 1 in
	host_ip a "link del bond"
}

rdma_cm_to_a_bond()
{
	needs rdma_ucm
	bond_start
	rdma_connects b a "${IPV4[a]}"
	rdma_connects a b "${IPV4[b]}"
	host_ip a "link del bond"
}

# No subnet manager is left to tell the port that it is down.
bond_leaves_the_subnet_managers_port()
{
	bond_start
	wait_for host_ip a "link set bond type bond active_slave iba2"
	fabric_cable sm 1 out
	wait_for is_active iba
	fabric_cable sm 1 in
	wait_for answers b "${IPV4[a]}"
	host_ip a "link del bond"
}

# A bond has the link type of its ports.
bond_has_no_children()
{
	rust_only "takes the bond for its own interface"
	bond_start
	expect_match "$(on a ip link add link bond name blue type ipoib 2>&1 || true)" '^Error: .*parent'
	counter_is a live_qp -eq 1
	host_ip a "link del bond"
}

address_changes_only_its_guid()
{
	local own other

	connected_once
	link_read a address
	own=$REPLY
	other=${own:0:36}02:00:00:00:00:00:00:99
	expect_match "$(on a ip link set iba address "$other" 2>&1 || true)" busy
	host_ip a "link set iba down"
	expect_failure on a ip link set iba address "${own:0:36}00:00:00:00:00:00:00:00"
	expect_failure on a ip link set iba address "${own:0:9}ff:fe:c0${own:17}"
	expect_link a address "$own"

	host_ip a "link set iba address $other" "link set iba up"
	expect_link a address "$other"
	[[ $DRIVER != ib_ipoib_rs ]] || expect_match "$(dmesg | tail -n 5)" 'iba: no carrier.*lacks the GUID'
	has_no_carrier a
	host_ip a "link set iba down" "link set iba address $own" "link set iba up"
	expect_traffic
}

# No event tells of the port's new GID, so the driver has to find it by itself.
alias_guid_carries_traffic()
{
	local address

	connected_once
	spoils_subnet
	link_read a address
	address=${REPLY:0:36}02:11:22:33:44:55:66:77
	host_ip a "link set iba down" "link set iba address $address"
	[[ $DRIVER != ib_ipoib_rs ]] || host_ip a "link set iba up"
	fabric_ctl guid a 1 1=0x0211223344556677
	wait_for grep -q 6677 /sys/class/infiniband/a/ports/1/gids/1
	host_ip a "link set iba up"
	fabric_until $((20 * SLACK)) has_carrier a
	host_ip b "neigh flush dev ibb"
	expect_traffic
	expect_match "$(on b ip neigh show "${IPV4[a]}")" "lladdr $address"
}

# networkd makes up a GUID for each child, unless it is told not to.
child_takes_its_guid_once_the_port_has_it()
{
	local own given=02:00:00:00:00:00:00:99

	rust_only "has no carrier until the port's next event"
	connected_once
	spoils_subnet
	link_read a address
	own=$REPLY
	namespace_add c
	host_ip a "link add link iba name ibc address ${own:0:36}$given type ipoib pkey 0x8001" \
		"link set ibc netns c"
	host_configure c
	child_attach d b pkey 0x8001
	wait_for has_carrier c
	link_read c address
	expect_eq "${REPLY:12}" "${own:12}" "the child's GID"
	expect_between c d

	fabric_ctl guid a 1 "1=0x${given//:/}"
	fabric_until $((20 * SLACK)) link_is c address "*:$given"
	host_ip d "neigh flush dev ibd"
	expect_between c d
	expect_match "$(on d ip neigh show "${IPV4[c]}")" "lladdr [^ ]*:$given"
	expect_link a address "$own"
}

ethernet_uppers_are_refused()
{
	connected
	modprobe -a macvlan 8021q bridge
	expect_failure host_ip a "link add link iba name upper type macvlan"
	expect_failure host_ip a "link add link iba name upper type vlan id 5"
	host_ip a "link add upper type bridge"
	expect_failure host_ip a "link set iba master upper"
	host_ip a "link del upper"
	wait_connected
}

run_driver_cases speed_is_the_ports rdma_cm_to_a_parent rdma_cm_to_a_child rdma_cm_in_a_vrf \
	rdma_cm_to_a_bond bond_fails_over bond_has_no_children bond_leaves_the_subnet_managers_port \
	address_changes_only_its_guid alias_guid_carries_traffic \
	child_takes_its_guid_once_the_port_has_it rdma_cm_follows_the_subnet_prefix \
	ethernet_uppers_are_refused
