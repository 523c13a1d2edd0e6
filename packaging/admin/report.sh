# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# report: what a bug report needs, in one file.

# attach COMMAND...: a driver that hangs, or has a huge table, must not keep the report from ending.
attach() {
	printf '\n==== %s\n' "$*"
	{ timeout -k 5 30 "$@" </dev/null 2>&1 || echo "(status $?)"; } | tail -n 2000
}

gather() {
	local folder name option file

	echo "ib_ipoib_rs report, $(date '+%F %T %z')"
	attach "$0" status
	attach "$0" check
	attach uname -srvm
	attach cat /etc/os-release /proc/cmdline /proc/sys/kernel/tainted
	attach modinfo ib_ipoib_rs
	attach sh -c 'modprobe --showconfig | grep -E "^(options|install|softdep|blacklist) (ib_|mlx|hfi1)"'
	attach sh -c 'lsmod | grep -E "^(ib_|rdma_|mlx|hfi1)"'
	attach grep -sH . /dev/null /sys/module/ib_ipoib*/{version,parameters/*}
	attach grep -sH . /dev/null /sys/class/infiniband/*/{hca_type,fw_ver,board_id} \
		/sys/class/infiniband/*/ports/*/{state,phys_state,rate,lid,sm_lid,gids/0,pkeys/0,counters/*}
	while IFS= read -r folder; do
		name=${folder##*/}
		attach ip -details -statistics address show dev "$name"
		attach ethtool "$name"
		for option in -i -S -k -g -l -c; do
			attach ethtool "$option" "$name"
		done
	done < <(infiniband_interfaces)
	for file in /sys/kernel/debug/ipoib/* /var/log/ib_ipoib_rs/*.log; do
		attach cat "$file"
	done
	attach dmesg
}

# report [FILE]
report() {
	local file=${1:-ib-ipoib-rs-report-$(date +%Y%m%d-%H%M%S).txt}

	if [[ $file == - ]]; then
		gather
		return
	fi
	umask 077
	set -o noclobber
	[[ ! -e $file ]] || die "$file exists; name another file"
	gather >"$file"
	((EUID == 0)) || echo "Without root, the report lacks the driver's tables and perhaps the kernel log."
	printf 'Wrote %s. It has addresses and the kernel log: read it before you send it.\n' "$file"
}
