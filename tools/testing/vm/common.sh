# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Shared by the scripts that run on the host. Inside the sysroot and the guest,
# the checkout is /src and the cache is /cache.

CHECKOUT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../../.." && pwd -P)
CACHE=$(realpath -m -- "${CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/ib_ipoib_rs}")
SYSROOT=$CACHE/sysroot
# The series whose Rust crates the modules are built from, whichever kernel they are for.
CRATES_SERIES=7.3
KERNEL_SERIES=${KERNEL_SERIES:-$CRATES_SERIES}
KERNEL=${KERNEL:-stock}
KERNEL=${KERNEL,,}
PATH=$PATH:/usr/sbin:/sbin
export CHECKOUT SYSROOT

say() {
	printf '==> %s\n' "$*" >&2
}

die() {
	printf 'error: %s\n' "$*" >&2
	exit 1
}

# as_root REASON COMMAND...
as_root() {
	local reason=$1
	shift
	if ((EUID == 0)); then
		"$@"
		return
	fi
	command -v sudo >/dev/null || die "root is needed to $reason, and there is no sudo"
	say "Using sudo to $reason"
	sudo -- "$@"
}

# Prints the release under test, or nothing if set-up has yet to choose one.
kernel_release() {
	if [[ -n ${KERNEL_RELEASE:-} ]]; then
		echo "$KERNEL_RELEASE"
	elif [[ -e $CACHE/kernels/$KERNEL_SERIES.release ]]; then
		cat "$CACHE/kernels/$KERNEL_SERIES.release"
	fi
}

# Whether the kernel under test has the very crates that the modules need.
has_the_crates() {
	[[ ${KERNEL_RELEASE:-$KERNEL_SERIES}. == "$CRATES_SERIES".* ]]
}

# KASAN sees the accesses of the `kernel` crate only if that is the debug kernel's own.
if [[ $KERNEL == debug ]] && has_the_crates; then
	NATIVE=1
fi
[[ -z ${NATIVE:-} ]] || has_the_crates ||
	die "the native build, which lint and doc use too, needs KERNEL_SERIES=$CRATES_SERIES"
[[ $KERNEL == @(stock|debug) ]] || die "KERNEL must be stock or debug, not '$KERNEL'"
[[ $KERNEL_SERIES =~ ^[0-9]+\.[0-9]+$ ]] ||
	die "KERNEL_SERIES must look like 7.3, not '$KERNEL_SERIES'"
[[ ${KERNEL_RELEASE:-} =~ ^([0-9][-+.~0-9a-z]*)?$ ]] ||
	die "KERNEL_RELEASE must look like the output of uname -r, not '$KERNEL_RELEASE'"
