# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Puts ib-ipoib-rs into the guest for one case, with a stand-in for initramfs-tools. That makes two
# images, each a list of files. It fails at the one that with_trouble calls `full`, passes over
# `skip`, and is killed with its caller at `kill`.

SWITCH=/etc/modprobe.d/ib_ipoib_rs-enabled.conf
SITE=/etc/modprobe.d/site.conf
MODULES=/lib/modules/$(uname -r)
DROP_IN=$MODULES/updates/ib_ipoib_rs_dropin.ko
TROUBLE=/tmp/trouble
declare -A IMAGES=([new]=/boot/initrd.img-$(uname -r) [old]=/boot/initrd.img-old)

# For a case that loads no driver.
admin_install()
{
	rust_only "has no such command"
	[[ -e $DROP_IN ]] || skip "the native build makes no module with the name ib_ipoib"
	unload_drivers
	if [[ ! -e /usr/sbin/ib-ipoib-rs ]]; then
		/src/packaging/admin-files install /
		# The guest's modules have the version without the commit's time.
		cp /src/VERSION /usr/share/ib_ipoib_rs
	fi
	mkdir -p $TROUBLE /boot /etc/modprobe.d
	ln -sf cat /usr/bin/lsinitramfs
	cat >/usr/sbin/update-initramfs <<-END
		#!/bin/sh
		for pair in new:${IMAGES[new]} old:${IMAGES[old]}; do
			[ ! -e "$TROUBLE/full.\${pair%%:*}" ] || { echo "No space left on device" >&2; exit 1; }
			[ ! -e "$TROUBLE/kill.\${pair%%:*}" ] || kill -KILL \$PPID \$\$
			[ -e "$TROUBLE/skip.\${pair%%:*}" ] || echo /etc/modprobe.d/* $MODULES/updates/* >"\${pair#*:}"
		done
	END
	chmod +x /usr/sbin/update-initramfs
	update-initramfs
}

admin_start()
{
	admin_install
	from_scratch
}

# with_trouble full|skip|kill new|old COMMAND...
with_trouble()
{
	: >"$TROUBLE/$1.$2"
	"${@:3}"
	rm "$TROUBLE/$1.$2"
}

# expect_images yes|no: whether both would load our driver.
expect_images()
{
	local image has

	for image in "${IMAGES[@]}"; do
		[[ $(<"$image") == *"$SWITCH"* ]] && has=yes || has=no
		expect_eq "$has" "$1" "whether $image opts in"
	done
}

# expect_driver DRIVER MODULE: which one runs, and under which name.
expect_driver()
{
	local found=(/sys/module/ib_ipoib*) driver=ib_ipoib

	[[ ! -e ${found[0]}/parameters/ipoib_enhanced ]] || driver=ib_ipoib_rs
	expect_eq "$driver as ${found[*]##*/}" "$1 as $2" "the loaded driver"
}

# The checker's counts are no fault of ours once the C driver has run.
exempt_adapters()
{
	echo a b sm >"$HOSTS_RUN/exempt"
}

hide_our_module()
{
	mkdir "$CASE_DIR/updates"
	cp "$MODULES/updates/ib_ipoib_rs.ko" "$CASE_DIR/updates"
	busybox mount --bind "$CASE_DIR/updates" "$MODULES/updates"
}

eval "driver_$(declare -f case_cleanup)"

# Later scripts share the guest.
case_cleanup()
{
	[[ ! -d $CASE_DIR/updates ]] || busybox umount "$MODULES/updates"
	rm -rf $SWITCH $SITE $TROUBLE /var/lib/ib_ipoib_rs /etc/{netplan,infiniband}
	driver_case_cleanup
}
