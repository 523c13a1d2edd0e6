# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the driver's test scripts share. A case begins with one of:
#
#   connected     hosts a and b reach each other; the case leaves them so, and
#                 the next one takes them over
#   from_scratch  the subnet runs, no driver is loaded, and the case may leave
#                 it in any state
#
# A case that reconfigures or replaces OpenSM also calls `spoils_subnet`.
#
# A checker count fails the case that caused it. Leftover objects are counted
# each time the driver is unloaded, which the last case of every script does.

# shellcheck source=ktap.sh
. "$(dirname "${BASH_SOURCE[0]}")/ktap.sh"
# shellcheck source=hosts.sh
. "$(dirname "${BASH_SOURCE[0]}")/hosts.sh"
# shellcheck source=allocations.sh
. "$(dirname "${BASH_SOURCE[0]}")/allocations.sh"
# shellcheck source=processes.sh
. "$(dirname "${BASH_SOURCE[0]}")/processes.sh"

# shellcheck disable=SC2034 # for fabric.sh
FABRIC_PROMPTS_SM=1

DEBUGFS=/sys/kernel/debug/ipoib

# Cases run in subshells, so what outlives them is kept in files.
STATE=$HOSTS_RUN/state
FLOODS=$HOSTS_RUN/floods
mkdir -p "$HOSTS_RUN"
: >"$FLOODS"
echo broken >"$STATE"

# scaled USUAL FULL: prints the count that this run uses.
scaled()
{
	if [[ -n ${FULL:-} ]]; then echo "$2"; else echo "$1"; fi
}

# only_full CASE: prints it, if this run includes the long cases.
only_full()
{
	[[ -z ${FULL:-} ]] || echo "$1"
}

# rust_only REASON
rust_only()
{
	[[ $DRIVER == ib_ipoib_rs ]] || skip "the C driver $*"
}

# Only our driver answers to the checker. A case that runs the C driver on an
# adapter names it in $HOSTS_RUN/exempt.
expect_no_violations()
{
	local hca REPLY

	[[ $DRIVER == ib_ipoib_rs ]] || return 0
	fabric_adapters
	for hca in $REPLY; do
		[[ " $(<"$HOSTS_RUN/exempt") " == *" $hca "* ]] || fabric_verdict "$hca" ||
			fail "the checker counted violations on $hca"
	done
}

unload_drivers()
{
	local module

	for module in ib_ipoib_rs ib_ipoib; do
		[[ ! -d /sys/module/$module ]] || busybox rmmod "$module"
	done
}

expect_nothing_left()
{
	local directory

	for directory in /sys/class/infiniband/*; do
		fabric_audit "${directory##*/}"
		counter_is "${directory##*/}" live_mcast -eq 0
	done
	expect_no_violations
	for directory in /sys/class/net/ib* "$HOSTS_RUN"/*/class/net/ib*; do
		[[ ! -e $directory ]] || fail "$directory outlived the driver"
	done
}

# lift_faults HCA: all that can be lifted.
lift_faults()
{
	fabric_lift "$1"
	fabric_irq "$1" "${IRQ_DELAY:-0}"
}

from_scratch()
{
	local state hca

	state=$(<"$STATE")
	echo broken >"$STATE"
	unload_drivers
	[[ $state == broken ]] || expect_nothing_left
	if [[ $state == @(broken|spoilt) ]]; then
		fabric_unload
		subnet_start
	else
		fabric_adapters
		for hca in $REPLY; do
			if [[ $hca == @(a|b|sm) ]]; then
				fabric_clear "$hca"
			else
				[[ ! -e /sys/class/infiniband/$hca ]] || fabric_remove "$hca"
				fabric_ctl forget "$hca"
			fi
		done
		for hca in a b; do
			[[ -e /sys/class/infiniband/$hca ]] || adapter_add "$hca"
			lift_faults "$hca"
			fabric_wait_active "$hca"
		done
	fi
	: >"$HOSTS_RUN/exempt"
	echo used >"$STATE"
}

connected()
{
	[[ $(<"$STATE") != connected ]] || return 0
	from_scratch
	hosts_start
	wait_connected
	echo connected >"$STATE"
}

# Like `connected`, for a case that does not put things back.
connected_once()
{
	connected
	echo used >"$STATE"
}

spoils_subnet()
{
	echo spoilt >"$STATE"
}

case_failed()
{
	local adapters hca host report

	echo broken >"$STATE"
	fabric_adapters
	adapters=$REPLY
	for hca in $adapters; do
		echo "adapter $hca: $(for report in checker counters qps; do
			fabric_show "$hca" $report
		done | grep -vx '[a-z_]* 0' | xargs)"
	done
	for host in a b c d; do
		[[ -e $HOSTS_RUN/$host/class/net/ib$host ]] || continue
		on "$host" ip -brief link show "ib$host"
		on "$host" ethtool -S "ib$host" | grep -v ': 0$' | xargs
	done
	case_log | tail -n 16
	fabric_describe_multicast 2>&1
	# Or the next case could not unload the driver.
	[[ ! -d $SLAB ]] || allocations_succeed
	for hca in $adapters; do
		lift_faults "$hca" 2>/dev/null
	done
}

case_cleanup()
{
	local state pid

	state=$(<"$STATE")
	echo broken >"$STATE"
	for pid in $(<"$FLOODS") $(<"$HELPERS"); do
		kill -KILL "$pid" 2>/dev/null || true
	done
	: >"$FLOODS"
	: >"$HELPERS"
	[[ $state == broken ]] || expect_no_violations
	echo "$state" >"$STATE"
}

unload_leaves_nothing()
{
	if [[ $(<"$STATE") == broken ]]; then
		connected
	fi
	echo broken >"$STATE"
	unload_drivers
	expect_nothing_left
	fabric_unload
}

# applies CASE: to this kind of adapter.
applies()
{
	local adapters script cases

	while read -r adapters script cases _; do
		if [[ ,$adapters, == *,$ADAPTER,* && $script == "${0##*/}" ]]; then
			[[ $cases != '*' && ! $1 =~ $cases ]] || return 1
		fi
	done <"${BASH_SOURCE[0]%/*}/inapplicable"
}

