#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The controls and counters of the ConnectX model, as the C driver meets them on mlx5.
#
# The cases share one subnet. Hosts a and c are in basic mode, and b in enhanced mode.

# shellcheck source=../drivers/net/ipoib/lib/ktap.sh
. "$(dirname "$0")/../drivers/net/ipoib/lib/ktap.sh"
# shellcheck source=../drivers/net/ipoib/lib/hosts.sh
. "$(dirname "$0")/../drivers/net/ipoib/lib/hosts.sh"

DRIVER=ib_ipoib
RUNNING=/tmp/connectx_controls.running
PORT_A=/sys/class/infiniband/a/ports/1
# From 192.0.2.9 to 192.0.2.1, with good checksums.
UDP_FRAME=080000004500001e000040004011b6c4c0000209c000020100090009000a13546869

if [[ $ADAPTER != mlx5 ]]; then
	ktap_print_header
	ktap_skip_all "needs ADAPTER=mlx5"
	exit "$KSFT_SKIP"
fi

# Every case begins with this. Up to `connections`, each leaves the hosts as it found them.
start()
{
	local host

	if [[ ! -e $RUNNING ]]; then
		stop
		subnet_partitions
		fabric_add sm enhanced=off
		fabric_add a enhanced=off
		fabric_add b
		fabric_add c enhanced=off
		fabric_sm_start sm
		hosts_start
		host_attach c
		wait_connected
		: >"$RUNNING"
	fi
	for host in a b c; do
		fabric_clear "$host"
	done
}

stop()
{
	rm -f "$RUNNING"
	fabric_load
	[[ ! -d /sys/module/$DRIVER ]] || rmmod "$DRIVER"
	fabric_unload
}

case_failed()
{
	local hca report

	rm -f "$RUNNING"
	for hca in a b c; do
		for report in checker counters qps connections; do
			fabric_show "$hca" $report
		done | grep -vx '[a-z_]* 0' | xargs echo "$hca:"
		fabric_lift "$hca"
	done
	case_log | tail -n 12
}

case_cleanup()
{
	[[ ! -e $RUNNING ]] || fabric_verdict sm a b c
}

# lists HCA REPORT REGEX
lists()
{
	fabric_report "$1" "$2" && [[ $REPLY =~ $3 ]]
}

# counts HCA NAME...: waits until none of them is zero.
counts()
{
	local name

	for name in "${@:2}"; do
		wait_for counter_is "$1" "$name" -gt 0
	done
}

# port_has FILE PATTERN: an attribute of a's port.
port_has()
{
	# shellcheck disable=SC2053 # a pattern
	fabric_read "$PORT_A/$1" && [[ $REPLY == $2 ]]
}

# send FROM TO [PING-OPTION...]: one ping, whose answer may not come.
send()
{
	on "$1" ping -nq -c1 -W0.01 "${@:3}" "${IPV4[$2]}" >/dev/null || true
}

# statistic_exceeds HOST NAME NUMBER
statistic_exceeds()
{
	link_read "$1" "statistics/$2" && ((REPLY > $3))
}

reports_and_counters()
{
	start
	wait_for lists a qps '^qpn 0x0[0-9a-f]{5} port 1 state RTS sends 0 recvs 256$'
	lists a cqs 'depth [0-9]+ vector [0-9] serves send count 0 period 0'
	lists b netdevs 'role parent state open pkey_index 0 qkey 0xb1b groups [1-9][0-9]* sends'
	traffic tcp from=a to=b "address=${IPV4[b]}" bytes=200000
	traffic tcp from=b to=a "address=${IPV4[a]}" bytes=200000
	counts a send_wrs recv_wrs doorbells completions interrupts {t,r}x_packets {csum,lso}_wrs \
		rx_csum_ok live_mcast
	counts b netdev_{sends,receives,doorbells} {t,r}x_packets {csum,lso}_wrs
	lists a counters $'live_pd 1\nlive_cq 2\nlive_qp 1\nlive_srq 1\nlive_rc 0\nlive_netdev 0\n'
	lists b counters $'live_cq 0\nlive_qp 1\nlive_srq 0\nlive_rc 0\nlive_netdev 1\n'
	counter_is b live_unrung -eq 0
	counter_is b send_wrs -eq 0
}

cable()
{
	start
	fabric_cable a 1 out
	wait_for has_no_carrier a
	port_has state '1: DOWN'
	send b a
	counts b drop_no_route
	fabric_cable a 1 in
	wait_connected
}

state()
{
	start
	fabric_state a 1 init
	wait_for has_no_carrier a
	port_has state '2: INIT'
	fabric_state a 1 sm
	wait_connected
	counter_is a events -eq 2
}

event_and_lose_sa()
{
	start
	fabric_lose_sa a 1
	fabric_event a 1 client_reregister
	counts a sa_{requests,joins,replies_lost}
	wait_connected
	counter_is a sa_replies_lost -eq 1
}

