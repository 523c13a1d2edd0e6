#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Programs that look at the link or take addresses over: udev, tcpdump, packet
# sockets, arping and keepalived.

# shellcheck source=lib/connections.sh
. "$(dirname "$0")/lib/connections.sh"
# shellcheck source=lib/daemons.sh
. "$(dirname "$0")/lib/daemons.sh"

LIB=$(dirname "$0")/lib
SHARED_IPV4=192.0.2.50
SHARED_IPV6=2001:db8::50

# udev_name INTERFACE: prints what udev would call it if its adapter were the PCI
# device 03:00.0. udev has no names for a platform device such as the fabric's, so
# it is shown the interface's own directory in a sysfs that is otherwise made up.
udev_name()
{
	local mock=$CASE_DIR/$1 adapter=devices/pci0000:00/0000:03:00.0

	mkdir -p "$mock/$adapter/net/$1" "$mock/bus/pci" "$mock/class/net"
	: >"$mock/$adapter/uevent"
	printf '\0%.0s' {1..64} >"$mock/$adapter/config"
	ln -s ../../../bus/pci "$mock/$adapter/subsystem"
	SYSTEMD_DEVICE_VERIFY_SYSFS=0 unshare -m busybox sh -ec "
		mount --bind /sys/class/net/$1/ $mock/$adapter/net/$1
		mount --rbind $mock /sys
		udevadm test-builtin net_id /sys/$adapter/net/$1" | sed -n 's/^ID_NET_NAME_PATH=//p'
}

# It goes by the link type, iflink and dev_port, and by dev_id on the first port.
udev_names_each_port()
{
	connected_once
	adapter_add dual ports=ib,ib
	netdev_of dual 1
	expect_eq "$(udev_name "$NETDEV")" ibp3s0 "the first port's name"
	netdev_of dual 2
	expect_eq "$(udev_name "$NETDEV")" ibp3s0d1 "the second port's name"
	# The C driver logs a hint to any reader but udevd.
	[[ $DRIVER != ib_ipoib_rs ]] ||
		expect_eq "$(case_log | grep -E 'dev_(id|port)' || true)" "" "the log"
}

tcpdump_decodes_both_directions()
{
	local tcpdump seen

	connected
	background_on a tcpdump -Z root -nl --immediate-mode -i iba arp or icmp &>"$CASE_DIR/seen"
	tcpdump=$!
	wait_for_daemon grep -q 'listening on iba' "$CASE_DIR/seen"
	host_ip b "neigh flush dev ibb"
	host_ip a "neigh flush dev iba"
	wait_for answers a "${IPV4[b]}"
	wait_for grep -q 'echo reply' "$CASE_DIR/seen"
	end_process $tcpdump
	seen=$(<"$CASE_DIR/seen")
	link_read b address
	expect_match "$seen" "Request who-has ${IPV4[b]} tell ${IPV4[a]}"
	expect_match "$seen" "Reply ${IPV4[b]} is-at $REPLY"
	expect_match "$seen" "IP ${IPV4[a]} > ${IPV4[b]}: ICMP echo request"
	expect_match "$seen" "IP ${IPV4[b]} > ${IPV4[a]}: ICMP echo reply"
}

