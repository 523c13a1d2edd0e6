#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# NetworkManager and systemd-networkd each make a child and get it a DHCP lease.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"
# shellcheck source=lib/daemons.sh
. "$(dirname "$0")/lib/daemons.sh"
# shellcheck source=lib/netlink.sh
. "$(dirname "$0")/lib/netlink.sh"

OWN=192.0.2.9
# Apart from the parents' subnet, so that only a child can reach it.
SERVER=198.51.100.1

# Host `node` is the initial namespace, since create_child makes a child in that of
# the adapter. Host d, a child of b, serves DHCP in partition 0x8001.
start()
{
	needs_inotify
	connected_once
	[[ -e /run/netns/node ]] || ip netns attach node $$
	netdev_of sm 1
	ip link set "$NETDEV" name ibnode
	child_attach d b pkey 0x8001
	host_ip d "address add $SERVER/24 dev ibd"
	background_on d dnsmasq --no-daemon --conf-file=/dev/null --port=0 --no-ping \
		--dhcp-range=198.51.100.100,198.51.100.199 "--dhcp-leasefile=$CASE_DIR/leases"
	wait_for_daemon test -e "$CASE_DIR/leases"
	wait_for has_carrier d
}

# has_lease CHILD: sets LEASE to the address that the server has on record.
has_lease()
{
	read -r _ _ LEASE _ <"$CASE_DIR/leases" &&
		[[ $(on node ip -4 address show "$1") == *"inet $LEASE/24 "*dynamic* ]]
}

# expect_leased CHILD
expect_leased()
{
	wait_for_daemon has_lease "$1"
	reaches d node "$LEASE"
	traffic tcp from=node to=d "address=$SERVER" bytes=300000
}

# profile NAME LINE...: the lines continue its section [infiniband].
profile()
{
	local file=/run/NetworkManager/system-connections/$1.nmconnection

	configure node "$file" '[connection]' "id=$1" type=infiniband "interface-name=$1" \
		'[ipv6]' method=ignore '[infiniband]' "${@:2}"
	chmod 600 "$CASE_DIR/node$file"
}

network_manager()
{
	start
	configure node /run/NetworkManager.conf '[main]' plugins=keyfile dns=none hostname-mode=none \
		auth-polkit=false 'no-auto-default=*' \
		'[keyfile]' path=/run/profiles unmanaged-devices=interface-name:lo
	profile ibnode transport-mode=connected mtu=65520 '[ipv4]' method=manual "address1=$OWN/24"
	profile ibnode.8001 transport-mode=connected mtu=65520 parent=ibnode p-key=32769 \
		'[ipv4]' method=auto dhcp-timeout=600
	bus_start node
	daemon_on node env -u DBUS_SYSTEM_BUS_ADDRESS NetworkManager --debug \
		--config=/run/NetworkManager.conf
	wait_for_daemon test -e /sys/class/net/ibnode.8001
	expect_leased ibnode.8001
	expect_settings node ibnode.8001 0x8001 connected 0 65520
	reaches b node $OWN
	expect_settings node ibnode 0xffff connected 0 65520

	# Each activation sets the link down and writes its mode.
	on node nmcli connection modify --temporary ibnode.8001 infiniband.transport-mode datagram \
		infiniband.mtu 2044
	on node nmcli --wait $((60 * SLACK)) connection up ibnode.8001
	expect_leased ibnode.8001
	expect_settings node ibnode.8001 0x8001 datagram 0 2044

	on node nmcli connection delete ibnode.8001
	wait_for test ! -e /sys/class/net/ibnode.8001
}

# unit FILE LINE...
unit()
{
	configure node "/run/systemd/network/$1" "${@:2}"
}

# The child `red` lacks MACAddress=none, so networkd makes up a GUID for it.
networkd()
{
	start
	unit ibnode.network '[Match]' Name=ibnode '[Network]' IPoIB=blue IPoIB=red "Address=$OWN/24"
	unit blue.netdev '[NetDev]' Name=blue Kind=ipoib MACAddress=none \
		'[IPoIB]' PartitionKey=0x8001 Mode=connected IgnoreUserspaceMulticastGroups=yes
	unit blue.network '[Match]' Name=blue '[Link]' MTUBytes=65520 '[Network]' DHCP=ipv4
	unit red.netdev '[NetDev]' Name=red Kind=ipoib '[IPoIB]' PartitionKey=0x8002
	unit red.network '[Match]' Name=red
	daemon_on node env SYSTEMD_LOG_TARGET=console /usr/lib/systemd/systemd-networkd
	wait_for_daemon test -e /sys/class/net/blue
	expect_leased blue
	expect_settings node blue 0x8001 connected 1 65520
	reaches b node $OWN
	[[ $DRIVER != ib_ipoib_rs ]] || wait_for_daemon grep -sqx up /sys/class/net/red/operstate
}

run_driver_cases network_manager networkd
