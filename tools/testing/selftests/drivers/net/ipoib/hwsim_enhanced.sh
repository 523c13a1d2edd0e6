#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The fabric's mlx5 and hfi1 personalities, under the test client and then under
# the C driver. There host a has an mlx5, b an hfi1, and c a basic adapter.

# shellcheck source=lib/hwsim.sh
. "$(dirname "$0")/lib/hwsim.sh"

# netdev PERSONALITY STEP...: a new adapter whose test client has a QP in INIT.
netdev()
{
	if [[ $1 == hfi1 ]]; then
		DMA=virtual fresh_adapter personality=hfi1
		client netdev_use open init "${@:2}"
	else
		fresh_adapter "personality=$1"
		client open init "${@:2}"
	fi
}

OPENED=(net_setup net_init net_set_id net_open)

options_are_checked()
{
	fresh_adapter
	refused Invalid fabric_add c personality=mlx4
	refused Invalid fabric_add c dma=real personality=hfi1
	refused Invalid fabric_add c personality=hfi1 offloads=csum
	refused 'not supported' client netdev_use open
	refused 'not supported' client open net_setup
}

# batch_waits_for_its_last_packet PERSONALITY
batch_waits_for_its_last_packet()
{
	netdev "$1" "${OPENED[@]}" net_attach net_more net_send net_more net_send
	expect_counter a live_unrung 2
	expect_counter a netdev_doorbells 0
	client net_send
	expect_counter a live_unrung 0
	expect_counter a netdev_doorbells 1
	wait_for netdevs_match a 'sends 0'
	expect_counter a drop_link_down 3
	client net_more net_send net_detach net_stop net_stop net_uninit net_destructor net_free close
	expect_counter a live_unrung 0
	fabric_audit a
	case $1 in
	mlx5) expect_violations a ;;
	hfi1) expect_violations a netdev_unrung=1 ;;
	esac
}

# order_is_checked PERSONALITY
order_is_checked()
{
	netdev "$1" net_setup net_uninit
	refused Invalid client net_open
	client net_init net_open
	refused Invalid client net_init
	refused Invalid client net_open
	refused Invalid client net_detach
	client net_stop net_bad_lock net_open net_bad_lock net_stop net_open net_attach
	client net_destructor net_destructor net_send
	expect_violations a netdev_bad_order=6 netdev_destroyed=2 netdev_bad_lock=2 \
		netdev_stale_pkey=3 netdev_bad_group=2
	expect_counter a live_mcast 0
}

# sends_are_checked PERSONALITY
sends_are_checked()
{
	netdev "$1" net_setup net_init net_send net_set_id net_open net_no_qkey net_attach net_send \
		net_attach net_bad_lock net_send destroy_ah net_send
	expect_violations a bad_request=1 netdev_send_closed=1 netdev_send_unlocked=1 netdev_no_qkey=1
	expect_counter a netdev_sends 1
}

# pkey_index_goes_stale PERSONALITY
pkey_index_goes_stale()
{
	netdev "$1" "${OPENED[@]}" net_stop net_open net_stop
	fabric_pkey a 1 0=0x8001
	client net_set_id net_open net_stop
	expect_violations a
	client net_open
	expect_violations a netdev_stale_pkey=1
}

mlx5_parent_comes_first_and_goes_last()
{
	netdev mlx5 net_child net_setup
	refused Invalid client net_child net_init
	client net_free net_setup net_init net_child net_setup net_init net_parent net_uninit
	refused Invalid client net_child net_uninit net_init
	refused Invalid client net_free net_small net_setup
	# The device, and its QP.
	client net_setup close
	fabric_audit a
	expect_violations a object_leaked=2 netdev_bad_setup=1 netdev_wrong_parent=2 \
		netdev_parent_first=1
}

hfi1_needs_its_clients_qp()
{
	netdev hfi1
	refused Invalid client net_no_ops net_setup
	client net_setup net_init net_set_id reset
	refused Invalid client net_open
	refused Invalid client net_attach
	client init net_open net_attach net_bad_mtu net_send net_detach close net_stop net_uninit
	refused Invalid client net_free open init net_setup net_init
	expect_violations a netdev_bad_setup=1 netdev_bad_qp=3 netdev_bad_mtu=1
	expect_counter a drop_too_long 1
}

