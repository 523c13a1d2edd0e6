#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The kernel's own selftests for network drivers, unmodified, on our interface.
# Only a plain pass counts: what they skip, or expect to fail, fails here.

# shellcheck source=lib/upstream.sh
. "$(dirname "$0")/lib/upstream.sh"

UPSTREAM_CASES=(
	"ping test_"{default_v4,default_v6,xdp_generic_sb}
	# It sets an MTU of 9000.
	"ping test_xdp_generic_mb connected"
	"hw/csum ipv"{4,6}_rx_{tcp,udp}{,_invalid}
	"hw/csum ipv"{4,6}_tx_udp_{csum_offload,zero_checksum}
	"napi_id test_napi_id"
	"napi_threaded "{napi_init,change_num_queues,enable_dev_threaded_disable_napi_threaded}
	"queues "{get_queues,addremove_queues,check_down,check_xsk}
	"ring_reconfig "{channels,ringparam,reconfig_tx_stall}
	"stats "{pkt_byte_sum,qstat_by_ifindex,check_down,procfs_hammer,procfs_downup_hammer}
)

# Linux 6.12 has fewer scripts, and they run all their cases whatever they are asked for.
if [[ ! -e $KERNEL_DIR/source/tools/testing/selftests/drivers/net/napi_id.py ]]; then
	UPSTREAM_CASES=(
		"ping test_"{v4,v6,tcp}
		"hw/csum ipv"{4,6}_{rx_{tcp,udp}{,_invalid},tx_udp_{csum_offload,zero_checksum}}
		"queues "{get_queues,addremove_queues}
		"stats "{pkt_byte_sum,qstat_by_ifindex,check_down}
	)
fi

# netdevice.sh names no cases. These are the starts of each step's pass and failure.
declare -A NETDEVICE_STEPS=(
	["set interface up"]="Fail to up"
	["ethtool list features"]="ethtool list features"
	["Turned off feature"]="Failed to turn off"
	["Turned on feature"]="Failed to turn on"
	["Restore feature"]="Failed to restore"
	["ethtool stats"]="ethtool stats"
	["stop interface"]="stop interface"
)

# Every other case of those scripts. One that is in neither list fails.
declare -A LEFT_OUT=(
	["ping test_xdp_native_sb"]="a driver's XDP hook must present an Ethernet header"
	["ping test_xdp_native_mb"]="a driver's XDP hook must present an Ethernet header"
	["ping test_xdp_offload"]="verbs cannot load a program into the adapter"
	["stats check_pause"]="pause frames are Ethernet's"
	["stats check_fec"]="verbs tell nothing of forward error correction"
	["stats check_fec_hist"]="verbs tell nothing of forward error correction"
	["netdevice Cannot set MAC address"]="it sets a 6-byte Ethernet address"
	["netdevice ethtool dump"]="verbs cannot read the adapter's registers"
	["netdevice already have an IP"]="the script has no test of setting one, and always skips"
)

declare -A KERNEL_OPTIONS=(
	["ping test_xdp_generic_sb"]=BPF_SYSCALL
	["ping test_xdp_generic_mb"]=BPF_SYSCALL
	["napi_id test_napi_id"]=NET_RX_BUSY_POLL
	["queues check_xsk"]=XDP_SOCKETS
	["ring_reconfig reconfig_tx_stall"]="NET_SCH_FQ NET_CLS_FLOWER NET_ACT_SKBEDIT"
)

BEYOND_C='ipv6_tx|napi_threaded|ring_reconfig|addremove|stats (pkt|qstat|check|procfs_downup)'
TWO_CHANNELS='napi_threaded|addremove|tx_stall'

# The scripts' own limits, from half a second up, are too short for a busy emulated machine.
OUT_OF_TIME='missing packets at pf_packet|write: Connection refused|ping [^#]*-W0\.5|did not ramp up'
OUT_OF_TIME+='|timed out|TimeoutError'

