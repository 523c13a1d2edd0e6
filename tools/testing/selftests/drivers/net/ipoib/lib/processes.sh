# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Timing commands, and running them in the background of a case.

HELPERS=/tmp/helpers
: >"$HELPERS"

clock_start()
{
	CLOCK=${EPOCHREALTIME/./}
}

# Sets REPLY to the milliseconds since clock_start.
clock_read()
{
	REPLY=$(((${EPOCHREALTIME/./} - CLOCK) / 1000))
}

# ends_within SECONDS COMMAND...: sets REPLY to the milliseconds that it took.
ends_within()
{
	local CLOCK

	clock_start
	"${@:2}"
	clock_read
	expect_le "$REPLY" $(($1 * SLACK * 1000)) "the time in ms of '${*:2}'"
}

# background COMMAND...: sets $!, and kills it when the case ends.
background()
{
	"$@" &
	echo $! >>"$HELPERS"
}

# background_on HOST COMMAND...
background_on()
{
	background nsenter "--net=/run/netns/$1" "${@:2}"
}

# end_process PID
end_process()
{
	kill -KILL "$1" 2>/dev/null || true
	wait "$1" 2>/dev/null || true
}

# process_is PID STATE-LETTER
process_is()
{
	[[ $(<"/proc/$1/stat") == *") $2 "* ]]
}

# repeat_start COMMAND...: runs it again and again, until repeat_stop.
repeat_start()
{
	background repeat "$@"
	REPEATERS+=($!)
}

repeat()
{
	"$@"
	until [[ -e $CASE_DIR/stop ]]; do
		"$@"
	done
}

# Fails if any run of a repeated command did.
repeat_stop()
{
	local pid

	: >"$CASE_DIR/stop"
	for pid in "${REPEATERS[@]}"; do
		wait "$pid"
	done
	REPEATERS=()
	rm "$CASE_DIR/stop"
}
