# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Drives OpenSM and a simulated fabric: the ConnectX model if ADAPTER is mlx5 or
# mlx5-basic, and otherwise ib_hwsim. Both take the same commands, which
# Documentation/hwsim.rst and connectx.rst describe.
#
# Every function returns non-zero on failure. PORT defaults to 1 where it is
# optional. Call them from the initial network namespace.

# Each of these defines:
#
#   fabric_load_drivers, fabric_remove_all
#   fabric_add HCA [OPTION...]     returns once /sys/class/infiniband/HCA exists
#   fabric_remove HCA
#   fabric_ctl WORD...             any command
#   fabric_report HCA NAME         sets REPLY to its checker, counters, qps, ...
#   fabric_counter HCA NAME        sets REPLY to one of its counters
#   fabric_adapters                sets REPLY to the adapters that exist or existed
if [[ ${ADAPTER:-} == mlx5* ]]; then
	# shellcheck source=fabric/connectx.sh
	. "${BASH_SOURCE[0]%/*}/fabric/connectx.sh"
else
	# shellcheck source=fabric/hwsim.sh
	. "${BASH_SOURCE[0]%/*}/fabric/hwsim.sh"
fi

FABRIC_RUN=${FABRIC_RUN:-/tmp/fabric}
FABRIC_DEFAULT_PARTITIONS='Default=0x7fff, ipoib : ALL=full;'

# fabric_until SECONDS COMMAND...
fabric_until()
{
	local deadline=$((SECONDS + $1))

	shift
	until "$@"; do
		if ((SECONDS > deadline)); then
			echo "fabric: timed out waiting for: $*" >&2
			return 1
		fi
		sleep 0.05
	done
}

# fabric_read FILE: sets REPLY. Under `set -e`, a `$(<FILE)` that cannot open the
# file ends the shell, even in a condition.
fabric_read()
{
	REPLY=
	{ IFS= read -rd '' || true; } <"$1" || return
	REPLY=${REPLY%$'\n'}
}

fabric_load()
{
	mountpoint -q /sys/kernel/debug || mount -t debugfs none /sys/kernel/debug || return
	mkdir -p "$FABRIC_RUN" && fabric_load_drivers
}

# Stops every OpenSM and removes every adapter. The syslog daemon stays.
fabric_unload()
{
	local pidfile

	for pidfile in "$FABRIC_RUN"/opensm.*.pid; do
		fabric_stop_daemon "$pidfile" KILL || return
	done
	rm -f "$FABRIC_RUN/partitions.conf"
	fabric_remove_all
}

# Has every running OpenSM sweep the subnet, and read its partition file.
fabric_sm_sweep()
{
	local pidfile

	for pidfile in "$FABRIC_RUN"/opensm.*.pid; do
		[[ ! -e $pidfile ]] || kill -HUP "$(<"$pidfile")" || return
	done
}

# With FABRIC_PROMPTS_SM set, a link that comes up does not depend on its trap. OpenSM
# ignores a switch's traps after ten with under 5 s between them. It also clears the
# switch's flag for a changed port only after it has read the ports. A simulated link comes
# back within one sweep, so with both its port would stay in INIT for good.
fabric_link_came_up() { [[ -z ${FABRIC_PROMPTS_SM:-} ]] || fabric_sm_sweep; }

