#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Faults that users of IPoIB have met, and that no other script covers.

# shellcheck source=lib/connections.sh
. "$(dirname "$0")/lib/connections.sh"

join_groups()
{
	background traffic join from=a address=239.2.0.1 count=200 "local=${IPV4[a]}"
}

churn_groups()
{
	join_groups
	sleep 0.7
	end_process $!
}

groups_churn_while_the_sm_restarts()
{
	local before round group

	connected_once
	counter_read a live_mcast
	before=$REPLY
	repeat_start churn_groups
	for ((round = 0; round < $(scaled 1 3); round++)); do
		wait_for counter_is a live_mcast -gt "$before"
		fabric_sm_stop sm
		fabric_sm_start sm
	done
	repeat_stop

	join_groups
	fabric_until $((30 * SLACK)) counter_is a live_mcast -ge $((before + 200))
	fabric_sm_stop sm
	counter_rises a sa_joins 200 fabric_sm_start sm
	fabric_until $((30 * SLACK)) counter_is a live_mcast -ge $((before + 200))
	host_ip b "route add 224.0.0.0/4 dev ibb"
	for group in 1 100 200; do
		reaches b a "239.2.0.$group"
	done
}

pkey_becomes_valid_at_any_moment()
{
	local delay

	connected
	for delay in $(scaled '0 0.02 0.1' "$(echo 0.0{0..9} 0.{1..5})"); do
		host_ip a "link set iba down"
		use_partition a 0
		background_on a ip link set iba up
		wait_for link_is a flags 0x1003
		sleep "$delay"
		fabric_pkey a 1 sm
		wait $!
		wait_for in_partition a ff:ff
		wait_connected
	done
}

software_segmentation()
{
	connected_once
	on a ethtool -K iba tso off gso on
	link_read a statistics/tx_dropped
	local dropped=$REPLY
	traffic tcp from=a to=b "address=${IPV4[b]}" bytes=3000000
	expect_link a statistics/tx_dropped "$dropped"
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

udev_reads_quietly()
{
	rust_only "logs a hint"
	connected
	dmesg -C
	link_read a dev_port
	expect_link a dev_id 0x0
	expect_eq "$(dmesg | grep -E 'dev_(id|port)' || true)" "" "the log"
}

narrow_path_is_learnt()
{
	rust_only "ignores the MTU of a path"
	from_scratch
	use_partition a 0x8002
	use_partition b 0x8002
	fabric_path_mtu b 1 2048
	hosts_start
	expect_traffic
	expect_link a mtu 4092
	expect_match "$(on a ip route get "${IPV4[b]}")" 'mtu 2044'
	expect_match "$(on b ip route get "${IPV6[a]}")" 'mtu 2044'
}

# A peer without connected mode has no flag in its address, and is never asked.
datagram_peer_is_learnt()
{
	local requests

	connected_once
	set_mode a connected
	link_read b address
	host_ip a "neigh replace ${IPV4[b]} lladdr 00${REPLY:2} dev iba"
	counter_read a cm_requests
	requests=$REPLY
	wait_for is_too_long "${IPV4[b]}"
	expect_match "$(on a ip route get "${IPV4[b]}")" 'mtu 2044'
	traffic tcp from=a to=b "address=${IPV4[b]}" bytes=300000
	counter_is a cm_requests -eq "$requests"
}

is_too_long()
{
	[[ $(on a ping -n -c1 -W0.2 -M 'do' -s 30000 "$1" 2>&1) == *'too long'* ]]
}

# All three interfaces stay in one namespace, which saves most of a round's
# processes. Packets for a link-local address cross the fabric all the same.
load_ping_unload()
{
	local round rounds module hca
	local -A name peer

	from_scratch
	rounds=$(scaled 5 200)
	modprobe "$DRIVER"
	# The last line is "insmod", the file, and the options that modprobe would give it.
	read -ra module < <(modprobe --show-depends "$DRIVER" | tail -n 1)
	rmmod "$DRIVER"
	trap 'echo 1 >/proc/sys/net/ipv6/conf/default/accept_dad' EXIT
	echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
	for ((round = 0; round < rounds; round++)); do
		busybox "${module[@]}"
		for hca in a b sm; do
			# It looks for the port's GUID in the link address.
			netdev_of $hca 1
			name[$hca]=$NETDEV
			echo 0x1003 >"/sys/class/net/$NETDEV/flags"
		done
		for hca in a b sm; do
			wait_for has_link_local "${name[$hca]}"
			peer[$hca]=$REPLY
		done
		for hca in b sm; do
			counter_rises $hca rx_packets 1 \
				wait_for busybox ping6 -q -c1 -W1 -I "${name[a]}" "${peer[$hca]}" >/dev/null
		done
		busybox rmmod "$DRIVER"
	done
	expect_nothing_left
}

# has_link_local INTERFACE: sets REPLY to that address, which comes with carrier.
has_link_local()
{
	local pattern="fe80000000000000(....)(....)(....)(....) [0-9a-f]+ 40 20 80 +$1"$'\n'
	local IFS=:

	[[ $(</proc/net/if_inet6)$'\n' =~ $pattern ]] && REPLY=fe80::${BASH_REMATCH[*]:1}
}

new_interface_can_be_used_at_once()
{
	local round

	connected_once
	namespace_add c
	for ((round = 0; round < $(scaled 2 10); round++)); do
		adapter_add third
		netdev_of third 1
		ip link set "$NETDEV" netns c name ibc up
		fabric_remove third
	done
}

sm_host_loses_carrier_with_its_cable()
{
	connected_once
	host_attach c sm
	wait_between c b
	fabric_cable sm 1 out
	wait_for has_no_carrier c
	fabric_cable sm 1 in
	wait_between c b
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

run_driver_cases pkey_becomes_valid_at_any_moment software_segmentation \
	ethernet_uppers_are_refused udev_reads_quietly datagram_peer_is_learnt \
	new_interface_can_be_used_at_once held_packets_do_not_pin_a_namespace narrow_path_is_learnt \
	load_ping_unload sm_host_loses_carrier_with_its_cable groups_churn_while_the_sm_restarts
