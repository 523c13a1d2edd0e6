#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The fabric's mlx5 and hfi1 personalities, under the C driver. Host a has an
# mlx5, b an hfi1, and c a basic adapter.

# shellcheck source=lib/hwsim.sh
. "$(dirname "$0")/lib/hwsim.sh"

hosts()
{
	local host

	if [[ ! -e $FABRIC_RUN/opensm.sm.pid ]]; then
		[[ -d $FABRIC_DIR ]] || fabric_load
		[[ ! -e /sys/class/infiniband/a ]] || fabric_remove a
		fabric_add a personality=mlx5
		fabric_add b personality=hfi1
		fabric_add c
		fabric_add sm
		fabric_clear a
		subnet_partitions
		fabric_sm_start sm
		modprobe "$DRIVER"
		for host in a b c; do
			host_attach "$host"
		done
	fi
	for host in a b c; do
		wait_for has_carrier "$host"
	done
	no_violations
	for host in a b c; do
		fabric_clear "$host"
	done
}

no_violations()
{
	fabric_verdict a b c
}

# netdevs_match HCA PATTERN
netdevs_match()
{
	fabric_read "$FABRIC_DIR/$1/netdevs" && [[ $REPLY =~ $2 ]]
}

# carries_traffic FROM TO
carries_traffic()
{
	hosts
	wait_between "$1" "$2"
	traffic tcp "from=$1" "to=$2" "address=${IPV4[$2]}" bytes=500001
	traffic tcp "from=$2" "to=$1" "address=${IPV6[$1]}" bytes=500001
	traffic udp "from=$1" "to=$2" "address=${IPV6[$2]}" count=40 size=1001
	traffic udp "from=$2" "to=$1" "address=${IPV4[$1]}" count=40 size=9
	counter_is "$1" netdev_sends -ge 50
	counter_is "$1" netdev_receives -ge 50
	expect_counter "$1" send_wrs 0
	no_violations
}

mlx5_has_offloads()
{
	hosts
	wait_between a c
	traffic tcp from=a to=c "address=${IPV4[c]}" bytes=300000
	counter_read a lso_wrs
	expect_ge "$REPLY" 3 "segmented sends over IPv4"
	traffic tcp from=a to=c "address=${IPV6[c]}" bytes=300000
	counter_is a lso_wrs -ge $((REPLY + 3))
	expect_match "$(on c nstat -asz TcpInCsumErrors)" 'Errors +0 '
	expect_counter a recv_wrs 0
	expect_match "$(on a ethtool -k iba)" $'receive-hashing: on'
}

mlx5_spreads_flows()
{
	local round

	hosts
	(($(nproc) > 1)) || skip "one CPU, and so one channel"
	wait_between a c
	for round in {1..16}; do
		traffic udp from=c to=a "address=${IPV4[a]}" count=100 size=$((round + 8))
	done
	expect_match "$(on a ethtool -S iba)" 'rx0_packets: [0-9]{3}.*rx1_packets: [0-9]{3}'
}

mlx5_takes_settings()
{
	hosts
	expect_match "$(on a ethtool -i iba)" '^driver: ib_hwsim\[ib_ipoib\]'
	expect_match "$(on a ethtool iba)" 'Speed: 40000Mb/s.*Link detected: yes'
	on a ethtool -G iba rx 100 tx 64
	expect_match "$(on a ethtool -g iba)" $'Current.*RX:\t+128\n.*TX:\t+64\n'
	refused Invalid on a ethtool -G iba tx 2
	on a ethtool -C iba adaptive-rx off rx-usecs 50
	expect_match "$(on a ethtool -c iba)" $'Adaptive RX: off.*rx-usecs:[ \t]+50\n'
	on a ethtool -L iba combined 1
	expect_failure test -e "$HOSTS_RUN/a/class/net/iba/queues/tx-1"
	wait_between a c
	traffic tcp from=a to=c "address=${IPV4[c]}" bytes=500001
	on a ethtool -L iba combined $(($(nproc) < 4 ? $(nproc) : 4))

	# The buffers shrink with the MTU.
	host_ip a "link set iba mtu 1400"
	wait_between a c
	expect_failure on c ping -nq -c1 -W0.3 -s1900 "${IPV4[a]}"
	expect_counter a drop_too_long 1
	host_ip a "link set iba mtu 2044"
	wait_between a c
	on c ping -nq -c1 -s1900 "${IPV4[a]}"
	no_violations
}

