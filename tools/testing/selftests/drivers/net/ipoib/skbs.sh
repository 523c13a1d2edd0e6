#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Odd but legal packets from a to b, whose stack verifies every checksum itself.
# Host s is behind a, on a veth pair. lib/skbs.py sends, and compares the payload.

# shellcheck source=lib/connections.sh
. "$(dirname "$0")/lib/connections.sh"
# shellcheck source=lib/features.sh
. "$(dirname "$0")/lib/features.sh"
# shellcheck source=lib/python.sh
. "$(dirname "$0")/lib/python.sh"

# The addresses of the hosts, by IP version.
A=([4]=${IPV4[a]} [6]=${IPV6[a]})
B=([4]=${IPV4[b]} [6]=${IPV6[b]})
S=([4]=10.9.0.2 [6]=fd09::2)

# Holds the mode that the hosts are set up for.
PREPARED=$HOSTS_RUN/skbs

remove_router()
{
	[[ -e $HOSTS_RUN/a/class/net/va ]] || return 0
	on a sh -c 'ip link delete va; sysctl -qw net.ipv4.ip_forward=0 net.ipv6.conf.all.forwarding=0'
}

# prepare datagram|connected
prepare()
{
	[[ $(<"$STATE") != connected || $(<"$PREPARED") != "$1" ]] || return 0
	if [[ $(<"$STATE") != connected ]]; then
		connected
		remove_router
		namespace_add s
		host_ip a "link add va up type veth peer name vs netns s" \
			"address add 10.9.0.1/24 dev va" "address add fd09::1/64 dev va nodad"
		host_ip s "link set vs up" "address add ${S[4]}/24 dev vs" \
			"address add ${S[6]}/64 dev vs nodad" "route add default via 10.9.0.1" \
			"route add ::/0 via fd09::1"
		host_ip b "route add 10.9.0.0/24 via ${A[4]}" "route add fd09::/64 via ${A[6]}"
		on a sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1
		on b ethtool -K ibb rx off gro off
	fi
	if [[ $1 == connected ]]; then
		set_mode a connected
		set_mode b connected
		wait_for uses_a_connection
	fi
	wait_connected
	wait_between b a
	python_call note_damage
	echo "$1" >"$PREPARED"
}

# in_mode MODE FUNCTION ARGUMENT...
in_mode()
{
	prepare "$1"
	"${@:2}"
	python_call expect_no_damage
}

# send FUNCTION IP-VERSION [ARGUMENT...]: calls that function of lib/skbs.py with b's address.
send()
{
	python_call "$1" "${B[$2]}" "${@:3}"
}

md5()
{
	[[ ${KERNEL:-} != debug ]] || grep -q ^CONFIG_TCP_MD5SIG= "$KERNEL_DIR/obj/.config" ||
		skip "the debug kernel lacks CONFIG_TCP_MD5SIG"
	send tcp_md5 "$1" "${A[$1]}"
}

sctp()
{
	needs sctp
	send sctp "$1"
}

# ecn IP-VERSION classic|accurate: marks make the sender set CWR, or count in the flags.
ecn()
{
	local -A setting=([classic]=1 [accurate]=3)

	needs sch_netem
	trap 'on a sysctl -qw net.ipv4.tcp_ecn=2; on b sysctl -qw net.ipv4.tcp_ecn=2' EXIT
	on a sysctl -qw "net.ipv4.tcp_ecn=${setting[$2]}"
	on b sysctl -qw "net.ipv4.tcp_ecn=${setting[$2]}"
	on a tc qdisc add dev iba root netem loss 5% ecn
	send tcp "$1"
	on a tc qdisc delete dev iba root
}

forwarded_big_tcp()
{
	on s ip link set vs gso_max_size 185000 gso_ipv4_max_size 185000
	send tcp_large_buffer "$1" s
	on s ip link set vs gso_max_size 65536 gso_ipv4_max_size 65536
}

# Host a forwards what GRO has merged from b.
forwarded_from_ipoib()
{
	python_call tcp "${S[$1]}" b s
}

forwarded_from_ipoib_as_lists()
{
	on a ethtool -K iba rx-gro-list on rx-udp-gro-forwarding on
	python_call tcp "${S[4]}" b s
	python_call udp_gso "${S[4]}" 50000 1001 b s
	on a ethtool -K iba rx-gro-list off rx-udp-gro-forwarding off
}

