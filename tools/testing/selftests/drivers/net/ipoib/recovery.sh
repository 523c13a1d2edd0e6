#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# After each fault, traffic comes back unaided. Documentation/recovery.rst has the
# results. With the C driver, a case that it fails tries down and up, and skips.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"

# Seconds, before SLACK: after an event, and after one back-off period.
ANNOUNCED=2
SILENT=16
# A new OpenSM answers the first join long before it has set up every port and group.
NEW_MANAGER=5

GROUPS_OF_A=(239.1.2.3/32 ff05::1234/128)

# Hosts c and d are children of a and b, and a listens to two groups.
start()
{
	local host

	connected
	[[ ! -e $HOSTS_RUN/c/class/net/ibc ]] || return 0
	child_attach c a pkey 0x8001
	child_attach d b pkey 0x8001
	host_ip a "address add ${GROUPS_OF_A[0]} dev iba autojoin" \
		"address add ${GROUPS_OF_A[1]} dev iba autojoin"
	host_ip b "route add 224.0.0.0/4 dev ibb"
	for host in a b c d; do
		check_neighbours_often "$host"
	done
	everything_flows
}

everything_flows()
{
	local flow pid pids=() status=0

	for flow in "a b ${IPV4[b]}" "b a ${IPV6[a]}" "c d ${IPV6[d]}" "d c ${IPV4[c]}" \
		"b a ${GROUPS_OF_A[0]%/*}" "b a ${GROUPS_OF_A[1]%/*}"; do
		# shellcheck disable=SC2086 # three words
		reaches $flow &
		pids+=($!)
	done
	for pid in "${pids[@]}"; do
		wait "$pid" || status=1
	done
	return "$status"
}

# expect_back SECONDS: call it as the fault ends.
expect_back()
{
	local host

	clock_start
	if PATIENCE=$(($1 * SLACK)) everything_flows; then
		clock_read
		note "${FUNCNAME[1]}: traffic is back after $REPLY ms"
		return
	fi
	[[ $DRIVER != ib_ipoib_rs ]] || fail "traffic was not back in $(($1 * SLACK)) s"

	spoils_subnet
	if everything_flows 2>"$CASE_DIR/dead"; then
		clock_read
		skip "the C driver takes $((REPLY / 1000)) s"
	fi
	link_read c operstate
	note "$(xargs <"$CASE_DIR/dead"); the child is $REPLY"
	for host in a b c d; do
		link_flap "$host"
	done
	host_ip b "route replace 224.0.0.0/4 dev ibb"
	everything_flows || skip "the C driver stays dead after down and up"
	skip "the C driver needs down and up"
}

# each_carrier CHECK: of a and its child.
each_carrier()
{
	wait_for "$1" a
	wait_for "$1" c
}

cable_flap()
{
	start
	fabric_cable a 1 out
	each_carrier has_no_carrier
	fabric_cable a 1 in
	fabric_wait_active a
	expect_back $ANNOUNCED
}

port_held_in_init()
{
	start
	fabric_state a 1 init
	each_carrier has_no_carrier
	fabric_state a 1 sm
	expect_back $ANNOUNCED
}

client_reregister()
{
	start
	counter_rises a sa_joins 1 fabric_event a 1 client_reregister
	expect_back $ANNOUNCED
}

sm_restart()
{
	start
	fabric_sm_stop sm
	counter_rises a sa_joins 1 fabric_sm_start sm
	expect_back $NEW_MANAGER
}

# sm_absence SECONDS: known peers stay in reach, and a port that bounces waits.
sm_absence()
{
	start
	fabric_sm_stop sm
	sleep "$1"
	wait_connected
	fabric_cable a 1 out
	each_carrier has_no_carrier
	fabric_cable a 1 in
	fabric_sm_start sm
	fabric_wait_active a
	expect_back $NEW_MANAGER
}

