#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What initramfs-hook does, for dracut.

check() {
	[[ -e ${dracutsysrootdir:-}/etc/modprobe.d/ib_ipoib_rs-enabled.conf ]]
}

installkernel() {
	hostonly='' instmods ib_ipoib ib_ipoib_rs
}

install() {
	inst_multiple sh modprobe rmmod /etc/modprobe.d/ib_ipoib_rs-enabled.conf
}
