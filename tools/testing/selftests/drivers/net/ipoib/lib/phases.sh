# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Fails each step of loading, link up, a reset, a rebuild and unloading in turn.
# The script says what a step is, by defining `arm N` and `was_hit`, which also
# disarms.

# each_step_of PHASE: until a run of the phase has fewer steps than that.
each_step_of()
{
	local nth=0 HIT=1

	rust_only "is not held to this"
	"before_$1"
	while [[ -n $HIT ]]; do
		nth=$((nth + 1))
		echo "step $nth"
		"phase_$1" $nth
	done
	note "$1 has $((nth - 1)) steps"
	# A reset need not allocate at all.
	[[ $1 == reset && -n ${INJECTOR:-} ]] || expect_ge $nth 2 "the number of runs"
}

disarm()
{
	HIT=
	if was_hit; then
		HIT=1
	fi
}

# Loading needs no subnet, and with one adapter it has a third of the steps.
before_load()
{
	from_scratch
	spoils_subnet
	fabric_unload
	fabric_load
	adapter_add a
	fetch_driver
}

# fetch_driver: loads what the driver needs, and keeps the driver's file in memory. For
# hundreds of loads, `load_fetched_driver` takes half the time of modprobe.
fetch_driver()
{
	local file

	read -r _ file PARAMETERS < <(modprobe --show-depends "$DRIVER" | tail -n 1)
	cp "$file" "$CASE_DIR/driver.ko"
	modprobe ib_cm
}

load_fetched_driver()
{
	insmod "$CASE_DIR/driver.ko" "$PARAMETERS"
}

# Either the port gets its interface, or the log says why not.
phase_load()
{
	local status=0

	busybox dmesg -c >/dev/null
	arm "$1"
	load_fetched_driver || status=$?
	disarm
	if ((status == 0)) && ! netdev_of a 1; then
		expect_match "$(busybox dmesg)" "$DRIVER: |infiniband a: " "the log"
	fi
	[[ -n $HIT ]] || netdev_of a 1
	unload_drivers
	expect_nothing_left
}

before_up() { connected; }
before_reset() { connected; }
before_rebuild() { connected; }

before_unload()
{
	from_scratch
	fetch_driver
}

# expect_recovery [FORCED-STOPS]: a step that fails may leave no way to flush a QP.
expect_recovery()
{
	wait_for has_carrier a
	wait_connected
	forced_stops a
	expect_le "$REPLY" "${1:-1}" "the number of forced stops"
}

# set_iff_up HOST 0|1: as `ip link set`, without a process, which would be most of a step's time.
set_iff_up()
{
	link_read "$1" flags
	echo $((REPLY & ~1 | $2)) >"$HOSTS_RUN/$1/class/net/ib$1/flags"
}

# Either an error and an interface that can be raised again, or carrier unaided.
phase_up()
{
	set_iff_up a 0
	arm "$1"
	if set_iff_up a 1; then
		wait_for has_carrier a
		disarm
	else
		disarm
		set_iff_up a 1
	fi
	expect_recovery
}

phase_reset()
{
	arm "$1"
	fabric_qp a 1 err
	wait_for qp_is_running a
	disarm
	expect_recovery
}

# A failed CQ takes new queues, a new address and new joins.
phase_rebuild()
{
	local address

	link_read a address
	address=$REPLY
	arm "$1"
	fabric_cq a
	wait_for address_is_not a "$address"
	wait_for has_carrier a
	disarm
	expect_recovery 2
}

phase_unload()
{
	load_fetched_driver
	netdev_of a 1
	busybox ip link set "$NETDEV" up
	wait_for grep -qx up "/sys/class/net/$NETDEV/operstate"
	arm "$1"
	ends_within 10 busybox rmmod "$DRIVER"
	disarm
	forced_stops a
	expect_le "$REPLY" 1 "the number of forced stops"
	expect_nothing_left
}
