# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Test cases as shell functions, reported through the kernel's KTAP helpers:
#
#	ping_works() { ping -c1 "$peer"; expect_eq "$(errors)" 0 "errors"; }
#	run_cases ping_works "mtu_is 2044" ...
#
# A case runs in a subshell under `set -e`, so any command that fails ends it.
# `! command` and all but the last command of an && list escape that: use
# expect_failure, and one command a line.

KTAP_HELPERS=$(dirname "${BASH_SOURCE[0]}")/../../../../kselftest/ktap_helpers.sh
[[ -e $KTAP_HELPERS ]] ||
	KTAP_HELPERS=$KERNEL_DIR/source/tools/testing/selftests/kselftest/ktap_helpers.sh
# shellcheck source=/dev/null
. "$KTAP_HELPERS"

# fail MESSAGE: ends the case.
fail()
{
	echo "FAIL: $*" >&2
	exit 1
}

# skip REASON: ends the case.
skip()
{
	echo "$*" >"$CASE_DIR/skipped"
	exit 0
}

# expect_eq ACTUAL EXPECTED [WHAT]
expect_eq()
{
	[[ $1 == "$2" ]] || fail "${3:-the value} is '$1', not '$2'"
}

# expect_ge ACTUAL MINIMUM [WHAT]
expect_ge()
{
	[[ $1 =~ ^[0-9]+$ && $1 -ge $2 ]] || fail "${3:-the value} is '$1', not at least $2"
}

# expect_match ACTUAL REGEX [WHAT]
expect_match()
{
	[[ $1 =~ $2 ]] || fail "${3:-the value} is '$1', which does not match '$2'"
}

# expect_failure COMMAND...
expect_failure()
{
	if "$@"; then
		fail "this should have failed: $*"
	fi
}

# expect_le ACTUAL MAXIMUM [WHAT]
expect_le()
{
	[[ $1 =~ ^-?[0-9]+$ && $1 -le $2 ]] || fail "${3:-the value} is '$1', not at most $2"
}

# allow_kernel_message REGEX: until the case ends, such a line is no fault.
allow_kernel_message()
{
	echo "selftest: allow $1" >/dev/kmsg
}

# Prints what the kernel has logged since the case began.
case_log()
{
	dmesg -t | tac | sed '/^selftest: begin /Q' | tac || true
}

# refused ERROR-REGEX COMMAND...
refused()
{
	local message

	if message=$("${@:2}" 2>&1); then
		fail "this should have failed: ${*:2}"
	fi
	expect_match "$message" "$1" "the error of '${*:2}'"
}

# log_has REGEX
log_has()
{
	[[ $(case_log) =~ $1 ]]
}

# Runs a command under `set -e`, naming the line that stops it. Never call this
# under `if`, `&&` or `||`, which turn `set -e` off.
strictly()
(
	set -eE -o pipefail
	shopt -s inherit_errexit
	trap 'echo "FAIL: ${BASH_SOURCE[0]##*/}:$LINENO: $BASH_COMMAND" >&2' ERR
	"$@"
)

# run_case "FUNCTION [ARGUMENT...]"
#
# If the script defines them, `case_failed` runs after a failure and
# `case_cleanup` after every case. A cleanup that fails, fails the case.
run_case()
{
	local words status line start=$SECONDS

	read -ra words <<<"$1"
	CASE_DIR=/tmp/case.$$.$KTAP_TESTNO
	echo "selftest: begin ${0##*/}: $1" >/dev/kmsg
	{
		strictly "${words[@]}"
		status=$?
		if ((status)) && declare -F case_failed >/dev/null; then
			case_failed
		fi
		if declare -F case_cleanup >/dev/null; then
			strictly case_cleanup
			((status |= $?))
		fi
	} >>"$CASE_DIR/output" 2>&1

	while IFS= read -r line; do
		if ((status)) || [[ $line == NOTE:* ]]; then
			echo "# $line"
		fi
	done <"$CASE_DIR/output"

	((SECONDS - start < 15)) || ktap_print_msg "$1 took $((SECONDS - start)) s"
	if ((status)); then
		ktap_test_fail "$1"
	elif [[ -e $CASE_DIR/skipped ]]; then
		ktap_test_skip "$1 ($(<"$CASE_DIR/skipped"))"
	else
		ktap_test_pass "$1"
	fi
}

# note MESSAGE: shown even if the case passes.
note()
{
	echo "NOTE: $*"
}

# run_cases CASE...: runs them, or those that match the regular expression in
# $CASES, and exits. If there are any, $LAST_CASE follows them.
run_cases()
{
	local name selected=() folders=()

	for name; do
		[[ -n ${CASES:-} && ! $name =~ $CASES ]] || selected+=("$name")
	done
	if [[ -n ${LAST_CASE:-} ]] && { ((${#selected[@]})) || [[ $LAST_CASE =~ ${CASES:-} ]]; }; then
		selected+=("$LAST_CASE")
	fi
	# One process makes the folders of all cases.
	for ((name = 1; name <= ${#selected[@]}; name++)); do
		folders+=("/tmp/case.$$.$name")
	done
	((${#folders[@]} == 0)) || mkdir -p "${folders[@]}"
	ktap_print_header
	ktap_set_plan ${#selected[@]}
	for name in "${selected[@]}"; do
		run_case "$name"
	done
	ktap_finished
}