# Only what has a GRH arrives on the client's QP.
hfi1_leaves_multicast_to_the_qp()
{
	hosts
	netdevs_match b '^qpn 0x81'
	wait_between b c
	fabric_clear b
	traffic udp from=c to=b "address=${IPV4[b]}" count=100
	counter_is b netdev_receives -ge 100
	counter_is b completions -lt 20
	on c ping -nqb -c1 -W0.1 192.0.2.255 || true
	counter_is b completions -gt "$REPLY"
	counter_is b netdev_qkey_excused -ge 1
}

# children_work HOST
children_work()
{
	hosts
	child_attach d "$1" pkey 0x8002
	host_ip c "link add link ibc name wide type ipoib pkey 0x8002" "link set wide up" \
		"address add 198.51.100.3/24 dev wide"
	host_ip d "address add 198.51.100.4/24 dev ibd"
	reaches d c 198.51.100.3
	if [[ $1 == a ]]; then
		# The parent's buffers are too short for this partition.
		expect_failure on c ping -nq -c1 -W0.3 -s3000 198.51.100.4
		expect_counter a drop_too_long 1
		host_ip d "link set ibd mtu 2044"
	fi
	traffic tcp from=c to=d address=198.51.100.4 bytes=200000
	netdevs_match "$1" 'state open pkey_index [1-9] qkey 0x4d2 '
	if [[ $1 == a ]]; then
		netdevs_match a 'role parent.*role child'
		refused 'not supported' on d ethtool -g ibd
	fi
	if [[ $1 == a ]] && (($(nproc) > 1)); then
		refused Invalid on a ethtool -L iba combined 1
		refused Invalid host_ip a "link add link iba name few numrxqueues 1 type ipoib pkey 0x8001"
	fi
	host_ip d "link delete ibd"
	host_ip c "link delete wide"
	expect_counter "$1" live_netdev 1
	no_violations
}

# survives_faults HOST
survives_faults()
{
	hosts
	fabric_cable "$1" 1 out
	wait_for has_no_carrier "$1"
	fabric_cable "$1" 1 in
	wait_between "$1" c

	use_partition "$1" 0x8001
	wait_for in_partition "$1" 80:01
	counter_is "$1" netdev_opens -ge 1
	expect_failure on "$1" ping -nq -c1 -W0.3 "${IPV4[c]}"
	fabric_pkey "$1" 1 sm
	wait_for in_partition "$1" ff:ff
	wait_between "$1" c

	fabric_hold "$1" sends
	expect_failure on "$1" ping -nq -c1 -W0.3 "${IPV4[c]}"
	netdevs_match "$1" 'sends [1-9]'
	fabric_hold "$1" completions
	expect_failure on "$1" ping -nq -c1 -W0.3 "${IPV4[c]}"
	fabric_hold "$1" none
	wait_for netdevs_match "$1" 'sends 0'

	host_ip "$1" "link set ib$1 down"
	fabric_fail "$1" netdev_open 1
	refused Invalid host_ip "$1" "link set ib$1 up"
	for verb in netdev_setup netdev_init; do
		fabric_fail "$1" "$verb" 1
		refused memory host_ip "$1" "link add link ib$1 name child type ipoib pkey 0x8001"
	done
	fabric_fail "$1" attach_mcast 1
	host_ip "$1" "link set ib$1 up"
	wait_between "$1" c
	expect_counter "$1" verbs_failed 4
	expect_counter "$1" live_netdev 1
	no_violations
}

everything_is_given_back()
{
	local hca

	hosts
	host_ip a "link add link iba name child type ipoib pkey 0x8001" "link set child up"
	fabric_fatal a
	fabric_remove a
	rmmod "$DRIVER"
	fabric_audit b
	for hca in a b; do
		expect_counter "$hca" live_mcast 0
		expect_counter "$hca" live_unrung 0
	done
	no_violations
}

run_fabric_cases "carries_traffic "{"a c","b c","a b"} mlx5_has_offloads mlx5_spreads_flows \
	mlx5_takes_settings hfi1_leaves_multicast_to_the_qp "children_work "{a,b} \
	"survives_faults "{a,b} everything_is_given_back