pkey()
{
	start
	use_partition a 0x8001
	wait_for in_partition a 80:01
	port_has pkeys/0 0x8001
	counts a qp_resets
	send b a
	counts a drop_pkey
	fabric_pkey a 1 sm
	wait_for in_partition a ff:ff
	wait_connected
}

lid_and_mute()
{
	start
	fabric_mute a lid_change
	fabric_lid a 1 0x2000
	port_has lid 0x2000
	counter_is a events -eq 0
	send b a
	counts b drop_no_route
	# A new path record names the new LID.
	fabric_event b 1 client_reregister
	counts b sa_joins
	wait_connected
	counts b sa_path_requests
	fabric_mute a none
	fabric_lid a 1 sm
	counter_is a events -eq 1
	fabric_event b 1 client_reregister
	wait_connected
}

path_mtu()
{
	start
	fabric_path_mtu b 1 1024
	send a b -s 1500
	counts a drop_too_long
	wait_for answers a "${IPV4[b]}"
	fabric_path_mtu b 1 sm
	on a ping -nq -c1 -W5 -s 1500 "${IPV4[b]}"
}

# The driver drops what it has queued for a group that it cannot join.
old_sa()
{
	local dropped

	start
	link_read a statistics/tx_dropped
	dropped=$REPLY
	fabric_old_sa a on
	on a ping -nq -c1 -W0.01 -I iba 239.1.2.3 || true
	wait_for statistic_exceeds a tx_dropped "$dropped"
	fabric_old_sa a off
}

inject()
{
	local host received

	start
	for host in a b; do
		link_read "$host" statistics/rx_packets
		received=$REPLY
		fabric_inject "$host" 1 "$UDP_FRAME" sgid=fe800000000000000000000000000007
		wait_for statistic_exceeds "$host" rx_packets "$received"
		counts "$host" rx_csum_ok
	done
}

alias_guid()
{
	start
	fabric_ctl guid a 1 1=0x0211223344556677
	wait_for port_has gids/1 '*:0211:2233:4455:6677'
	refused 'in use' fabric_ctl guid b 1 1=0x0211223344556677
	fabric_ctl guid a 1 1=none
	wait_for port_has gids/1 '*:0000:0000:0000:0000'
	wait_connected
}

qp_err()
{
	start
	fabric_qp a 1 err
	wait_for counter_is a flushes -ge 256
	lists a qps 'state ERR sends 0 recvs 0'
	send b a
	counts a drop_no_qp
	link_flap a
	counter_is a qp_resets -eq 1
	counts a sa_leaves
	wait_connected
}

# The driver takes the QP back to RTS.
qp_sqe()
{
	start
	fabric_qp a 1 sqe
	send a b
	wait_for log_has 'failed send event'
	wait_connected
	counter_is a qp_resets -eq 0
}

underlay_err()
{
	start
	fabric_qp b 1 err
	lists b qps 'state RTS'
	fabric_qp b 1 underlay
	lists b qps 'state ERR'
	send a b
	counts b drop_no_qp
	link_flap b
	counter_is b netdev_opens -eq 1
	wait_connected
}

# mlx5 restarts an SQ by itself.
sq_err()
{
	start
	fabric_qp b 1 sq
	send b a
	counts b flushes
	wait_connected
	counter_is b netdev_opens -eq 0
}

rq_err()
{
	start
	fabric_qp b 1 rq
	counts b flushes
	send a b
	counts b drop_steering
	link_flap b
	wait_connected
}

# hold sends|completions HOST PEER
hold()
{
	start
	fabric_hold "$2" "$1"
	send "$2" "$3"
	wait_for lists "$2" qps 'state RTS sends [1-9]'
	case $1 in
	sends) counter_is "$2" tx_packets -eq 0 ;;
	completions) counts "$2" tx_packets ;;
	esac
	fabric_hold "$2" none
	wait_for lists "$2" qps 'state RTS sends 0'
	counts "$2" tx_packets interrupts
}

# The driver gives up after five seconds, and resets the QP with its buffers posted.
hold_flushes()
{
	start
	fabric_hold a flushes
	link_flap a
	fabric_hold a none
	counter_is a flushes -eq 0
	expect_eq "$(fabric_verdict a || true)" "a: reset_with_work=1" "the verdict"
	fabric_clear a
	wait_connected
}

# The request waits to be sent, and the reply for its interrupt.
irq()
{
	start
	wait_connected
	fabric_irq a 100000
	expect_match "$(on a ping -n -c1 -W10 "${IPV4[b]}")" 'time=([0-9]+)'
	expect_ge "${BASH_REMATCH[1]}" 100 "the round trip in ms"
	fabric_irq a 0
}

moderation()
{
	start
	on a ethtool -C iba rx-usecs 4000 rx-frames 50
	lists a cqs 'serves recv count 50 period 4000'
	wait_for answers a "${IPV4[b]}"
	counts a moderation_timeouts
	on a ethtool -C iba rx-usecs 0 rx-frames 0
}

# open_fails HOST VERB
open_fails()
{
	start
	host_ip "$1" "link set ib$1 down"
	fabric_fail "$1" "$2" 1
	expect_failure host_ip "$1" "link set ib$1 up"
	counter_is "$1" verbs_failed -eq 1
	host_ip "$1" "link set ib$1 up"
	wait_connected
}

