# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# enable, disable and switch. The first two record that they are at work before they change anything,
# and always rebuild every initramfs, so repeating one finishes whatever came before.

# shellcheck source=settings.sh
. "$SHARE/settings.sh"

take_the_lock() {
	((EUID == 0)) || die "only root can change the driver; use sudo"
	mkdir -p "${UNFINISHED%/*}"
	[[ -n ${LOCK:-} ]] || exec {LOCK}<"${UNFINISHED%/*}"
	flock -n "$LOCK" || die "another ib-ipoib-rs is at work; run this again when that has ended"
}

# begin COMMAND
begin() {
	echo "$1" >"$UNFINISHED"
	sync "$UNFINISHED"
}

# is_up_to_date IMAGE RELEASE
is_up_to_date() {
	local listing

	listing=$(list_image "$1") || return
	if ! is_enabled; then
		[[ $listing != *"${SWITCH##*/}"* ]]
	else
		[[ $listing == *"${SWITCH##*/}"* ]] &&
			{ [[ $listing == *ib_ipoib_rs_dropin.ko* ]] || ! is_built_for "$2"; }
	fi
}

# update_initramfs [RELEASE]: by default every kernel's. The images are read afterwards, as the tools can
# be told to skip some, and then report success.
update_initramfs() {
	local kernel image which=${1:+--kver=$1}

	if command -v update-initramfs >/dev/null; then
		update-initramfs -u -k "${1:-all}" || return
	elif command -v dracut >/dev/null; then
		dracut --quiet --force "${which:---regenerate-all}" || return
	else
		return 0
	fi
	for kernel in ${1:-$(installed_kernels)}; do
		for image in $(images_of "$kernel"); do
			if ! is_up_to_date "$image" "$kernel"; then
				echo "ib-ipoib-rs: $image was not updated" >&2
				return 1
			fi
			# Not a plain sync, which would hang on a file system that is mounted over a broken link.
			sync --file-system "$image" || return
		done
	done
}

# finish [RELEASE]
# shellcheck disable=SC2120 # package-hook passes one
finish() {
	update_initramfs "${1:-}" && sync --file-system /etc && rm "$UNFINISHED"
}

# give_up REASON: takes back an opt-in that has never been complete.
give_up() {
	[[ $(<"$UNFINISHED") == enable ]] || die "$1. It stays enabled; mend that, and run this again"
	begin disable
	rm -f "$SWITCH"
	finish || die "$1. It is not enabled, but an initramfs may load ib_ipoib_rs;" \
		"mend that, and run enable or disable"
	die "$1. Nothing was changed; mend that, and run this again"
}

opt_in() {
	local kernel built=

	take_the_lock
	check_node_ib_core
	for kernel in $(installed_kernels); do
		! is_built_for "$kernel" || built=$kernel
	done
	if [[ -z $built ]]; then
		show_kernels >&2
		die "no kernel here has ib_ipoib_rs; nothing was changed"
	fi
	warn_about_settings >&2

	if ! is_enabled; then
		begin enable
		mkdir -p "${SWITCH%/*}"
		ln -sfT "$SHARE/modprobe.conf" "$SWITCH"
	elif [[ ! -s $UNFINISHED ]]; then
		begin refresh
	fi
	! is_overridden "$built" ||
		give_up "an install, softdep or alias line for ib_ipoib in modprobe.d overrides ours"
	finish || give_up "could not update the initramfs"
	show_kernels
}

opt_out() {
	take_the_lock
	begin disable
	rm -f "$SWITCH"
	finish || die "could not update the initramfs, which may still load ib_ipoib_rs;" \
		"mend that, and run this again"
}

switch_driver() {
	local wanted=ib_ipoib reason

	take_the_lock
	if is_enabled; then
		wanted=ib_ipoib_rs
		reason=$(obstacle "$(uname -r)")
		[[ -z $reason ]] || die "this kernel cannot have ib_ipoib_rs, so the driver stays as it is. $reason"
	fi
	sh "$SHARE/switch-driver"
	find_loaded_driver
	[[ $DRIVER == "$wanted" ]] ||
		die "${DRIVER:-no driver} is loaded, and not $wanted. The kernel log says why."
	echo "$DRIVER is loaded. Its interfaces are new, and need their addresses again."
}
