#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Random faults and admin commands, all at once, under verified TCP, UDP and
# multicast. After each burst of them, traffic has to come back unaided.
#
# SEED fixes what each actor does, though not how the actors interleave.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"

SEED=${SEED:-1}
DURATION=${DURATION:-$(scaled 30 60)}
CASE_SECONDS=120
BURST_ACTIONS=12
GROUP=ff05::1234

# The options of an adapter that replaces another.
case $ADAPTER in
mlx5*) REPLACEMENTS=(offloads=lso offloads=csum offloads=none) ;;
*) REPLACEMENTS=(srq=on srq=off offloads=none) ;;
esac

# pick WORD...: sets REPLY to one of them.
pick()
{
	shift $((RANDOM % $#))
	REPLY=$1
}

# These may be refused, as another actor may have removed the adapter.
fault()
{
	echo "fault: $*"
	fabric_ctl "$@" 2>/dev/null || true
}

rest()
{
	sleep "0.$((RANDOM % 3))$((RANDOM % 10))"
}

# fault_for_a_while FAULT REMEDY
# shellcheck disable=SC2086 # several words
fault_for_a_while()
{
	fault $1
	rest
	fault $2
}

# The driver may have to stop a QP of this adapter without its flushes.
excuse()
{
	: >"$CASE_DIR/excused.$1"
}

port_fault()
{
	local hca

	pick a b
	hca=$REPLY
	case $((RANDOM % 9)) in
	0) fault_for_a_while "cable $hca 1 out" "cable $hca 1 in" ;;
	1) fault_for_a_while "state $hca 1 init" "state $hca 1 sm" ;;
	2) fault lid "$hca" 1 $((0x1000 + RANDOM)) ;;
	3) fault_for_a_while "pkey $hca 1 0=0 1=0xffff 2=0 3=0" "pkey $hca 1 sm" ;;
	4) fault_for_a_while "pkey $hca 1 0=0x8002 1=0x8001 2=0xffff" "pkey $hca 1 sm" ;;
	5) fault lose_sa "$hca" $((1 + RANDOM % 20)) ;;
	*)
		pick port_active port_err lid_change pkey_change sm_change client_reregister
		fault event "$hca" 1 "$REPLY"
		;;
	esac
}

adapter_fault()
{
	local hca

	pick a b
	hca=$REPLY
	case $((RANDOM % 12)) in
	0 | 1) fault qp "$hca" 1 err ;;
	2 | 3) fault qp "$hca" 1 sqe ;;
	4 | 5)
		pick 0 100 2000
		fault irq "$hca" "$REPLY"
		;;
	6 | 7)
		pick sends completions flushes
		fault_for_a_while "hold $hca $REPLY" "hold $hca none"
		;;
	8) fault inject "$hca" 1 "$(printf %04x $RANDOM $RANDOM $RANDOM)" ;;
	9)
		excuse "$hca"
		fault cq "$hca"
		;;
	*)
		excuse "$hca"
		fault fail "$hca" any $((1 + RANDOM % 30))
		;;
	esac
}

connection_fault()
{
	local hca

	pick a b
	hca=$REPLY
	case $((RANDOM % 8)) in
	0 | 1) admin "$hca" "link set ib$hca type ipoib mode connected" ;;
	2) admin "$hca" "link set ib$hca type ipoib mode datagram" ;;
	3 | 4) fault rc "$hca" err ;;
	5) fault_for_a_while "deaf $hca on" "deaf $hca off" ;;
	6) fault_for_a_while "refuse $hca on" "refuse $hca off" ;;
	7) fault_for_a_while "cm_private $hca $(printf %04x $RANDOM)" "cm_private $hca none" ;;
	esac
}

# admin HOST LINE...: may fail, but has to return.
admin()
{
	echo "admin: $*"
	ends_within 10 try_ip "$@"
}

try_ip()
{
	host_ip "$@" 2>/dev/null || true
}

admin_command()
{
	local host

	pick a b
	host=$REPLY
	case $((RANDOM % 8)) in
	0) admin "$host" "link set ib$host down" "link set ib$host up" ;;
	1) admin "$host" "link set ib$host mtu $((1280 + RANDOM % 765))" "link set ib$host mtu 2044" ;;
	2) admin "$host" "neigh flush dev ib$host" ;;
	3 | 4)
		pick 0x8001 0x8002 0xffff 0x8077
		admin "$host" "link add link ib$host name blue type ipoib pkey $REPLY" "link set blue up"
		;;
	5) admin "$host" "link del blue" ;;
	6) admin "$host" "address add 239.3.0.$((RANDOM % 4))/32 dev ib$host autojoin" ;;
	7) admin "$host" "address del 239.3.0.$((RANDOM % 4))/32 dev ib$host" ;;
	esac
}

# tune HOST OPTION SETTING...: like `admin`.
tune()
{
	echo "tune: $*"
	ends_within 10 try_ethtool "$@"
}

try_ethtool()
{
	on "$1" ethtool "$2" "ib$1" "${@:3}" &>/dev/null || true
}

tuning_command()
{
	local host

	pick a b
	host=$REPLY
	pick on off
	case $((RANDOM % 6)) in
	0) tune "$host" -G rx $((32 << RANDOM % 5)) tx $((64 << RANDOM % 4)) ;;
	1 | 2) tune "$host" -L combined $((1 + RANDOM % 2)) ;;
	3) tune "$host" -C adaptive-rx "$REPLY" adaptive-tx "$REPLY" rx-usecs $((RANDOM % 200)) ;;
	4) tune "$host" -K tso "$REPLY" ;;
	5) { echo $((RANDOM % 2)) >"$HOSTS_RUN/$host/class/net/ib$host/threaded"; } 2>/dev/null || true ;;
	esac
}

