#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The fabric's checksums, segmentation and interrupt moderation.

# shellcheck source=lib/hwsim.sh
. "$(dirname "$0")/lib/hwsim.sh"

offloads_need_their_qp()
{
	local setting

	for setting in none csum; do
		fresh_adapter "offloads=$setting"
		refused 'not supported' client offloads open
	done
	fresh_adapter offloads=lso
	client open init rtr rts csum send
	refused Invalid client lso send
	wait_completions 1
	client poll close rc open init rtr rts
	refused Invalid client lso send
	client csum send
	expect_violations a bad_offload=4
	expect_counter a csum_wrs 0
}

bad_lso_is_refused()
{
	local flaw

	fresh_adapter offloads=lso
	client offloads open init rtr rts
	for flaw in lso_no_csum lso_no_mss lso_wide lso_long lso_cut empty_sge; do
		refused Invalid client "$flaw" send
	done
	client lso send=4
	refused memory client lso send
	expect_violations a send_queue_overrun=1 bad_request=1 bad_offload=5
	expect_counter a lso_wrs 4
	wait_completions 4
	client poll
	expect_transcript "lso success"{,,,}
}

# Its headers are apart, so all its buffers may be pages that user space can write to.
lso_payload_may_change()
{
	fresh_adapter offloads=lso
	fabric_hold a sends
	client offloads open init rtr rts lso send scribble
	fabric_hold a none
	wait_completions 1
	client poll
	expect_transcript "lso success"
	expect_violations a
}

qp_may_only_send()
{
	fresh_adapter
	client send_only open init rtr rts send
	wait_completions 1
	fabric_inject a 1 00
	client poll close
	expect_transcript "send success"
	expect_counter a drop_no_buffer 0
	expect_violations a
}

# Only the right one of these is marked.
checksums_are_verified()
{
	local ip=4500001f000040004011b6cac0000201c0000202 udp=00010002000bb76e616263 packet
	local fragment=4500001f000020004011d6cac0000201c0000202

	fresh_adapter offloads=lso
	client offloads open init rtr rts recv
	fabric_inject a 1 "08000000$ip$udp"
	client poll
	expect_match "$(<"$FABRIC_DIR/a/client")" ' csum_ok$'
	for packet in "$ip${udp%3}4" "${ip/4011/3f11}$udp" "$ip${udp:0:12}0000${udp:16}" \
		"$fragment$udp" "$ip${udp}00" "$ip${udp:0:8}" "4f${ip:2}" ""; do
		client recv
		fabric_inject a 1 "08000000$packet"
		client poll
		fabric_read "$FABRIC_DIR/a/client"
		expect_match "$REPLY" '^recv len .* data [0-9a-f]+$' "the completion of '$packet'"
	done
	client close open init rtr rts recv
	fabric_inject a 1 "08000000$ip$udp"
	expect_counter a rx_packets 10
	expect_counter a rx_csum_ok 1
}

count_or_period_ends_moderation()
{
	ready moderate=4 arm send=4
	wait_for events_are 1 0 0
	expect_counter a moderation_timeouts 0
	client poll arm send=3
	wait_for events_are 2 0 0
	expect_counter a moderation_timeouts 1
	expect_match "$(<"$FABRIC_DIR/a/cqs")" \
		'^cq [0-9]+ depth 8 vector 0 serves both count 4 period 65535$'
}

moderation_can_fail()
{
	ready
	fabric_fail a modify_cq 1
	refused memory client moderate
	fresh_adapter moderation=off
	refused 'not supported' client open moderate
	fresh_adapter moderation=4095
	refused Invalid client open moderate
	expect_match "$(<"$FABRIC_DIR/a/cqs")" 'count 0 period 0$'
}

# The cases from here on share a subnet.
subnet()
{
	[[ ! -e $FABRIC_RUN/opensm.sm.pid ]] || return 0
	fresh_adapter offloads=lso
	adapter_add b offloads=lso
	fabric_add sm
	fabric_sm_start sm
	fabric_wait_active a
	fabric_wait_active b
}

hosts()
{
	subnet
	[[ -d /sys/module/$DRIVER ]] || hosts_start
	wait_connected
	fabric_clear a
	fabric_clear b
}

# segments_are STEP PAYLOAD...
segments_are()
{
	fabric_clear a
	client offloads open init rtr rts recv=3 "$1" send
	wait_completions 4
	client dump close
	expect_eq "$(sed -n 's/.* data //p' "$FABRIC_DIR/a/client")" "$(printf '%s\n' "${@:2}")"
	expect_violations a
}