# The test client's hfi1 device has a txqueuelen of 16.
hfi1_fills_its_queue()
{
	local sends

	netdev hfi1 "${OPENED[@]}" net_attach
	fabric_hold a sends
	read -ra sends < <(printf 'net_send %.0s' {1..17} && echo)
	client "${sends[@]}" net_timeout
	expect_counter a netdev_timeouts 1
	netdevs_match a 'sends 16'
	expect_eq "$(</sys/class/net/hwsim0/statistics/tx_errors)" 1 "tx_errors"
	fabric_hold a none
	wait_for netdevs_match a 'sends 0'
	expect_eq "$(</sys/class/net/hwsim0/statistics/tx_packets)" 16 "tx_packets"
}

full_hfi1_queue_rings_no_doorbell()
{
	local sends

	netdev hfi1 "${OPENED[@]}" net_attach
	read -ra sends < <(printf 'net_more net_send %.0s' {1..16} && echo)
	client "${sends[@]}"
	expect_counter a live_unrung 16
	client net_detach net_stop
	expect_violations a
}

# faults_reach_the_netdev PERSONALITY
faults_reach_the_netdev()
{
	netdev "$1" "${OPENED[@]}" net_attach
	fabric_inject a 1 12340000
	expect_counter a netdev_receives 1
	fabric_fail a post_send 1
	client net_send
	expect_counter a netdev_sends 0
	fabric_fatal a
	client net_send net_detach net_stop
	refused Input/output client net_open
	client net_uninit net_destructor
	expect_counter a live_netdev 0
	expect_violations a
}

# The cases from here on share a subnet.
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

mlx5_stamps_packets()
{
	hosts
	wait_between a c
	on a python3 - "${IPV4[c]}" <<-'EOF'
		import array, fcntl, select, socket, struct, sys
		SIOCSHWTSTAMP, SIOCGHWTSTAMP, SO_TIMESTAMPING = 0x89B0, 0x89B1, 37
		s = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP)
		def configure(request, *values):
		    config = array.array("i", values)
		    fcntl.ioctl(s, request, struct.pack("16sP16x", b"iba", config.buffer_info()[0]))
		    return list(config)
		configure(SIOCSHWTSTAMP, 0, 1, 2)
		assert configure(SIOCGHWTSTAMP, 0, 0, 0) == [0, 1, 1]
		s.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPING, 0x45)
		s.sendto(bytes.fromhex("0800f7ff00000000"), (sys.argv[1], 0))
		for flags in 0, socket.MSG_ERRQUEUE:
		    assert select.select([s], [], [], 30)[0]
		    stamps = {kind: data for _, kind, data in s.recvmsg(256, 256, flags)[1]}
		    assert any(stamps[SO_TIMESTAMPING][32:])
		configure(SIOCSHWTSTAMP, 0, 0, 0)
	EOF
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
	local verb

	hosts
	fabric_cable "$1" 1 out
	wait_for has_no_carrier "$1"
	fabric_cable "$1" 1 in
	wait_between "$1" c

	use_partition "$1" 0x8001
	wait_for counter_is "$1" netdev_opens -ge 1
	wait_for in_partition "$1" 80:01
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
	fabric_remove a
	rmmod "$DRIVER"
	fabric_audit b
	for hca in a b; do
		expect_counter "$hca" live_mcast 0
		expect_counter "$hca" live_unrung 0
	done
	no_violations
}

run_fabric_cases options_are_checked \
	{batch_waits_for_its_last_packet,order_is_checked,sends_are_checked}" "{mlx5,hfi1} \
	{pkey_index_goes_stale,faults_reach_the_netdev}" "{mlx5,hfi1} \
	mlx5_parent_comes_first_and_goes_last hfi1_needs_its_clients_qp hfi1_fills_its_queue \
	full_hfi1_queue_rings_no_doorbell "carries_traffic "{"a c","b c","a b"} mlx5_has_offloads \
	mlx5_spreads_flows mlx5_stamps_packets mlx5_takes_settings hfi1_leaves_multicast_to_the_qp \
	"children_work "{a,b} "survives_faults "{a,b} everything_is_given_back
