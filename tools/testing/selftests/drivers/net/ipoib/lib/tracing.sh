# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The kernel's trace events. A case that needs them skips on a kernel without.

TRACING=/sys/kernel/tracing

trace_mount()
{
	[[ -d $TRACING ]] || skip "the kernel has no tracing"
	[[ -e $TRACING/trace ]] || mount -t tracefs none $TRACING
}

# trace_start EVENT...: empties the trace, and records only these from now on.
trace_start()
{
	local event

	trace_mount
	echo >$TRACING/set_event
	echo >$TRACING/trace
	for event; do
		echo "$event" >>$TRACING/set_event
	done
}

# trace_stop: keeps what has been recorded.
trace_stop()
{
	echo >$TRACING/set_event
}

# trace_has REGEX
trace_has()
{
	[[ $(<$TRACING/trace) =~ $1 ]]
}

# trace_probe FUNCTION [ARGUMENT...]: defines the event kprobes:FUNCTION, for its calls.
trace_probe()
{
	trace_mount
	[[ -e $TRACING/kprobe_events ]] || skip "the kernel has no kprobes"
	[[ -d $TRACING/events/kprobes/$1 ]] || echo "p:$1 $*" >>$TRACING/kprobe_events
}
