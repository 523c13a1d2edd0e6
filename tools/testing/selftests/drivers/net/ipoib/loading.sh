#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The module and its interfaces can be used the moment that they appear.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"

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

run_driver_cases new_interface_can_be_used_at_once load_ping_unload
