# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Sets `chosen` to the scenarios that TESTS names, or to all.

SCENARIOS=(package refusals initramfs dracut signing upgrade kernels from_first_release
	kmod kmod_kernels rpms checkers clone tarball other_stack)

IFS=', ' read -ra chosen <<<"${TESTS:-${SCENARIOS[*]}}"
chosen=("${chosen[@],,}")
for name in "${chosen[@]}"; do
	if [[ " ${SCENARIOS[*]} " != *" $name "* ]]; then
		echo "error: TESTS has '$name'; choose from: ${SCENARIOS[*]}" >&2
		exit 2
	fi
done
