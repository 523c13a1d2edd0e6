# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The steps that measure memory; they follow guest.sh.

# Children on each of the two adapters.
CHILDREN=8

# Sets REPLY to the bytes that the kernel holds, give or take a constant: every
# page that is not free, a file's or a process's, but of the slabs' pages only
# the objects in use.
kernel_bytes()
{
	local cache

	# For frees that wait for RCU or a timer, such as those of a burst's spare pages.
	sleep 35
	# Objects that a cache keeps at hand would count as in use.
	for cache in /sys/kernel/slab/*; do
		[[ -L $cache ]] || echo 1 >"$cache/shrink"
	done
	echo 1 >/proc/sys/vm/stat_refresh
	REPLY=$(awk '
		FILENAME ~ /slabinfo/ && FNR > 2 { bytes += $2 * $4; pages += $15 * $6 }
		FILENAME ~ /zoneinfo/ && $1 ~ /^(count:|nr_(free|anon|file|page_table)_pages)$/ { pages += $2 }
		END { printf "%.0f", bytes - pages * 4096 }' /proc/{slabinfo,zoneinfo})
}

# each_child COMMAND...: `ip` commands in which @ is the child's number, % its
# host's, and PARENT the host's own interface.
each_child()
{
	local host number=0 child lines

	for host in a b; do
		number=$((number + 1)) lines=()
		for ((child = 0; child < CHILDREN; child++)); do
			lines+=("${@//@/$child}")
		done
		lines=("${lines[@]//%/$number}")
		host_ip $host "${lines[@]//PARENT/ib$host}"
	done
}

children_have_carrier()
{
	local file

	for file in "$HOSTS_RUN"/[ab]/class/net/child*/operstate; do
		[[ $(<"$file") == up ]] || return
	done
}

children_up()
{
	each_child "link set child@ up"
	wait_for children_have_carrier
}

# Sets BYTES.
memory_baseline()
{
	# The first reading fills caches of its own, and lets the set-up die down.
	kernel_bytes
	kernel_bytes
	BYTES=$REPLY
}

# sample_children KEY: prints what they have added since the baseline.
sample_children()
{
	kernel_bytes
	echo "sample $1 $((REPLY - BYTES)) $((2 * CHILDREN))"
}

# interface_memory OFFLOADS: they decide how large the adapter's send queue is.
interface_memory()
{
	local child

	use_ipoib "$1" 2044
	interrupts 0
	# The children share a broadcast group, and each must answer only for itself.
	on a sysctl -qw net.ipv4.conf.all.arp_ignore=1
	on b sysctl -qw net.ipv4.conf.all.arp_ignore=1
	memory_baseline
	each_child "link add link PARENT name child@ type ipoib" "address add 10.0.@.%/24 dev child@"
	children_up
	sample_children "memory/$1/up"
	each_child "link set child@ down"
	sample_children "memory/$1/down"

	each_child "link set child@ type ipoib mode connected"
	children_up
	for ((child = 0; child < CHILDREN; child++)); do
		traffic tcp from=a to=b address=10.0.$child.2 bytes=$((2 << 20))
		traffic tcp from=b to=a address=10.0.$child.1 bytes=$((2 << 20))
	done
	# Each has a connection in either direction.
	counter_is a live_rc -ge $((2 * CHILDREN))
	sample_children "memory/$1/connected"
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
	local busy

	use_ipoib none 2044
	interrupts 0
	memory_baseline
	busy_read
	busy=$REPLY
	"add_$1" "$2"
	busy_read
	echo "sample $1/$2/instructions $((REPLY - busy)) $2"
	kernel_bytes
	echo "sample $1/$2/bytes $((REPLY - BYTES)) $2"
	rmmod "$DRIVER"
	[[ -z $(jobs -pr) ]] || kill $!
	wait
}
