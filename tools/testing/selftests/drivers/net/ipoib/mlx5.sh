#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What the driver has to allow for in mlx5's enhanced data path and in its RDMA device.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"
# shellcheck source=lib/python.sh
. "$(dirname "$0")/lib/python.sh"

TRACE=/sys/kernel/tracing

needs_kprobes()
{
	[[ -e $TRACE/trace ]] || mount -t tracefs none "$TRACE"
	[[ -e $TRACE/kprobe_events ]] || skip "the kernel has no kprobes"
}

# Records each MTU that mlx5 is told to size a parent's receive buffers for.
sizes_watch()
{
	# shellcheck disable=SC2016 # the kernel's variable
	[[ -d $TRACE/events/kprobes/sized ]] ||
		echo 'p:sized mlx5_core:mlx5i_change_mtu mtu=$arg2:u32' >>"$TRACE/kprobe_events"
	echo 1 >"$TRACE/events/kprobes/sized/enable"
	: >"$TRACE/trace"
}

# sizes_are MTU...: those since sizes_watch, in order.
sizes_are()
{
	local line sizes=()

	while read -r line; do
		[[ $line != *' sized: '* ]] || sizes+=("${line##*mtu=}")
	done <<<"$(<"$TRACE/trace")"
	REPLY=${sizes[*]}
	[[ $REPLY == "$*" ]]
}

# expect_sizes MTU...
expect_sizes()
{
	sizes_are "$@" || fail "the buffers were sized for '$REPLY', not for '$*'"
}

narrow_children_leave_the_parent_alone()
{
	local changes

	needs_kprobes
	connected
	link_read a carrier_changes
	changes=$REPLY
	sizes_watch
	host_ip a "link add link iba name unused type ipoib pkey 0x8002"
	child_attach c a pkey 0x8001
	wait_for has_carrier c
	host_ip a "link del unused"
	host_ip c "link del ibc"
	wait_connected
	expect_sizes
	expect_link a carrier_changes "$changes"
}

buffers_follow_the_widest_group()
{
	rust_only "sizes the buffers by the parent's MTU alone"
	needs_kprobes
	connected
	child_attach d b pkey 0x8002
	wait_for has_carrier d
	sizes_watch
	child_attach c a pkey 0x8002
	wait_for has_carrier c
	expect_sizes 4092
	expect_between c d

	# The parent joins its group again before or after the child does.
	fabric_cable a 1 out
	wait_for has_no_carrier c
	fabric_cable a 1 in
	wait_between c d
	expect_sizes 4092

	host_ip c "link set ibc down"
	wait_for sizes_are 4092 2044
	host_ip c "link set ibc up"
	wait_between c d
	host_ip c "link del ibc"
	wait_for sizes_are 4092 2044 4092 2044
	host_ip d "link del ibd"
	wait_connected
}

peer_with_a_higher_mtu_is_heard()
{
	rust_only "sizes the buffers by the parent's MTU alone"
	needs_kprobes
	connected
	sizes_watch
	host_ip a "link set iba mtu 1280"
	traffic udp from=b to=a "address=${IPV4[a]}" count=4 size=2000
	host_ip a "link set iba mtu 2044"
	expect_sizes
}

# Gives host c a child in b's partition. Host b forgets the QPN of any earlier one.
child_beside_b()
{
	child_attach c a
	host_ip b "neigh flush dev ibb"
}

lacks_its_parent()
{
	[[ $(on c ethtool ibc) == *'Link detected: no ('*'did not set receiver ready)'* ]] &&
		has_no_carrier c
}

child_of_a_parent_that_is_down()
{
	rust_only "shows carrier"
	connected
	host_ip a "link set iba down"
	child_beside_b
	wait_for lacks_its_parent
	log_has "ibc: no carrier on P_Key 0xffff: the parent"
	host_ip a "link set iba up"
	wait_between c b
	host_ip c "link del ibc"
	wait_connected
}

child_of_a_parent_without_a_pkey()
{
	rust_only "shows carrier"
	connected
	child_beside_b
	wait_between c b
	use_partition a 0
	wait_for lacks_its_parent
	fabric_pkey a 1 sm
	wait_between c b
	host_ip c "link del ibc"
	wait_connected
}

# Makes a child for host c that has never been up, and has host d flood its link address.
flood_new_child()
{
	rust_only "panics"
	connected
	child_attach d b pkey 0x8001
	namespace_add c
	host_ip a "link add link iba name ibc type ipoib pkey 0x8001" "link set ibc netns c"
	host_ip c "address add ${IPV4[c]}/24 dev ibc"
	link_read c address
	host_ip d "neigh replace ${IPV4[c]} lladdr $REPLY dev ibd nud permanent"
	wait_for has_carrier d
	# Several flows, so that one reaches the last channel, whose statistics come last.
	for _ in {1..6}; do
		background traffic flood from=d to=c "address=${IPV4[c]}" size=64 gap=2
	done
	wait_for sent_at_least d 3000
}

