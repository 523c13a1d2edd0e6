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
# A checker count fails the case that caused it. Leftover objects are counted
# each time the driver is unloaded, which the last case of every script does.

# shellcheck source=ktap.sh
. "$(dirname "${BASH_SOURCE[0]}")/ktap.sh"
# shellcheck source=hosts.sh
. "$(dirname "${BASH_SOURCE[0]}")/hosts.sh"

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

# rust_only REASON
rust_only()
{
	[[ $DRIVER == ib_ipoib_rs ]] || skip "the C driver $*"
}

# Prints the adapters that exist or existed.
adapters()
{
	local file

	for file in "$FABRIC_DIR"/*/checker; do
		file=${file%/checker}
		[[ ! -d $file ]] || echo "${file##*/}"
	done
}

# Only our driver answers to the checker. A case that runs the C driver on an
# adapter names it in $HOSTS_RUN/exempt.
expect_no_violations()
{
	local hca

	[[ $DRIVER == ib_ipoib_rs ]] || return 0
	for hca in $(adapters); do
		[[ " $(<"$HOSTS_RUN/exempt") " == *" $hca "* ]] || fabric_verdict "$hca" ||
			fail "the checker counted violations on $hca"
	done
}

unload_drivers()
{
	local module

	for module in ib_ipoib_rs ib_ipoib; do
		[[ ! -d /sys/module/$module ]] || rmmod "$module"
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

from_scratch()
{
	local state hca

	state=$(<"$STATE")
	echo broken >"$STATE"
	unload_drivers
	if [[ $state == broken ]]; then
		fabric_unload
		subnet_start
	else
		expect_nothing_left
		for hca in $(adapters); do
			if [[ $hca == @(a|b|sm) ]]; then
				fabric_clear "$hca"
			else
				[[ ! -e /sys/class/infiniband/$hca ]] || fabric_remove "$hca"
				fabric_ctl forget "$hca"
			fi
		done
		for hca in a b; do
			[[ -e /sys/class/infiniband/$hca ]] || adapter_add "$hca"
			fabric_pkey "$hca" 1 sm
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

case_failed()
{
	local hca host

	echo broken >"$STATE"
	for hca in $(adapters); do
		echo "adapter $hca: $(grep -hv ' 0$' "$FABRIC_DIR/$hca"/{checker,counters,qps} | xargs)"
	done
	for host in a b; do
		[[ -e $HOSTS_RUN/$host/class/net/ib$host ]] || continue
		on "$host" ip -brief link show "ib$host"
		on "$host" ethtool -S "ib$host" | grep -v ': 0$' | xargs
	done
	dmesg | tail -n 12
}

case_cleanup()
{
	local state pid

	state=$(<"$STATE")
	echo broken >"$STATE"
	for pid in $(<"$FLOODS"); do
		kill -KILL "$pid" 2>/dev/null || true
	done
	: >"$FLOODS"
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

# run_driver_cases CASE...
run_driver_cases()
{
	CASES=${CASES:+$CASES|^unload_leaves_nothing$}
	run_cases "$@" unload_leaves_nothing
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

# Verified TCP in both directions, one over IPv4 and one over IPv6.
expect_traffic()
{
	wait_connected
	traffic tcp from=a to=b "address=${IPV4[b]}" bytes=300000
	traffic tcp from=b to=a "address=${IPV6[a]}" bytes=300000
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
