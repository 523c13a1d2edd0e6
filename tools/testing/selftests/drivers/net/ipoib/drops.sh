#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Bad frames in either direction are counted drops, and harm nothing.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"

IP=0x0800
PAYLOAD=4500001400000000400100000000000000000000

# dropped COUNTER TOTAL COMMAND...: the command adds one to COUNTER on host a,
# and to the total rx_dropped or tx_dropped.
dropped()
{
	local before total

	before=$(statistic a "$1")
	link_read a "statistics/$2"
	total=$REPLY
	# A send may or may not report the drop.
	"${@:3}" || true
	wait_for statistic_reaches a "$1" $((before + 1))
	expect_eq "$(statistic a "$1")" $((before + 1)) "$1"
	link_read a "statistics/$2"
	expect_ge "$REPLY" $((total + 1)) "$2"
}

start()
{
	rust_only "can crash on such frames"
	connected
	link_read b address
	PEER=$REPLY
}

send()
{
	traffic frame from=a device=iba "$@"
}

short_frame_received()
{
	local frame

	start
	for frame in - 08 080000; do
		dropped rx_drop_short rx_dropped fabric_inject a 1 "$frame"
	done
}

unknown_protocol_received()
{
	start
	link_read a statistics/rx_dropped
	fabric_inject a 1 "88b50000$PAYLOAD"
	wait_for link_is a statistics/rx_dropped $((REPLY + 1))
}

# The stack has to get these, and to survive them.
truncated_packets_received()
{
	local frame before

	start
	link_read a statistics/rx_packets
	before=$REPLY
	for frame in 0800000045 080600000020 86dd000060 "86dd00006000000000083aff${PAYLOAD}"; do
		fabric_inject a 1 "$frame"
	done
	wait_for statistic_reaches a rx_packets $((before + 4))
}

# A packet socket refuses it, but tc hands over what was sent to another device.
short_frame_sent()
{
	start
	expect_failure send raw=1 "protocol=$IP" "payload=$PEER:08"
	modprobe -qa sch_ingress cls_matchall act_mirred || skip "the kernel has no tc actions"
	on a tc -batch - <<-EOF
		qdisc add dev lo clsact
		filter add dev lo egress matchall action mirred egress redirect dev iba
	EOF
	dropped tx_drop_short tx_dropped \
		traffic frame from=a device=lo raw=1 "protocol=$IP" "payload=$PEER:08"
	on a tc qdisc del dev lo clsact
}

unknown_protocol_sent()
{
	start
	dropped tx_drop_protocol tx_dropped send protocol=0x88b5 "destination=$PEER" "payload=$PAYLOAD"
}

missing_destination()
{
	start
	dropped tx_drop_destination tx_dropped send "protocol=$IP" "payload=$PAYLOAD"
}

zero_destination()
{
	start
	dropped tx_drop_destination tx_dropped \
		send "protocol=$IP" "destination=${PEER//[0-9a-f]/0}" "payload=$PAYLOAD"
}

management_qp_as_destination()
{
	start
	dropped tx_drop_destination tx_dropped \
		send "protocol=$IP" "destination=00:00:00:01${PEER:11}" "payload=$PAYLOAD"
}

destination_that_the_sa_does_not_know()
{
	start
	dropped tx_drop_unresolved tx_dropped \
		send "protocol=$IP" "destination=${PEER:0:48}de:ad:be:ef" "payload=$PAYLOAD"
	statistic_reaches a path_failures 1
}

held_packets_are_bounded()
{
	local before sm

	start
	before=$(statistic a tx_drop_held_limit)
	host_ip a "neigh replace 192.0.2.99 lladdr ${PEER:0:48}0b:ad:0b:ad dev iba"
	sm=$(<"$FABRIC_RUN/opensm.sm.pid")
	kill -STOP "$sm"
	on a ping -q -c100 -l100 -S 1000000 -W0.1 192.0.2.99 || true
	kill -CONT "$sm"
	statistic_reaches a tx_drop_held_limit $((before + 1))
}

traffic_still_flows()
{
	start
	expect_traffic
	expect_eq "$(statistic a qp_forced_resets)" 0 qp_forced_resets
}

run_driver_cases short_frame_received unknown_protocol_received truncated_packets_received \
	short_frame_sent unknown_protocol_sent missing_destination zero_destination \
	management_qp_as_destination destination_that_the_sa_does_not_know \
	held_packets_are_bounded traffic_still_flows
