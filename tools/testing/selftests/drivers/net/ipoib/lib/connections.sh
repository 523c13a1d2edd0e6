# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the tests of connected mode share.

# shellcheck source=driver.sh
. "$(dirname "${BASH_SOURCE[0]}")/driver.sh"

# set_mode HOST MODE: with the largest MTU of that mode.
set_mode()
{
	local mtu=2044

	[[ $2 == datagram ]] || mtu=65520
	echo "$2" >"$HOSTS_RUN/$1/class/net/ib$1/mode"
	echo "$mtu" >"$HOSTS_RUN/$1/class/net/ib$1/mtu"
}

# replug HCA OPTION...: the next case gets a new subnet.
replug()
{
	spoils_subnet
	fabric_remove "$1"
	adapter_add "$@"
}

# Hosts a and b are in connected mode, and have no connection yet.
unconnected()
{
	local host

	rust_only "is not held to this"
	connected
	for host in a b; do
		fabric_lift "$host"
		set_mode "$host" datagram
	done
	wait_for counter_is a live_rc -eq 0
	wait_for counter_is b live_rc -eq 0
	on a ip route flush cache
	on a ip -6 route flush cache
	set_mode a connected
	set_mode b connected
}

# pings FROM ADDRESS SIZE: one packet each way, unfragmented.
pings()
{
	on "$1" ping -nq -c1 "-W$((5 * SLACK))" -M 'do' -s "$3" "$2" >/dev/null
}

# has_resolved FROM TO: asks with ARP alone, which opens no connection.
has_resolved()
{
	[[ $(host_ip "$1" "neigh replace ${IPV4[$2]} dev ib$1 use" "neigh show ${IPV4[$2]}") == *lladdr* ]]
}

# sends_from FROM TO COUNT [OPTION...]: that many datagrams all arrive, in order.
sends_from()
{
	# On mlx5 a switch of the mode deletes the neighbours, and the stack lets a new packet
	# overtake those that have waited for ARP.
	[[ $ADAPTER != mlx5 ]] || wait_for has_resolved "$1" "$2" || return
	traffic udp "from=$1" "to=$2" "address=${IPV4[$2]}" "count=$3" "${@:4}"
}

# sends COUNT [OPTION...]
sends()
{
	sends_from a b "$@"
}

# statistic_rises HOST NAME COMMAND...
statistic_rises()
{
	local before

	before=$(statistic "$1" "$2")
	"${@:3}"
	wait_for statistic_reaches "$1" "$2" $((before + 1))
}

# Whether a packet from a now goes over a connection.
uses_a_connection()
{
	local before

	counter_read a rc_sent
	before=$REPLY
	reaches a b "${IPV4[b]}" && counter_is a rc_sent -gt "$before"
}

# Whether b's SRQ has recv_queue_size - 1 buffers. A poller may keep back a batch of them,
# which it posts after some more packets.
srq_is_full()
{
	counter_is b live_srq_wrs -ge 255 || { sends 1 && counter_is b live_srq_wrs -ge 255; }
}

# Fills b's SRQ, which grows to four times the longest burst. Withheld completions make
# bursts of a known length, each within the buffers that the SRQ has by then.
grow_srq()
{
	local count

	wait_for uses_a_connection
	wait_for counter_is b live_srq_wrs -gt 16
	for count in 16 48 64; do
		fabric_hold b completions
		counter_rises b rc_received "$count" \
			traffic frame from=a device=iba protocol=0x0800 payload=45000014 "count=$count" \
			"destination=$(<"$HOSTS_RUN/b/class/net/ibb/address")"
		fabric_hold b none
		wait_for counter_is b live_srq_wrs -gt $((3 * count))
	done
	wait_for srq_is_full
}

# A flood over a connection from a, and in datagrams from b. flood_start waits for
# datagrams both ways, so it comes before the switch.
connected_flood_start()
{
	set_mode a datagram
	set_mode b datagram
	flood_start
	invite_connections b
	set_mode a connected
}
