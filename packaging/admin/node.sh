# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the commands of ib-ipoib-rs know about the node. Nothing here changes it.

shopt -s nullglob

SHARE=/usr/share/ib_ipoib_rs
SWITCH=/etc/modprobe.d/ib_ipoib_rs-enabled.conf
# Exists while an initramfs may disagree with the switch, and names the command that was at work.
UNFINISHED=/var/lib/ib_ipoib_rs/unfinished
# shellcheck source=ib-core.sh
. "$SHARE/ib-core.sh"

die() {
	printf 'ib-ipoib-rs: %s\n' "$*" >&2
	exit 1
}

# json_string TEXT: prints it quoted, or null if it is empty.
json_string() {
	local text=${1//\\/\\\\} code

	text=${text//\"/\\\"}
	while [[ $text =~ [$'\1'-$'\37'] ]]; do
		printf -v code '\\u%04x' "'${BASH_REMATCH[0]}"
		text=${text%%"${BASH_REMATCH[0]}"*}$code${text#*"${BASH_REMATCH[0]}"}
	done
	if [[ -n $text ]]; then printf '"%s"' "$text"; else printf null; fi
}

# attribute FILE: sets REPLY to its first line, or to nothing if it cannot be read.
attribute() {
	read -r REPLY 2>/dev/null <"$1" || REPLY=
}

is_enabled() {
	[[ -L $SWITCH ]]
}

# Sets MODULE to the name that the loaded driver has in /sys/module, DRIVER to which one it is, and
# VERSION to ours. All are empty if none is loaded.
# shellcheck disable=SC2034 # for the commands
find_loaded_driver() {
	MODULE='' DRIVER='' VERSION=''
	[[ ! -d /sys/module/ib_ipoib ]] || MODULE=ib_ipoib DRIVER=ib_ipoib
	[[ ! -d /sys/module/ib_ipoib_rs ]] || MODULE=ib_ipoib_rs DRIVER=ib_ipoib_rs
	attribute "/sys/module/$MODULE/version"
	[[ $REPLY != *-rs ]] || DRIVER=ib_ipoib_rs VERSION=${REPLY%-rs}
}

# is_built_for RELEASE: asks for a field, as a file that is gone still has its name in the index.
is_built_for() {
	modinfo -k "$1" -F version ib_ipoib_rs ib_ipoib_rs_dropin &>/dev/null
}

# version_for RELEASE: prints that of our module there, if any.
version_for() {
	local version

	version=$(modinfo -k "$1" -F version ib_ipoib_rs_dropin 2>/dev/null) || true
	echo "${version%-rs}"
}

# is_overridden RELEASE: whether another line in modprobe.d keeps the switch from working.
is_overridden() {
	[[ $(modprobe -S "$1" --show-depends ib_ipoib 2>/dev/null) != *install*ib_ipoib_rs_dropin* ]]
}

# has_untrusted_signature RELEASE: as far as can be told from the running kernel. Only root sees its keys.
has_untrusted_signature() {
	local signer

	grep -qsx Y /sys/module/module/parameters/sig_enforce ||
		grep -qsE '\[(integrity|confidentiality)\]' /sys/kernel/security/lockdown || return 1
	signer=$(modinfo -k "$1" -F signer ib_ipoib_rs_dropin)
	[[ -z $signer ]] || { ((EUID == 0)) && ! grep -qsF " $signer: " /proc/keys; }
}

# Prints each option of either name, after that name.
configured_options() {
	local words option

	while read -ra words; do
		for option in "${words[@]:2}"; do
			echo "${words[1]} $option"
		done
	done < <(modprobe --showconfig | grep -E '^options ib_ipoib(_rs)? ')
}

# is_parameter NAME=VALUE
is_parameter() {
	[[ ${1//-/_}= =~ ^(send_queue_size|recv_queue_size|max_nonsrq_conn_qp|ipoib_enhanced)= ]]
}

# is_refused NAME=VALUE: our parameters are unsigned numbers.
is_refused() {
	is_parameter "$1" && [[ ! $1 =~ =\"?\+?([0-9]{1,9}|0[xX][[:xdigit:]]{1,7})\"?$ ]]
}

# images_of RELEASE: prints that kernel's initramfs, under any distribution's name.
images_of() {
	local image

	for image in /boot/{initrd.img-"$1",initramfs-"$1".img,initrd-"$1"}; do
		[[ ! -e $image ]] || echo "$image"
	done
}

# list_image FILE
list_image() {
	"$(type -P lsinitramfs || echo lsinitrd)" "$1"
}

# has_stale_image RELEASE: one that lacks our module. Listing is slow, so only an image that is older
# than the module is read.
has_stale_image() {
	local image module listing

	module=$(modinfo -k "$1" -n ib_ipoib_rs_dropin)
	for image in $(images_of "$1"); do
		(($(stat -Lc %Y "$image") < $(stat -Lc %Z "$module"))) || continue
		listing=$(list_image "$image" 2>/dev/null) || continue
		[[ $listing == *ib_ipoib_rs_dropin.ko* ]] || return 0
	done
	return 1
}

# obstacle_to_loading RELEASE: prints why that kernel's module would not be loaded, if it would not.
obstacle_to_loading() {
	local option

	while read -r _ option; do
		! is_refused "$option" || echo "ib_ipoib_rs refuses the option $option."
	done < <(configured_options)
	if is_enabled && is_overridden "$1"; then
		echo "An install, softdep or alias line for ib_ipoib in modprobe.d overrides ours."
	fi
	if has_untrusted_signature "$1"; then
		echo "The kernel demands signatures, and the key that signed ib_ipoib_rs is not enrolled."
	fi
}

# obstacle RELEASE: prints why that kernel cannot have our driver, if it cannot.
obstacle() {
	local log=/var/log/ib_ipoib_rs/$1.log

	if ! check_ib_core "$1" 2>&1; then
		return
	elif is_built_for "$1"; then
		obstacle_to_loading "$1"
	elif [[ ! -e $SHARE/dkms-hook ]]; then
		echo "ib_ipoib_rs is not installed for it."
	elif [[ ! -e /lib/modules/$1/build ]]; then
		echo "Its headers are missing: linux-headers-$1."
	elif [[ -e $log ]]; then
		grep -A1 '^Cannot build ib_ipoib_rs' "$log" || echo "The build failed: see $log."
	else
		echo "ib_ipoib_rs has not been built for it."
	fi
}

# obstacle_to_booting RELEASE: as `obstacle`, and with those of the initramfs.
obstacle_to_booting() {
	obstacle "$1"
	if is_enabled && is_built_for "$1" && has_stale_image "$1"; then
		echo "Its initramfs lacks ib_ipoib_rs. Run: ib-ipoib-rs enable"
	fi
}

# Prints what to do about a command that failed or was killed, if there was one.
unfinished_work() {
	local command=disable

	[[ -e $UNFINISHED ]] || return 0
	! is_enabled || command=enable
	echo "An initramfs may load the wrong driver, as its update did not finish. Run: ib-ipoib-rs $command"
}

# Prints the sysfs folder of each interface on InfiniBand (ARPHRD_INFINIBAND) in this namespace.
infiniband_interfaces() {
	local folder

	for folder in /sys/class/net/*; do
		attribute "$folder/type"
		[[ $REPLY != 32 ]] || echo "$folder"
	done
}

# adapter_driver FOLDER: prints the driver of the device that this folder in sysfs belongs to.
adapter_driver() {
	basename "$(realpath -m "$1/device/driver")"
}
