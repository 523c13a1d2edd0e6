# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The scenarios of the binary packages, and of the RPMs.

# copy_binary_packages RELEASE: to /root/RELEASE.deb and /root/common.deb.
copy_binary_packages()
{
	cp /src/build/ib-ipoib-rs-modules-"$1"_*.deb "$NODE/root/$1.deb"
	cp /src/build/ib-ipoib-rs-common_*.deb "$NODE/root/common.deb"
}

# As on a diskless node, the initramfs loads the driver and goes no further without a peer's answer.
# Only the fabric, the subnet manager and ping come from the root, which has none of our modules then.
need_ipoib_in_the_initramfs()
{
	put /etc/initramfs-tools/modules ib_ipoib
	# shellcheck disable=SC2016 # for the initramfs
	put /etc/initramfs-tools/scripts/local-bottom/ipoib '#!/bin/sh' '[ "$1" != prereqs ] || exit 0' \
		'grep -q need_ipoib /proc/cmdline || exit 0' \
		'for folder in dev proc sys run; do mount -o bind /$folder $rootmnt/$folder; done' \
		'mount -t tmpfs none "$rootmnt/usr/lib/modules/$(uname -r)/updates"' \
		'ln -s /proc/self/fd /dev/fd' \
		'PATH=/usr/sbin:/usr/bin KERNEL_DIR=/opt/test chroot $rootmnt /opt/test/guest.sh >$rootmnt/opt/test/output 2>&1' \
		'poweroff -f'
	chmod +x "$NODE/etc/initramfs-tools/scripts/local-bottom/ipoib"
}

kmod()
{
	node_create
	copy_binary_packages "$KERNEL_RELEASE"
	boot "dpkg -i /root/common.deb /root/$KERNEL_RELEASE.deb" 'pings_with ib_ipoib' 'ip netns del b' \
		'ib-ipoib-rs enable --now' 'expect_loaded ib_ipoib_rs' pings
	expect_failure in_node sh -c 'command -v rustc || command -v dkms'
	expect_no_coexist ib_ipoib_rs_dropin
	boot 'pings_with ib_ipoib_rs' 'ib-ipoib-rs check' 'ib-ipoib-rs report /root/report'

	need_ipoib_in_the_initramfs
	in_node update-initramfs -u -k all
	BOOT_ARGS=need_ipoib boot 'initramfs_loaded ib_ipoib_rs' subnet_start pings

	in_node dpkg --purge "ib-ipoib-rs-modules-$KERNEL_RELEASE" ib-ipoib-rs-common
	boot_briefly 'initramfs_loaded ib_ipoib'
	expect_no_trace
}

# The node gets another kernel, and then that kernel's package beside the first.
kmod_kernels()
{
	local other series=6.12

	[[ $KERNEL_RELEASE != 6.12* ]] || series=7.3
	other=$(<"/cache/kernels/$series.release")
	node_create
	copy_binary_packages "$KERNEL_RELEASE"
	copy_binary_packages "$other"
	in_node dpkg -i /root/common.deb "/root/$KERNEL_RELEASE.deb"
	in_node ib-ipoib-rs enable
	add_backports
	node_apt install linux-base/trixie-backports "linux-image-$other"
	add_fabric "$other"

	BOOT_RELEASE=$other boot_briefly "refused 'Kernel ${other/+/.} would boot with the C' ib-ipoib-rs check" \
		"dpkg -i /root/$other.deb" 'ib-ipoib-rs check'
	BOOT_RELEASE=$other boot 'pings_with ib_ipoib_rs'
	in_node dpkg --remove "ib-ipoib-rs-modules-$other"
	expect_status "${other/+/.}: ib_ipoib"$'\n'
	boot_briefly 'modprobe ib_ipoib' 'expect_loaded ib_ipoib_rs'
}

# node_rpm ARGUMENTS: rpm does not know the node's own packages, and its plugins fail in a chroot.
node_rpm()
{
	in_node sh -c "rpm --nodeps --noplugins $*"
}

rpms()
{
	node_create
	node_apt install rpm
	use_dracut
	cp /src/build/ib-ipoib-rs-{common,dkms,modules-"$KERNEL_RELEASE"}-[0-9]*.rpm "$NODE/root"
	node_rpm -i '/root/*-common-*.rpm /root/*-modules-*.rpm'
	in_node ib-ipoib-rs enable
	node_rpm --reinstall '/root/*-common-*.rpm /root/*-modules-*.rpm'
	boot_briefly 'initramfs_loaded ib_ipoib_rs'
	node_rpm -e "ib-ipoib-rs-modules-$KERNEL_RELEASE" ib-ipoib-rs-common
	expect_failure in_node modinfo -k "$KERNEL_RELEASE" ib_ipoib_rs

	node_apt install dkms rustc rust-src bindgen gcc libc6-dev make openssl
	node_rpm -i '/root/*-dkms-*.rpm'
	in_node ib-ipoib-rs enable
	node_rpm --reinstall '/root/*-dkms-*.rpm'
	boot_briefly 'initramfs_loaded ib_ipoib_rs'
	node_rpm -e ib-ipoib-rs-dkms
	boot_briefly 'initramfs_loaded ib_ipoib'
	# dracut packs our modules whether or not the node has opted in. They go at its next run.
	in_node dracut --quiet --force --regenerate-all
	rm "$NODE"/root/*.rpm
	expect_no_trace
}

checkers()
{
	lintian --allow-root --fail-on error,warning /src/build/ib-ipoib-rs-*.deb
	rpmlint --strict --rpmlintrc /src/packaging/rpm/rpmlintrc /src/build/ib-ipoib-rs-*.rpm
}