# Prints where rmmod waits, so that the output of a slow one shows the cause.
trace_rmmod()
{
	local pid

	while sleep 2 && pid=$(pgrep -nx rmmod); do
		echo "rmmod waits in: $(sed 's/.* //; s/+.*//' "/proc/$pid/stack" | paste -sd' ')"
	done
}

# At most one to a burst.
upheaval()
{
	local hca

	pick a b
	hca=$REPLY
	sleep $((RANDOM % 3))
	case $((RANDOM % 8)) in
	0)
		echo "upheaval: OpenSM restarts"
		fabric_sm_stop sm
		fabric_sm_start sm
		;;
	1)
		echo "upheaval: the driver is reloaded"
		background trace_rmmod
		ends_within 10 rmmod "$DRIVER"
		modprobe "$DRIVER"
		;;
	2 | 3)
		if ((RANDOM % 2)); then
			excuse "$hca"
			fault fatal "$hca"
			rest
		fi
		echo "upheaval: $hca is replaced"
		ends_within 10 fabric_remove "$hca"
		pick "${REPLACEMENTS[@]}"
		adapter_add "$hca" "$REPLY"
		;;
	esac
}

# actor SEED COUNT FUNCTION
actor()
{
	local action

	RANDOM=$1
	for ((action = 0; action < $2; action++)); do
		"$3"
		rest
	done
}

# Host a listens to the group. A new interface is in the mode $MODE, and allows BIG TCP.
configure()
{
	check_neighbours_often "$1"
	admin "$1" "link set ib$1 "{"type ipoib mode $MODE","gso_ipv4_max_size 185000"}
	[[ $1 != a ]] || host_ip a "address add $GROUP/128 dev iba autojoin"
}

# OpenSM ignores a switch's traps once it has had ten in a row, and a sweep that is
# under way can clear the switch's record of the last change.
have_port_activated()
{
	fabric_until "$SLACK" fabric_port_active "$1" 2>/dev/null && return
	echo "heal: OpenSM is asked to sweep for $1"
	subnet_partitions
	fabric_wait_active "$1"
}

# Only what the admin or an upheaval took away is put back by hand.
heal()
{
	local host

	for host in a b; do
		fabric_fail "$host" none
		fabric_lose_sa "$host" none
	done
	for host in a b; do
		if [[ ! -e $HOSTS_RUN/$host/class/net/ib$host ]]; then
			# A verb may have failed as the interface was made.
			if ! netdev_of "$host" 1; then
				[[ -e $CASE_DIR/excused.$host ]] || fail "$host has no interface"
				fabric_remove "$host"
				adapter_add "$host"
			fi
			host_attach "$host"
			configure "$host"
		elif ! link_is "$host" flags 0x1003; then
			host_ip "$host" "link set ib$host up"
		fi
		have_port_activated "$host"
	done
	# After a down and up, a child's route to all groups would come first.
	host_ip b "route replace multicast $GROUP/128 dev ibb table local"
}

burst()
{
	local role pid pids=() host

	for role in "$BURST_ACTIONS port_fault" "$BURST_ACTIONS adapter_fault" \
		"$((BURST_ACTIONS / 2)) admin_command" "$((BURST_ACTIONS / 2)) connection_fault" \
		"$((BURST_ACTIONS / 3)) tuning_command" "1 upheaval"; do
		# shellcheck disable=SC2086 # two words
		background actor $RANDOM $role
		pids+=($!)
	done
	for pid in "${pids[@]}"; do
		wait "$pid"
	done
	heal

	PATIENCE=$((20 * SLACK)) wait_connected
	PATIENCE=$((20 * SLACK)) reaches b a $GROUP
	for host in a b; do
		[[ ! -e $CASE_DIR/excused.$host ]] || forced_stops "$host"
		rm -f "$CASE_DIR/excused.$host"
	done
	expect_no_violations
}

# torture SEED SECONDS
torture()
{
	local end bursts=0 flow MODE=connected sent=rc_sent

	# ib_hwsim counts only datagrams in tx_packets.
	(($1 % 2)) || MODE=datagram sent=tx_packets
	rust_only "does not recover from a QP error"
	from_scratch
	hosts_start
	configure a
	configure b
	wait_connected
	for flow in "flood from=a to=b address=${IPV4[b]}" "flood from=b to=a address=$GROUP" \
		"stream from=b to=a address=${IPV4[a]}" "stream from=a to=b address=${IPV6[b]}"; do
		# shellcheck disable=SC2086 # several words
		nice -n 10 traffic $flow gap=$((25 * SLACK)) &
		echo $! >>"$FLOODS"
	done
	counter_rises a $sent 32 true
	counter_rises a rx_packets 32 true

	RANDOM=$1 end=$((SECONDS + $2))
	while ((SECONDS < end)); do
		bursts=$((bursts + 1))
		# Only the last burst is worth showing.
		: >"$CASE_DIR/output"
		echo "burst $bursts"
		burst
	done
	flood_stop
	expect_traffic
	counter_read b rc_sent
	note "$bursts bursts; $REPLY sends on connections from b; $(grep -h arrived "$CASE_DIR/output" | paste -sd, -)"
}

cases=()
for ((left = DURATION; left > 0; left -= CASE_SECONDS)); do
	cases+=("torture $((SEED + ${#cases[@]})) $((left < CASE_SECONDS ? left : CASE_SECONDS))")
done
run_driver_cases "${cases[@]}"
