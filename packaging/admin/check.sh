# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# check: for health scripts.

CAUSES=() SUBJECTS=() TEXTS=()

# found CAUSE SUBJECT TEXT
found() {
	CAUSES+=("$1") SUBJECTS+=("$2") TEXTS+=("${3//$'\n'/ }")
}

check_loaded_driver() {
	is_enabled || return 0
	find_loaded_driver
	if [[ $DRIVER == ib_ipoib ]]; then
		found fell_back "" "The C driver runs, though ib_ipoib_rs is enabled."
	elif [[ -z $DRIVER ]] && grep -qsx InfiniBand /sys/class/infiniband/*/ports/*/link_layer /dev/null; then
		found not_loaded "" "The node has an InfiniBand port, and neither driver is loaded."
	fi
}

# A boot loader starts the newest kernel, or else is most likely pinned to the one that runs.
check_next_boot() {
	local kernel kernels reason

	reason=$(unfinished_work)
	[[ -z $reason ]] || found unfinished "" "$reason"
	is_enabled || return 0
	mapfile -t kernels < <(installed_kernels)
	for kernel in "${kernels[@]}"; do
		[[ $kernel == "${kernels[-1]}" || $kernel == "$(uname -r)" ]] || continue
		reason=$(obstacle_to_booting "$kernel")
		[[ -z $reason ]] || found will_fall_back "$kernel" "Kernel $kernel would boot with the C driver. $reason"
	done
}

# port_of INTERFACE-FOLDER: prints the sysfs folder of the port that has the interface's GUID, if any.
port_of() {
	local bytes guid file

	attribute "$1/address"
	IFS=: read -ra bytes <<<"$REPLY"
	printf -v guid ':%s%s' "${bytes[@]:12}"
	file=$(grep -ls -- "$guid\$" /sys/class/infiniband/*/ports/*/gids/* /dev/null | sed -n 1p) || true
	echo "${file%/gids/*}"
}

# manager_answers PORT-FOLDER INTERFACE: an active port stays so when its subnet manager dies. Unlike
# sminfo, saquery works on a virtual function too, but it does not speak to Omni-Path's manager. Without
# it, all that is known is whether the driver's last request was answered.
manager_answers() {
	local adapter=${1%/ports/*} devices=(/dev/infiniband/umad*) query

	if [[ -w ${devices[0]:-} && $(adapter_driver "$adapter") != hfi1 ]] && command -v saquery >/dev/null; then
		query=(timeout 10 saquery -C "${adapter##*/}" -P "${1##*/}" -t 2000 -c)
		"${query[@]}" &>/dev/null || "${query[@]}" &>/dev/null
	else
		! grep -qsx 'sa: silent' "/sys/kernel/debug/ipoib/$2_state"
	fi
}

check_interfaces() {
	local folder name port state
	local -A asked=()

	while IFS= read -ru 3 folder; do
		name=${folder##*/}
		attribute "$folder/flags"
		((${REPLY:-0} & 1)) || continue
		port=$(port_of "$folder")
		attribute "${port:-/nonexistent}/state"
		state=${REPLY##* }
		attribute "$folder/carrier"
		if [[ $state == @(INIT|ARMED) ]]; then
			found no_subnet_manager "$name" "$name has no carrier: no subnet manager has activated its port."
		elif [[ $REPLY != 1 && $state == DOWN ]]; then
			found no_carrier "$name" "$name has no carrier: its port is down."
		elif [[ $REPLY != 1 ]]; then
			found no_carrier "$name" "$name has no carrier; the kernel log says why."
		fi
		[[ $state == ACTIVE && -z ${asked[$port]:-} ]] || continue
		asked[$port]=1
		manager_answers "$port" "$name" ||
			found no_subnet_manager "$name" "The subnet manager does not answer on the port of $name."
	done 3< <(infiniband_interfaces)
}

# check text|json
check() {
	local index healthy=true separator=

	check_loaded_driver
	check_next_boot
	check_interfaces
	((${#CAUSES[@]} == 0)) || healthy=false
	if [[ $1 == text ]]; then
		printf '%s\n' "${TEXTS[@]:-OK}"
	else
		printf '{"ok":%s,"causes":[' "$healthy"
		for index in "${!CAUSES[@]}"; do
			printf '%s{"cause":"%s","subject":%s,"text":%s}' "$separator" "${CAUSES[index]}" \
				"$(json_string "${SUBJECTS[index]}")" "$(json_string "${TEXTS[index]}")"
			separator=,
		done
		echo ']}'
	fi
	"$healthy"
}