# Worked out apart from the fabric, by RFC 1071.
segments_have_right_headers()
{
	local v4=08000000 v6=86dd0000 addresses

	subnet
	segments_are lso \
		"${v4}46000033fffe40004006b3c1c0000201c00002020101010000010002fffffff80000000950901000ef23000008090a0b0c0d0e csum_ok" \
		"${v4}46000033ffff40004006b3c0c0000201c00002020101010000010002ffffffff000000095010100003b800000f000102030405 csum_ok" \
		"${v4}4600002e000040004006b3c5c0000201c0000202010101000001000200000006000000095019100015ad00000607 csum_ok"
	addresses=20010db800000000000000000000000120010db8000000000000000000000002
	segments_are lso6 \
		"${v6}60000000001b0640${addresses}00010002fffffff8000000095090100017b3000008090a0b0c0d0e" \
		"${v6}60000000001b0640${addresses}00010002ffffffff00000009501010002c4700000f000102030405" \
		"${v6}6000000000160640${addresses}000100020000000600000009501910003e3c00000607"
}

# With `rx off`, the receiver's network stack checks every checksum.
driver_sends_with_offloads()
{
	hosts
	on b ethtool -K ibb rx off
	traffic tcp from=a to=b "address=${IPV4[b]}" bytes=1000001
	traffic udp from=a to=b "address=${IPV4[b]}" count=20 size=1001
	traffic udp from=a to=b "address=${IPV4[b]}" count=20 size=9
	expect_match "$(on b nstat -asz TcpInCsumErrors)" 'Errors +0 '
	on b ethtool -K ibb rx on
	counter_is a lso_wrs -ge 10
	counter_is a csum_wrs -ge $((REPLY + 40))
	counter_is a tx_packets -ge 500
	counter_is a send_wrs -lt "$REPLY"
	expect_counter b drop_no_buffer 0
	expect_violations a
	expect_violations b
}

driver_receives_with_offloads()
{
	hosts
	on a ethtool -K iba tx off
	traffic udp from=a to=b "address=${IPV4[b]}" count=20 size=1001
	on a ethtool -K iba tx on
	expect_counter a csum_wrs 0
	expect_counter b rx_csum_ok 20
	traffic udp from=a to=b "address=${IPV4[b]}" count=20 size=1001
	expect_counter b rx_csum_ok 40
	traffic udp from=a to=b "address=${IPV4[b]}" count=5 size=3000
	traffic udp from=a to=b "address=${IPV6[b]}" count=5
	expect_counter b rx_csum_ok 40
}

driver_moderates()
{
	hosts
	on b ethtool -C ibb rx-usecs 60000 rx-frames 100
	expect_match "$(<"$FABRIC_DIR/b/cqs")" \
		$'vector [02] serves recv count 100 period 60000\n.* vector [13] serves send count 0 period 0$'
	# Another packet may have started the period of one, but not of them all.
	[[ $(on a ping -nqA -c4 "${IPV4[b]}") =~ =\ [0-9.]+/[0-9.]+/([0-9]+) ]]
	expect_ge "${BASH_REMATCH[1]}" 60 "the longest round trip in ms"
	counter_is b moderation_timeouts -ge 1
	on b ethtool -C ibb rx-usecs 0 rx-frames 0
}

# The driver takes the capability at its word.
advertised_checksums_are_not_filled_in()
{
	hosts
	fresh_adapter offloads=csum
	fabric_wait_active a
	host_attach a
	wait_for answers a "${IPV4[b]}"
	PATIENCE=1 expect_failure reaches a b "${IPV4[b]}"
	expect_ge "$(fabric_violations a bad_offload)" 1
	on a ethtool -K iba tx off
	reaches a b "${IPV4[b]}"
}

longest_queues()
{
	local hca

	[[ ! -d /sys/module/$DRIVER ]] || rmmod "$DRIVER"
	# To fill an SRQ this long, the driver would take 512 MiB on each adapter that has them.
	fabric_sm_stop sm
	for hca in b sm; do
		[[ ! -e /sys/class/infiniband/$hca ]] || fabric_remove "$hca"
	done
	fresh_adapter offloads=lso srq=off
	modprobe "$DRIVER" send_queue_size=8192 recv_queue_size=8192
	expect_match "$(<"$FABRIC_DIR/a/cqs")" 'depth 8192 vector . serves send'
	rmmod "$DRIVER"
	fabric_audit a
	expect_violations a
}

run_fabric_cases offloads_need_their_qp bad_lso_is_refused lso_payload_may_change \
	qp_may_only_send checksums_are_verified count_or_period_ends_moderation \
	moderation_can_fail segments_have_right_headers driver_sends_with_offloads \
	driver_receives_with_offloads driver_moderates advertised_checksums_are_not_filled_in \
	longest_queues
