# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the tests of the fabric itself share. The adapter under test is `a`.

# shellcheck source=../../drivers/net/ipoib/lib/ktap.sh
. "$(dirname "${BASH_SOURCE[0]}")/../../drivers/net/ipoib/lib/ktap.sh"
# shellcheck source=../../drivers/net/ipoib/lib/hosts.sh
. "$(dirname "${BASH_SOURCE[0]}")/../../drivers/net/ipoib/lib/hosts.sh"

DRIVER=ib_ipoib

# refused ERROR-REGEX COMMAND...: as in ktap.sh, but without a subshell. Here the command is
# mostly one write to the control file, which takes far less time than the fork would.
refused()
{
	local REPLY

	if "${@:2}" &>"$CASE_DIR/refusal"; then
		fail "this should have failed: ${*:2}"
	fi
	fabric_read "$CASE_DIR/refusal"
	expect_match "$REPLY" "$1" "the error of '${*:2}'"
}

# fresh_adapter [OPTION...]: a new adapter with no client.
# shellcheck disable=SC2120 # tests pass some
fresh_adapter()
{
	[[ -d $FABRIC_DIR ]] || fabric_load
	[[ ! -e /sys/class/infiniband/a ]] || fabric_remove a
	adapter_add a "$@"
	fabric_clear a
}

# client STEP...
client()
{
	fabric_ctl client a "$@"
}

# ready STEP...: opens a client, takes its QP to RTS and goes on with the steps.
ready()
{
	fresh_adapter
	client open init rtr rts "$@"
}

# expect_transcript LINE...: what the last `client` command saw.
expect_transcript()
{
	local IFS=$'\n'

	fabric_read "$FABRIC_DIR/a/client"
	expect_eq "$REPLY" "$*" "the transcript"
}

# events_are INTERRUPTS CQ-ERRORS QP-ERRORS
events_are()
{
	client events
	fabric_read "$FABRIC_DIR/a/client"
	[[ $REPLY == "interrupts $1 cq_err $2 qp_fatal $3" ]]
}

# wait_completions COUNT
wait_completions()
{
	wait_for counter_is a completions -eq "$1"
}

# expect_counter HCA NAME VALUE
expect_counter()
{
	counter_read "$1" "$2"
	expect_eq "$REPLY" "$3" "$2 of $1"
}

# expect_violations HCA [NAME=COUNT...]: these, and no others.
expect_violations()
{
	local wanted=${*:2}

	fabric_verdict "$1" >"$CASE_DIR/verdict" || true
	fabric_read "$CASE_DIR/verdict"
	expect_eq "$REPLY" "$1: ${wanted:-no violations}" "the verdict"
}

# port_has HCA PORT FILE PATTERN: an attribute in sysfs.
port_has()
{
	# shellcheck disable=SC2053 # a pattern
	fabric_read "/sys/class/infiniband/$1/ports/$2/$3" && [[ $REPLY == $4 ]]
}

case_failed()
{
	grep -Hv ' 0$' "$FABRIC_DIR"/[ab]/{checker,counters,qps,connections}
	dmesg | tail -n 12
}

fabric_unloads()
{
	[[ -d $FABRIC_DIR ]] || fabric_load
	[[ ! -d /sys/module/$DRIVER ]] || rmmod "$DRIVER"
	fabric_unload
	expect_failure test -e "$FABRIC_DIR"
	expect_failure compgen -G '/sys/class/infiniband/*'
}

# run_fabric_cases CASE...
run_fabric_cases()
{
	LAST_CASE=fabric_unloads run_cases "$@"
}
