# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The steps that bench.py strings together for the guest.

set -euo pipefail
# shellcheck source=../selftests/drivers/net/ipoib/lib/hosts.sh
. "$(dirname "${BASH_SOURCE[0]}")/../selftests/drivers/net/ipoib/lib/hosts.sh"

bench_start()
{
	# While the guest waits for the host's files its clock leaps ahead, which
	# would run out any timeout. So read the programs first.
	opensm --version >/dev/null || true
	traffic 2>/dev/null || true
	ping -V >/dev/null
	subnet_start
	hosts_start
	wait_connected
}

# interrupts MICROSECONDS
interrupts()
{
	fabric_irq a "$1"
	fabric_irq b "$1"
}

# use_mode datagram|connected: the MTU follows.
use_mode()
{
	host_ip a "link set iba type ipoib mode $1"
	host_ip b "link set ibb type ipoib mode $1"
	# A path MTU or a window learnt in the other mode must not count.
	host_ip a "tcp_metrics flush all" "route flush cache"
	wait_connected
}

# sample KEY TRAFFIC-ARGUMENT...: prints the instructions of one run.
sample()
{
	local instructions

	instructions=$(traffic "${@:2}" from=a to=b "address=${IPV4[b]}" measure=1)
	echo "sample $1 $instructions"
}

# Sets REPLY to the nanoseconds that tasks have run, but for OpenSM and this shell.
busy_read()
{
	local file fields

	[[ $(</proc/schedstat) =~ cpu0[\ 0-9]+ ]]
	read -ra fields <<<"${BASH_REMATCH[0]}"
	REPLY=${fields[7]}
	for file in /proc/{$$,"$(<"$FABRIC_RUN/opensm.sm.pid")"}/task/*/schedstat; do
		read -ra fields <"$file"
		REPLY=$((REPLY - fields[0]))
	done
}

add_groups()
{
	counter_read a live_mcast
	traffic join from=a address=239.2.0.1 "count=$1" "local=${IPV4[a]}" &
	fabric_until 600 counter_is a live_mcast -ge $((REPLY + $1))
}

# In batches, as only so many may wait for an answer at once.
add_destinations()
{
	local first peer prefix before

	link_read b address
	peer=${REPLY//:/}
	for ((first = 0; first < $1; first += 200)); do
		printf -v prefix %08x $first
		counter_read b rx_packets
		before=$REPLY
		scan 200 "${peer:0:16}$prefix${peer:24}"
		wait_for counter_is b rx_packets -ge $((before + 200))
	done
}

# growth groups|destinations COUNT: prints the instructions and the bytes that
# adding so many to a new interface takes.
growth()
{
	local busy memory

	rmmod "$DRIVER"
	[[ -z $(jobs -pr) ]] || kill $!
	wait
	hosts_start
	wait_connected
	# Until what went before has been freed; likewise below.
	sleep 10
	memory_read
	memory=$REPLY
	busy_read
	busy=$REPLY
	"add_$1" "$2"
	busy_read
	busy=$((REPLY - busy))
	sleep 10
	memory_read
	echo "sample $1/$2/instructions $busy"
	echo "sample $1/$2/bytes $(((REPLY - memory) * 1024))"
}

bench_finish()
{
	[[ $DRIVER != ib_ipoib_rs ]] || fabric_verdict a b
}
