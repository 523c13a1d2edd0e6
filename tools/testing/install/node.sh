# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# A node is a throwaway Debian root at $NODE, which sees nothing of the checkout.
# Packages that compile are installed through chroot, as in an image, since that would
# take an hour in an emulated guest. Modules load only in a guest booted from it.

HERE=$(dirname "${BASH_SOURCE[0]}")
SELFTESTS=$HERE/../selftests/drivers/net/ipoib

# in_node COMMAND...: as root, but without /sys and unable to load a module here.
in_node()
{
	# shellcheck disable=SC2016 # for the inner shell
	unshare -m --propagation unchanged sh -ec '
		mount --rbind /dev "$0/dev"
		mount --rbind /proc "$0/proc"
		exec setpriv --bounding-set -sys_module chroot "$0" "$@"' "$NODE" \
		env -u KERNEL_RELEASE -u KERNEL_DIR -u KERNEL -u RUST_SOURCE \
		DEBIAN_FRONTEND=noninteractive HOME=/root "$@"
}

node_apt()
{
	in_node apt-get -qy -o Dpkg::Use-Pty=0 --no-install-recommends "$@"
}

# put PATH LINE...
put()
{
	mkdir -p "$NODE${1%/*}"
	printf '%s\n' "${@:2}" >"$NODE$1"
}

# A node whose kernel is from `main` starts with no other source of packages.
add_backports()
{
	cp /etc/apt/sources.list "$NODE/etc/apt"
	node_apt update
}

# add_fabric RELEASE: also deletes most modules, as depmod would read them for minutes in a guest.
add_fabric()
{
	find "$NODE/usr/lib/modules/$1/kernel" -name '*.ko*' -regextype posix-extended ! -regex \
		'.*/kernel/(lib|drivers/(virtio|infiniband/(core|ulp/ipoib))|net/9p|fs/(9p|autofs|configfs|netfs|overlayfs))/.*' \
		-delete
	mkdir -p "$NODE/usr/lib/modules/$1/extra"
	strip -g -o "$NODE/usr/lib/modules/$1/extra/ib_hwsim.ko" \
		"/src/build/$1/tools/testing/ib_hwsim/ib_hwsim.ko"
	in_node depmod "$1"
}

node_unmount()
{
	! mountpoint -q "$NODE" || umount "$NODE"
}

# node_from [CHANGES]: the node is an overlay on the cached root, and on an earlier node's changes.
# Its own go to $WORK/changes, and are never synced to the disk.
# shellcheck disable=SC2120 # dkms.sh passes one
node_from()
{
	local layers=${1:+$1:}/cache/nodes/$KERNEL_RELEASE

	node_unmount
	rm -rf --one-file-system "$WORK"/{changes,overlay}
	mkdir -p "$NODE" "$WORK"/{changes,overlay}
	mount -t overlay node "$NODE" \
		-o "lowerdir=$layers,upperdir=$WORK/changes,workdir=$WORK/overlay,redirect_dir=on,volatile"
}

node_create()
{
	node_from
	cp /etc/{resolv.conf,hosts,host-ca.crt} "$NODE/etc"
	[[ -z ${SSL_CERT_FILE:-} ]] ||
		put /etc/apt/apt.conf.d/ca "Acquire::https::CaInfo \"$SSL_CERT_FILE\";"
	node_apt update
	add_fabric "$KERNEL_RELEASE"

	# rdma-core knows InfiniBand adapters by their PCI drivers, and would rename ours.
	put /etc/udev/rules.d/76-hwsim.rules 'SUBSYSTEM=="infiniband", ENV{ID_RDMA_INFINIBAND}="1"'
	ln -s /dev/null "$NODE/etc/udev/rules.d/60-rdma-persistent-naming.rules"
	put /etc/modprobe.d/site.conf 'options ib_ipoib send_queue_size=512 debug_level=0'

	mkdir "$NODE/opt/test"
	cp -r "$HERE/guest.sh" "$SELFTESTS"/lib/{{ktap,fabric,hosts}.sh,fabric} "$NODE/opt/test"
	install -D -t "$NODE/opt/test/source/tools/testing/selftests/kselftest" \
		"$KERNEL_DIR/source/tools/testing/selftests/kselftest/ktap_helpers.sh"
	put /etc/systemd/system/test.service '[Unit]' After=multi-user.target Requires=multi-user.target \
		SuccessAction=poweroff-force FailureAction=poweroff-force \
		'[Service]' Type=oneshot Environment=KERNEL_DIR=/opt/test ExecStart=/opt/test/guest.sh \
		StandardOutput=truncate:/opt/test/output
	# None of these matters here, and an emulated guest is slow.
	in_node systemctl -q mask opensm.service getty.target timers.target ldconfig.service \
		systemd-{hwdb-update,journal-catalog-update,journal-flush,logind,sysusers,udev-trigger}.service
}

# boot STEP...: boots the node's own kernel and initramfs, and runs those lines in guest.sh.
#
# BOOT_RELEASE names another kernel, and BOOT_ARGS adds to its command line.
boot()
{
	local release=${BOOT_RELEASE:-$KERNEL_RELEASE} log=$NODE/opt/test/kernel.log root=node

	[[ ! -x $NODE/usr/bin/dracut ]] || root=virtfs:node
	rm -f "$NODE"/opt/test/{passed,output}
	put /opt/test/steps "$@"
	timeout --foreground -k 5 "${TIMEOUT:-900}" qemu-system-x86_64 -M q35,sata=off -m 1024 \
		-accel tcg,thread=multi -cpu Nehalem -smp "${CPUS:-2}" -plugin /src/build/plugins/yield.so \
		-nodefaults -nic none -display none -no-reboot -serial "file:$log" \
		-virtfs "local,mount_tag=node,path=$NODE,security_model=passthrough" \
		-kernel "$NODE/boot/vmlinuz-$release" -initrd "$NODE/boot/initrd.img-$release" \
		-append "root=$root rootfstype=9p rootflags=trans=virtio,cache=loose,msize=512000 rw
			console=ttyS0 loglevel=5 panic=-1 oops=panic mitigations=off no_timer_check tsc=reliable
			cryptomgr.notests systemd.show_status=error systemd.unit=test.service ${BOOT_ARGS:-}" \
		</dev/null || echo "QEMU's status is $?"
	cat "$NODE/opt/test/output" || true
	if [[ ! -e $NODE/opt/test/passed ]] || grep -aEf <(grep -v '^#' "$HERE/../vm/kernel-faults") "$log"; then
		tail -n 30 "$log"
		fail "the guest failed in: $*"
	fi
}

# boot_briefly STEP...: the same without systemd, for what the kernel and the initramfs decide.
boot_briefly()
{
	put /opt/test/init '#!/bin/sh' 'export PATH=/usr/sbin:/usr/bin KERNEL_DIR=/opt/test' \
		'ln -s /proc/self/fd /dev/fd' '/opt/test/guest.sh >/opt/test/output 2>&1' \
		'echo o >/proc/sysrq-trigger' 'while :; do :; done'
	chmod +x "$NODE/opt/test/init"
	BOOT_ARGS="init=/opt/test/init ${BOOT_ARGS:-}" boot "$@"
}
