#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What an admin can see: the reason for no carrier, counters by cause, reasons for
# drops, tracepoints and debugfs.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"
# shellcheck source=lib/tracing.sh
. "$(dirname "$0")/lib/tracing.sh"

NOBODY=00:00:00:48:fe:80:00:00:00:00:00:00:00:00:00:00:00:00:be:ef

start()
{
	rust_only "has none of this"
	connected
}

ethtool_says()
{
	[[ $(on "$1" ethtool "ib$1") == *"Link detected: $2"* ]]
}

# expect_reason HOST ETHTOOLS-WORDS LOGGED-WORDS
expect_reason()
{
	wait_for ethtool_says "$1" "no ($2)"
	fabric_until $((20 * SLACK)) log_has "ib$1: no carrier[^:]*: [^:]*$3"
}

no_cable_and_no_manager()
{
	start
	fabric_cable a 1 out
	expect_reason a "No cable" "check the cable"
	fabric_state a 1 init
	fabric_cable a 1 in
	expect_reason a "Autoneg, No partner detected" "check that one is running"
	fabric_state a 1 sm
	wait_for ethtool_says a yes
	wait_connected
}

# An adapter need not raise an event when its link comes up without a subnet manager.
reason_is_that_of_the_present()
{
	start
	spoils_subnet
	fabric_sm_stop sm
	fabric_cable a 1 out
	expect_reason a "No cable" "check the cable"
	fabric_cable a 1 in
	expect_match "$(on a ethtool iba)" 'Link detected: no \(Autoneg, No partner detected\)'
}

no_pkey()
{
	start
	child_attach c a pkey 0x8077
	expect_reason c "Logical mismatch" "check the partitions"
	host_ip c "link del ibc"
}

no_broadcast_group()
{
	start
	spoils_subnet
	subnet_partitions 'Storage=0x0003 : ALL=full;'
	child_attach c a pkey 0x8003
	expect_reason c "Autoneg, No HCD" "check the partition's ipoib flag"
	expect_ge "$(statistic c join_refused)" 1 join_refused
	host_ip c "link del ibc"
}

no_such_guid()
{
	start
	namespace_add c
	host_ip a "link add link iba name ibc type ipoib" "link set ibc netns c"
	link_read c address
	host_ip c "link set ibc address ${REPLY%??:??}be:ef"
	host_configure c
	expect_reason c "EEPROM issue" "GUID"
	host_ip c "link del ibc"
}

# counts NAME TOTAL COMMAND...
counts()
{
	local before total

	before=$(statistic a "$1")
	total=$(statistic a "$2")
	"${@:3}"
	fabric_until $((20 * SLACK)) statistic_reaches a "$1" $((before + 1))
	statistic_reaches a "$2" $((total + 1))
}

each_reset_has_its_counter()
{
	start
	counts reset_link_down qp_resets link_flap a
	wait_connected
	counts reset_port_change qp_resets use_partition a 0x8001
	fabric_pkey a 1 sm
	wait_connected
	[[ $ADAPTER != mlx5 ]] || return 0
	counts reset_qp_error qp_resets fabric_qp a 1 err
	wait_connected
	[[ $DATA_PATH != basic ]] || counts reset_tuning qp_resets on a ethtool -G iba rx 128
	counts reset_cq_error qp_resets fabric_cq a
	wait_connected
	forced_stops a
}

send_to()
{
	traffic frame from=a device=iba protocol=0x0800 payload=45000014 "destination=$1" || true
}

each_failed_query_has_its_counter()
{
	start
	counts path_refused path_failures send_to $NOBODY
	fabric_lose_sa a all
	counts path_unanswered path_failures send_to "${NOBODY%??}00"
	fabric_lose_sa a none
}

failed_address_handle_has_its_counter()
{
	start
	fabric_fail a create_ah 1 always
	link_read b address
	counts path_local_error path_failures send_to "${REPLY:0:30}00:07${REPLY:35}"
	fabric_fail a none
}

drops_have_reasons()
{
	start
	trace_start skb:kfree_skb
	send_to "${NOBODY//[1-9a-f]/0}"
	wait_for trace_has 'reason: DEV_HDR'
	send_to "${NOBODY%??}01"
	wait_for trace_has 'reason: NEIGH_FAILED'
	traffic frame from=a device=iba protocol=0x88b5 payload=00 "destination=$NOBODY" || true
	wait_for trace_has 'reason: UNHANDLED_PROTO'
	trace_start
}

