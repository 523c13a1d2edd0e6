# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=sh
#
# MLNX_OFED and DOCA replace the kernel's RDMA core with one whose structures differ. Our module
# refuses to load on any but the one that it was built for. These functions tell that beforehand.

PATH=$PATH:/usr/sbin:/sbin

installed_kernels() {
	for tree in /lib/modules/*/kernel; do
		[ ! -d "$tree" ] || basename "${tree%/kernel}"
	done | sort -V
}

# is_kernels_own RELEASE ROOT MODULE: sets `file` to its file. True too if there is no such module.
is_kernels_own() {
	file=$(modinfo -b "$2" -k "$1" -n "$3" 2>/dev/null) || return 0
	case $file in
	'(builtin)') return 0 ;;
	*/"$1"/kernel/*) [ "$(modinfo -F intree "$file")" != Y ] || return 0 ;;
	esac
	file=$(realpath -ms "$file")
	return 1
}

# build_id MODULE-FILE
build_id() {
	case $1 in
	*.xz) xz -dc "$1" ;;
	*.zst) zstd -dc "$1" ;;
	*.gz) gzip -dc "$1" ;;
	*) cat "$1" ;;
	esac | od -An -v -tx1 | tr -d ' \n' |
		# A note of 20 bytes, of type 3, by the owner "GNU".
		grep -oE '040000001400000003000000474e5500.{40}' | sed -n '1s/.\{32\}//p' | grep .
}

# rdma_build_ids RELEASE ROOT: prints those of ib_core and ib_cm, unless one is the kernel's own.
rdma_build_ids() {
	! is_kernels_own "$1" "$2" ib_core && core=$(build_id "$file") &&
		! is_kernels_own "$1" "$2" ib_cm && cm=$(build_id "$file") && echo "$core,$cm"
}

# check_ib_core RELEASE [ROOT [BUILD-IDS]]: fails, with the reason, unless that kernel's RDMA core has
# those IDs, by default the ones of our module there. With none, it has to be the kernel's own.
check_ib_core() {
	wanted=${3-$(modinfo -b "${2:-/}" -k "$1" -F rdma_build_ids ib_ipoib_rs 2>/dev/null || true)}
	if [ -n "$wanted" ]; then
		[ "$(rdma_build_ids "$1" "${2:-/}")" != "$wanted" ] || return 0
		echo "ib_ipoib_rs cannot work with kernel $1: it was built for another ib_core. Build it again." >&2
		return 1
	fi
	for module in ib_core ib_cm; do
		! is_kernels_own "$1" "${2:-/}" "$module" || continue
		echo "ib_ipoib_rs cannot work with kernel $1: its $module is not the kernel's own, but $file."
		echo "For DOCA or MLNX_OFED, build with 'make OFA_DIR=...'. Or keep its ib_ipoib."
		return 1
	done >&2
}

# Checks the running kernel or, in an image that is being built, every kernel.
check_node_ib_core() {
	for release in $(installed_kernels | grep -xF "$(uname -r)" || installed_kernels); do
		check_ib_core "$release" || return
	done
}
