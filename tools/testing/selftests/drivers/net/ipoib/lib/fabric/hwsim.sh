# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The part of fabric.sh that is particular to ib_hwsim, which is driven through debugfs.

FABRIC_DIR=/sys/kernel/debug/ib_hwsim

fabric_load_drivers() { modprobe -a ib_umad ib_hwsim; }
fabric_remove_all() { [[ ! -d $FABRIC_DIR ]] || rmmod ib_hwsim; }
fabric_add() { fabric_ctl add "$@" && fabric_link_came_up; }
fabric_remove() { fabric_ctl remove "$1"; }
fabric_report() { fabric_read "$FABRIC_DIR/$1/$2"; }

fabric_ctl()
{
	local command=$*

	# A command is one write, and the shell writes a long line in pieces.
	if ((${#command} > 900)); then
		dd of="$FABRIC_DIR/control" bs=16k iflag=fullblock status=none <<<"$command"
	else
		echo "$command" >"$FABRIC_DIR/control"
	fi
}

fabric_counter()
{
	[[ $'\n'$(<"$FABRIC_DIR/$1/counters") =~ $'\n'$2\ ([0-9]+) ]] && REPLY=${BASH_REMATCH[1]}
}

fabric_adapters()
{
	local file

	REPLY=
	for file in "$FABRIC_DIR"/*/checker; do
		file=${file%/checker}
		[[ ! -d $file ]] || REPLY+=" ${file##*/}"
	done
}
