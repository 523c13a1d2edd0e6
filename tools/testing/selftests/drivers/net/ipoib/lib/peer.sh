# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Runs commands in the second guest of tools/testing/vm/boot-pair, through the folder
# that the two share. That guest has the adapter `b`.

# shellcheck source=hosts.sh
. "$(dirname "${BASH_SOURCE[0]}")/hosts.sh"

PEER_RUN=/run/shared/peer

# peer LINE: runs a line of shell in the other guest, with hosts.sh and under `set -e`.
# Prints its output, and returns its status.
peer()
{
	local job=$PEER_RUN/$SRANDOM REPLY

	echo "$1" >"$job.line"
	: >"$job.ready"
	fabric_until $((60 * SLACK)) test -s "$job.status" || return
	fabric_read "$job.output"
	[[ -z $REPLY ]] || echo "$REPLY"
	return "$(<"$job.status")"
}

# The other guest's side, until boot-pair says that the first has ended.
peer_serve()
{
	local job

	until [[ -e $PEER_RUN/end ]]; do
		for job in "$PEER_RUN"/*.ready; do
			[[ -e $job ]] || continue
			busybox rm "$job"
			job=${job%.ready}
			(
				set -e
				eval "$(<"$job.line")"
			) &>"$job.output"
			echo $? >"$job.status"
		done
		sleep 0.05
	done
}
