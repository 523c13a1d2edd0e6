#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Our driver beside the stock C driver.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"

refused_while_c_owns_the_link_kind()
{
	rust_only "is the other party"
	from_scratch
	modprobe ib_ipoib
	expect_failure modprobe ib_ipoib_rs
	expect_match "$(dmesg | tail -n 5)" 'ib_ipoib_rs: .*modprobe -r ib_ipoib' "the kernel log"
	rmmod ib_ipoib
	expect_nothing_left
	modprobe ib_ipoib_rs
}

# talks_to_c PKEY MTU: host a runs our driver, and host b the C driver.
talks_to_c()
{
	local from to

	rust_only "is the other party"
	from_scratch
	echo b >"$HOSTS_RUN/exempt"
	use_partition a "$1"
	use_partition b "$1"
	modprobe ib_ipoib
	modprobe ib_ipoib_rs coexist=1
	host_attach a a 1 ib_ipoib_rs
	host_attach b b 1 ib_ipoib
	wait_connected
	expect_link a mtu "$2"
	expect_link b mtu "$2"
	link_read b broadcast
	expect_link a broadcast "$REPLY"

	for from in a:b b:a; do
		to=${from#*:} from=${from%:*}
		traffic tcp "from=$from" "to=$to" "address=${IPV4[$to]}" bytes=1000000
		traffic tcp "from=$from" "to=$to" "address=${IPV6[$to]}" bytes=1000000
		traffic udp "from=$from" "to=$to" "address=${IPV4[$to]}" count=100 "size=$(($2 - 28))"
		traffic udp "from=$from" "to=$to" address=192.0.2.255 count=20
	done
}

# Partition 0x8002 has a Q_Key of its own, which both have to take from the group.
run_driver_cases refused_while_c_owns_the_link_kind "talks_to_c 0xffff 2044" \
	"talks_to_c 0x8002 4092"