# Host a forwards what GRO has merged from s.
forwarded_after_gro()
{
	on a ethtool -K va gro on
	echo 20000000 >"$HOSTS_RUN/a/class/net/va/gro_flush_timeout"
	on s ethtool -K vs tso off tx-udp-segmentation off
	send tcp "$1" s
	send udp_gso "$1" 50000 1001 s
	on a ethtool -K va gro off
	on s ethtool -K vs tso on tx-udp-segmentation on
}

# The stack's own segmentation of such a list panics on a header as long as IPoIB's.
forwarded_after_gro_as_lists()
{
	rust_only "panics"
	on a ethtool -K va rx-gro-list on
	forwarded_after_gro "$1"
	on a ethtool -K va rx-gro-list off
}

# Both directions pass through an ifb device.
redirected()
{
	# By default the module adds two devices, which later scripts would find.
	modprobe -q ifb numifbs=0 || skip "the kernel lacks ifb"
	needs sch_ingress cls_matchall act_mirred
	trap 'on a ip link delete detour' EXIT
	on a ip link add detour up type ifb
	on a tc -batch - <<-EOF
		qdisc add dev iba clsact
		filter add dev iba ingress matchall action mirred egress redirect dev detour
		filter add dev iba egress matchall action mirred egress redirect dev detour
	EOF
	send tcp 4
	python_call tcp "${A[4]}" b a
	on a tc qdisc delete dev iba clsact
}

# tunnel MODULE IP-VERSION KIND [OPTION...]: TCP over IPv4 inside it.
tunnel()
{
	local from_a="local ${A[$2]}" from_b="local ${B[$2]}"

	needs "$1"
	[[ $3 != geneve ]] || from_a='' from_b=''
	trap 'on a ip link delete tunnel0; on b ip link delete tunnel0' EXIT
	host_ip a "link add tunnel0 up type ${*:3} $from_a remote ${B[$2]}" \
		"address add 10.1.0.1/24 dev tunnel0"
	host_ip b "link add tunnel0 up type ${*:3} $from_b remote ${A[$2]}" \
		"address add 10.1.0.2/24 dev tunnel0"
	python_call tcp 10.1.0.2
}

# virtio BYTES MSS LINEAR-BYTES
virtio()
{
	send virtio 4 "${A[4]}" "$@"
}

PACKETS=(
	"send "{tcp,tcp_zerocopy,tcp_tiny_fragments,tcp_urgent}" "{4,6}
	"send tcp_mss "{4,6}" "{88,1021}
	"send tcp_changing_pages "{4,6}" "{sendfile,zerocopy}
	"send tcp_"{ip_options,without_df}" 4"
	"send tcp_"{destination,hop}"_options 6"
	{md5,sctp}" "{4,6}
	"ecn "{4,6}" "{classic,accurate}
	"send udp_"{fragmented,corked,zerocopy,sizes}" "{4,6}
	"send udp_gso "{4,6}" 60000 501"
	"send udp_without_checksum 4"
	"send tcp "{4,6}" s"
	"send tcp_mss "{4,6}" 88 s"
	forwarded_{big_tcp,from_ipoib,after_gro,after_gro_as_lists}" "{4,6}
	forwarded_from_ipoib_as_lists
	redirected
	"virtio "{"60000 1000 "{64,0},{6400,6401}" 100 64","60 1 64"}
	"virtio "{"1001 1000 1000","9000 2004 5000","1999 0 0"}
	"tunnel vxlan 4 vxlan id 1 dstport 4789 udpcsum"{," remcsumtx remcsumrx"}
	"tunnel vxlan 6 vxlan id 1 dstport 4789"
	"tunnel geneve 4 geneve id 1"
	"tunnel ip_gre 4 gre csum"
	"tunnel ipip 4 ipip"
	"tunnel ip6_tunnel 6 ip6tnl mode any"
)

cases=("${PACKETS[@]/#/in_mode datagram }")
[[ -z ${FULL:-} ]] || cases+=("${PACKETS[@]/#/in_mode connected }")

# A tunnel's module would add a device to every namespace, for later scripts to find.
echo 2 >/proc/sys/net/core/fb_tunnels_only_for_init_net
: >"$PREPARED"
python_start skbs
trap 'python_stop; remove_router' EXIT
run_driver_cases "${cases[@]}"
