#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# On a node that has opted in, the driver answers to the names that sites' scripts use.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"
# shellcheck source=lib/admin.sh
. "$(dirname "$0")/lib/admin.sh"

opted_in()
{
	admin_start
	ln -s /usr/share/ib_ipoib_rs/modprobe.conf "$SWITCH"
}

# expect_parameter MODULE NAME VALUE
expect_parameter()
{
	expect_eq "$(<"/sys/module/$1/parameters/$2")" "$3" "$2"
}

scripts_see_the_old_name()
{
	local version

	opted_in
	modprobe ib_ipoib
	rmmod ib_ipoib
	modprobe ib_ipoib
	expect_driver ib_ipoib_rs ib_ipoib
	expect_match "$(lsmod | grep -w ib_ipoib)" '^ib_ipoib '
	expect_parameter ib_ipoib send_queue_size 128
	host_attach a
	host_attach b
	expect_traffic

	version=$(</src/VERSION)-rs
	expect_eq "$(modinfo -F version ib_ipoib_rs)" "$version" "the version"
	expect_eq "$(</sys/module/ib_ipoib/version)" "$version" "the loaded version"
	expect_match "$(on a ethtool -i iba)" $'^driver: (ib_ipoib|mlx5_core\\[ib_ipoib])\nversion: '"$version"
}

options_of_both_names_apply()
{
	opted_in
	printf '%s\n' 'options ib_ipoib_rs ipoib_enhanced=0 send_queue_size=256 recv_queue_size=32' \
		'options ib_ipoib send_queue_size=512' >"$SITE"
	modprobe ib_ipoib recv_queue_size=64
	expect_parameter ib_ipoib ipoib_enhanced 0
	expect_parameter ib_ipoib send_queue_size 512
	expect_parameter ib_ipoib recv_queue_size 64
}

own_name_still_works()
{
	opted_in
	modprobe ib_ipoib_rs send_queue_size=256
	expect_parameter ib_ipoib_rs send_queue_size 256
	modprobe ib_ipoib
	expect_driver ib_ipoib_rs ib_ipoib_rs
	modprobe -r ib_ipoib_rs

	modprobe ib_ipoib
	modprobe ib_ipoib_rs
	expect_driver ib_ipoib_rs ib_ipoib
	modprobe -r ib_ipoib_rs
	expect_failure test -e /sys/module/ib_ipoib
}

falls_back_to_c()
{
	opted_in
	exempt_adapters
	echo 'options ib_ipoib send_queue_size=512' >"$SITE"
	hide_our_module
	modprobe ib_ipoib
	expect_driver ib_ipoib ib_ipoib
	expect_parameter ib_ipoib send_queue_size 512
	log_has 'using the C driver'
	modprobe -r ib_ipoib_rs
	expect_driver ib_ipoib ib_ipoib
}

boot_argument_selects_c()
{
	opted_in
	exempt_adapters
	echo 'quiet module_blacklist=nouveau,ib_ipoib_rs ro' >"$CASE_DIR/cmdline"
	unshare -m sh -ec "busybox mount --bind $CASE_DIR/cmdline /proc/cmdline; modprobe ib_ipoib"
	expect_driver ib_ipoib ib_ipoib
}

# rdma-core asks again whenever an adapter appears.
second_request_after_opting_out_changes_nothing()
{
	opted_in
	modprobe ib_ipoib
	rm "$SWITCH"
	modprobe ib_ipoib
	expect_driver ib_ipoib_rs ib_ipoib
}

run_driver_cases scripts_see_the_old_name options_of_both_names_apply own_name_still_works \
	falls_back_to_c boot_argument_selects_c second_request_after_opting_out_changes_nothing