# Its host's kernel then turns down each request in its place, which proves nothing.
sm_dies_before_we_have_rejoined()
{
	start
	fabric_sm_stop sm
	fabric_event b 1 client_reregister
	# A stale path is asked for again only when a packet uses it.
	background traffic flood from=a to=b "address=${IPV4[b]}" gap=20
	counter_rises a sa_path_requests 1 fabric_event a 1 client_reregister
	[[ $DRIVER != ib_ipoib_rs ]] ||
		wait_for statistic_reaches a path_failures $(($(statistic a path_failures) + 4))
	end_process $!
	if [[ $DRIVER == ib_ipoib_rs ]]; then
		has_carrier a
		has_carrier c
		everything_flows
	fi
	counter_rises a sa_joins 1 fabric_sm_start sm
	expect_back $NEW_MANAGER
}

sends_as_a_non_member()
{
	everything_flows
	saquery -C sm --smkey 1 MCMR --mgid ff12:601b:ffff::1234 | grep -q 'JoinState\.*0x4'
}

# Host b may not create a group, so it joins as a non-member, of which nobody tells
# it that the group has ended.
sender_follows_a_group_that_is_made_again()
{
	rust_only "never joins as a non-member"
	start
	echo used >"$STATE"
	fabric_old_sa b on
	counter_rises b sa_joins 1 fabric_event b 1 client_reregister
	# The old route works until the join has been made again.
	wait_for sends_as_a_non_member
	counter_rises a sa_leaves 1 host_ip a "address del ${GROUPS_OF_A[1]} dev iba"
	host_ip a "address add ${GROUPS_OF_A[1]} dev iba autojoin"
	expect_back $SILENT
	fabric_old_sa b off
}

replies()
{
	grep -c 'bytes from' "$CASE_DIR/ping" || true
}

replies_reach()
{
	(($(replies) >= $1))
}

sm_failover()
{
	local ping last

	start
	spoils_subnet
	printf '%s\n' 'sminfo_polling_timeout 500' 'polling_retry_number 2' >"$CASE_DIR/opensm.conf"
	fabric_add standby
	fabric_wait_active standby
	fabric_sm_start standby 1 -F "$CASE_DIR/opensm.conf"
	wait_for grep -q 'Entering STANDBY' "$FABRIC_RUN/standby/opensm.out"

	background_on a ping -n -i 0.01 "${IPV4[b]}" >"$CASE_DIR/ping"
	ping=$!
	wait_for replies_reach 10
	counter_rises a sa_joins 1 fabric_sm_stop sm
	expect_back $NEW_MANAGER
	wait_for replies_reach $(($(replies) + 100))
	end_process $ping
	last=$(sed -n 's/.*icmp_seq=\([0-9]*\).*/\1/p' "$CASE_DIR/ping" | sort -n | tail -n 1)
	[[ $DRIVER == ib_ipoib_rs || $(replies) == "$last" ]] ||
		skip "the C driver lost $((last - $(replies))) of $last pings"
	expect_eq "$(replies)" "$last" "the number of replies"
}

path_fails_after_reregistering()
{
	counter_rises a sa_joins 1 fabric_event a 1 client_reregister
	fabric_until "$SLACK" statistic_reaches a path_failures 1 2>/dev/null
}

# An SA that has just taken over refuses the paths to ports that it has yet to find.
new_managers_refusals_are_doubted()
{
	rust_only "drops its paths"
	from_scratch
	hosts_start
	wait_connected
	link_read b address
	host_ip a "neigh replace ${IPV4[b]} lladdr $REPLY dev iba nud permanent"
	background_on a ping -nq -i 0.05 "${IPV4[b]}"
	fabric_cable b 1 out
	wait_for path_fails_after_reregistering
	wait_for statistic_reaches a path_failures 4
	expect_eq "$(statistic a tx_drop_unresolved)" 0 "the number of packets without a path"
	fabric_until $((40 * SLACK)) statistic_reaches a tx_drop_unresolved 1
}

