# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the packages hold, in either format. make-deb and make-rpm source this in the top folder.
#
#   dkms     the source, and ib-ipoib-rs
#   modules  the modules for one kernel
#   common   ib-ipoib-rs, which the modules of any number of kernels share

umask 022
VERSION=$(packaging/version)
PACKAGER=${PACKAGER:-Local build <builder@packages.invalid>}

mkdir -p build
WORK=$(mktemp -d "$PWD/build/package.XXXXXX")
trap 'rm -rf "$WORK"' EXIT

# need COMMAND
need() {
	command -v "$1" >/dev/null && return
	echo "error: this package needs $1 to be made; without it, use 'make install'" >&2
	exit 1
}

# lay_out_common ROOT
lay_out_common() {
	packaging/admin-files install "$1"
}

# lay_out_dkms ROOT
lay_out_dkms() {
	local source=$1/usr/src/ib_ipoib_rs-$VERSION

	lay_out_common "$1"
	install -t "$1/usr/share/ib_ipoib_rs" packaging/dkms/dkms-hook
	mkdir -p "$source"
	cp -r --parents Kbuild drivers rust tools/build/{driver,kbuild,rust-source} \
		packaging/{version,dkms/build,admin/ib-core.sh} "$source"
	tools/build/rust-source "$source/linux-rust" >/dev/null
	echo "$VERSION" >"$source/VERSION"
	fill packaging/dkms/dkms.conf >"$source/dkms.conf"
}

# lay_out_modules ROOT: sets RELEASE, and MACHINE to x86_64 or aarch64.
# shellcheck disable=SC2034 # for the callers
lay_out_modules() {
	local folders

	INSTALL_MOD_DIR=updates tools/build/driver stage "$WORK/staged"
	folders=("$WORK"/staged/lib/modules/*)
	RELEASE=${folders[0]##*/}
	install -D -m 644 -t "$1/usr/lib/modules/$RELEASE/updates" "${folders[0]}"/updates/*.ko*
	MACHINE=x86_64
	! grep -qx CONFIG_ARM64=y "${KDIR:-/lib/modules/$(uname -r)/build}/.config" || MACHINE=aarch64
}

# fill TEMPLATE: prints it, with each @NAME@ replaced by that variable.
fill() {
	local text name

	text=$(sed -e '/^# @IB_CORE@$/{r packaging/admin/ib-core.sh' -e 'd}' "$1")
	for name in VERSION PACKAGER RELEASE PACKAGE ARCHITECTURE SIZE DATE; do
		text=${text//"@$name@"/"${!name:-}"}
	done
	printf '%s\n' "$text"
}

# publish FILE PATTERN: moves it to build/, where it replaces all that match.
publish() {
	find build -maxdepth 1 -name "$2" -delete
	mv "$1" build
	echo "Built build/${1##*/}"
}
