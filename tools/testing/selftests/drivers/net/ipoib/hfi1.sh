#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Enhanced mode on hfi1, whose net device must not be stopped with a send in flight if it
# is ever to be opened again. The script adds its own adapters.

# shellcheck source=lib/connections.sh
. "$(dirname "$0")/lib/connections.sh"

start()
{
	rust_only "stops the device with sends in flight"
	ADAPTER=hfi1 connected
}

has_sends_in_flight()
{
	local REPLY

	fabric_report a netdevs && [[ $REPLY =~ sends\ [1-9] ]]
}

queue_pair_fault()
{
	fabric_qp a 1 err
}

pkey_move()
{
	use_partition a 0x8001
	wait_for link_is a broadcast '*:40:1b:80:01:*'
	fabric_pkey a 1 sm
}

down_and_up()
{
	link_flap a
}

# restart_under_load COMMAND: the adapter takes 300 ms to start on a send.
restart_under_load()
{
	local round

	start
	flood_start
	for ((round = 0; round < 3; round++)); do
		fabric_irq a 300000
		wait_for has_sends_in_flight
		counter_rises a netdev_opens 1 "$1"
		fabric_irq a 0
		expect_no_violations
		wait_for in_partition a ff:ff
		wait_flowing a
	done
	flood_stop
	expect_traffic
}

# down_while_held sends|completions before|after: the hold ends before or after `up`.
down_while_held()
{
	start
	fabric_hold a "$1"
	traffic frame from=a device=iba protocol=0x0800 payload=45000014 count=8 \
		"destination=$(<"$HOSTS_RUN/b/class/net/ibb/address")"
	wait_for has_sends_in_flight
	ends_within 5 host_ip a "link set iba down"
	[[ $2 == after ]] || fabric_hold a none
	host_ip a "link set iba up"
	fabric_hold a none
	expect_traffic
	# The streams take all transmit queues, none of which may have been left stopped.
	parallel_streams a b
	# Withheld completions also keep the driver's own QP from draining.
	[[ $1 == sends ]] || forced_stops a
}

# hfi1 stops a queue at txqueuelen packets, even amid the segments of one TCP packet, and
# does not submit those that came with a promise of more.
# short_txqueuelen LENGTH
short_txqueuelen()
{
	local usual

	start
	link_read a tx_queue_len
	usual=$REPLY
	host_ip a "link set iba txqueuelen $1"
	# Slow completions let TCP build its largest packets, and fill the ring.
	fabric_irq a 2000
	timeout $((8 * SLACK)) traffic tcp from=a to=b "address=${IPV6[b]}" bytes=3000000 ||
		fail "the stream did not finish; $(fabric_show a counters | grep live_unrung)"
	fabric_irq a 0
	host_ip a "link set iba txqueuelen $usual"
}

has_unsubmitted_sends()
{
	counter_is a live_unrung -gt 0
}

# The ring fills amid the segments of one large UDP send, and the qdisc loses the others.
batch_cut_short_is_ended()
{
	local usual sent

	start
	link_read a tx_queue_len
	usual=$REPLY
	on a sysctl -qw net.ipv6.conf.iba.disable_ipv6=1
	echo used >"$STATE"
	# Any other packet, such as ARP, would end the batch too.
	link_read b address
	host_ip a "neigh replace ${IPV4[b]} lladdr $REPLY dev iba nud permanent"
	link_read a address
	host_ip b "neigh replace ${IPV4[a]} lladdr $REPLY dev ibb nud permanent"
	counter_read a netdev_sends
	sent=$REPLY
	host_ip a "link set iba txqueuelen 20"
	fabric_hold a sends
	# The stack cuts this datagram into 24, and sends them as one batch.
	on a python3 -c "import socket
s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
s.setsockopt(socket.IPPROTO_UDP, 103, 100)
s.sendto(bytes(2400), ('${IPV4[b]}', 9))"
	wait_for has_unsubmitted_sends
	on a tc qdisc replace dev iba root pfifo_fast
	host_ip a "link set iba txqueuelen $usual"
	fabric_hold a none
	fabric_until $((40 * SLACK)) counter_is a live_unrung -eq 0
	counter_is a netdev_sends -le $((sent + 24))
}

omni_path_mtu()
{
	local host

	rust_only "is proved by the simulator's own tests"
	ADAPTER=hfi1 from_scratch
	for host in a b; do
		ADAPTER=hfi1 replug "$host" opa=on
		use_partition "$host" 0x8002
	done
	hosts_start
	wait_connected
	expect_link a mtu 10236
	traffic udp from=a to=b "address=${IPV4[b]}" count=8 size=10208
	traffic udp from=a to=b address=192.0.2.255 count=8 size=10208
	traffic tcp from=a to=b "address=${IPV4[b]}" bytes=1000000
	counter_is a drop_too_long -eq 0
}

run_driver_cases "restart_under_load "{down_and_up,pkey_move,queue_pair_fault} \
	"down_while_held "{"sends before","sends after","completions before"} \
	"short_txqueuelen "{64,16,4} batch_cut_short_is_ended omni_path_mtu