# run_driver_cases CASE...
run_driver_cases()
{
	local name names=()

	for name; do
		if [[ -n $name ]] && applies "$name"; then
			names+=("$name")
		fi
	done
	[[ -z ${SKIP_IDLE:-} ]] || preload
	LAST_CASE=${LAST_CASE-unload_leaves_nothing} run_cases "${names[@]}"
}

# expect_link HOST FILE VALUE
expect_link()
{
	link_read "$1" "$2"
	expect_eq "$REPLY" "$3" "$2 of ib$1"
}

# statistic HOST NAME: prints a counter of `ethtool -S`.
statistic()
{
	[[ $(on "$1" ethtool -S "ib$1") =~ \ $2:\ ([0-9]+) ]] || fail "ethtool -S has no $2"
	echo "${BASH_REMATCH[1]}"
}

# statistic_reaches HOST NAME NUMBER
statistic_reaches()
{
	(($(statistic "$1" "$2") >= $3))
}

# debugfs_has FILE REGEX
debugfs_has()
{
	local REPLY

	fabric_read "$DEBUGFS/$1" 2>/dev/null && [[ $REPLY =~ $2 ]]
}

# third_host: c is on an adapter of its own.
third_host()
{
	echo used >"$STATE"
	adapter_add c
	host_attach c
	wait_for has_carrier c
}

# expect_between HOST HOST: verified TCP, one way over IPv4 and back over IPv6.
expect_between()
{
	wait_between "$1" "$2"
	traffic tcp "from=$1" "to=$2" "address=${IPV4[$2]}" bytes=300000
	traffic tcp "from=$2" "to=$1" "address=${IPV6[$1]}" bytes=300000
}

expect_traffic()
{
	expect_between a b
}

# qp_is_running HCA: one other than the two for management.
qp_is_running()
{
	local REPLY

	fabric_report "$1" qps && [[ $REPLY =~ qpn\ 0x0*([2-9a-f]|[1-9a-f][0-9a-f]+)\ port\ .\ state\ RTS ]]
}

# has_a_qp_in_error HCA
has_a_qp_in_error()
{
	fabric_report "$1" qps && [[ $REPLY == *'state ERR'* ]]
}

# counter_rises HCA NAME AMOUNT COMMAND...: runs it, and waits for the counter.
counter_rises()
{
	local before

	counter_read "$1" "$2"
	before=$REPLY
	"${@:4}"
	wait_for counter_is "$1" "$2" -ge $((before + $3))
}

# parallel_streams FROM TO: eight verified TCP streams at once.
parallel_streams()
{
	local stream streams=()

	for stream in {1..8}; do
		background traffic tcp "from=$1" "to=$2" "address=${IPV4[$2]}" bytes=200000
		streams+=($!)
	done
	for stream in "${streams[@]}"; do
		wait "$stream"
	done
}

# forced_stops HCA: sets REPLY to how often a QP was reset or destroyed with work
# outstanding, which is right if the adapter never finishes that work. Any other
# count of the checker fails the case. Clears the adapter's counts.
forced_stops()
{
	local name value total=0

	fabric_report "$1" checker
	while read -r name value; do
		if [[ $name == @(reset|destroy)_with_work ]]; then
			total=$((total + value))
		elif [[ $value != 0 && $DRIVER == ib_ipoib_rs ]]; then
			fail "the checker counted $name=$value on $1"
		fi
	done <<<"$REPLY"
	fabric_clear "$1"
	REPLY=$total
}

# wait_flowing HCA: returns once the adapter has sent and received some more.
wait_flowing()
{
	local name

	for name in tx_packets rx_packets; do
		counter_read "$1" "$name"
		wait_for counter_is "$1" "$name" -ge $((REPLY + 32))
	done
}

# UDP both ways between the hosts.
flood_start()
{
	nice -n 5 traffic flood from=a to=b "address=${IPV4[b]}" &
	echo $! >>"$FLOODS"
	nice -n 5 traffic flood from=b to=a "address=${IPV4[a]}" &
	echo $! >>"$FLOODS"
	wait_flowing a
}

# Fails if a datagram was changed or repeated, or if none arrived.
flood_stop()
{
	local pid

	for pid in $(<"$FLOODS"); do
		kill "$pid"
		wait "$pid"
	done
	: >"$FLOODS"
}
