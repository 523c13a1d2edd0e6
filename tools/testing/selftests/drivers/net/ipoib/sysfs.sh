#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The interface's files in sysfs, while another process holds RTNL.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"

# Host b goes down, and holds RTNL for the 3 s in which it waits for its flushes.
rtnl_take()
{
	fabric_hold b flushes
	background host_ip b "link set ibb down"
	HOLDER=$!
	wait_for has_a_qp_in_error b
}

rtnl_release()
{
	fabric_hold b none
	wait "$HOLDER"
	forced_stops b
	host_ip b "link set ibb up"
	wait_connected
}

start()
{
	rust_only "waits 5 s for its flushes, and spins"
	connected
}

reads_take_no_rtnl()
{
	start
	child_attach c a pkey 0x8001
	rtnl_take
	expect_link a pkey 0xffff
	expect_link c pkey 0x8001
	expect_link c mode datagram
	expect_link c umcast 0
	expect_link c parent iba
	has_a_qp_in_error b || fail "the reads ended only when RTNL was free"
	rtnl_release
	host_ip c "link del ibc"
}

write_sleeps_for_rtnl()
{
	local TIMEFORMAT='%3R %3U %3S' wall user system

	start
	rtnl_take
	{ time echo datagram >"$HOSTS_RUN/a/class/net/iba/mode"; } 2>"$CASE_DIR/time"
	rtnl_release
	read -r wall user system <"$CASE_DIR/time"
	note "the write took $wall s, and $system s of CPU time in the kernel"
	wall=$((10#${wall/./}))
	expect_ge $wall 500 "the time in ms for which RTNL was taken"
	expect_le $((10#${user/./} + 10#${system/./})) $((wall / 4)) "the write's CPU time in ms"
}

run_driver_cases reads_take_no_rtnl write_sleeps_for_rtnl
