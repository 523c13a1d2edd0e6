# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The part of fabric.sh that is particular to the ConnectX model. The model is a host
# process behind a serial port. Its PCI functions are always present, so an adapter is
# added by binding mlx5_core to one, and removed by unbinding.

CONNECTX_PORTS=(/dev/vport*p1)
CONNECTX_DRIVER=/sys/bus/pci/drivers/mlx5_core

# connectx_ask WORD...: sets REPLY to the lines of the model's answer.
connectx_ask()
{
	local port tag=$BASHPID.$SRANDOM verdict deadline=$((SECONDS + 60))

	# One process at a time can have the port open.
	until { exec {port}<>"${CONNECTX_PORTS[0]}"; } 2>/dev/null; do
		if ((SECONDS > deadline)); then
			echo "fabric: cannot open the ConnectX model's port" >&2
			return 1
		fi
		sleep 0.002
	done
	# The NUL discards what a killed process has left of its request.
	printf '\0%s\n' "$tag $*" >&"$port"
	# An answer with another tag was for a process that has been killed.
	while IFS= read -rd '' -u "$port" && [[ $REPLY != *"$tag "* ]]; do :; done
	exec {port}>&-

	REPLY=${REPLY#*"$tag "}
	verdict=${REPLY%%$'\n'*}
	REPLY=${REPLY:${#verdict}+1}
	REPLY=${REPLY%$'\n'}
	if [[ $verdict != ok ]]; then
		echo "fabric: $*: ${verdict:-no answer}" >&2
		return 1
	fi
}

fabric_ctl()
{
	local REPLY

	connectx_ask "$@"
}

fabric_report() { connectx_ask report "$1" "$2"; }
fabric_counter() { connectx_ask counter "$1" "$2"; }
fabric_adapters() { connectx_ask adapters; }

# connectx_function SLOT: sets FUNCTION to the PCI function's folder in sysfs.
connectx_function()
{
	local functions=(/sys/bus/pci/devices/0000:00:1"$1".0/0000:??:00.0)

	FUNCTION=${functions[0]}
}

# connectx_slot HCA: sets SLOT and FUNCTION. The three usual adapters have fixed slots.
connectx_slot()
{
	case $1 in
	sm) SLOT=0 ;;
	a) SLOT=1 ;;
	b) SLOT=2 ;;
	*) read -r SLOT <"$FABRIC_RUN/$1.slot" ;;
	esac
	connectx_function "$SLOT"
}

fabric_load_drivers()
{
	echo 0 >/sys/bus/pci/drivers_autoprobe && modprobe -a ib_umad mlx5_ib
}

# connectx_bind HCA: has mlx5 probe it, and gives the RDMA device that name.
connectx_bind()
{
	local SLOT FUNCTION devices

	connectx_slot "$1"
	echo "${FUNCTION##*/}" >"$CONNECTX_DRIVER/bind" || return
	devices=("$FUNCTION"/infiniband/*)
	rdma dev set "${devices[0]##*/}" name "$1"
}

# The cable goes in last. A real link takes longer to train than mlx5 takes to probe,
# and mlx5_ib drops the port's events until then.
fabric_add()
{
	local SLOT FUNCTION

	for SLOT in {3..6}; do
		connectx_function "$SLOT"
		[[ -e $FUNCTION/driver ]] || break
	done
	echo "$SLOT" >"$FABRIC_RUN/$1.slot"
	connectx_slot "$1"
	fabric_ctl add "$1" "slot=$SLOT" "${@:2}" && connectx_bind "$1" && fabric_cable "$1" 1 in
}

# connectx_is_settled HCA: its firmware is alive, or mlx5 has noticed that it is not.
connectx_is_settled()
{
	fabric_report "$1" health && [[ $REPLY == alive || ! -e /sys/class/infiniband/$1 ]]
}

fabric_remove()
{
	local SLOT FUNCTION REPLY

	# Or it would unbind the adapter that has its slot now.
	fabric_report "$1" slot && [[ $REPLY != none ]] || return
	# Unbinding stops mlx5's health work, without which it waits for dead firmware for ever.
	fabric_until 60 connectx_is_settled "$1" || return
	connectx_slot "$1"
	# A probe that has failed leaves nothing to unbind.
	[[ ! -e $FUNCTION/driver ]] || echo "${FUNCTION##*/}" >"$CONNECTX_DRIVER/unbind" || return
	fabric_ctl remove "$1"
}

# The modules stay, as they are slow to load.
fabric_remove_all()
{
	local hca SLOT FUNCTION REPLY

	fabric_adapters || return
	for hca in $REPLY; do
		connectx_slot "$hca"
		# On a shared switch, another guest may have it.
		[[ -d $FUNCTION ]] || continue
		fabric_report "$hca" slot || return
		[[ $REPLY == none ]] || fabric_remove "$hca" || return
		fabric_ctl forget "$hca" || return
	done
}
