#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# ib-ipoib-rs status, check and report.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"
# shellcheck source=lib/admin.sh
. "$(dirname "$0")/lib/admin.sh"

# A name that JSON has to escape.
NAME="i\"b\\"

# expect_causes [CAUSE:SUBJECT...]
expect_causes()
{
	local answer status=0

	answer=$(ib-ipoib-rs check --json) || status=$?
	expect_eq "$(jq -r '[.ok, (.causes[] | "\(.cause):\(.subject // "")")] | join(" ")' <<<"$answer")" \
		"$( (($#)) && echo "false $*" || echo true)" "the causes"
	expect_eq $status $(($# > 0)) "the exit status"
}

# attribute_is FILE VALUE
attribute_is()
{
	[[ $(<"/sys/class/net/$NAME/$1") == "$2" ]]
}

node_start()
{
	admin_start
	ib-ipoib-rs enable --now
	netdev_of a 1
	ip link set "$NETDEV" name "$NAME" up
	wait_for attribute_is carrier 1
}

status_tells_the_driver_and_its_version()
{
	local version

	version=$(</src/VERSION)
	node_start
	expect_match "$(ib-ipoib-rs status)" $'^Enabled: yes\nLoaded: ib_ipoib_rs\nVersion: '"$version.* installed, $version loaded"
	expect_eq "$(ib-ipoib-rs status --JSON | jq -c '[.enabled, .loaded, .loaded_as, .kernels[0].driver]')" \
		'[true,"ib_ipoib_rs","ib_ipoib","ib_ipoib_rs"]'
	hide_our_module
	expect_match "$(ib-ipoib-rs status --json | jq -r '.kernels[0] | .driver + " " + .obstacle')" '^ib_ipoib .*not installed'
	refused usage ib-ipoib-rs status --yaml
}

check_finds_fallbacks()
{
	node_start
	exempt_adapters
	expect_eq "$(ib-ipoib-rs check)" OK
	echo 'softdep ib_ipoib pre: ib_umad' >"$SITE"
	expect_causes "will_fall_back:$(uname -r)"
	echo 'options ib_ipoib recv_queue_size=-1' >"$SITE"
	refused 'would boot with the C driver. .*refuses the option' ib-ipoib-rs check
	rm "$SITE"
	echo "$SWITCH" >"${IMAGES[new]}"
	touch -d 2000-01-01 "${IMAGES[new]}"
	refused 'Its initramfs lacks ib_ipoib_rs' ib-ipoib-rs check
	hide_our_module
	rmmod ib_ipoib
	expect_causes not_loaded: "will_fall_back:$(uname -r)"
	modprobe ib_ipoib
	expect_causes fell_back: "will_fall_back:$(uname -r)"
	refused $'^The C driver runs[^\n]*\nKernel [^\n]*$' ib-ipoib-rs check
}

check_finds_faults_of_the_link()
{
	node_start
	spoils_subnet
	ip link add link "$NAME" name blue up type ipoib pkey 0x8777
	expect_causes no_carrier:blue
	ip link del blue

	fabric_sm_stop sm
	attribute_is carrier 1
	expect_causes "no_subnet_manager:$NAME"
	fabric_cable a 1 out
	wait_for attribute_is carrier 0
	expect_causes "no_carrier:$NAME"
	fabric_cable a 1 in
	wait_for grep -q INIT /sys/class/infiniband/a/ports/1/state
	expect_causes "no_subnet_manager:$NAME"
	fabric_sm_start sm
	wait_for attribute_is carrier 1
	expect_causes
}

check_asks_the_driver_without_saquery()
{
	node_start
	spoils_subnet
	fabric_sm_stop sm
	ip address add "${IPV4[a]}/24" dev "$NAME"
	expect_failure ping -nq -c1 -W0.1 -I "$NAME" 239.1.2.3
	wait_for debugfs_has "${NAME}_state" 'sa: silent'
	refused 'subnet manager does not answer' unshare -m sh -c 'mount -t tmpfs none /dev/infiniband; ib-ipoib-rs check'
}

report_is_one_private_file()
{
	local file="$CASE_DIR/My report"

	node_start
	ib-ipoib-rs report "$file"
	expect_eq "$(stat -c %a "$file")" 600 "the report's mode"
	expect_match "$(<"$file")" 'Loaded: ib_ipoib_rs.*send_queue_size:128.*4: ACTIVE.*path_queries: .*data path: .*==== dmesg'
	refused exists ib-ipoib-rs report "$file"
}

run_driver_cases status_tells_the_driver_and_its_version check_finds_fallbacks \
	check_finds_faults_of_the_link check_asks_the_driver_without_saquery report_is_one_private_file