# For b, which gets no event, this is a peer's silent change.
lid_change()
{
	start
	counter_rises a sa_joins 1 fabric_lid a 1 0x2000
	expect_back $ANNOUNCED
}

lid_change_without_an_event()
{
	start
	fabric_mute a lid_change
	fabric_lid a 1 0x2001
	expect_back $SILENT
	fabric_mute a none
}

pkey_moves_to_another_index()
{
	start
	counter_rises a "$RESTARTS" 1 fabric_pkey a 1 0=0xffff 1=0 2=0 3=0 9=0x8001
	expect_back $ANNOUNCED
	fabric_pkey a 1 sm
	everything_flows
}

pkeys_removed_and_restored()
{
	start
	fabric_pkey a 1 0=0 1=0 2=0 3=0 9=0
	each_carrier has_no_carrier
	fabric_pkey a 1 sm
	expect_back $ANNOUNCED
}

pkey_at_index_0_changes()
{
	local host

	start
	echo used >"$STATE"
	for host in a b; do
		fabric_pkey "$host" 1 0=0x8002 1=0xffff 2=0x8001 3=0
	done
	for host in a b; do
		wait_for link_is "$host" broadcast '*:40:1b:80:02:*'
	done
	expect_back $ANNOUNCED
}

subnet_prefix_changes()
{
	local host

	start
	spoils_subnet
	fabric_sm_stop sm
	counter_rises a sa_joins 1 fabric_sm_start sm 1 --subnet_prefix 0xfec0000000000001
	expect_back $NEW_MANAGER
	for host in a b c d; do
		wait_for link_is "$host" address '??:??:??:??:fe:c0:00:00:00:00:00:01:*'
	done
}

# The wait between tries has grown by the time the replies get through again.
sa_replies_lost()
{
	start
	fabric_lose_sa a all
	counter_rises a sa_replies_lost 1 fabric_event a 1 client_reregister
	ends_within 10 host_ip a "link set iba down"
	wait_for link_is c operstate down
	counter_rises a sa_replies_lost "$(scaled 30 150)" host_ip a "link set iba up"
	has_no_carrier a
	fabric_lose_sa a none
	expect_back $SILENT
}

send_queue_error()
{
	start
	fabric_qp a 1 sqe
	expect_back $ANNOUNCED
}

qp_error()
{
	start
	fabric_qp a 1 err
	expect_back $ANNOUNCED
}

# The dead CQ takes no flushes, so each of the two QPs has to go with its work.
cq_error()
{
	start
	[[ $DRIVER == ib_ipoib_rs ]] || allow_kernel_message 'NETDEV WATCHDOG'
	fabric_cq a
	expect_back $ANNOUNCED
	forced_stops a
	expect_le "$REPLY" 2 "the number of forced stops"
}

carrier_has_dropped()
{
	link_read a carrier_down_count && ((REPLY > $1))
}

# The drain of b holds RTNL, so the worker cannot come.
cq_error_takes_carrier_at_once()
{
	local drops closing

	rust_only "does not notice a CQ error"
	start
	echo used >"$STATE"
	link_read a carrier_down_count
	drops=$REPLY
	fabric_hold b flushes
	background host_ip b "link set ibb down"
	closing=$!
	wait_for has_a_qp_in_error b
	fabric_cq a
	wait_for carrier_has_dropped "$drops"
	has_a_qp_in_error b || fail "carrier stayed until RTNL was free"
	fabric_hold b none
	wait "$closing"
	host_ip b "link set ibb up"
	wait_connected
	forced_stops a
	forced_stops b
}

c_peer_follows_a_cq_error()
{
	local address

	rust_only "is the other party"
	from_scratch
	echo b >"$HOSTS_RUN/exempt"
	modprobe ib_ipoib
	modprobe ib_ipoib_rs coexist=1
	host_attach a a 1 ib_ipoib_rs
	host_attach b b 1 ib_ipoib
	wait_between a b
	wait_between b a
	link_read a address
	address=$REPLY
	fabric_cq a
	wait_for address_is_not a "$address"
	# Only b sends, and sooner than it would check its neighbour by itself.
	PATIENCE=$((ANNOUNCED * SLACK)) reaches b a "${IPV4[a]}"
	PATIENCE=$((ANNOUNCED * SLACK)) reaches b a "${IPV6[a]}"
	forced_stops a
}

