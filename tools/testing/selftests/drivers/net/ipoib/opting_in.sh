#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# ib-ipoib-rs enable, disable and switch, also when they fail or are killed.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"
# shellcheck source=lib/admin.sh
. "$(dirname "$0")/lib/admin.sh"

failed_enable_leaves_no_image_opted_in()
{
	admin_install
	with_trouble full old refused 'It is not enabled, but an initramfs may' ib-ipoib-rs enable
	expect_images no
	expect_failure test -L "$SWITCH"
	expect_match "$(ib-ipoib-rs status)" 'did not finish. Run: ib-ipoib-rs disable'
	ib-ipoib-rs ENABLE
	expect_images yes
	expect_failure grep finish <(ib-ipoib-rs status)

	with_trouble full new refused 'It stays enabled' ib-ipoib-rs enable
	test -L "$SWITCH"
}

failed_disable_is_finished_by_the_next()
{
	admin_install
	ib-ipoib-rs enable
	with_trouble full new refused 'may still load ib_ipoib_rs' ib-ipoib-rs disable
	with_trouble full new refused 'may still load ib_ipoib_rs' ib-ipoib-rs disable
	refused 'did not finish' ib-ipoib-rs check
	ib-ipoib-rs disable
	expect_images no
	ib-ipoib-rs check
}

killed_commands_are_finished_by_the_next()
{
	admin_install
	with_trouble kill old expect_failure ib-ipoib-rs enable
	refused 'did not finish. Run: ib-ipoib-rs enable' ib-ipoib-rs check
	ib-ipoib-rs enable
	expect_images yes
	with_trouble kill old expect_failure ib-ipoib-rs disable
	# So does a removal of the package, though the switch is gone.
	/usr/share/ib_ipoib_rs/package-hook removing
	expect_images no
}

# As with update_initramfs=no, the tool reports success.
skipped_image_is_noticed()
{
	admin_install
	with_trouble skip new refused 'was not updated.*Nothing was changed' ib-ipoib-rs enable
	expect_images no
	ib-ipoib-rs enable
	with_trouble skip new refused 'was not updated' ib-ipoib-rs disable
}

second_command_is_refused()
{
	admin_install
	mkdir -p /var/lib/ib_ipoib_rs
	refused 'another ib-ipoib-rs is at work' flock /var/lib/ib_ipoib_rs ib-ipoib-rs enable
	expect_failure test -L "$SWITCH"
}

enable_names_settings_that_one_driver_refuses()
{
	local warnings address=80:00:02:08:fe:80:00:00:00:00:00:00:00:02:c9:03:00:0a:bc:de

	admin_start
	expect_eq "$(ib-ipoib-rs enable 2>&1 >/dev/null)" "" "the warnings without a cause"
	mkdir /etc/{netplan,infiniband}
	echo 'options ib_ipoib debug_level=1 max_nonsrq_conn_qp=-1 ipoib_enhanced=0 send_queue_size=0x100' >"$SITE"
	printf '%s\n' 'infiniband-mode: connected' "macaddress: $address" >"/etc/netplan/it's ib.yaml"
	printf '%s\n' '# SET_IPOIB_CM=yes' 'ip link set ib0 gso_max_size 185000' >/etc/infiniband/openib.conf
	warnings=$(ib-ipoib-rs enable 2>&1 >/dev/null)
	expect_match "$warnings" 'ignores debug_level=1.*refuse to load with max_nonsrq_conn_qp=-1.*ipoib_enhanced=0 does not'
	expect_match "$warnings" "openib.conf asks for BIG TCP.*it's ib.yaml matches a whole link address"
	expect_failure grep -E 'send_queue_size|openib.conf asks for connected' <<<"$warnings"
	if [[ $ADAPTER != mlx5* ]]; then
		expect_failure grep 'connected mode' <<<"$warnings"
		return
	fi
	expect_match "$warnings" "it's ib.yaml asks for connected mode.*fallback to C"
	modprobe ib_ipoib_rs
	echo connected >/sys/class/net/ib0/mode
	expect_match "$(ib-ipoib-rs enable 2>&1)" 'ib0 is in connected mode'
}

switches_without_a_reboot()
{
	admin_start
	exempt_adapters
	modprobe ib_ipoib
	ib-ipoib-rs enable --now
	expect_driver ib_ipoib_rs ib_ipoib

	hide_our_module
	refused 'stays as it is. .*not installed' ib-ipoib-rs switch
	expect_driver ib_ipoib_rs ib_ipoib
	ib-ipoib-rs disable --now
	expect_driver ib_ipoib ib_ipoib
}

switches_once_the_package_is_gone()
{
	admin_start
	exempt_adapters
	modprobe ib_ipoib_rs
	expect_match "$(/usr/share/ib_ipoib_rs/package-hook removing)" 'sh /run/ib-ipoib-rs-switch'
	/src/packaging/admin-files remove /
	sh /run/ib-ipoib-rs-switch
	expect_driver ib_ipoib ib_ipoib
}

install_without_a_module_says_so_last()
{
	admin_install
	expect_failure grep WARNING <(/usr/share/ib_ipoib_rs/package-hook installed 2>&1)
	hide_our_module
	expect_match "$(/usr/share/ib_ipoib_rs/package-hook installed 2>&1 | tail -n 3)" '^WARNING: NO KERNEL'
}

run_driver_cases failed_enable_leaves_no_image_opted_in failed_disable_is_finished_by_the_next \
	killed_commands_are_finished_by_the_next skipped_image_is_noticed second_command_is_refused \
	enable_names_settings_that_one_driver_refuses switches_without_a_reboot \
	switches_once_the_package_is_gone install_without_a_module_says_so_last
