# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Runs scripts of the kernel's selftests on host a, with host b as the far end.
#
# Python takes seconds to start in an emulated guest. So the first case of a
# script runs all its chosen cases, and the others read their results.

# shellcheck source=driver.sh
. "$(dirname "${BASH_SOURCE[0]}")/driver.sh"

ADDITIONS=$(realpath "$(dirname "${BASH_SOURCE[0]}")/upstream")
UPSTREAM_RUN=/tmp/upstream.$$
KERNEL_TREE=$UPSTREAM_RUN/tree
SELFTESTS=$KERNEL_TREE/tools/testing/selftests
HELPER_PROGRAMS=/src/build/upstream/$(</proc/sys/kernel/osrelease)

# The kernel's source, with the programs that tools/testing/vm/build made and our additions.
mount_kernel_tree()
{
	local spec

	[[ ! -d $SELFTESTS ]] || return 0
	mkdir -p "$UPSTREAM_RUN"/{tree,upper,work}
	busybox mount -t overlay overlay "$KERNEL_TREE" -o "upperdir=$UPSTREAM_RUN/upper" \
		-o "workdir=$UPSTREAM_RUN/work,lowerdir=$HELPER_PROGRAMS:$KERNEL_DIR/source"
	cp "$ADDITIONS/remote_setns.py" "$SELFTESTS/drivers/net/lib/py"
	# The stable 6.12 has a csum.py that uses this attribute, and an env.py that lacks it.
	grep -q remote_ifname "$SELFTESTS/drivers/net/lib/py/env.py" ||
		echo 'NetDrvEpEnv.remote_ifname = "ibb"' >>"$SELFTESTS/drivers/net/lib/py/env.py"
	# The tests cannot decode a link whose kind this file lacks.
	for spec in "$KERNEL_TREE"/Documentation/netlink/specs/rt[-_]link.yaml; do
		grep -q 'value: ipoib$' "$spec" ||
			sed -i '/^    name: linkinfo-data-msg$/{n;s/$/\n      -\n        value: ipoib/}' "$spec"
	done
}

# hosts_prepare MODE: both hosts have every offload and, with our driver, two channels.
hosts_prepare()
{
	local host

	if [[ $(<"$STATE") != spoilt ]]; then
		from_scratch
		for host in a b; do
			# With real DMA they have the offloads already.
			[[ $DMA != real ]] || break
			fabric_remove "$host"
			adapter_add "$host" offloads=lso
		done
		hosts_start
		if [[ $DRIVER == ib_ipoib_rs && -d /sys/devices/system/cpu/cpu1 ]]; then
			on a ethtool -L iba combined 2
		fi
		spoils_subnet
	fi
	for host in a b; do
		echo "$1" >"$HOSTS_RUN/$host/class/net/ib$host/mode"
		wait_for has_carrier "$host"
	done
	# In connected mode ping.py finds this off, and leaves it so.
	[[ $1 == connected ]] || on a ethtool -K iba tx on
	# The tests give their first packet no time for a path query.
	wait_connected
	wait_between b a
}

# run_python SCRIPT MODE OUTPUT OPTION...
run_python()
{
	local path=$PATH script=$SELFTESTS/drivers/net/$1.py

	mount_kernel_tree
	hosts_prepare "$2"
	[[ $1 != napi_threaded ]] || path=$ADDITIONS:$PATH
	PATH=$path NETIF=iba REMOTE_TYPE=setns REMOTE_ARGS=b \
		LOCAL_V4=${IPV4[a]} LOCAL_V6=${IPV6[a]} REMOTE_V4=${IPV4[b]} REMOTE_V6=${IPV6[b]} \
		ip netns exec a python3 "$script" "${@:4}" &>"$3" || true
}

# run_patiently SCRIPT MODE OUTPUT CASE: that case alone; csum's receiver waits longer.
run_patiently()
{
	local csum=$SELFTESTS/net/lib/csum

	mv "$csum" "$csum.program"
	printf '#!/bin/sh\nexec %s "$@" -L 10\n' "$csum.program" >"$csum"
	chmod +x "$csum"
	run_python "$1" "$2" "$3" -t "$4"
	mv "$csum.program" "$csum"
}

# python_result OUTPUT CASE: prints the case's part of it, and fails unless that is a plain "ok".
python_result()
{
	local line part=

	while IFS= read -r line; do
		part+=$line$'\n'
		[[ $line =~ ^(not\ )?ok\ [0-9]+\ [a-z_]+\.([a-z0-9_]+)(.*) ]] || continue
		if [[ ${BASH_REMATCH[2]} == "$2" ]]; then
			printf %s "$part"
			[[ -z ${BASH_REMATCH[1]}${BASH_REMATCH[3]} ]]
			return
		fi
		part=
	done <"$1"
	echo "$part$2 did not report"
	return 1
}

# run_netdevice OUTPUT: the script takes every link named eth*, and wants it down.
run_netdevice()
{
	hosts_prepare datagram
	host_ip a "link set iba down" "link set iba name eth0"
	on a sh "$KERNEL_DIR/source/tools/testing/selftests/net/netdevice.sh" &>"$1"
	host_ip a "link set eth0 down" "link set eth0 name iba" "link set iba up"
}
