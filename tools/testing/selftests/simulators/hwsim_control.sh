#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The fabric's control file: what it accepts, what it refuses, and its limits.

# shellcheck source=lib/hwsim.sh
. "$(dirname "$0")/lib/hwsim.sh"

malformed_commands_change_nothing()
{
	local command before

	ready recv
	before=$(cat "$FABRIC_DIR"/a/{checker,counters,qps} /sys/class/infiniband/a/ports/1/{lid,pkeys/0})
	for command in frobnicate add 'add control' 'add a/b' 'add ..' 'add %s' $'add \xff' \
		"add $(printf 'x%.0s' {1..32})" 'add c dma' 'add c dma=fast' 'add c ports=eth' \
		'add c ports=ib,ib,ib' 'remove a now' 'cable a' 'cable a 0 out' 'cable a 2 out' \
		'cable a 257 out' 'cable a 1 sideways' 'cable a 1 out out' 'pkey a 1' \
		'pkey a 1 0=1 32=1' 'pkey a 1 0=0x10000' 'pkey a 1 0=-1' 'pkey a 1 sm 0=1' \
		'irq a 1000001' 'irq a 99999999999999999999' 'irq a 0x' 'event a 1 storm' 'mute a' \
		'mute a none port_err' 'qp a 1 rts' 'hold a' 'cq a 1' 'fatal a please' 'lid a 1 0xfff' \
		'lid a 1 0xbfff' 'state a 1 active' 'path_mtu a 1 1500' 'lose_sa a' 'lose_sa a -1' \
		'fail a any' 'fail a any 0' 'fail a poll_cq 1' 'fail a any 1 twice' 'inject a 1' \
		'inject a 1 0' 'inject a 1 zz' 'inject a 1 00 qpn=0x1000000' 'inject a 1 00 sgid=ff' \
		'inject a 1 00 ttl=1' 'client a' 'client a err dance' 'client a send=9' \
		'client a poll=1' 'add c offloads=all' 'add c moderation=0' 'add c moderation=65536' \
		'add c vfs=65' 'add c function=both' 'add c vfs=1 function=virtual' 'guid a 1' \
		'guid a 1 0=1' 'guid a 1 8=1' 'guid a 1 1=0' 'guid a 2 1=1' \
		'vf_stats a 0 1 2 3 4 5' 'congest a 16' 'path_sl a 1 16' 'add c opa=on' \
		'add c steering=on'; do
		refused Invalid fabric_ctl "$command"
	done
	expect_eq "$(cat "$FABRIC_DIR"/a/{checker,counters,qps} \
		/sys/class/infiniband/a/ports/1/{lid,pkeys/0})" "$before" "the adapter"
	expect_eq "$(echo "$FABRIC_DIR"/*)" "$FABRIC_DIR/a $FABRIC_DIR/control" "the directory"
}

refusal_is_explained()
{
	fresh_adapter
	refused Invalid fabric_hold a on
	expect_match "$(dmesg | tail -n 3)" 'refused "hold a on": expected none, sends' "the log"
}

commands_as_people_type_them()
{
	fresh_adapter
	printf 'CABLE a 0X1 Out' >"$FABRIC_DIR/control"
	port_has a 1 state '*DOWN'
	printf ' \tcable  a\t1 in \r\n\n' >"$FABRIC_DIR/control"
	port_has a 1 state '*INIT'
}

adapters_come_and_go()
{
	local guid

	fresh_adapter
	guid=$(fabric_port_guid a)
	refused exists fabric_add a
	refused busy fabric_ctl forget a
	refused 'No such device' fabric_cable A 1 out
	refused 'No such file' client poll
	refused exists client open open
	fabric_remove a
	refused 'No such device' fabric_remove a
	refused 'No such device' client open
	expect_violations a
	adapter_add a
	expect_eq "$(fabric_port_guid a)" "$guid" "the GUID"
	fabric_remove a
	fabric_ctl forget a
	expect_failure test -e "$FABRIC_DIR/a"
}

long_commands()
{
	local zeros

	printf -v zeros %09000d 0
	ready
	fabric_inject a 1 "${zeros::8192}"
	expect_counter a drop_no_buffer 1
	refused 'too long' fabric_inject a 1 "${zeros::8194}"
	refused 'too long' fabric_ctl "$zeros"
}

switch_fills_up()
{
	local number

	fresh_adapter
	for number in {1..15}; do
		fabric_add "full$number" ports=ib,ib
	done
	refused 'No space' fabric_add extra
	expect_failure test -e "$FABRIC_DIR/extra"
	fabric_remove a
	fabric_add extra
}

run_fabric_cases malformed_commands_change_nothing refusal_is_explained \
	commands_as_people_type_them adapters_come_and_go long_commands switch_fills_up
