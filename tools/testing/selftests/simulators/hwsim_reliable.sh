#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Reliable connections and SRQs: their rules, their checks, and the C driver in
# connected mode.

# shellcheck source=lib/hwsim.sh
. "$(dirname "$0")/lib/hwsim.sh"

PAYLOAD=08090a0b0c0d0e0f0001020304050607

# Port 1 of `a` is Active, with no client and no fault.
active_adapter()
{
	[[ ! -d /sys/module/$DRIVER ]] || rmmod "$DRIVER"
	[[ -d $FABRIC_DIR/sm ]] || subnet_start
	client close
	fabric_lift a
	fabric_wait_active a
	fabric_clear a
}

# looped rc|srq STEP...: a client that is connected to itself takes the steps.
looped()
{
	active_adapter
	client "$1" open init rtr rts "${@:2}"
}

# expect_polled REGEX...: the client's completions, and then the state of its QP.
expect_polled()
{
	client poll query

	local IFS=$'\n'

	fabric_read "$FABRIC_DIR/a/client"
	expect_match "$REPLY" "^$*\$" "the transcript"
}

last_wqe_came()
{
	client last_wqe
	fabric_read "$FABRIC_DIR/a/client"
	[[ $REPLY == "last_wqe 1" ]]
}

# delivers rc|srq
delivers()
{
	looped "$1" recv=2 unsignalled send send
	wait_completions 3
	expect_polled "recv len 16 .* data $PAYLOAD"{,} "send success" RTS
	expect_counter a rc_sent 2
	expect_counter a rc_received 2
	expect_counter a live_rc 1
	client err
	[[ $1 == rc ]] || wait_for last_wqe_came
	client reset close
	expect_counter a qp_resets 0
	fabric_audit a
	expect_violations a
}

too_long_fails_both_ends()
{
	looped rc short recv send
	wait_completions 2
	expect_polled "recv local length error" "send remote invalid request error" ERR
}

waits_for_a_buffer()
{
	looped rc send
	wait_for counter_is a rc_not_ready -ge 1
	client recv
	wait_completions 2
	expect_polled "recv len 16 .*" "send success" RTS
}

rnr_retries_run_out()
{
	looped srq send=2
	wait_completions 2
	expect_polled "send RNR retry counter exceeded" "send WR flushed" ERR
	expect_counter a rc_not_ready 4
	# hwsim_rdmavt.sh has the other kind of adapter.
	[[ $DMA == virtual ]] || wait_for last_wqe_came
}

# unanswered FLAW
unanswered()
{
	active_adapter
	client rc open init "$1" rtr rts recv unsignalled send
	wait_completions 2
	expect_polled "send transport retry counter exceeded" "recv WR flushed" ERR
	expect_counter a rc_unanswered 2
}

# unanswered_after COMMAND...
unanswered_after()
{
	looped rc recv
	fabric_ctl "$@"
	client send
	wait_completions 2
	expect_polled "send transport retry counter exceeded" "recv WR flushed" ERR
}

deaf_peer_uses_up_no_retries()
{
	looped rc recv
	fabric_deaf a on
	client send
	wait_for counter_is a rc_unanswered -ge 4
	expect_polled RTS
	fabric_deaf a off
	wait_completions 2
	expect_polled "recv len 16 .*" "send success" RTS
	fabric_deaf a on
	client send
	wait_for counter_is a rc_unanswered -ge 5
	client err
	wait_completions 3
	expect_polled "send WR flushed" ERR
}

datagram_faults_spare_connections()
{
	looped rc recv
	fabric_qp a 1 err
	fabric_inject a 1 00
	expect_polled RTS
	[[ $(<"$FABRIC_DIR/a/qps")$'\n' != *$'recvs 1\n'* ]] || fail "it is listed as a datagram QP"
	expect_match "$(<"$FABRIC_DIR/a/connections")" 'state RTS sends 0 recvs 1 peer'
	fabric_rc a err
	wait_for events_are 0 0 1
	wait_completions 1
	expect_polled "recv WR flushed" ERR
	client close open init rtr rts
	fabric_rc a err
	expect_polled RTS
}

srq_buffers_are_not_flushed()
{
	looped srq recv=3
	fabric_hold a flushes
	client err
	expect_failure last_wqe_came
	fabric_hold a none
	wait_for last_wqe_came
	expect_polled ERR
	expect_counter a live_srq_wrs 3
	client close
	expect_counter a live_srq_wrs 0
	expect_violations a
}

