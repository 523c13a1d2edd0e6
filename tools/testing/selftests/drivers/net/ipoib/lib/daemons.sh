# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Runs Debian's daemons on a host, without systemd or udevd. What they print is
# shown if the case fails.

# shellcheck source=features.sh
. "$(dirname "${BASH_SOURCE[0]}")/features.sh"

# configure HOST PATH LINE...: writes a file that the host's daemons see in /run.
configure()
{
	local file=$CASE_DIR/$1$2

	mkdir -p "${file%/*}"
	printf '%s\n' "${@:3}" >"$file"
}

# daemon_on HOST COMMAND...: sets $!. The daemon has the host's sysfs, and a /run
# and /var/lib that no other case sees. As in a container, a read-only /sys tells
# it not to wait for udev, while the devices' own files can be written.
daemon_on()
{
	mkdir -p "$CASE_DIR/$1"/{run,var/lib/NetworkManager}
	background_on "$1" unshare -m busybox sh -ec "
		mount -t sysfs sysfs /mnt
		mount --bind /mnt /sys
		mount -o remount,bind,ro /sys
		mount --bind /mnt/devices /sys/devices
		mount --bind $CASE_DIR/$1/var/lib /var/lib
		mount --bind $CASE_DIR/$1/run /run
		exec \"\$@\"" daemon "${@:2}"
}

# wait_for_daemon COMMAND...: for what a daemon does once it has started, which
# is slow in an emulated guest.
wait_for_daemon()
{
	fabric_until $((60 * SLACK)) "$@"
}

# bus_start HOST: a system bus that starts no services. Clients of this case use it.
bus_start()
{
	configure "$1" /run/dbus/bus.conf '<busconfig>' \
		'<listen>unix:path=/run/dbus/system_bus_socket</listen>' \
		'<policy context="default"><allow user="*"/><allow own="*"/>' \
		'<allow send_destination="*"/><allow receive_sender="*"/></policy>' '</busconfig>'
	daemon_on "$1" dbus-daemon --nofork --config-file=/run/dbus/bus.conf
	wait_for_daemon test -S "$CASE_DIR/$1/run/dbus/system_bus_socket"
	export DBUS_SYSTEM_BUS_ADDRESS=unix:path=$CASE_DIR/$1/run/dbus/system_bus_socket
}