# fabric_cable HCA PORT in|out
fabric_cable() { fabric_ctl cable "$@" && { [[ $3 != in ]] || fabric_link_came_up; }; }
# fabric_pkey HCA PORT INDEX=VALUE...|sm
fabric_pkey() { fabric_ctl pkey "$@"; }
# fabric_irq HCA MICROSECONDS
fabric_irq() { fabric_ctl irq "$@"; }
# fabric_event HCA PORT NAME
fabric_event() { fabric_ctl event "$@"; }
# fabric_qp HCA PORT err|sqe
fabric_qp() { fabric_ctl qp "$@"; }
# fabric_hold HCA none|sends|completions|flushes
fabric_hold() { fabric_ctl hold "$@"; }
# fabric_inject HCA PORT HEX [slid=LID] [qpn=QPN] [sgid=GID] [dgid=GID]
fabric_inject() { fabric_ctl inject "$1" "$2" "${3:--}" "${@:4}"; }
# fabric_lid HCA PORT LID|sm
fabric_lid() { fabric_ctl lid "$@"; }
# fabric_state HCA PORT init|sm
fabric_state() { fabric_ctl state "$@"; }
# fabric_path_mtu HCA PORT BYTES|sm
fabric_path_mtu() { fabric_ctl path_mtu "$@"; }
# fabric_mute HCA NAME...|none
fabric_mute() { fabric_ctl mute "$@"; }
# fabric_lose_sa HCA COUNT|all|none
fabric_lose_sa() { fabric_ctl lose_sa "$@"; }
# fabric_old_sa HCA on|off
fabric_old_sa() { fabric_ctl old_sa "$@"; }
# fabric_rc HCA err
fabric_rc() { fabric_ctl rc "$@"; }
# fabric_deaf HCA on|off
fabric_deaf() { fabric_ctl deaf "$@"; }
# fabric_refuse HCA on|off|BYTE
fabric_refuse() { fabric_ctl refuse "$@"; }
# fabric_cm_private HCA HEX|none
fabric_cm_private() { fabric_ctl cm_private "$@"; }
# fabric_cm_service HCA BYTE|none
fabric_cm_service() { fabric_ctl cm_service "$@"; }
# fabric_cq HCA
fabric_cq() { fabric_ctl cq "$1"; }
# fabric_fatal HCA
fabric_fatal() { fabric_ctl fatal "$1"; }
# fabric_fail HCA VERB N [always], or fabric_fail HCA none
fabric_fail() { fabric_ctl fail "$@"; }
# fabric_audit HCA: call once its clients have unloaded.
fabric_audit() { fabric_ctl audit "$1"; }
# fabric_clear HCA
fabric_clear() { fabric_ctl clear "$1"; }

# fabric_lift HCA: every fault of the adapter and its first port that can be lifted.
fabric_lift()
{
	local setting

	for setting in {fail,hold,mute,lose_sa,cm_private,cm_service}" $1 none" {deaf,refuse,old_sa}" $1 off" \
		{pkey,lid,state,path_mtu}" $1 1 sm" "cable $1 1 in"; do
		fabric_ctl "$setting" || return
	done
}

# fabric_show HCA NAME: prints a report.
fabric_show()
{
	local REPLY

	fabric_report "$@" && echo "$REPLY"
}

# fabric_violations HCA NAME: prints one count of the checker.
fabric_violations()
{
	local REPLY

	fabric_report "$1" checker && [[ $'\n'$REPLY =~ $'\n'$2\ ([0-9]+) ]] && echo "${BASH_REMATCH[1]}"
}

# fabric_verdict HCA...: prints a line for each; fails if any count is not zero.
fabric_verdict()
{
	local hca name value found status=0 REPLY

	for hca; do
		found=
		fabric_report "$hca" checker || return
		while read -r name value; do
			((value == 0)) || found+=" $name=$value"
		done <<<"$REPLY"
		echo "$hca:${found:- no violations}"
		[[ -z $found ]] || status=1
	done
	return "$status"
}

# fabric_port_active HCA [PORT]
fabric_port_active()
{
	local REPLY

	fabric_read "/sys/class/infiniband/$1/ports/${2:-1}/state" && [[ $REPLY == *ACTIVE ]]
}

# fabric_wait_active HCA [PORT]
fabric_wait_active() { fabric_until 60 fabric_port_active "$@"; }

