#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Our driver and the C driver as two nodes would run them: each in a guest of its own, on
# the real mlx5 driver, with one switch between them. Needs tools/testing/vm/boot-pair.
# Host a and OpenSM are in this guest; host b is in the other.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"
# shellcheck source=lib/peer.sh
. "$(dirname "$0")/lib/peer.sh"

DATA=$PEER_RUN/data
PORT=5001

subnet_once()
{
	[[ -d $PEER_RUN ]] || skip "needs a second guest, from boot-pair"
	rust_only "is the other party"
	[[ ! -e $DATA ]] || return 0
	fabric_load
	subnet_partitions
	fabric_add sm
	adapter_add a
	fabric_sm_start sm
	echo b >"$HOSTS_RUN/exempt"
	head -c 1000003 /dev/urandom >"$DATA"
}

# configure HOST MODE: prints the line that does it, for either guest.
configure()
{
	echo "host_attach $1"
	[[ $2 != *connected ]] || echo "host_ip $1 'link set ib$1 type ipoib mode connected'"
	echo "wait_for has_carrier $1"
}

# start OUR-MODE MODE-OF-C: `enhanced`, or basic `datagram` or `connected`; ours may also be
# `enhanced_connected`. The C driver is in basic mode only on an adapter that offers no other.
start()
{
	local ours=0 theirs=off

	subnet_once
	[[ $1 != enhanced* ]] || ours=1
	[[ $2 != enhanced ]] || theirs=on
	unload_drivers
	modprobe ib_ipoib_rs "ipoib_enhanced=$ours"
	peer "fabric_load
		if [[ -e /sys/class/infiniband/b ]]; then
			close_connections b
			fabric_remove b
		fi
		adapter_add b enhanced=$theirs
		modprobe ib_ipoib
		$(configure b "$2")"
	eval "$(configure a "$1")"
	expect_match "$(peer 'on b ethtool -i ibb')" $'^driver: (mlx5_core.)?ib_ipoib]?\n'
	expect_failure test -d /sys/module/ib_ipoib
	counter_is a live_netdev -eq "$ours"
	counter_is b live_netdev -eq "$([[ $theirs == on ]] && echo 1 || echo 0)"
	echo used >"$STATE"
}

# echoes ADDRESS: b sends back what it gets, and every byte has to be the same.
echoes()
{
	peer "on b socat -t $((10 * SLACK)) TCP6-LISTEN:$PORT,reuseaddr EXEC:cat </dev/null &>/dev/null &"
	on a socat -t $((10 * SLACK)) - "TCP:$1:$PORT,retry=200,interval=0.05" <"$DATA" >"$CASE_DIR/echo"
	cmp "$DATA" "$CASE_DIR/echo"
}

# pair OUR-MODE MODE-OF-C
pair()
{
	local host mode before=()

	start "$1" "$2"
	for host in a b; do
		counter_read $host rc_sent
		before+=("$REPLY")
	done
	wait_for answers a "${IPV4[b]}"
	peer "wait_for answers b ${IPV6[a]}"
	# With -L, only the other node can answer for the all-nodes group.
	wait_for on a ping -nqL -c1 -W1 ff02::1%iba
	peer "wait_for on b ping -nqL -c1 -W1 ff02::1%ibb"
	echoes "${IPV4[b]}"
	echoes "[${IPV6[b]}]"
	wait_for on a ping -nq -c1 -W1 -M dont -s 20000 "${IPV4[b]}"

	# A node in connected mode connects to any peer that can, whatever that one's mode.
	for mode in "a $1 $2 ${before[0]}" "b $2 $1 ${before[1]}"; do
		read -ra mode <<<"$mode"
		if [[ ${mode[1]} == *connected && ${mode[2]} != enhanced ]]; then
			counter_is "${mode[0]}" rc_sent -gt "${mode[3]}"
		else
			counter_is "${mode[0]}" rc_sent -eq "${mode[3]}"
		fi
	done
}

children_meet()
{
	start enhanced enhanced
	child_attach c a pkey 0x8001
	peer "child_attach d b pkey 0x8001"
	wait_for on c ping -nq -c1 -W1 -M 'do' -s 2016 "${IPV4[d]}"
	peer "wait_for answers d ${IPV6[c]}"
}

# With PEER_SERIES, two builds of our driver for different kernels meet.
ours_in_both_guests()
{
	local before

	start enhanced_connected enhanced
	peer "rmmod ib_ipoib
		modprobe ib_ipoib_rs
		$(configure b connected)"
	counter_read b rc_sent
	before=$REPLY
	wait_for answers a "${IPV4[b]}"
	echoes "${IPV4[b]}"
	echoes "[${IPV6[b]}]"
	counter_is b rc_sent -gt "$before"
	peer "rmmod ib_ipoib_rs"
}

ours_leaves_nothing()
{
	subnet_once
	unload_drivers
	expect_nothing_left
	fabric_unload
}

LAST_CASE=ours_leaves_nothing run_driver_cases \
	"pair "{enhanced,enhanced_connected,datagram,connected}" "{enhanced,datagram,connected} \
	children_meet ours_in_both_guests
