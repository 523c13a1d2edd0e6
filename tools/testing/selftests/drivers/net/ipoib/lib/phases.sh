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
}

# Either the port gets its interface, or the log says why not.
phase_load()
{
	local status=0

	dmesg -C
	arm "$1"
	modprobe "$DRIVER" || status=$?
	disarm
	if ((status == 0)) && ! netdev_of a 1; then
		expect_match "$(dmesg)" "$DRIVER: |infiniband a: " "the log"
	fi
	[[ -n $HIT ]] || netdev_of a 1
	unload_drivers
	expect_nothing_left
}

before_up() { connected; }
before_reset() { connected; }
before_rebuild() { connected; }
before_unload() { from_scratch; }

# expect_recovery [FORCED-STOPS]: a step that fails may leave no way to flush a QP.
expect_recovery()
{
	wait_for has_carrier a
	wait_connected
	forced_stops a
	expect_le "$REPLY" "${1:-1}" "the number of forced stops"
}

# Either an error and an interface that can be raised again, or carrier unaided.
phase_up()
{
	host_ip a "link set iba down"
	arm "$1"
	if host_ip a "link set iba up"; then
		wait_for has_carrier a
		disarm
	else
		disarm
		host_ip a "link set iba up"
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
	modprobe "$DRIVER"
	netdev_of a 1
	ip link set "$NETDEV" up
	wait_for grep -qx up "/sys/class/net/$NETDEV/operstate"
	arm "$1"
	ends_within 10 rmmod "$DRIVER"
	disarm
	forced_stops a
	expect_le "$REPLY" 1 "the number of forced stops"
	expect_nothing_left
}