# fabric_port_guid HCA [PORT]: as OpenSM writes it, 0x0123456789abcdef.
fabric_port_guid()
{
	local gid REPLY

	fabric_read "/sys/class/infiniband/$1/ports/${2:-1}/gids/0" || return
	gid=${REPLY//:/}
	echo "0x${gid:16}"
}

# fabric_partitions [LINE...]: rewrites the partition file, by default to one
# IPoIB partition, and has every running OpenSM read it.
fabric_partitions()
{
	printf '%s\n' "${@:-$FABRIC_DEFAULT_PARTITIONS}" >"$FABRIC_RUN/partitions.conf" &&
		fabric_sm_sweep
}

# Without a syslog socket, OpenSM writes to the console.
fabric_syslog_start()
{
	[[ ! -S /dev/log ]] || return 0
	busybox syslogd -n -O "$FABRIC_RUN/syslog" </dev/null &>/dev/null &
	disown $!
	fabric_until 10 test -S /dev/log
}

# fabric_sm_start HCA [PORT [OPENSM-OPTION...]]: returns once that port is
# Active. Call fabric_partitions first for other partitions than the default.
fabric_sm_start()
{
	local hca=$1 port=${2:-1} guid

	shift $(($# < 2 ? $# : 2))
	guid=$(fabric_port_guid "$hca" "$port") || return
	[[ -e $FABRIC_RUN/partitions.conf ]] || fabric_partitions "$FABRIC_DEFAULT_PARTITIONS" || return
	fabric_syslog_start || return
	mkdir -p "$FABRIC_RUN/$hca" || return
	# A slow guest needs longer than the default 200 ms to answer.
	OSM_CACHE_DIR=$FABRIC_RUN/$hca OSM_TMP_DIR=$FABRIC_RUN/$hca \
		opensm -g "$guid" -t 1000 -P "$FABRIC_RUN/partitions.conf" \
		-f "$FABRIC_RUN/$hca/opensm.log" "$@" </dev/null &>"$FABRIC_RUN/$hca/opensm.out" &
	echo $! >"$FABRIC_RUN/opensm.$hca.pid"
	disown $!
	fabric_until 60 fabric_port_is_sm "$hca" "$port" && fabric_wait_active "$hca" "$port"
}

# fabric_port_is_sm HCA PORT
fabric_port_is_sm() { (($(<"/sys/class/infiniband/$1/ports/$2/cap_mask") & 2)); }

# fabric_sm_stop HCA [SIGNAL]: by default at once; TERM takes OpenSM seconds.
fabric_sm_stop() { fabric_stop_daemon "$FABRIC_RUN/opensm.$1.pid" "${2:-KILL}"; }

# What the subnet manager on the adapter `sm` believes, and what it has told the switch.
# Thousands of groups would take minutes to print.
fabric_describe_multicast()
{
	local switch

	[[ -e $FABRIC_RUN/opensm.sm.pid ]] || return 0
	timeout 10 saquery -C sm --smkey 1 MCMR |
		awk -F '[.][.]+' '/MGID|PortGid|mlid/ { printf "%s ", $2 } /JoinState/ { print $2 }' |
		head -n 100
	switch=$(timeout 10 ibswitches -C sm | sed -n 's/.* lid \([0-9]*\) .*/\1/p')
	timeout 10 ibroute -C sm -M "$switch" | grep -m 100 '^0x'
	tail -n 12 "$FABRIC_RUN/sm/opensm.log" | cut -c -240
}

# fabric_process_gone PID: a zombie with no threads left holds no file open.
fabric_process_gone()
{
	local REPLY

	fabric_read "/proc/$1/status" 2>/dev/null || return 0
	[[ $REPLY == *$'State:\tZ'*$'Threads:\t1\n'* ]]
}

# fabric_stop_daemon PIDFILE SIGNAL
fabric_stop_daemon()
{
	local pid

	[[ -e $1 ]] || return 0
	pid=$(<"$1")
	kill "-$2" "$pid" 2>/dev/null || true
	fabric_until 30 fabric_process_gone "$pid" && rm -f "$1"
}
