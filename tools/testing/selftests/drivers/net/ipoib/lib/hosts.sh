# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# A subnet with two hosts, for the driver's tests, the demo and the benchmark.
#
# OpenSM runs on the adapter `sm`. Host `a` is the adapter `a`, the namespace
# `a` and, in it, the interface `iba`; likewise `b`. Starting a process is slow
# in an emulated guest, so these functions use the shell's own means where they
# can. They expect `set -e`.

# shellcheck source=fabric.sh
. "$(dirname "${BASH_SOURCE[0]}")/fabric.sh"

DRIVER=${DRIVER:-ib_ipoib_rs}
DMA=${DMA:-real}
ADAPTER=${ADAPTER:-basic}
HOSTS_RUN=/tmp/hosts

# Hosts c and d are for children, and for a third adapter.
declare -A IPV4=([a]=192.0.2.1 [b]=192.0.2.2 [c]=192.0.2.3 [d]=192.0.2.4)
declare -A IPV6=([a]=2001:db8::1 [b]=2001:db8::2 [c]=2001:db8::3 [d]=2001:db8::4)

# Whether the driver has its own queues or the provider's.
# shellcheck disable=SC2034 # for the tests
case $ADAPTER in
*basic) DATA_PATH=basic ;;
*) DATA_PATH=enhanced ;;
esac

# The fabric's counter that rises when an interface's queues are restarted.
# shellcheck disable=SC2034 # for the tests
case $ADAPTER in
mlx5) RESTARTS=netdev_opens ;;
*) RESTARTS=qp_resets ;;
esac

# What a time limit is multiplied by, for an emulated machine that may be busy.
SLACK=2
[[ ${KERNEL:-} != debug ]] || SLACK=4

[[ -p /tmp/never ]] || mkfifo /tmp/never

sleep()
{
	read -rt "$1" <>/tmp/never || true
}

# wait_for COMMAND...
wait_for()
{
	fabric_until $((15 * SLACK)) "$@"
}

# preload: reads what the tests run. In a guest that skips idle time, the clock leaps
# ahead while a file comes from the host, which would run out any time limit.
preload()
{
	local program

	fabric_load
	modprobe ib_cm
	cat "/lib/modules/$(uname -r)"/{updates/*,kernel/ib_ipoib.ko} >/dev/null
	for program in awk dmesg ethtool grep ip mkdir nsenter opensm ping rm rmmod sed sh tac traffic; do
		"$program" --version </dev/null &>/dev/null || true
	done
}

# subnet_partitions [LINE...]: adds these to the usual ones. Partition 0x8001 is
# like the default one; 0x8002 differs in MTU, and in Q_Key except on mlx5's own queues,
# which receive with no other key than 0xb1b.
# shellcheck disable=SC2120 # tests pass some
subnet_partitions()
{
	local qkey=0x4d2

	[[ $ADAPTER != mlx5 ]] || qkey=0xb1b
	fabric_partitions "$FABRIC_DEFAULT_PARTITIONS" \
		'Second=0x0001, ipoib : ALL=full;' \
		"Wide=0x0002, ipoib, mtu=5, Q_Key=$qkey : ALL=full;" "$@"
}

subnet_start()
{
	fabric_load
	subnet_partitions
	fabric_add sm
	adapter_add a
	adapter_add b
	fabric_sm_start sm
	fabric_wait_active a
	fabric_wait_active b
}

# adapter_add HCA [OPTION...]: a basic one is like mlx4 with real DMA, and like qib
# with virtual. An hfi1 has no offloads, whatever is asked for.
adapter_add()
{
	local options=("$@")

	case $ADAPTER in
	basic)
		options+=("dma=$DMA")
		[[ $DMA != real || $* == *offloads=* ]] || options+=(offloads=lso)
		;;
	hfi1) options+=(personality=hfi1 offloads=none dma=virtual) ;;
	# The C driver has no parameter for basic mode, so its adapter must offer no other.
	mlx5-basic) [[ $DRIVER == ib_ipoib_rs ]] || options+=(enhanced=off) ;;
	esac
	fabric_add "${options[@]}"
	fabric_irq "$1" "${IRQ_DELAY:-0}"
}

# use_partition HCA PKEY: puts PKEY at index 0, and the default key after it.
use_partition()
{
	fabric_pkey "$1" 1 "0=$2" 1=0xffff 2=0 3=0
}

# on HOST COMMAND...
on()
{
	nsenter "--net=/run/netns/$1" "${@:2}"
}

# host_ip HOST LINE...: several `ip` commands for the price of one.
host_ip()
{
	local IFS=$'\n'

	on "$1" ip -batch - <<<"${*:2}"
}

# Also mounts the namespace's sysfs, where link_read finds it.
namespace_add()
{
	[[ ! -e /run/netns/$1 ]] || return 0
	ip netns add "$1"
	mkdir -p "$HOSTS_RUN/$1"
	on "$1" sh -ec "busybox mount -t sysfs sysfs $HOSTS_RUN/$1
		echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
		echo 0 >/proc/sys/net/ipv6/conf/default/router_solicitations
		echo 1 >/proc/sys/net/ipv6/conf/default/keep_addr_on_down
		busybox ip link set lo up"
}

# netdev_of HCA PORT [DRIVER]: sets NETDEV to that driver's interface on the port.
netdev_of()
{
	local gid directory address

	gid=$(<"/sys/class/infiniband/$1/ports/$2/gids/0")
	gid=${gid//:/}
	for directory in /sys/class/net/ib*; do
		[[ -e $directory ]] || continue
		address=$(<"$directory/address")
		address=${address//:/}
		NETDEV=${directory##*/}
		[[ ${address:24} == "${gid:16}" ]] || continue
		[[ -n ${3:-} && $(ethtool -i "$NETDEV") != "driver: $3"$'\n'* ]] || return 0
	done
	return 1
}

