# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The scenarios that build from source, without a package.

clone()
{
	local kdir=KDIR=$MODULES/build

	node_create
	node_apt install git make
	git -c safe.directory='*' clone -q --bare --no-local /src "$NODE/srv/origin.git"
	in_node git clone -q file:///srv/origin.git /root/clone
	expect_refusal 'needs rustc 1.85 or later' make -C /root/clone "$kdir"
	node_apt install rustc bindgen gcc libc6-dev
	expect_refusal 'lacks the source of its library' make -C /root/clone "$kdir"
	node_apt install rust-src xz-utils
	with_foreign_core expect_refusal "not the kernel's own" make -C /root/clone install "$kdir"
	expect_refusal 'is no Linux tree' make -C /root/clone "$kdir" RUST_SOURCE=/etc
	mv "$NODE/etc/apt/sources.list"{,.off}
	expect_refusal 'apt cannot fetch linux-source.*RUST_SOURCE=' make -C /root/clone "$kdir"
	mv "$NODE/etc/apt/sources.list"{.off,}
	add_backports

	in_node openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=site -outform DER \
		-keyout "/root/clone/it's a.key" -out /root/site.der
	in_node make -C /root/clone "$kdir"
	expect_no_coexist "$(in_node find /root/clone -name ib_ipoib_rs.ko)"
	in_node make -C /root/clone install "$kdir" "SIGN_KEY=it's a.key" SIGN_CERT=/root/site.der
	expect_eq "$(in_node modinfo -k "$KERNEL_RELEASE" -F signer ib_ipoib_rs)" site "the signer"
	expect_no_coexist ib_ipoib_rs
	in_node ib-ipoib-rs enable
	boot_briefly 'modprobe ib_ipoib' 'expect_loaded ib_ipoib_rs'
	in_node make -C /root/clone uninstall
	expect_no_trace
}

# build_from_tarball MAKE-ARGUMENT...: and installs, with no network.
build_from_tarball()
{
	mkdir "$NODE/root/source"
	tar -xf /src/build/ib_ipoib_rs-*.tar.xz -C "$NODE/root/source" --strip-components=1
	in_node unshare -n make -C /root/source "-j$(nproc)" install "KDIR=$MODULES/build" "$@" 2>&1 |
		tee "$WORK/build.log"
	expect_failure grep -i warning "$WORK/build.log"
	in_node ib-ipoib-rs enable
}

# With the newest compiler that Debian has, under a name like those of Ubuntu.
tarball()
{
	node_create
	add_backports
	node_apt install bindgen gcc libc6-dev make xz-utils
	node_apt install --target-release trixie-backports rustc rust-src
	mv "$NODE"/usr/bin/rustc{,-9.99}
	build_from_tarball
	boot 'pings_with ib_ipoib_rs'
}

# The stand-in for DOCA has the kernel's own headers and code.
other_stack()
{
	local stack=/usr/src/ofa_kernel refusal='dmesg | grep "ib_core is not the one that this module"'

	node_create
	node_apt install bindgen gcc libc6-dev make rust-src rustc xz-utils
	mkdir -p "$NODE$stack/include"
	cp -r "$NODE/usr/src/linux-headers-${KERNEL_RELEASE%-amd64}-common/include/rdma" "$NODE$stack/include"
	sed -n "s,drivers/infiniband/core,$stack/&,p" "$NODE/usr/src/linux-headers-$KERNEL_RELEASE/Module.symvers" \
		>"$NODE$stack/Module.symvers"
	install_foreign_core first
	build_from_tarball "OFA_DIR=$stack"
	boot_briefly 'modprobe ib_ipoib' 'expect_loaded ib_ipoib_rs'

	install_foreign_core upgraded
	expect_status 'built for another ib_core'
	boot_briefly 'modprobe ib_ipoib' 'expect_loaded ib_ipoib' "$refusal"
	remove_foreign_core
	boot_briefly 'modprobe ib_ipoib' 'expect_loaded ib_ipoib' "$refusal"
}
