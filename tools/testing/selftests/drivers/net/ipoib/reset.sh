#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The QP goes through RESET under a two-way flood, by the fabric's own count.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"

# soon COMMAND...: wait_for, with less delay.
soon()
{
	local deadline=$((SECONDS + 15 * SLACK))

	until "$@"; do
		((SECONDS <= deadline)) || fail "timed out waiting for: $*"
		sleep 0.005
	done
}

# resets_under_flood CAUSE ROUNDS: the hosts take turns, and each sends and
# receives again before the next reset.
resets_under_flood()
{
	local round host name before total=0 hosts=(a b)

	connected
	flood_start
	for ((round = 0; round < $2; round++)); do
		host=${hosts[round % 2]}
		counter_read "$host" "$RESTARTS"
		before=$REPLY
		"$1" "$host"
		soon counter_is "$host" "$RESTARTS" -gt "$before"
		total=$((total + REPLY - before))
		for name in tx_packets rx_packets; do
			counter_read "$host" "$name"
			soon counter_is "$host" "$name" -gt "$REPLY"
		done
	done
	wait_flowing a
	flood_stop
	expect_ge "$total" "$2" "the number of resets"
	expect_traffic
	note "$total resets; $(fabric_verdict a b | xargs)"
}

qp_error()
{
	fabric_qp "$1" 1 err
}

# Both hosts have to move, or they lose each other.
pkey_change()
{
	local pkey=0xffff

	[[ $1 == b ]] || pkey=0x8001
	use_partition a "$pkey"
	use_partition b "$pkey"
	soon link_is a broadcast "*:40:1b:${pkey:2:2}:${pkey:4:2}:*"
	soon link_is b broadcast "*:40:1b:${pkey:2:2}:${pkey:4:2}:*"
}

qp_errors()
{
	local rounds=1000

	rust_only "does not recover from a QP error"
	# There, each firmware command of a reset is a round trip to the host.
	[[ $ADAPTER != mlx5* ]] || rounds=200
	resets_under_flood qp_error $rounds
	expect_eq "$(statistic a qp_forced_resets)" 0 qp_forced_resets
}

link_flaps() { resets_under_flood link_flap "$(scaled 10 60)"; }

pkey_changes()
{
	rust_only "keeps the groups of the old partition"
	resets_under_flood pkey_change "$(scaled 10 60)"
}

send_error()
{
	connected
	fabric_qp a 1 sqe
	expect_traffic
	statistic_reaches a tx_errors 1 || [[ $DRIVER != ib_ipoib_rs ]]
}

down_with_sends_outstanding()
{
	local before

	rust_only "waits out its deadline"
	connected
	before=$(statistic a tx_flushed)
	lift_byte_limit a "${IPV4[b]}"
	fabric_hold a sends
	on a ping -q -c50 -l50 -S 1000000 -W0.1 "${IPV4[b]}" || true
	link_flap a
	fabric_hold a none
	statistic_reaches a tx_flushed $((before + 50))
	expect_traffic
}

# The checker rightly counts the reset, but the buffers must outlive it.
adapter_that_never_flushes()
{
	rust_only "frees the buffers first"
	connected_once
	fabric_hold a flushes
	link_flap a
	fabric_hold a none
	expect_eq "$(statistic a qp_forced_resets)" 1 qp_forced_resets
	expect_eq "$(fabric_verdict a || true)" "a: reset_with_work=1" "the verdict"
	fabric_clear a
	expect_traffic
}

run_driver_cases qp_errors link_flaps pkey_changes send_error down_with_sends_outstanding \
	adapter_that_never_flushes