# sent_at_least HOST PACKETS
sent_at_least()
{
	link_read "$1" statistics/tx_packets && ((REPLY >= $2))
}

# Ends what flood_new_child began, once the child receives.
flood_arrives()
{
	wait_for link_is c statistics/rx_packets '???*'
	host_ip c "link del ibc"
	host_ip d "link del ibd"
}

# mlx5 steers packets to a child before it allocates the statistics that count them.
first_open_under_a_flood()
{
	local changes

	flood_new_child
	link_read a carrier_changes
	changes=$REPLY
	host_ip c "link set ibc up"
	# The parent's channels must not outnumber the child's statistics.
	expect_failure on a ethtool -L iba combined 1
	flood_arrives
	expect_link a carrier_changes "$changes"
}

# open_is_refused_once COMMAND: mlx5 leaves the underlay QP in ERR. The child is in
# another namespace than its parent, where mlx5 could not look that up again.
open_is_refused_once()
{
	local host

	rust_only "fails every later open"
	connected
	child_beside_b
	wait_between c b
	for host in c a; do
		host_ip "$host" "link set ib$host down"
		wait_for link_is c operstate down
		fabric_fail a "$1" 1
		host_ip "$host" "link set ib$host up"
		wait_for log_has "ib$host: cannot start the queue pair"
		wait_between "$host" b
	done
	wait_between c b
	host_ip c "link del ibc"
}

# first_open_is_refused COMMAND: before or after mlx5 has enabled steering.
first_open_is_refused()
{
	flood_new_child
	fabric_fail a "$1" 1
	host_ip c "link set ibc up"
	log_has "ibc: cannot start the queue pair"
	flood_arrives
}

# mlx5_ib drops events while it probes, and the RDMA core's copy of the P_Key table is
# then stale. pkey_table_is_stale absent|moved: what that copy says of 0x8001.
pkey_table_is_stale()
{
	rust_only "does not log the P_Key that it lacks"
	connected
	child_attach d b pkey 0x8001
	case $1 in
	absent) use_partition a 0xffff ;;
	moved) fabric_pkey a 1 0=0xffff 1=0 2=0 3=0x8001 ;;
	esac
	# The driver hears of a change after the core has updated its copy.
	child_attach c a pkey 0x8002
	wait_for log_has "ibc: no carrier on P_Key 0x8002: the port has no such P_Key"
	host_ip c "link del ibc"
	fabric_mute a pkey_change
	fabric_pkey a 1 0=0xffff 1=0 2=0x8001 3=0
	child_attach c a pkey 0x8001
	wait_between c d
	pkey_table_restore
}

pkey_table_restore()
{
	host_ip c "link del ibc"
	host_ip d "link del ibd"
	fabric_mute a none
	fabric_pkey a 1 sm
	wait_connected
}

# No other event has the RDMA core read the table again.
waiting_child_looks_again_at_any_event()
{
	rust_only "looks again only when it is set up"
	connected
	use_partition a 0xffff
	child_attach c a pkey 0x8001
	child_attach d b pkey 0x8001
	wait_for log_has "ibc: no carrier on P_Key 0x8001: the port has no such P_Key"
	fabric_mute a pkey_change
	fabric_pkey a 1 2=0x8001
	fabric_event a 1 client_reregister
	wait_between c d
	pkey_table_restore
}

segments_are_not_limited_as_in_basic_mode()
{
	connected
	expect_match "$(on a ip -d link show iba)" ' tso_max_segs 65535 '
}

foreign_qkey_is_logged()
{
	local warning='receives only with the Q_Key 0xb1b'

	rust_only "is silent"
	connected
	spoils_subnet
	subnet_partitions 'Keyed=0x0003, ipoib, Q_Key=0x4d2 : ALL=full;'
	child_attach d b pkey 0x8001
	child_attach c a pkey 0x8003
	wait_for has_carrier d
	wait_for log_has "ibc: [^"$'\n'"]*$warning"
	expect_eq "$(case_log | grep -c "$warning")" 1 "the number of such lines"
}

hardware_time_stamps()
{
	[[ -d /sys/class/ptp ]] || skip "the kernel has no PTP clocks, without which mlx5 stamps nothing"
	connected_once
	python_start hardware_stamps
	echo "$PYTHON_PID" >>"$HELPERS"
	python_call stamped_at_both_ends "${IPV4[b]}"
}

run_driver_cases hardware_time_stamps narrow_children_leave_the_parent_alone buffers_follow_the_widest_group \
	peer_with_a_higher_mtu_is_heard child_of_a_parent_that_is_down \
	child_of_a_parent_without_a_pkey first_open_under_a_flood \
	"open_is_refused_once "{RST2INIT,INIT2RTR,RTR2RTS}_QP \
	"first_open_is_refused "{RTR2RTS_QP,CREATE_TIS} "pkey_table_is_stale "{absent,moved} \
	waiting_child_looks_again_at_any_event segments_are_not_limited_as_in_basic_mode \
	foreign_qkey_is_logged
