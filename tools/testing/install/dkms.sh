# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The scenarios of the Debian package for DKMS.

copy_package()
{
	cp /src/build/ib-ipoib-rs-dkms_*_all.deb "$NODE/tmp/package.deb"
}

# Starts from a node that has the package. Only the first scenario has to build it.
installed_node()
{
	if [[ ! -d $WORK/installed ]]; then
		node_create
		copy_package
		node_apt install /tmp/package.deb
		expect_status "ib_ipoib_rs is ready"
		node_unmount
		mv "$WORK/changes" "$WORK/installed"
	fi
	node_from "$WORK/installed"
}

package()
{
	installed_node
	expect_no_coexist ib_ipoib_rs
	make_foreign_core
	boot 'pings_with ib_ipoib'
	in_node ib-ipoib-rs enable
	BOOT_ARGS=ib_ipoib.recv_queue_size=1024 boot falls_back_over_a_foreign_core \
		'pings_with ib_ipoib_rs' 'expect_parameter recv_queue_size 1024' \
		'ib-ipoib-rs status | grep -x "Loaded: ib_ipoib_rs"' 'ib-ipoib-rs check' \
		falls_back_without_our_module 'link_kind_loads ib_ipoib_rs'
	node_apt purge ib-ipoib-rs-dkms
	boot 'pings_with ib_ipoib'
	expect_no_trace
}

refusals()
{
	local foreign="its ib_core is not the kernel's own"

	node_create
	copy_package
	with_foreign_core expect_refusal "$foreign" dpkg -i /tmp/package.deb
	expect_no_trace

	installed_node
	with_foreign_core expect_refusal "$foreign" ib-ipoib-rs enable
	expect_refusal 'only root' setpriv --reuid nobody ib-ipoib-rs enable
	expect_refusal usage ib-ipoib-rs enable now
	put /etc/modprobe.d/a.conf 'install ib_ipoib /bin/true'
	expect_refusal 'overrides ours' ib-ipoib-rs enable
	put /etc/modprobe.d/a.conf 'softdep ib_ipoib pre: ib_umad'
	expect_refusal 'overrides ours' ib-ipoib-rs enable
	rm "$NODE/etc/modprobe.d/a.conf"
	put /etc/initramfs-tools/hooks/broken '#!/bin/sh' 'exit 1'
	chmod +x "$NODE/etc/initramfs-tools/hooks/broken"
	expect_refusal 'could not update the initramfs' ib-ipoib-rs enable
	rm "$NODE/etc/initramfs-tools/hooks/broken"
	put /etc/initramfs-tools/update-initramfs.conf update_initramfs=no
	expect_refusal 'was not updated' ib-ipoib-rs enable
	in_node dkms remove "ib_ipoib_rs/$(in_node dpkg-query -Wf "\${Version}" ib-ipoib-rs-dkms)" --all
	expect_refusal 'no kernel here has' ib-ipoib-rs enable
	expect_failure test -L "$NODE/etc/modprobe.d/ib_ipoib_rs-enabled.conf"
}

# The initramfs asks for ib_ipoib by name, as that of a diskless node does.
there_and_back_in_the_initramfs()
{
	in_node ib-ipoib-rs enable
	boot_briefly 'initramfs_loaded ib_ipoib_rs'
	in_node ib-ipoib-rs disable
	boot_briefly 'initramfs_loaded ib_ipoib'
}

initramfs()
{
	installed_node
	put /etc/initramfs-tools/modules ib_ipoib
	there_and_back_in_the_initramfs
}

use_dracut()
{
	# Without hostonly, dracut takes no options from /etc, for either driver.
	# Its systemd would try to mount the 9p root as a disk.
	put /etc/dracut.conf.d/node.conf 'force_add_dracutmodules+=" virtfs "' 'drivers+=" overlay "' \
		'force_drivers+=" ib_ipoib "' 'install_items+=" /etc/modprobe.d/site.conf "' \
		hostonly=no 'compress="zstd -1"' 'omit_dracutmodules+=" systemd "'
	node_apt install dracut
}

dracut()
{
	installed_node
	use_dracut
	there_and_back_in_the_initramfs
}

# The kernel demands signatures, as under Secure Boot, and has not been given DKMS's key.
signing()
{
	installed_node
	expect_match "$(in_node modinfo -k "$KERNEL_RELEASE" -F signer ib_ipoib_rs)" DKMS "the signer"
	in_node ib-ipoib-rs enable
	BOOT_ARGS=module.sig_enforce=1 boot_briefly 'modprobe ib_ipoib' 'expect_loaded ib_ipoib' \
		'dmesg | grep "ib_ipoib_rs: using the C driver"' 'refused "is not enrolled" ib-ipoib-rs check'
}