fail_always()
{
	start
	fabric_fail a query_port 2 always
	port_has lid '0x*'
	expect_failure port_has lid '0x*'
	expect_failure port_has lid '0x*'
	fabric_fail a none
	port_has lid '0x*'
	refused 'without a firmware command' fabric_fail a create_ah 1
}

# A child in basic mode has objects of its own.
fail_each_object()
{
	local verb

	start
	for verb in alloc_pd create_cq create_qp any; do
		fabric_fail a $verb 1
		expect_failure host_ip a "link add link iba name child type ipoib pkey 0x8001"
	done
	counter_is a verbs_failed -eq 4
	lists a counters $'live_pd 1\nlive_cq 2\nlive_qp 1\n'
}

# set_mode connected|datagram: of a and c, which forget each other.
set_mode()
{
	local host

	for host in a c; do
		echo "$1" >"$HOSTS_RUN/$host/class/net/ib$host/mode"
	done
	for host in a c; do
		host_ip "$host" "neigh flush dev ib$host"
	done
}

connect()
{
	start
	link_is a mode connected || set_mode connected
}

# attempt COUNTER: a sends to c until c counts that.
attempt()
{
	send a c
	counter_is c "$1" -gt 0
}

# rejected COMMAND HCA ARGUMENT LIFTED
rejected()
{
	connect
	fabric_ctl "$1" "$2" "$3"
	wait_for attempt cm_rejects
	counts a cm_requests
	counter_is c rc_received -eq 0
	fabric_ctl "$1" "$2" "$4"
}

# The REP offers a buffer that is too small for any packet.
cm_private()
{
	connect
	fabric_cm_private c 0000000000000004
	wait_for attempt_logs 'Rejecting connection: mtu 4'
	fabric_cm_private c none
	# The driver keeps the connection that it has rejected.
	link_flap a
	wait_connected
}

attempt_logs()
{
	send a c
	log_has "$1"
}

connections()
{
	connect
	wait_between a c
	counts a rc_{sent,received} srq_wrs live_{rc,srq_wrs}
	lists a connections 'state RTS sends 0 recvs 0 peer 0x0[0-9a-f]{5} lid 0x[1-9]'
}

deaf()
{
	connect
	wait_between a c
	fabric_deaf c on
	fabric_clear a
	send a c
	wait_for lists a connections 'state RTS sends [1-9]'
	counter_is a rc_sent -eq 0
	fabric_deaf c off
	counts a rc_sent
	counts a rc_unanswered
}

rc_err()
{
	connect
	wait_between a c
	fabric_rc c err
	lists c connections 'state ERR'
	send a c
	counts a rc_unanswered
}

cq()
{
	start
	fabric_cq c
	lists c qps 'state ERR'
	wait_for log_has 'CQ error on CQN'
	counter_is c flushes -eq 0
}

audit()
{
	start
	fabric_audit a
	expect_ge "$(fabric_violations a object_leaked)" 5 object_leaked
	fabric_clear a
}

# mlx5 starts the firmware again, and registers a new device.
crash()
{
	start
	fabric_ctl crash b
	wait_for log_has 'health recovery succeeded'
	counts b live_netdev
}

# The query gets no answer until mlx5's health poll has noticed.
fatal()
{
	local begun

	start
	begun=$SECONDS
	fabric_fatal c
	expect_failure cat /sys/class/infiniband/c/ports/1/lid
	wait_for log_has 'PCI slot is unavailable'
	fabric_remove c
	expect_le $((SECONDS - begun)) $((15 * SLACK)) "the seconds until it was removed"
	fabric_add c
	fabric_wait_active c
}

# Neither the C driver nor mlx5 leaves an object behind.
unloads()
{
	local hca adapters

	rm -f "$RUNNING"
	fabric_load
	[[ ! -d /sys/module/$DRIVER ]] || rmmod "$DRIVER"
	fabric_adapters
	adapters=$REPLY
	for hca in $adapters; do
		# The driver destroys the QPs of its connections without draining them.
		fabric_clear "$hca"
		fabric_audit "$hca"
	done
	[[ ! -e $FABRIC_RUN/opensm.sm.pid ]] || fabric_sm_stop sm
	for hca in $adapters; do
		fabric_remove "$hca"
		fabric_verdict "$hca"
	done
	fabric_unload
}

LAST_CASE=unloads run_cases reports_and_counters cable state event_and_lose_sa pkey lid_and_mute \
	path_mtu old_sa inject alias_guid qp_err qp_sqe underlay_err sq_err rq_err "hold sends a b" \
	"hold sends b a" "hold completions a b" "hold completions b a" hold_flushes irq moderation \
	"open_fails a modify_qp" "open_fails a RTR2RTS_QP" "open_fails b netdev_open" fail_always \
	fail_each_object audit "rejected refuse c on off" "rejected cm_service a 0x77 none" cm_private \
	connections deaf rc_err cq fatal crash