# obstacle SCRIPT CASE: if the case cannot run here, sets REPLY to the reason.
obstacle()
{
	local option

	REPLY="the C driver lacks the feature"
	[[ $DRIVER != ib_ipoib || ! "$1 $2" =~ $BEYOND_C ]] || return 0
	REPLY="two channels need two CPUs"
	[[ -d /sys/devices/system/cpu/cpu1 || ! "$1 $2" =~ $TWO_CHANNELS ]] || return 0
	[[ ${KERNEL:-} == debug ]] || return 1
	for option in ${KERNEL_OPTIONS["$1 $2"]:-}; do
		REPLY="the debug kernel lacks CONFIG_$option"
		grep -q "^CONFIG_$option=" "$KERNEL_DIR/obj/.config" || return 0
	done
	return 1
}

# is_planned ENTRY: this one mostly sleeps, and is much like the next.
is_planned()
{
	[[ -n ${FULL:-} || $1 != "ping test_xdp_generic_sb" ]]
}

# run_script SCRIPT MODE OUTPUT: all but the cases that are known not to be wanted.
run_script()
{
	local entry script name mode line options=() known=

	for entry in "${UPSTREAM_CASES[@]}" "${!LEFT_OUT[@]}"; do
		read -r script name mode <<<"$entry"
		[[ $script == "$1" ]] || continue
		if [[ -v LEFT_OUT[$entry] || ${mode:-datagram} != "$2" ||
			! "kernel $entry" =~ ${CASES:-.} ]] || ! is_planned "$entry" ||
			obstacle "$script" "$name"; then
			options+=(-T "$name")
		fi
		known+="|$name"
	done
	run_python "$@" "${options[@]}"
	while read -r line; do
		[[ ! $line =~ ^(not\ )?ok || $line =~ \.(${known#|})($|\ ) ]] ||
			fail "neither listed nor left out: $line"
	done <"$3"
}

# kernel SCRIPT CASE [MODE]
kernel()
{
	local mode=${3:-datagram}
	local output=$UPSTREAM_RUN/${1##*/}.$mode report

	! obstacle "$1" "$2" || skip "$REPLY"
	[[ -e $output ]] || run_script "$1" "$mode" "$output"
	! report=$(python_result "$output" "$2") || return 0
	[[ $report =~ $OUT_OF_TIME ]] || fail "$report"
	note "$2 ran out of its own time ('${BASH_REMATCH[0]}'), and gets one more run"
	run_patiently "$1" "$mode" "$CASE_DIR/again" "$2"
	report=$(python_result "$CASE_DIR/again" "$2") || fail "$report"
}

# netdevice WORD...: it reported this step, and passed each time.
netdevice()
{
	local output=$UPSTREAM_RUN/netdevice verdict message known passed=

	[[ -e $output ]] || run_netdevice "$output"
	while read -r verdict message; do
		message=${message#eth0: }
		[[ "$verdict $message" != "PASS: $*"* ]] || passed=1
		[[ $verdict == @(FAIL|XFAIL|SKIP): ]] || continue
		[[ $message != "${NETDEVICE_STEPS[$*]}"* ]] || fail "$verdict $message"
		for known in "${NETDEVICE_STEPS[@]/#/netdevice }" "${!LEFT_OUT[@]}"; do
			[[ "netdevice $message" != "$known"* ]] || continue 2
		done
		fail "neither listed nor left out: $verdict $message"
	done <"$output"
	[[ $passed ]] || fail "no such step in: $(<"$output")"
}

mkdir -p "$UPSTREAM_RUN"
trap '[[ ! -d $SELFTESTS ]] || busybox umount "$KERNEL_TREE"' EXIT
planned=()
for entry in "${UPSTREAM_CASES[@]}"; do
	! is_planned "$entry" || planned+=("kernel $entry")
done
for entry in "${!NETDEVICE_STEPS[@]}"; do
	planned+=("netdevice $entry")
done
run_driver_cases "${planned[@]}"
