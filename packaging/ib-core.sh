# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=sh
#
# MLNX_OFED and DOCA replace the kernel's RDMA core with one whose structures
# differ from the kernel's headers. Our module would build, load, and corrupt memory.

PATH=$PATH:/usr/sbin:/sbin

installed_kernels() {
	for tree in /lib/modules/*/kernel; do
		[ ! -d "$tree" ] || basename "${tree%/kernel}"
	done | sort -V
}

# check_ib_core RELEASE [ROOT]: fails, with the reason, if that kernel's has been replaced.
check_ib_core() {
	for module in ib_core ib_cm; do
		file=$(modinfo -b "${2:-/}" -k "$1" -n "$module" 2>/dev/null) || continue
		case $file in
		'(builtin)') continue ;;
		*/"$1"/kernel/*) [ "$(modinfo -F intree "$file")" != Y ] || continue ;;
		esac
		file=$(realpath -ms "$file")
		echo "ib_ipoib_rs cannot work with kernel $1: its $module is not the kernel's own, but $file."
		echo "That one, as from MLNX_OFED or DOCA, has other structures. Remove it, or keep its ib_ipoib."
		return 1
	done >&2
}

# Checks the running kernel or, in an image that is being built, every kernel.
check_node_ib_core() {
	for release in $(installed_kernels | grep -xF "$(uname -r)" || installed_kernels); do
		check_ib_core "$release" || return
	done
}