# other_release SERIES FLAVOUR: the newest that has an image and headers.
other_release()
{
	in_node apt-cache pkgnames "linux-image-$1." |
		sed -nE "s/^linux-image-([0-9.]+\+deb[0-9]+-$2)$/\1/p" | sort -V | tail -n 1
}

# Kernels that come after the package: one that it cannot be built for, and one of another series.
kernels()
{
	local real_time other series=6.12

	installed_node
	if [[ $KERNEL_RELEASE == 6.12* ]]; then
		series=7.3
		add_backports
		node_apt install linux-base/trixie-backports
	fi
	in_node ib-ipoib-rs enable
	real_time=$(other_release 6.12 rt-amd64)
	other=$(other_release "$series" amd64)
	node_apt install linux-{image,headers}-{"$real_time","$other"}
	expect_status "${real_time/+/.}: ib_ipoib"$'\n''[^:]*: kernel [^ ]* has PREEMPT_RT'
	BOOT_RELEASE=$real_time boot_briefly 'modprobe ib_ipoib' 'expect_loaded ib_ipoib'
	BOOT_RELEASE=$other boot_briefly 'modprobe ib_ipoib' 'expect_loaded ib_ipoib_rs'
}

# repack VERSION: makes /tmp/VERSION.deb of a copy of the source with that version.
repack()
{
	local tree=$WORK/tree

	rm -rf "$tree"
	mkdir "$tree"
	tar -xf /src/build/ib_ipoib_rs-*.tar.xz -C "$tree" --strip-components=1
	echo "$1" >"$tree/VERSION"
	"$tree/packaging/make-deb" dkms
	cp "$tree"/build/*.deb "$NODE/tmp/$1.deb"
}

# expect_module_version VERSION
expect_module_version()
{
	expect_eq "$(in_node modinfo -k "$KERNEL_RELEASE" -F version ib_ipoib_rs{,_dropin} | xargs)" "$1-rs $1-rs" \
		"the modules' versions"
}

# The first upgrade cannot be built, and the second can.
upgrade()
{
	local first

	installed_node
	in_node ib-ipoib-rs enable
	first=$(in_node dpkg-query -Wf "\${Version}" ib-ipoib-rs-dkms)
	repack 98.0.0
	repack 99.0.0
	mv "$NODE"/usr/bin/bindgen{,.off}
	expect_match "$(in_node dpkg -i /tmp/98.0.0.deb 2>&1)" "stays there.*NO KERNEL ON THIS NODE HAS THIS VERSION"
	expect_module_version "$first"
	boot_briefly 'modprobe ib_ipoib' 'expect_loaded ib_ipoib_rs'

	mv "$NODE"/usr/bin/bindgen{.off,}
	in_node dpkg -i /tmp/99.0.0.deb
	expect_module_version 99.0.0
	expect_match "$(in_node dkms status)" '^ib_ipoib_rs/99.0.0, [^/]*: installed$'
	in_node dpkg-reconfigure ib-ipoib-rs-dkms
	expect_module_version 99.0.0
	expect_status '^Enabled: yes'
	# As after an upgrade that was interrupted.
	in_node dpkg --unpack /tmp/98.0.0.deb
	in_node dpkg --purge ib-ipoib-rs-dkms
	expect_no_trace
}

# The release before 1.0.0 comes from the repository's history, and needs a kernel with Rust.
from_first_release()
{
	local commit=0024020 KERNEL_RELEASE KERNEL_DIR

	KERNEL_RELEASE=$(</cache/kernels/7.3.release)
	# shellcheck disable=SC2034 # for node.sh
	KERNEL_DIR=/cache/kernels/$KERNEL_RELEASE
	node_create
	mkdir "$WORK/release"
	git -c safe.directory='*' -C /src archive $commit | tar -x -C "$WORK/release"
	"$WORK/release/packaging/make-deb"
	cp "$WORK"/release/build/*.deb "$NODE/tmp/release.deb"
	node_apt install /tmp/release.deb
	put /etc/modprobe.d/own.conf 'options ib_ipoib_rs ipoib_enhanced=0 recv_queue_size=64'
	in_node ib-ipoib-rs enable

	copy_package
	node_apt install /tmp/package.deb
	boot 'pings_with ib_ipoib_rs' 'expect_parameter ipoib_enhanced 0' 'expect_parameter recv_queue_size 64' \
		'ib-ipoib-rs check'
}
