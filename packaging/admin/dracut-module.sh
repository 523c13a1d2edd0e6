#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What initramfs-hook does, for dracut.

check() {
	[[ -e ${dracutsysrootdir:-}/etc/modprobe.d/ib_ipoib_rs-enabled.conf ]]
}

installkernel() {
	hostonly='' instmods ib_ipoib ib_ipoib_rs ib_ipoib_rs_dropin
}

install() {
	inst_multiple sh modprobe rmmod /etc/modprobe.d/ib_ipoib_rs-enabled.conf
}