watchdog_has_fired()
{
	grep -qvx 0 "$HOSTS_RUN"/a/class/net/iba/queues/tx-*/tx_timeout
}

# stall sends|completions
stall()
{
	start
	allow_kernel_message 'NETDEV WATCHDOG'
	echo used >"$STATE"
	fabric_hold a "$1"
	case $ADAPTER in
	# Without byte queue limits, it takes more than one socket's worth to fill a queue.
	hfi1) background_on a ping -q -l2000 -S 100000000 "${IPV4[b]}" ;;
	*) background traffic flood from=a to=b "address=${IPV4[b]}" size=64 gap=50 ;;
	esac
	fabric_until $((30 * SLACK)) watchdog_has_fired
	end_process $!
}

transmit_timeout()
{
	stall sends
	fabric_hold a none
	expect_back $ANNOUNCED
	# hfi1 has a handler of its own.
	[[ $DRIVER != ib_ipoib_rs || $ADAPTER == hfi1 ]] || wait_for statistic_reaches a reset_tx_timeout 1
}

# For longer than the watchdog and the drain together.
completions_withheld()
{
	stall completions
	sleep 5
	fabric_hold a none
	expect_back $ANNOUNCED
	forced_stops a
	expect_le "$REPLY" 1 "the number of forced stops"
}

# Traffic empties the receive queue, and a join and a path are needed meanwhile.
allocations_fail()
{
	needs_fault_injection
	start
	allocations_fail_start
	fabric_event a 1 client_reregister
	background traffic flood from=b to=a "address=${IPV4[a]}" gap=20
	sleep 5
	end_process $!
	allocations_fail_stop
	expect_back $SILENT
}

# replace_adapter: a and its child come back as new interfaces.
replace_adapter()
{
	ends_within 10 fabric_remove a
	adapter_add a
	host_attach a
	host_ip d "link del ibd"
	host_ip b "neigh flush dev ibb" "route del 224.0.0.0/4"
	start
}

hot_removal()
{
	start
	replace_adapter
}

# mlx5 follows its event by removing the device.
has_no_carrier_or_is_gone()
{
	has_no_carrier "$1" || [[ $ADAPTER == mlx5* && ! -e $HOSTS_RUN/$1/class/net/ib$1 ]]
}

fatal_device_error()
{
	start
	fabric_fatal a
	# mlx5 learns of it by polling.
	[[ $ADAPTER != mlx5* ]] || wait_for connectx_is_settled a
	if [[ $DRIVER == ib_ipoib_rs ]]; then
		ends_within $ANNOUNCED each_carrier has_no_carrier_or_is_gone
		note "fatal_device_error: carrier is off after $REPLY ms"
	elif ! fabric_until 20 has_no_carrier_or_is_gone a; then
		replace_adapter
		skip "the C driver keeps carrier; removal works"
	fi
	replace_adapter
}

run_driver_cases cable_flap port_held_in_init client_reregister sm_restart \
	"sm_absence $(scaled 2 20)" sm_dies_before_we_have_rejoined \
	sender_follows_a_group_that_is_made_again lid_change_without_an_event lid_change \
	pkey_moves_to_another_index pkeys_removed_and_restored sa_replies_lost send_queue_error \
	qp_error cq_error cq_error_takes_carrier_at_once allocations_fail hot_removal \
	fatal_device_error transmit_timeout "$(only_full completions_withheld)" \
	pkey_at_index_0_changes c_peer_follows_a_cq_error new_managers_refusals_are_doubted \
	sm_failover subnet_prefix_changes
