# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Fails the driver's allocations, on the debug kernel. There the RDMA core is
# built in, so a caller in a module is either the driver or the fabric.

SLAB=/sys/kernel/debug/failslab
PAGES=/sys/kernel/debug/fail_page_alloc

needs_fault_injection()
{
	[[ -d $SLAB ]] || skip "needs KERNEL=debug"
}

# injector DIRECTORY NAME=VALUE...
injector()
{
	local setting

	for setting in "${@:2}"; do
		echo "${setting#*=}" >"$1/${setting%%=*}"
	done
}

# aim_at_driver DIRECTORY DEPTH: at allocations with a driver's function, and
# none of the fabric's, among that many callers.
aim_at_driver()
{
	local start size end

	start=$(</sys/module/ib_hwsim/sections/.text)
	size=$(size -A "/lib/modules/$(uname -r)/updates/ib_hwsim.ko" | awk '$1 == ".text" { print $2 }')
	printf -v end %#x $((start + size))
	injector "$1" probability=0 verbose=0 ignore-gfp-wait=N task-filter=N "stacktrace-depth=$2" \
		require-start=0xffffffffa0000000 require-end=0xffffffffff000000 \
		"reject-start=$start" "reject-end=$end"
	[[ $1 == "$SLAB" ]] || injector "$1" ignore-gfp-highmem=N min-order=0
}

# Enough frames for the allocator's own and a few of the kernel's: not all that
# the network stack does beneath the driver.
NEAR=10

# How many failures `times` starts from.
PLENTY=1000000000

allocations_fail_start()
{
	local directory

	for directory in $SLAB $PAGES; do
		aim_at_driver "$directory" $NEAR
		injector "$directory" interval=1 times=$PLENTY probability=100
	done
}

# Fails the case if no allocation failed.
allocations_fail_stop()
{
	allocations_succeed
	(($(<$SLAB/times) + $(<$PAGES/times) < 2 * PLENTY)) || fail "no allocation failed"
}

allocations_succeed()
{
	injector $SLAB probability=0
	injector $PAGES probability=0
}

# The kernel fails an allocation when its own count of them, which can be
# neither read nor set, is a multiple of `interval`. That count is known after
# each failure, and kept in this file.
count_file()
{
	REPLY=/tmp/${1##*/}.count
	[[ -e $REPLY ]] || echo 0 >"$REPLY"
}

# fail_allocation DIRECTORY N: the Nth from now. The next call must be
# allocation_failed.
fail_allocation()
{
	local interval

	count_file "$1"
	# With an interval of 1 the kernel does not count.
	interval=$(($(<"$REPLY") + $2))
	injector "$1" "interval=$interval" times=1 probability=100
	((interval == 1)) || echo "$interval" >"$REPLY"
}

# allocation_failed DIRECTORY: whether it came to that. If not, spends the
# failure on a throwaway process, and aim_at_driver has to be called again.
allocation_failed()
{
	if [[ $(<"$1/times") == 0 ]]; then
		injector "$1" probability=0
		return 0
	fi
	injector "$1" task-filter=Y require-start=0 require-end=0xffffffffffffffff
	until [[ $(<"$1/times") == 0 ]]; do
		(
			echo 1 >/proc/self/make-it-fail
			: < <(:)
		) 2>/dev/null || true
	done
	injector "$1" probability=0
	return 1
}
