#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Runs as a service of a booted node, and does the steps that `boot` was given.

cd "$(dirname "$0")" || exit
# shellcheck source=../selftests/drivers/net/ipoib/lib/ktap.sh
. ./ktap.sh
# shellcheck source=../selftests/drivers/net/ipoib/lib/hosts.sh
. ./hosts.sh

MODULES=/usr/lib/modules/$(uname -r)
SLACK=8

# expect_loaded [DRIVER]: either one has the name ib_ipoib.
expect_loaded()
{
	local loaded=

	[[ ! -d /sys/module/ib_ipoib ]] || loaded=ib_ipoib
	[[ ! -e /sys/module/ib_ipoib/parameters/ipoib_enhanced ]] || loaded=ib_ipoib_rs
	expect_eq "$loaded" "${1:-}" "the loaded driver"
}

# expect_parameter NAME VALUE
expect_parameter()
{
	expect_eq "$(<"/sys/module/ib_ipoib/parameters/$1")" "$2" "$1"
}

pings()
{
	local peer

	wait_for netdev_of b 1
	peer=$NETDEV
	ip netns add b
	ip link set "$peer" netns b up
	ip -n b address add "${IPV4[b]}/24" dev "$peer"
	wait_for netdev_of a 1
	ip address add "${IPV4[a]}/24" dev "$NETDEV"
	ip link set "$NETDEV" up
	wait_for ping -nq -c3 -i0.2 -W1 "${IPV4[b]}"
}

# pings_with DRIVER: adapters appear, and rdma-core alone asks for the driver.
pings_with()
{
	subnet_start
	udevadm settle --timeout=600
	wait_for systemctl -q is-active rdma-load-modules@infiniband.service ||
		systemctl status rdma-load-modules@infiniband.service
	udevadm settle --timeout=600
	expect_loaded "$1"
	expect_parameter send_queue_size 512
	pings
}

# initramfs_loaded DRIVER: after boot_briefly, nothing else can have.
initramfs_loaded()
{
	expect_loaded "$1"
	expect_parameter send_queue_size 512
}

link_kind_loads()
{
	modprobe -r ib_ipoib
	expect_loaded
	# The kernel asks for rtnl-link-ipoib before it finds that the parent is missing.
	expect_failure ip link add type ipoib
	expect_loaded "$1"
}

falls_back_without_our_module()
{
	local ours=("$MODULES"/updates/dkms/ib_ipoib_rs_dropin.ko*)

	modprobe -r ib_ipoib
	mv "${ours[0]}" /root/hidden
	modprobe ib_ipoib recv_queue_size=64
	mv /root/hidden "${ours[0]}"
	expect_loaded ib_ipoib
	expect_parameter send_queue_size 512
	expect_parameter recv_queue_size 64
	expect_match "$(dmesg)" 'using the C driver, as it is missing or did not load'
	modprobe -r ib_ipoib
	expect_loaded
}

# Comes before anything uses ib_core. The first load brings what that needs.
falls_back_over_a_foreign_core()
{
	modprobe ib_core
	rmmod ib_core
	insmod /root/ib_core.ko
	modprobe ib_ipoib
	expect_loaded ib_ipoib
	expect_match "$(dmesg)" "ib_core is not the one that this module was built for.*using the C driver"
	modprobe -r ib_ipoib
	rmmod ib_cm ib_core
}

steps()
{
	local step

	while IFS= read -ru 3 step; do
		echo "[$SECONDS s] $step"
		eval "$step"
	done 3<steps
	touch passed
}

strictly steps
sync
