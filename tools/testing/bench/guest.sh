# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The steps that guest.py strings together for the guest. A result is a line
# `sample KEY AMOUNT UNITS`.

set -euo pipefail
# shellcheck source=../selftests/drivers/net/ipoib/lib/hosts.sh
. "$(dirname "${BASH_SOURCE[0]}")/../selftests/drivers/net/ipoib/lib/hosts.sh"

# The hosts between which `sample` sends.
FROM=a TO=b
# The address that `sample` sends to, if not the IPv4 address of $TO.
ADDRESS=
# The hosts that send in place of $FROM, between commas.
SENDERS=
# Unknown at first: the selftests choose the default.
OFFLOADS=

bench_start()
{
	preload
	subnet_start
}

end_connected_mode()
{
	[[ $DRIVER == ib_ipoib_rs ]] || ! link_is a mode connected || close_connections a b
}

# use_adapters none|csum|lso [PKEY]: hosts a and b get new interfaces, on adapters with these offloads.
use_adapters()
{
	local host

	if [[ -d /sys/module/$DRIVER ]]; then
		end_connected_mode
		rmmod "$DRIVER"
		check_verbs
	fi
	if [[ $1 != "$OFFLOADS" ]]; then
		for host in a b; do
			fabric_remove $host
			adapter_add $host "offloads=$1"
		done
		fabric_wait_active a
		fabric_wait_active b
		OFFLOADS=$1
	fi
	for host in a b; do
		if [[ -n ${2:-} ]]; then use_partition $host "$2"; else fabric_pkey $host 1 sm; fi
	done
	hosts_start
	FROM=a TO=b ADDRESS='' SENDERS=''
}

use_children()
{
	FROM=c TO=d
	child_attach c a pkey 0x8002
	child_attach d b pkey 0x8002
}

# use_ipoib OFFLOADS 2044|4092|65520: the MTU chooses the partition and the mode.
use_ipoib()
{
	case $ADAPTER:$2 in
	# With the C driver, a child on mlx5 receives nothing that exceeds its parent's MTU.
	mlx5:4092) use_adapters "$1" 0x8002 ;;
	*) use_adapters "$1" ;;
	esac
	case $2 in
	4092)
		[[ $ADAPTER == mlx5 ]] || use_children
		;;
	65520)
		host_ip a "link set iba type ipoib mode connected"
		host_ip b "link set ibb type ipoib mode connected"
		;;
	esac
	wait_for link_is $FROM mtu "$2"
	wait_for link_is $TO mtu "$2"
	link_ready
}

# use_veth OFFLOADS MTU
use_veth()
{
	local host

	FROM=e TO=f ADDRESS='' SENDERS=''
	IPV4+=([e]=192.0.2.5 [f]=192.0.2.6)
	IPV6+=([e]=2001:db8::5 [f]=2001:db8::6)
	namespace_add e
	namespace_add f
	! link_read e mtu 2>/dev/null || host_ip e "link delete ibe"
	ip link add ibe netns e mtu "$2" type veth peer ibf netns f mtu "$2"
	for host in e f; do
		host_configure $host
		[[ $1 != none ]] || on $host ethtool -K ib$host tso off tx off rx off gro on >/dev/null
	done
	link_ready
}

link_ready()
{
	# A window or a round trip time learnt in another run must not count.
	on $FROM sysctl -qw net.ipv4.tcp_no_metrics_save=1 "net.ipv4.ping_group_range=0 0"
	wait_between $FROM $TO
}

# Leaves segmentation and checksums to the network stack.
plain_interfaces()
{
	on $FROM ethtool -K ib$FROM tso off tx off >/dev/null
	on $TO ethtool -K ib$TO tso off tx off >/dev/null
}

# Lets TCP send and merge packets of more than 64 KiB.
big_tcp()
{
	local host

	for host in $FROM $TO; do
		host_ip "$host" "link set ib$host "{gso,gro}{,_ipv4}"_max_size 185000"
	done
}

over_ipv6()
{
	ADDRESS=${IPV6[$TO]}
}

