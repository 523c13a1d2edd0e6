# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Runs the ConnectX model for the guests of one switch. Sourced in the sysroot.

# As many as differential.sh uses. The other selftests need `sm`, `a`, `b` and one more.
CONNECTX_SLOTS=({0..6})

# connectx_start DIRECTORY: the model's sockets, process ID and log are in DIRECTORY.
connectx_start() {
	"/src/build/connectx/release/connectx" "$1" \
		"hcas=${#CONNECTX_SLOTS[@]}" </dev/null &>"$1/log" &
	CONNECTX_PID=$!
	echo "$CONNECTX_PID" >"$1/pid"
	# The control socket is the last that the model makes.
	until [[ -S $1/control ]]; do
		if ! kill -0 "$CONNECTX_PID" 2>/dev/null; then
			cat "$1/log" >&2
			echo "error: the ConnectX model did not start" >&2
			return 1
		fi
		sleep 0.02
	done
}

# connectx_wait DIRECTORY: once its guests have ended. Fails if the model has died. It ends
# by itself, with status 0, when the last QEMU that has reached it has gone.
connectx_wait() {
	local pid=$CONNECTX_PID
	timeout 10 tail --pid="$pid" --sleep-interval=0.02 -f /dev/null || kill "$pid"
	CONNECTX_PID=
	if ! wait "$pid"; then
		tail -n 20 "$1/log" >&2
		echo "error: the ConnectX model died" >&2
		return 1
	fi
}

# connectx_clean_up DIRECTORY KERNEL-LOG: keeps the model's log beside the kernel's.
connectx_clean_up() {
	[[ -z ${CONNECTX_PID:-} ]] || kill "$CONNECTX_PID" 2>/dev/null || true
	[[ ! -e $1/log ]] || mv "$1/log" "${2%.log}.connectx.log"
}

# connectx_arguments DIRECTORY POSTED-WRITES SLOT...: adds the adapters to the array `qemu`.
# The guest finds the adapter in slot N behind the root port 00:1N.0.
connectx_arguments() {
	local slot device synchronous=true
	[[ $2 != yes ]] || synchronous=false
	# The model reads and writes the guest's memory itself.
	qemu+=(-machine memory-backend=ram -object "memory-backend-memfd,id=ram,size=${MEMORY}M,share=on")
	for slot in "${@:3}"; do
		printf -v device '"%s":%s,' driver '"vfio-user-pci"' bus "\"slot$slot\"" \
			x-msg-timeout 60000 x-no-posted-writes "$synchronous"
		qemu+=(
			-device "pcie-root-port,id=slot$slot,chassis=$((slot + 1)),addr=0x1$slot,hotplug=off"
			-device "{$device\"socket\":{\"type\":\"unix\",\"path\":\"$1/hca$slot\"}}"
		)
	done
	qemu+=(-chardev "socket,id=control,path=$1/control" -device "virtserialport,chardev=control,nr=1")
}
