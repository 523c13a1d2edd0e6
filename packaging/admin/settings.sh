# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Looks for settings that only one of the two drivers accepts. A node that has opted in can still fall
# back to C, so they matter in both directions.

# configured_in REGEX FOLDER...: prints the files there that have such a line outside a comment.
configured_in() {
	grep -RIlisE -D skip -- "^[^#]*($1)" "${@:2}" || true
}

# warn_of_files TEXT: about each file named on the input.
warn_of_files() {
	local file

	while IFS= read -r file; do
		printf 'Warning: %s %s\n' "$file" "$1"
	done
}

# An image has no adapters to go by.
may_have_mlx5() {
	local adapter adapters=(/sys/class/infiniband/*)

	for adapter in "${adapters[@]}"; do
		[[ $(adapter_driver "$adapter") != mlx5_core ]] || return 0
	done
	((${#adapters[@]} == 0))
}

warn_about_options() {
	local module option

	while read -r module option; do
		if ! is_parameter "$option"; then
			echo "Warning: ib_ipoib_rs ignores $option."
		elif is_refused "$option"; then
			echo "Warning: ib_ipoib_rs will refuse to load with $option."
		elif [[ $module == ib_ipoib_rs || $option == ipoib[-_]enhanced=* ]]; then
			echo "Warning: $option does not reach the kernel's ib_ipoib, after a fallback to that."
		fi
	done < <(configured_options)
}

warn_about_settings() {
	local folder by_address=(/etc/{udev/rules.d,netplan,systemd/network})
	local all=("${by_address[@]}" /etc/{NetworkManager,network,sysconfig/network{,-scripts},infiniband,rc.local})
	local refused="connected mode. On ConnectX-4 and later ib_ipoib refuses that, so it would not survive a fallback to C."

	warn_about_options
	if may_have_mlx5; then
		configured_in '(mode|echo)[^a-z]*connected|(connected_mode|set_ipoib_cm)[^a-z]*yes' "${all[@]}" |
			warn_of_files "asks for $refused"
	fi
	infiniband_interfaces | while IFS= read -r folder; do
		attribute "$folder/mode"
		[[ $REPLY != connected || $(adapter_driver "$folder") != mlx5_core ]] || echo "${folder##*/}"
	done | warn_of_files "is in $refused"
	configured_in '(gso_(ipv4_)?max_size|GenericSegmentOffloadMaxBytes)[ =]+([0-9]{6}|[0-9]{3}K)' "${all[@]}" |
		warn_of_files "asks for BIG TCP, which ib_ipoib refuses."
	# A broadcast address has ff in the place of the first byte of the QP number.
	configured_in '\b[08]0:([0-9a-e][0-9a-f]|f[0-9a-e])(:[0-9a-f]{2}){18}' "${by_address[@]}" |
		warn_of_files "matches a whole link address, whose first 4 bytes differ between the drivers. Match the last 8."
}