# many_peers COUNT: that many addresses lead to the receiver, each by a path of its own.
many_peers()
{
	local peer lines=("route replace 198.51.100.0/24 dev ib$FROM")

	for ((peer = 1; peer <= $1; peer++)); do
		if [[ $FROM == e ]]; then link_read $TO address; else unknown_address $TO $peer; fi
		lines+=("neigh replace 198.51.100.$peer lladdr $REPLY dev ib$FROM")
	done
	host_ip $FROM "${lines[@]}"
	host_ip $TO "route replace local 198.51.100.0/24 dev lo"
	ADDRESS=198.51.100.1
	for ((peer = 1; peer <= $1; peer++)); do
		reaches $FROM $TO 198.51.100.$peer
	done
}

# many_senders COUNT MODE: that many children of the sender, each in a namespace, take its place.
many_senders()
{
	local sender names=()

	for ((sender = 1; sender <= $1; sender++)); do
		IPV4+=([s$sender]=192.0.2.$((100 + sender)))
		IPV6+=([s$sender]=2001:db8::$((100 + sender)))
		child_attach s$sender "$FROM" mode "$2"
		names+=("s$sender")
	done
	for sender in "${names[@]}"; do
		reaches "$sender" "$TO" "${IPV4[$TO]}"
	done
	printf -v SENDERS %s, "${names[@]}"
	SENDERS=${SENDERS%,}
}

# Has a timer of the guest's take the place of the interrupts that follow the first. The model
# raises those by the host's clock, so their number would differ from run to run.
poll_by_timer()
{
	local host

	for host in $FROM $TO; do
		echo 8 >"$HOSTS_RUN/$host/class/net/ib$host/napi_defer_hard_irqs"
		echo 200000 >"$HOSTS_RUN/$host/class/net/ib$host/gro_flush_timeout"
	done
}

# interrupts MICROSECONDS
interrupts()
{
	local host

	for host in a b; do
		fabric_irq $host "$1"
		[[ $ADAPTER == mlx5 ]] || continue
		# mlx5 moderates by default, and the model would time that by the host's clock.
		on $host ethtool -C ib$host adaptive-rx off adaptive-tx off
		on $host ethtool -C ib$host rx-usecs 0 rx-frames 1 tx-usecs 0 tx-frames 1
	done
}

# counters_sum NAME...: sets REPLY to their sum over both adapters.
counters_sum()
{
	local hca name sum=0

	for hca in a b; do
		for name; do
			counter_read $hca "$name" || return
			sum=$((sum + REPLY))
		done
	done
	REPLY=$sum
}

# send TRAFFIC-ARGUMENT...: prints the instructions that it took.
send()
{
	traffic "$@" "from=${SENDERS:-$FROM}" to=$TO "address=${ADDRESS:-${IPV4[$TO]}}" measure=1
}

# sample KEY UNITS TRAFFIC-ARGUMENT...: prints the instructions of one run, and
# its calls to post work requests, which only ib_hwsim sees.
sample()
{
	local instructions posts packets

	if [[ $FROM == e || $ADAPTER == mlx5* ]]; then
		instructions=$(send "${@:3}")
		echo "sample $1 $instructions $2"
		[[ ! -d /sys/devices/system/cpu/cpu1 ]] ||
			echo "sample $1/busiest $(</run/vm/busiest) $instructions"
		return
	fi
	counters_sum post_{send,recv,srq_recv}_calls
	posts=$REPLY
	counters_sum tx_packets rc_sent
	packets=$REPLY
	instructions=$(send "${@:3}")
	echo "sample $1 $instructions $2"
	counters_sum post_{send,recv,srq_recv}_calls
	posts=$((REPLY - posts))
	counters_sum tx_packets rc_sent
	echo "sample $1/posts $posts $((REPLY - packets))"
}

# keep_blocks NAME: hands the host the last sample's count for each block of code.
keep_blocks()
{
	mv /run/vm/blocks "/run/vm/output/$1"
}

# keep_symbols NAME: once for each case, as each loads the driver anew.
keep_symbols()
{
	cp /proc/kallsyms "/run/vm/output/$1"
}

check_verbs()
{
	[[ $DRIVER != ib_ipoib_rs ]] || fabric_verdict a b >/tmp/verdict || ! cat /tmp/verdict
}