srq_overrun()
{
	looped srq recv=4 send
	wait_completions 2
	refused memory client recv
	client poll recv
	expect_violations a srq_overrun=1
}

srq_user_not_drained()
{
	looped srq reset
	expect_violations a reset_with_work=1
	client init rtr close
	expect_violations a reset_with_work=1 destroy_with_work=1

	looped srq recv unsignalled send
	wait_completions 1
	fabric_rc a err
	wait_for last_wqe_came
	client poll send
	wait_completions 2
	client poll reset init close
	expect_violations a

	# LAST_WQE_REACHED is not enough: the CQ has to be emptied too.
	looped srq recv send
	wait_completions 2
	client err
	wait_for last_wqe_came
	client reset
	expect_violations a reset_with_work=1
	expect_counter a live_srq_wrs 0
}

srq_buffer_released()
{
	active_adapter
	client srq open recv scribble close
	expect_violations a buffer_released=1
}

srq_leaked()
{
	looped srq
	fabric_audit a
	expect_violations a object_leaked=5
}

srq_verbs_fail()
{
	active_adapter
	fabric_fail a create_srq 1
	refused memory client srq open
	fabric_fail a post_srq_recv 1
	refused memory client srq open recv
	fabric_fail a recv_wr 2
	refused memory client recv=3
	expect_transcript "accepted 1"
	expect_counter a live_srq_wrs 1
}

bad_commands_are_refused()
{
	local command

	active_adapter
	for command in "add c srq=maybe" "rc a" "deaf a 1" "refuse a 256" "cm_private a 0" \
		"cm_private a $(printf %0186d 0)" "cm_service a on"; do
		refused Invalid fabric_ctl "$command"
	done
}

# c_hosts on|off: the C driver is in connected mode, with or without SRQs.
c_hosts()
{
	local host

	active_adapter
	for host in a b; do
		fabric_remove "$host"
		adapter_add "$host" "srq=$1"
		fabric_clear "$host"
	done
	hosts_start
	for host in a b; do
		echo connected >"$HOSTS_RUN/$host/class/net/ib$host/mode"
		host_ip "$host" "link set ib$host mtu 65520"
	done
}

# Without an SRQ, it can destroy its CQ while a worker still ends a connection.
unload_c_driver()
{
	local host

	for host in a b; do
		host_ip "$host" "link set ib$host down"
	done
	for host in a b; do
		wait_for counter_is "$host" live_qp -eq 1
	done
	rmmod "$DRIVER"
}

# c_driver_connects on|off
c_driver_connects()
{
	local -A srqs=([on]=1 [off]=0)

	c_hosts "$1"
	wait_connected
	on a ping -nq -c2 -i0.1 -W10 -M 'do' -s 65000 "${IPV4[b]}"
	traffic tcp from=a to=b "address=${IPV4[b]}" bytes=3000000
	traffic tcp from=b to=a "address=${IPV6[a]}" bytes=3000000
	counter_is a rc_sent -ge 48
	counter_is a rc_received -ge 48
	expect_counter a live_rc 2
	expect_counter a live_srq "${srqs[$1]}"
	expect_violations a
	unload_c_driver
	expect_counter a live_qp 0
	expect_counter a live_srq 0
}

# rejects HCA COMMAND...: after that fault, a's tries to reach b end in a REJ from HCA.
rejects()
{
	fabric_ctl "${@:2}"
	fabric_clear "$1"
	wait_for tries_until_rejected "$1"
	fabric_lift a
	fabric_lift b
}

tries_until_rejected()
{
	! answers a "${IPV4[b]}" && counter_is "$1" cm_rejects -ge 1
}

connection_requests_are_altered()
{
	c_hosts off
	rejects b refuse b on
	rejects b refuse b 0x10
	rejects b cm_service a 0x01
	fabric_refuse b 0x01
	wait_connected
	link_flap a
	# Last, as the C driver never gets over a REP that it has rejected.
	rejects a cm_private b 0000004800000004
	unload_c_driver
}

run_fabric_cases "delivers "{rc,srq} too_long_fails_both_ends waits_for_a_buffer \
	rnr_retries_run_out "unanswered bad_"{psn,qpn,lid} "unanswered_after pkey a 1 0=0x7fff" \
	"unanswered_after cable a 1 out" deaf_peer_uses_up_no_retries \
	datagram_faults_spare_connections srq_buffers_are_not_flushed srq_overrun \
	srq_user_not_drained srq_buffer_released srq_leaked srq_verbs_fail bad_commands_are_refused \
	"c_driver_connects "{on,off} connection_requests_are_altered
