# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Lets the cases of a script call the functions of a Python file in this folder.
# Python takes seconds to start in an emulated guest, so one process serves them all.

# python_start MODULE [SECONDS]: before the first case. A call may take SECONDS (15), before
# SLACK. The process ends with python_stop.
python_start()
{
	coproc python3 -BS "${BASH_SOURCE[0]%/*}/serve.py" "$1" "$HOSTS_RUN" $((${2:-15} * SLACK))
	PYTHON_PID=$!
	# The subshell of a case does not inherit a coprocess's own descriptors.
	exec {PYTHON_CALLS}>&"${COPROC[1]}" {PYTHON_REPLIES}<&"${COPROC[0]}"
}

python_stop()
{
	end_process "$PYTHON_PID"
}

# python_call FUNCTION [ARGUMENT...]: fails the case if it raises an exception.
python_call()
{
	local line

	echo "$*" >&"$PYTHON_CALLS"
	while IFS= read -r -u "$PYTHON_REPLIES" line; do
		case $line in
		returned) return 0 ;;
		raised) fail "$*" ;;
		*) echo "$line" ;;
		esac
	done
	fail "Python has exited"
}
