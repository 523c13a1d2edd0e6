#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The same admin commands, good and bad, on the C driver and on ours. Their answers
# may differ only as Documentation/migrating.rst says, and have to differ so.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"

MAIN=$(dirname "$0")/lib/differential/main.py
PAGE=/src/Documentation/migrating.rst
RESULTS=/tmp/differential.$$

# record DRIVER: on a subnet of its own, so that both meet the same one.
record()
{
	local hca

	echo broken >"$STATE"
	unload_drivers
	fabric_unload
	fabric_load
	subnet_partitions
	fabric_add sm
	adapter_add a
	adapter_add b
	if [[ $ADAPTER == mlx5 ]]; then
		adapter_add plain offloads=none
		adapter_add csum offloads=csum
		adapter_add lso offloads=lso
		# A modelled adapter has one port, so this stands in for the second of `lso`.
		adapter_add second
	else
		adapter_add plain offloads=none srq=off ports=eth,ib
		adapter_add csum offloads=csum function=virtual
		adapter_add lso offloads=lso vfs=16 ports=ib,ib
	fi
	fabric_sm_start sm
	for hca in a b csum lso; do
		fabric_wait_active "$hca"
	done
	# The C driver fills its receive queue for connections as it makes each link.
	modprobe "$1" recv_queue_size=16
	SLACK=$SLACK python3 -BS "$MAIN" record "$1" "$RESULTS/$1.json"
	unload_drivers
	: >"$HOSTS_RUN/exempt"
	DRIVER=$1 expect_no_violations
	fabric_unload
}

# Whichever case comes first does the work.
compare_once()
{
	rust_only "is the other party"
	[[ $(</sys/devices/system/cpu/possible) == 0-@([1-9]|1[0-5]) ]] ||
		skip "the numbers of queues are listed for 2 to 16 CPUs"
	[[ ! -d $RESULTS ]] || return 0
	mkdir "$RESULTS"
	record ib_ipoib
	record ib_ipoib_rs
	python3 -BS "$MAIN" compare "$RESULTS"/ib_ipoib{,_rs}.json "$PAGE" "$RESULTS"
}

# expect_no_complaints NAME
expect_no_complaints()
{
	compare_once
	[[ -e $RESULTS/$1 ]] || fail "the drivers were not compared: see the first case"
	[[ ! -s $RESULTS/$1 ]] || fail $'\n'"$(<"$RESULTS/$1")"
}

# same_as_c SECTION
same_as_c()
{
	expect_no_complaints "$1"
}

every_listed_difference_occurs()
{
	expect_no_complaints page
}

# The adapters are gone by the time that a case complains.
case_failed()
{
	[[ -e $RESULTS/page ]] || case_log | tail -n 16
}

# Its cases load and unload the drivers themselves.
LAST_CASE='' run_driver_cases "same_as_c "{identity,netlink,sysfs,sysfs_children,up_and_down,packets,mtu,address} \
	"same_as_c "{ethtool,features,sriov,stacking,subnet_prefix,removal,parameters} \
	every_listed_difference_occurs