# frame_is_seen DESTINATION TYPE: from a datagram socket, and then from a raw one.
frame_is_seen()
{
	local destination=${1//:/} header=08000000 zeros payload raw sent

	printf -v zeros %040d 0
	for raw in 0 1; do
		printf -v payload %08x $SRANDOM $SRANDOM
		sent=$destination$header$payload
		if ((raw)); then
			traffic frame from=a device=iba protocol=0x0800 raw=1 "payload=$sent"
		else
			traffic frame from=a device=iba protocol=0x0800 "destination=$1" "payload=$payload"
		fi
		wait_for grep -q "^ibb .*$payload" "$CASE_DIR/seen"
		wait_for grep -q "^iba .*$payload" "$CASE_DIR/seen"
		expect_eq "$(grep "$payload" "$CASE_DIR/seen" | sort)" \
			"iba outgoing 32 0 0800 $sent"$'\n'"ibb $2 32 0 0800 $zeros$header$payload"
	done
}

packet_sockets_see_the_link_header()
{
	local peer broadcast

	connected
	background "$LIB/watch_packets.py" a:iba b:ibb >"$CASE_DIR/seen"
	wait_for_daemon grep -q ready "$CASE_DIR/seen"
	link_read b address
	peer=$REPLY
	link_read b broadcast
	broadcast=$REPLY
	frame_is_seen "$peer" host
	frame_is_seen "$broadcast" broadcast
	# The group of 224.0.0.1, which every host is in.
	frame_is_seen "${broadcast:0:48}00:00:00:01" multicast

	echo used >"$STATE"
	set_mode a connected
	set_mode b connected
	wait_for uses_a_connection
	# On mlx5 the address has only now got the flag that invites connections.
	link_read b address
	peer=$REPLY
	counter_rises b rc_received 2 frame_is_seen "$peer" host
}

# neighbour_is HOST ADDRESS OWNER
neighbour_is()
{
	link_read "$3" address
	[[ $(on "$1" ip neigh show "$2") == *"lladdr $REPLY"* ]]
}

# follows HOST OWNER ADDRESS: it has learnt before it sends, which would make it ask.
follows()
{
	wait_for neighbour_is "$1" "$3" "$2"
	reaches "$@"
}

# Host c is on the subnet manager's adapter.
three_hosts()
{
	connected_once
	host_attach c sm
	wait_between c b
}

address_moves_to_another_host()
{
	three_hosts
	on c sysctl -qw net.ipv6.conf.ibc.{ndisc_notify,accept_dad}=1 net.ipv6.conf.ibc.dad_transmits=0
	host_ip b "address add $SHARED_IPV4/24 dev ibb" "address add $SHARED_IPV6/64 dev ibb nodad"
	reaches a b $SHARED_IPV4
	reaches a b $SHARED_IPV6
	host_ip b "address del $SHARED_IPV4/24 dev ibb" "address del $SHARED_IPV6/64 dev ibb"
	host_ip c "address add $SHARED_IPV4/24 dev ibc" "address add $SHARED_IPV6/64 dev ibc"
	on c arping -q -U -c2 -I ibc $SHARED_IPV4
	follows a c $SHARED_IPV4
	follows a c $SHARED_IPV6
}

# keepalived_start HOST PRIORITY: for IPv4 only, since it builds its neighbour
# advertisements for Ethernet whatever the link.
keepalived_start()
{
	configure "$1" /run/keepalived.conf \
		'global_defs {' 'vrrp_version 3' 'vrrp_garp_master_refresh 1' '}' \
		'vrrp_instance shared {' "interface ib$1" 'virtual_router_id 1' "priority $2" \
		'advert_int 0.3' 'virtual_ipaddress {' "$SHARED_IPV4" '}' '}'
	daemon_on "$1" keepalived --vrrp --dont-fork --log-console --no-syslog -f /run/keepalived.conf
}

# is_master HOST OTHER: only the first has the shared address.
is_master()
{
	[[ $(on "$1" ip -4 address) == *" $SHARED_IPV4/"* ]] &&
		[[ $(on "$2" ip -4 address) != *" $SHARED_IPV4/"* ]]
}

keepalived_fails_over()
{
	three_hosts
	keepalived_start a 200
	keepalived_start b 100
	wait_for_daemon is_master a b
	reaches c a $SHARED_IPV4

	fabric_cable a 1 out
	wait_for_daemon is_master b a
	follows c b $SHARED_IPV4

	# Only a's multicast advertisements can make b let go.
	fabric_cable a 1 in
	wait_for_daemon is_master a b
	follows c a $SHARED_IPV4
}

run_driver_cases tcpdump_decodes_both_directions packet_sockets_see_the_link_header \
	udev_names_each_port address_moves_to_another_host keepalived_fails_over
