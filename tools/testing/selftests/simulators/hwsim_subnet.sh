#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# OpenSM manages the fabric and the C driver runs on it; the faults of a port.

# shellcheck source=lib/hwsim.sh
. "$(dirname "$0")/lib/hwsim.sh"

# Hosts a and b reach each other. A case that passes leaves them so.
connected()
{
	if [[ ! -e $FABRIC_RUN/intact ]]; then
		[[ ! -d $FABRIC_DIR ]] || fabric_unloads
		subnet_start
		hosts_start
		wait_connected
	fi
	rm -f "$FABRIC_RUN/intact"
}

leave_connected()
{
	wait_connected
	: >"$FABRIC_RUN/intact"
}

carries_verified_traffic()
{
	connected
	traffic tcp from=a to=b "address=${IPV4[b]}" bytes=1100000
	traffic udp from=b to=a "address=${IPV6[a]}" count=100 window=1
	counter_is b rx_packets -ge 500
	expect_violations a
	expect_violations b
	leave_connected
}

# polls LINE
polls()
{
	client poll
	fabric_read "$FABRIC_DIR/a/client"
	[[ $REPLY == "$1" ]]
}

gathers_and_scatters()
{
	local lid

	connected
	lid=$(</sys/class/infiniband/a/ports/1/lid)
	client open init rtr rts recv arm unsignalled send
	wait_for events_are 1 0 0
	client poll send
	fabric_read "$FABRIC_DIR/a/client"
	expect_match "$REPLY" "^recv len 56 slid $lid qpn 0x[0-9a-f]+ data 08090a0b0c0d0e0f0001020304050607$"
	wait_for polls "send success"
	client close
	expect_violations a
	leave_connected
}

cable_pull()
{
	connected
	fabric_cable b 1 out
	wait_for has_no_carrier b
	fabric_cable b 1 in
	leave_connected
}

pkey_override()
{
	connected
	use_partition b 0x8001
	port_has b 1 pkeys/0 0x8001
	wait_for link_is b broadcast '00:ff:ff:ff:ff:12:40:1b:80:01:*'
	fabric_pkey b 1 sm
	port_has b 1 pkeys/0 0xffff
	leave_connected
}

held_in_init()
{
	connected
	fabric_state b 1 init
	port_has b 1 state '*INIT'
	wait_for has_no_carrier b
	fabric_state b 1 sm
	fabric_port_active b
	leave_connected
}

# drops NAME PING-OPTION...: a ping from a to b is lost, and counted as that.
drops()
{
	fabric_clear a
	expect_failure on a ping -nq -c1 -W0.1 "${@:2}" "${IPV4[b]}"
	wait_for counter_is a "$1" -ge 1
}

# Has the C driver on a forget its paths.
renew_paths()
{
	host_ip a "link set iba down" "link set iba up"
	wait_for answers a "${IPV4[b]}"
}

# Prints the path record from a to b.
path_record()
{
	saquery -C a --sgid-to-dgid \
		"$(</sys/class/infiniband/a/ports/1/gids/0)-$(</sys/class/infiniband/b/ports/1/gids/0)"
}

lid_change()
{
	connected
	fabric_clear b
	fabric_lid b 1 0x2000
	port_has b 1 lid 0x2000
	refused exists fabric_lid a 1 0x2000
	expect_counter b events 1
	wait_for counter_is b sa_joins -ge 1
	drops drop_no_route
	expect_match "$(path_record)" 'dlid\.+8192' "the path"
	renew_paths
	fabric_lid b 1 sm
	renew_paths
	leave_connected
}

silent_lid_change()
{
	connected
	fabric_mute b lid_change
	fabric_clear b
	fabric_lid b 1 0x2001
	drops drop_no_route
	expect_counter b events 0
	renew_paths
	fabric_mute b none
	fabric_lid b 1 sm
	renew_paths
	leave_connected
}

narrow_path()
{
	connected
	fabric_path_mtu b 1 1024
	expect_match "$(path_record)" 'mtu\.+0x83' "the path"
	on a ping -nq -c1 -s 992 "${IPV4[b]}"
	drops drop_too_long -s 993
	fabric_path_mtu b 1 sm
	expect_match "$(path_record)" 'mtu\.+0x85' "the path"
	leave_connected
}

lost_sa_replies()
{
	connected
	fabric_clear a
	fabric_lose_sa a 1
	renew_paths
	expect_counter a sa_replies_lost 1
	fabric_lose_sa a all
	expect_failure saquery -C a -t 100 -c
	wait_for counter_is a sa_replies_lost -ge 2
	fabric_lose_sa a none
	path_record
	leave_connected
}

failed_attach()
{
	connected
	fabric_clear a
	fabric_fail a attach_mcast 1
	host_ip a "address add 239.1.1.1/32 dev iba autojoin"
	wait_for counter_is a verbs_failed -eq 1
	leave_connected
}

# two_ports LINKS INFINIBAND-PORT...
two_ports()
{
	local port

	connected
	adapter_add c "ports=$1"
	for port in 1 2; do
		if [[ ${*:2} == *$port* ]]; then
			fabric_wait_active c "$port"
			netdev_of c "$port"
		else
			port_has c "$port" link_layer Ethernet
			port_has c "$port" state '*DOWN'
			refused Invalid fabric_cable c "$port" in
		fi
	done
	expect_counter c live_qp $(($# - 1))
	fabric_cable c "$2" out
	port_has c "$2" state '*DOWN'
	[[ -z ${3:-} ]] || fabric_port_active c "$3"
	fabric_remove c
	expect_violations c
	leave_connected
}

prefix_change()
{
	connected
	fabric_sm_stop sm
	fabric_sm_start sm 1 --subnet_prefix 0xfec0000000000001
	wait_for port_has a 1 gids/0 'fec0:0000:0000:0001:*'
	: >"$FABRIC_RUN/intact"
}

driver_leaves_nothing()
{
	[[ -e $FABRIC_RUN/intact ]] || connected
	rm -f "$FABRIC_RUN/intact"
	rmmod "$DRIVER"
	fabric_audit a
	fabric_audit b
	expect_counter a live_mcast 0
	expect_violations a
	expect_violations b
}

run_fabric_cases carries_verified_traffic gathers_and_scatters cable_pull pkey_override \
	held_in_init lid_change silent_lid_change narrow_path lost_sa_replies failed_attach \
	"two_ports ib,ib 1 2" "two_ports ib,eth 1" "two_ports eth,ib 2" \
	prefix_change driver_leaves_nothing
