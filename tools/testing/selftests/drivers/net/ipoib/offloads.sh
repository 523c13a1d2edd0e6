#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Checksums and segmentation, by the adapter or by the driver, and time stamps.

# shellcheck source=lib/connections.sh
. "$(dirname "$0")/lib/connections.sh"

# stack_count HOST NAME: prints a counter of the host's IP stack.
stack_count()
{
	on "$1" nstat -asz "$2" | awk 'NR == 2 { print $2 }'
}

stack_count_is()
{
	[[ $(stack_count "$1" "$2") == "$3" ]]
}

feature_is()
{
	[[ $(on "$1" ethtool -k "ib$1") == *$'\n'"$2: $3"* ]]
}

# with_adapters none|csum|lso: b checks every sum itself.
with_adapters()
{
	rust_only "has no offloads of its own"
	from_scratch
	replug a "offloads=$1"
	hosts_start
	on b ethtool -K ibb rx off gro off
	wait_connected
}

# stream ADDRESS: nothing of it may be lost or damaged.
stream()
{
	local errors

	errors=$(stack_count b TcpInCsumErrors)
	traffic tcp from=a to=b "address=$1" bytes=1000001
	expect_eq "$(stack_count b TcpInCsumErrors)" "$errors" "the number of wrong checksums"
	expect_eq "$(statistic a tx_dropped)" 0 "the number of drops"
}

has_counted_every_segment()
{
	counter_read a tx_packets
	link_is a statistics/tx_packets "$REPLY"
}

# tcp_is_cut none|csum|lso
tcp_is_cut()
{
	local mtu

	with_adapters "$1"
	feature_is a tcp-segmentation-offload on
	# An odd size makes segments start at odd addresses. A small one makes more
	# than a send queue holds.
	for mtu in 2044 1281; do
		host_ip a "link set iba mtu $mtu"
		stream "${IPV4[b]}"
		stream "${IPV6[b]}"
	done
	host_ip a "route replace ${IPV4[b]} dev iba mtu 576"
	on a ethtool -G iba tx 64
	stream "${IPV4[b]}"
	traffic udp from=a to=b "address=${IPV4[b]}" count=20 size=333
	traffic udp from=a to=b "address=${IPV6[b]}" count=20 size=333
	wait_for has_counted_every_segment
	if [[ $1 == lso ]]; then
		counter_is a lso_wrs -gt 0
	else
		counter_is a csum_wrs -eq 0
	fi
}

stack_cuts_with_tso_off()
{
	connected_once
	on a ethtool -K iba tso off gso on
	feature_is a tcp-segmentation-offload off
	counter_read a lso_wrs
	set -- "$REPLY" "$(statistic a tx_dropped)"
	traffic tcp from=a to=b "address=${IPV4[b]}" bytes=2000000
	counter_is a lso_wrs -eq "$1"
	expect_eq "$(statistic a tx_dropped)" "$2" "the number of drops"
}

# The segments that the adapter has taken still need the packet.
adapter_refuses_part_of_a_packet()
{
	local nth resets

	with_adapters none
	for nth in 7 18 29; do
		resets=$(statistic a qp_resets)
		background traffic tcp from=a to=b "address=${IPV4[b]}" bytes=1000000
		fabric_fail a send_wr $((40 + nth)) always
		wait_for statistic_reaches a qp_resets $((resets + 1))
		fabric_fail a none
		wait $!
		forced_stops a
	done
}

# UDP from 192.0.2.9 to a's port 9, with this checksum.
inject_udp()
{
	fabric_inject a 1 "080000004500001e000040004011b6c4c0000209c000020100090009000a${1}6869"
}

only_a_right_checksum_is_trusted()
{
	local errors delivered

	[[ $DMA == real ]] || skip "an adapter with virtual DMA has no offloads"
	connected
	feature_is a rx-checksumming on
	errors=$(stack_count a UdpInCsumErrors)
	delivered=$(stack_count a UdpNoPorts)
	counter_rises a rx_csum_ok 1 inject_udp 1354
	wait_for stack_count_is a UdpNoPorts $((delivered + 1))
	inject_udp 1355
	wait_for stack_count_is a UdpInCsumErrors $((errors + 1))
}

connected_mode_has_none()
{
	connected_once
	set_mode a connected
	feature_is a tcp-segmentation-offload off
	feature_is a tx-checksumming off
	stream "${IPV4[b]}"
	set_mode a datagram
	[[ $DRIVER != ib_ipoib_rs ]] || feature_is a tcp-segmentation-offload on
}

sends_are_time_stamped()
{
	rust_only "has no time stamps"
	connected
	expect_match "$(on a ethtool -T iba)" software-transmit
	on a python3 -IS - "${IPV4[b]}" <<-'EOF'
		import select, socket, sys

		SO_TIMESTAMPING, TX_SOFTWARE, SOFTWARE = 37, 1 << 1, 1 << 4
		sender = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
		sender.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPING, TX_SOFTWARE | SOFTWARE)
		sender.sendto(b"hi", (sys.argv[1], 9))
		select.select([sender], [], [], 30)
		_, notes, _, _ = sender.recvmsg(100, 1000, socket.MSG_ERRQUEUE | socket.MSG_DONTWAIT)
		assert any(kind == SO_TIMESTAMPING and any(time[:16]) for _, kind, time in notes), notes
	EOF
}

# An mlx4 with managed flow steering takes unicast only on a QP that was made for that.
flow_steering_can_take_unicast()
{
	from_scratch
	DMA=real replug a steering=on
	hosts_start
	wait_connected
	expect_traffic
	expect_match "$(fabric_show a qps)" 'recvs [1-9][0-9]+ netif' "the list of QPs"
}

run_driver_cases only_a_right_checksum_is_trusted sends_are_time_stamped stack_cuts_with_tso_off \
	connected_mode_has_none "tcp_is_cut "{none,lso} "$(only_full 'tcp_is_cut csum')" \
	adapter_refuses_part_of_a_packet flow_steering_can_take_unicast
