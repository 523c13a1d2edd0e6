#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Runs the examples of Documentation/examples.rst, as they stand there.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"
# shellcheck source=lib/daemons.sh
. "$(dirname "$0")/lib/daemons.sh"
# shellcheck source=lib/netlink.sh
. "$(dirname "$0")/lib/netlink.sh"

OWN=192.0.2.9

# example HEADING: prints the first literal block of that section.
example()
{
	awk -v heading="$1" '$0 == heading { found = 1 } found && /::$/ && !block { block = 1; next }
		block && /^[^ ]/ { exit } block { print substr($0, 5) }' /src/Documentation/examples.rst | grep .
}

# follow HEADING
follow()
{
	local commands

	commands=$(example "$1")
	bash -eu -c "$commands"
}

# Host `node` is the initial namespace, with ib0 on the adapter a and ib1 on sm.
start()
{
	local hca

	from_scratch
	modprobe "$DRIVER"
	host_attach b
	[[ -e /run/netns/node ]] || ip netns attach node $$
	for hca in a sm; do
		netdev_of $hca 1
		ip link set "$NETDEV" name "ib$hca"
	done
	host_ip node "link set iba name ib0" "link set ibsm name ib1"
	wait_for has_carrier b
}

bond()
{
	needs bonding
	start
	follow 'A bond'
	reaches b node $OWN
	fabric_cable a 1 out
	wait_for grep -qx ib1 /sys/class/net/bond1/bonding/active_slave
	reaches b node $OWN
	traffic tcp from=b to=node address=$OWN bytes=300000
	ip link del bond1
}

network_manager()
{
	needs_inotify
	start
	child_attach d b pkey 0x8001
	host_ip d "address add 198.51.100.1/24 dev ibd"
	configure node /run/NetworkManager.conf '[main]' plugins=keyfile dns=none hostname-mode=none \
		auth-polkit=false 'no-auto-default=*' '[keyfile]' path=/run/profiles \
		unmanaged-devices=interface-name:lo
	mkdir "$CASE_DIR/node/run/profiles"
	bus_start node
	daemon_on node env -u DBUS_SYSTEM_BUS_ADDRESS NetworkManager --debug --config=/run/NetworkManager.conf
	wait_for_daemon nm-online -sq
	follow NetworkManager
	wait_for_daemon answers d 198.51.100.9
	reaches b node $OWN
	expect_settings node ib0.8001 0x8001 datagram 0 2044
}

# There is no Kubernetes here. The example's parent gets the requests that ipoib-cni makes.
kubernetes()
{
	local parent

	start
	parent=$(example 'A Kubernetes node' | sed '1,/config:/d' | jq -er 'select(.type == "ipoib").master')
	ip link set "$parent" up
	namespace_add c
	host_ip node "link add link $parent name passing type ipoib pkey 0x7fff umcast 1" "link set passing netns c"
	host_ip c "link set passing name ibc"
	host_configure c
	expect_between b c
	host_ip c "link del ibc"
}

# pinned_to CPU: every completion interrupt of ib0's adapter, of which there is at least one.
pinned_to()
{
	local irq irqs

	irqs=$(grep "comp.*$(basename "$(realpath /sys/class/net/ib0/device)")" /proc/interrupts | cut -d: -f1)
	for irq in $irqs; do
		expect_eq "$(<"/proc/irq/$irq/smp_affinity_list")" "$1" "the CPUs of interrupt $irq"
	done
}

irq_affinity()
{
	start
	host_ip node "link set ib0 up" "address add $OWN/24 dev ib0"
	reaches b node $OWN
	follow 'IRQ affinity'
	pinned_to 1
	traffic tcp from=b to=node address=$OWN bytes=300000
}

# Prints how often a CPU has been woken to take steered packets.
rps_wakeups()
{
	local fields total=0

	while read -ra fields; do
		total=$((total + 16#${fields[9]}))
	done </proc/net/softnet_stat
	echo $total
}

rps()
{
	local before stream

	[[ -e /proc/sys/net/core/rps_sock_flow_entries ]] || skip "the kernel has no RPS"
	start
	host_ip node "link set ib0 up" "address add $OWN/24 dev ib0"
	reaches b node $OWN
	before=$(rps_wakeups)
	follow RPS
	# Each flow's hash picks one of the two CPUs.
	for stream in {1..32}; do
		traffic tcp from=b to=node address=$OWN bytes=30000
		(($(rps_wakeups) == before)) || return 0
	done
	fail "none of $stream flows was steered to another CPU"
}

taint()
{
	start
	expect_match "$(follow "The kernel's taint")" '^OE?$' "the module's taint"
}

run_driver_cases bond network_manager kubernetes irq_affinity rps taint