# host_attach HOST [HCA [PORT [DRIVER]]]: gives the host that port's interface.
host_attach()
{
	namespace_add "$1"
	wait_for netdev_of "${2:-$1}" "${3:-1}" "${4:-}"
	ip link set "$NETDEV" netns "$1" name "ib$1"
	host_configure "$1"
}

host_configure()
{
	host_ip "$1" "link set ib$1 up" "address add ${IPV4[$1]}/24 dev ib$1" \
		"address add ${IPV6[$1]}/64 dev ib$1 nodad"
}

# child_attach HOST PARENT-HOST [OPTION...]: the options follow `type ipoib`.
child_attach()
{
	namespace_add "$1"
	host_ip "$2" "link add link ib$2 name ib$1 type ipoib ${*:3}" "link set ib$1 netns $1"
	host_configure "$1"
}

hosts_start()
{
	[[ -d /sys/module/$DRIVER ]] || modprobe "$DRIVER"
	host_attach a
	host_attach b
	wait_for has_carrier a
	wait_for has_carrier b
}

# link_read HOST FILE: sets REPLY to a sysfs attribute of the host's interface.
link_read()
{
	read -r REPLY <"$HOSTS_RUN/$1/class/net/ib$1/$2"
}

# link_is HOST FILE PATTERN
link_is()
{
	# shellcheck disable=SC2053 # a pattern
	link_read "$1" "$2" 2>/dev/null && [[ $REPLY == $3 ]]
}

# address_is_not HOST LINK-ADDRESS
address_is_not()
{
	! link_is "$1" address "$2"
}

has_carrier()
{
	link_is "$1" operstate up
}

has_no_carrier()
{
	link_is "$1" carrier 0
}

# in_partition HOST PKEY-BYTES
in_partition()
{
	link_is "$1" broadcast "00:ff:ff:ff:ff:12:40:1b:$2:*" && has_carrier "$1"
}

# counter_read HCA NAME: sets REPLY to one of the fabric's counters.
counter_read()
{
	fabric_counter "$@"
}

# counter_is HCA NAME OPERATOR NUMBER, as in `counter_is a live_qp -eq 1`
counter_is()
{
	counter_read "$1" "$2" && test "$REPLY" "$3" "$4"
}

# answers FROM ADDRESS
answers()
{
	on "$1" ping -nq -c1 -W1 "$2" >/dev/null
}

# reaches FROM TO ADDRESS: waits until a datagram gets through.
reaches()
{
	traffic reach "from=$1" "to=$2" "address=$3" "seconds=${PATIENCE:-$((15 * SLACK))}"
}

# wait_between HOST HOST: until they reach each other, by IPv4 and by IPv6.
wait_between()
{
	reaches "$1" "$2" "${IPV4[$2]}" && reaches "$2" "$1" "${IPV6[$1]}"
}

wait_connected()
{
	wait_between a b
}

# Sets REPLY to the KiB that the kernel has allocated and cannot reclaim.
memory_read()
{
	[[ $(</proc/meminfo) =~ SUnreclaim:\ +([0-9]+).*VmallocUsed:\ +([0-9]+) ]]
	REPLY=$((BASH_REMATCH[1] + BASH_REMATCH[2]))
}

# lift_byte_limit HOST PEER_ADDRESS: lets sends fill the queue while none of them completes.
lift_byte_limit()
{
	local limits=$HOSTS_RUN/$1/class/net/ib$1/queues/tx-0/byte_queue_limits

	[[ -d $limits ]] || return 0
	echo max >"$limits/limit_min"
	# The stack applies a new limit at the next completion.
	wait_for answers "$1" "$2"
}

# invite_connections HOST: sets the flag 0x80 in its address, which on mlx5 takes connected mode.
invite_connections()
{
	[[ $ADAPTER != mlx5 ]] || host_ip "$1" "link set ib$1 type ipoib mode connected"
}

# close_connections HOST...: sets their links down. Removed with a connection, the C driver can
# destroy its CQ before that connection's QP, and warn.
close_connections()
{
	local host

	for host; do
		host_ip "$host" "link set ib$host down"
	done
	for host; do
		wait_for counter_is "$host" live_rc -eq 0
	done
}

# link_flap HOST
link_flap()
{
	host_ip "$1" "link set ib$1 down" "link set ib$1 up"
}

# unknown_address HOST NUMBER: sets REPLY to the host's link address with that number, up
# to 255, in its subnet prefix. As in `scan`, it leads there, but only by a new path query.
unknown_address()
{
	link_read "$1" address
	printf -v REPLY %s%02x%s "${REPLY:0:27}" "$2" "${REPLY:29}"
}

# payload BYTES: prints that many, in hexadecimal, for `traffic frame`.
payload()
{
	printf '45%0*d' $((2 * $1 - 2)) 0
}

# scan COUNT LINK-ADDRESS [BYTES]: host a sends a frame to each of that many GIDs, which
# differ from this one in their prefix. OpenSM heeds only the GUID of a
# link-local GID, so they resolve if a port has that GUID.
scan()
{
	traffic frame from=a device=iba protocol=0x0800 "payload=$(payload "${3:-4}")" vary=1 \
		"count=$1" "destination=$2"
}

# check_neighbours_often HOST: every 3 s or so, in place of every 35.
check_neighbours_often()
{
	on "$1" sysctl -qw net.ipv{4,6}.neigh."ib$1".base_reachable_time_ms=2000 \
		net.ipv{4,6}.neigh."ib$1".delay_first_probe_time=1
}