flushed_sends_have_a_reason()
{
	start
	lift_byte_limit a "${IPV4[b]}"
	fabric_hold a sends
	on a ping -q -c20 -l20 -S 1000000 -W0.1 "${IPV4[b]}" || true
	trace_start skb:kfree_skb
	link_flap a
	fabric_hold a none
	expect_ge "$(grep -c 'reason: DEV_READY' $TRACING/trace)" 20 "the number of such drops"
	trace_start
}

tracepoints_follow_a_restart()
{
	local steps='send shut.*receive shut.*state=ERR err=0.*state=RESET.*state=INIT'

	steps+='.*receive open.*state=RTR.*state=RTS.*send open'
	[[ $DATA_PATH == basic ]] || steps='provider shut.*provider open'
	start
	trace_start 'ipoib:*'
	link_flap a
	wait_connected
	expect_match "$(<$TRACING/trace)" "$steps"
	trace_has 'ipoib_join: dev=iba gid=ff12:401b:ffff::ffff:ffff ended.* asked.* granted'
	trace_has 'ipoib_path: dev=iba gid=fe80::[0-9a-f:]+ granted'
	trace_start
}

connections_can_be_seen()
{
	start
	echo used >"$STATE"
	invite_connections b
	trace_start ipoib:ipoib_connection
	host_ip a "link set iba type ipoib mode connected"
	wait_for answers a "${IPV4[b]}"
	wait_for grep -qEx 'to fe80:[0-9a-f:]+ qpn 0x[0-9a-f]{6} established waiting 0 channel [0-3]' \
		$DEBUGFS/iba_connections
	wait_for grep -qEx 'from fe80:[0-9a-f:]+ qpn 0x[0-9a-f]{6} channel 0' $DEBUGFS/ibb_connections
	host_ip a "link set iba type ipoib mode datagram"
	wait_for trace_has 'dev=iba [^ ]+ asking.*dev=iba [^ ]+ established.*dev=iba [^ ]+ closed'
	trace_has 'dev=ibb [^ ]+ accepting'
	trace_start
}

debugfs_shows_paths_and_groups()
{
	local lid n=$'\n'

	start
	wait_connected
	printf -v lid '0x%04x' "$(</sys/class/infiniband/b/ports/1/lid)"
	expect_match "$(<$DEBUGFS/iba_path)" \
		"GID: fe80:0:0:0:[0-9a-f:]+$n  complete:    yes$n  DLID:     $lid$n  SL: +0$n  rate: +[0-9.]+ Gb/sec"
	expect_match "$(<$DEBUGFS/iba_mcg)" \
		"GID: ff12:401b:ffff:0:0:0:0:1$n  created: +[0-9]+$n  queuelen: +0$n  complete: +yes$n  send_only: +no"
	debugfs_has iba_mcg '^GID: ff12:401b:ffff:0:0:0:ffff:ffff'
	expect_match "$(<$DEBUGFS/iba_state)" 'link: Connected.*pkey: 0xffff at index 0.*broadcast: Member'
	[[ $ADAPTER == mlx5 ]] ||
		debugfs_has iba_rings 'channel 0 qpn 0x[0-9a-f]{6} receives [0-9]+ sends [0-9]+'
}

debugfs_follows_the_name()
{
	start
	host_ip a "link add link iba name blue type ipoib"
	wait_for test -e $DEBUGFS/blue_state
	host_ip a "link set blue name green"
	wait_for test -e $DEBUGFS/green_state
	[[ ! -e $DEBUGFS/blue_state ]] || fail "the old name has stayed"
	# A namesake in another namespace goes without, and without complaint.
	host_ip b "link add link ibb name green type ipoib" "link del green"
	[[ -e $DEBUGFS/green_state ]] || fail "the namesake took the files away"
	expect_failure log_has debugfs
	host_ip a "link del green"
	[[ ! -e $DEBUGFS/green_state ]] || fail "the files outlived their interface"
}

open_file_keeps_the_module()
{
	start
	echo used >"$STATE"
	exec 3<$DEBUGFS/iba_state
	expect_failure rmmod "$DRIVER"
	fabric_remove a
	expect_failure cat <&3
	exec 3<&-
	rmmod "$DRIVER"
}

run_driver_cases no_cable_and_no_manager no_pkey no_such_guid each_reset_has_its_counter \
	each_failed_query_has_its_counter failed_address_handle_has_its_counter drops_have_reasons \
	flushed_sends_have_a_reason tracepoints_follow_a_restart \
	debugfs_shows_paths_and_groups debugfs_follows_the_name connections_can_be_seen \
	open_file_keeps_the_module no_broadcast_group reason_is_that_of_the_present
