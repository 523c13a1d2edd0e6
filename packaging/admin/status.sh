# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# status: which driver runs, and which one each kernel will get.

show_kernels() {
	local kernel reason version

	for kernel in $(installed_kernels); do
		reason=$(obstacle_to_booting "$kernel")
		if [[ -n $reason ]]; then
			echo "$kernel: ib_ipoib"
			echo "    ${reason//$'\n'/$'\n'    }"
		elif is_enabled; then
			echo "$kernel: ib_ipoib_rs"
		else
			echo "$kernel: ib_ipoib; ib_ipoib_rs is ready for 'ib-ipoib-rs enable'"
		fi
		version=$(version_for "$kernel")
		[[ -z $version || $version == "$(<"$SHARE/VERSION")" ]] || echo "    Its module has version $version."
	done
}

show_status() {
	find_loaded_driver
	if is_enabled; then echo "Enabled: yes"; else echo "Enabled: no"; fi
	echo "Loaded: ${DRIVER:-neither driver}"
	echo "Version: $(<"$SHARE/VERSION") installed${VERSION:+, $VERSION loaded as $MODULE}"
	show_kernels
	unfinished_work
}

show_status_as_json() {
	local kernel reason driver enabled=false pending=false separator=

	find_loaded_driver
	! is_enabled || enabled=true
	[[ ! -e $UNFINISHED ]] || pending=true
	printf '{"enabled":%s,"unfinished":%s,"version":%s,"loaded":%s,"loaded_as":%s,"loaded_version":%s,' \
		"$enabled" "$pending" "$(json_string "$(<"$SHARE/VERSION")")" "$(json_string "$DRIVER")" \
		"$(json_string "$MODULE")" "$(json_string "$VERSION")"
	printf '"kernels":['
	for kernel in $(installed_kernels); do
		reason=$(obstacle_to_booting "$kernel")
		[[ -z $reason && $enabled == true ]] && driver=ib_ipoib_rs || driver=ib_ipoib
		printf '%s{"release":%s,"driver":"%s","version":%s,"obstacle":%s}' "$separator" \
			"$(json_string "$kernel")" "$driver" "$(json_string "$(version_for "$kernel")")" \
			"$(json_string "$reason")"
		separator=,
	done
	echo ']}'
}
