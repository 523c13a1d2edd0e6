#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The fabric's hfi1 personality, under the test client and then under the C
# driver. There host b has an hfi1, and c a basic adapter.

# shellcheck source=lib/hwsim.sh
. "$(dirname "$0")/lib/hwsim.sh"

# netdev STEP...: a new hfi1 whose test client has a QP in INIT.
netdev()
{
	DMA=virtual fresh_adapter personality=hfi1
	client netdev_use open init "$@"
}

OPENED=(net_setup net_init net_set_id net_open)

options_are_checked()
{
	fresh_adapter
	refused Invalid fabric_add c personality=mlx5
	refused Invalid fabric_add c dma=real personality=hfi1
	refused Invalid fabric_add c personality=hfi1 offloads=csum
	refused 'not supported' client netdev_use open
	refused 'not supported' client open net_setup
}

batch_waits_for_its_last_packet()
{
	netdev "${OPENED[@]}" net_attach net_more net_send net_more net_send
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
	expect_violations a netdev_unrung=1
}

order_is_checked()
{
	netdev net_setup net_uninit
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

sends_are_checked()
{
	netdev net_setup net_init net_send net_set_id net_open net_no_qkey net_attach net_send \
		net_attach net_bad_lock net_send destroy_ah net_send
	expect_violations a bad_request=1 netdev_send_closed=1 netdev_send_unlocked=1 netdev_no_qkey=1
	expect_counter a netdev_sends 1
}

pkey_index_goes_stale()
{
	netdev "${OPENED[@]}" net_stop net_open net_stop
	fabric_pkey a 1 0=0x8001
	client net_set_id net_open net_stop
	expect_violations a
	client net_open
	expect_violations a netdev_stale_pkey=1
}

forgotten_netdev_is_a_leak()
{
	netdev net_setup close
	fabric_audit a
	expect_violations a object_leaked=1
}

hfi1_needs_its_clients_qp()
{
	netdev
	refused Invalid client net_no_ops net_setup
	refused Invalid client net_small net_setup
	client net_setup net_init net_set_id reset
	refused Invalid client net_open
	refused Invalid client net_attach
	client init net_open net_attach net_bad_mtu net_send net_detach close net_stop net_uninit
	refused Invalid client net_free open init net_setup net_init
	expect_violations a netdev_bad_setup=2 netdev_bad_qp=3 netdev_bad_mtu=1
	expect_counter a drop_too_long 1
}

# The test client's hfi1 device has a txqueuelen of 16.
hfi1_fills_its_queue()
{
	netdev "${OPENED[@]}" net_attach
	fabric_hold a sends
	client net_send{,,,}{,,,} net_send net_timeout
	expect_counter a netdev_timeouts 1
	netdevs_match a 'sends 16'
	expect_eq "$(</sys/class/net/hwsim0/statistics/tx_errors)" 1 "tx_errors"
	fabric_hold a none
	wait_for netdevs_match a 'sends 0'
	# The poll counts the packets after it has taken them from the ring.
	wait_for grep -qx 16 /sys/class/net/hwsim0/statistics/tx_packets
}

full_hfi1_queue_rings_no_doorbell()
{
	netdev "${OPENED[@]}" net_attach
	client "net_more net_send"{,,,}{,,,}
	expect_counter a live_unrung 16
	client net_detach net_stop
	expect_violations a
}

# stop_in_flight sends|completions: only opening the device again is a violation.
stop_in_flight()
{
	netdev "${OPENED[@]}" net_attach
	fabric_hold a "$1"
	client net_send net_stop
	fabric_hold a none
	expect_violations a
	client net_open
	expect_violations a netdev_in_flight=1

	client net_send
	wait_for netdevs_match a 'sends 0'
	client net_stop net_open
	fabric_hold a "$1"
	client net_send net_detach net_stop net_uninit net_destructor
	expect_violations a netdev_in_flight=1
}

faults_reach_the_netdev()
{
	netdev "${OPENED[@]}" net_attach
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
		fabric_add b personality=hfi1
		fabric_add c
		fabric_add sm
		subnet_partitions
		fabric_sm_start sm
		modprobe "$DRIVER"
		for host in b c; do
			host_attach "$host"
		done
	fi
	for host in b c; do
		wait_for has_carrier "$host"
	done
	no_violations
	for host in b c; do
		fabric_clear "$host"
	done
}

no_violations()
{
	fabric_verdict b c
}

# netdevs_match HCA PATTERN
netdevs_match()
{
	fabric_read "$FABRIC_DIR/$1/netdevs" && [[ $REPLY =~ $2 ]]
}

carries_traffic()
{
	hosts
	wait_between b c
	traffic tcp from=b to=c "address=${IPV4[c]}" bytes=500001
	traffic tcp from=c to=b "address=${IPV6[b]}" bytes=500001
	traffic udp from=b to=c "address=${IPV6[c]}" count=40 size=1001
	traffic udp from=c to=b "address=${IPV4[b]}" count=40 size=9
	counter_is b netdev_sends -ge 50
	counter_is b netdev_receives -ge 50
	expect_counter b send_wrs 0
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

children_work()
{
	hosts
	child_attach d b pkey 0x8002
	host_ip c "link add link ibc name wide type ipoib pkey 0x8002" "link set wide up" \
		"address add 198.51.100.3/24 dev wide"
	host_ip d "address add 198.51.100.4/24 dev ibd"
	reaches d c 198.51.100.3
	traffic tcp from=c to=d address=198.51.100.4 bytes=200000
	netdevs_match b 'state open pkey_index [1-9] qkey 0x4d2 '
	host_ip d "link delete ibd"
	host_ip c "link delete wide"
	expect_counter b live_netdev 1
	no_violations
}

survives_faults()
{
	local verb

	hosts
	fabric_cable b 1 out
	wait_for has_no_carrier b
	fabric_cable b 1 in
	wait_between b c

	use_partition b 0x8001
	wait_for counter_is b netdev_opens -ge 1
	wait_for in_partition b 80:01
	expect_failure on b ping -nq -c1 -W0.3 "${IPV4[c]}"
	fabric_pkey b 1 sm
	wait_for in_partition b ff:ff
	wait_between b c

	fabric_hold b sends
	expect_failure on b ping -nq -c1 -W0.3 "${IPV4[c]}"
	netdevs_match b 'sends [1-9]'
	fabric_hold b completions
	expect_failure on b ping -nq -c1 -W0.3 "${IPV4[c]}"
	fabric_hold b none
	wait_for netdevs_match b 'sends 0'

	host_ip b "link set ibb down"
	fabric_fail b netdev_open 1
	refused Invalid host_ip b "link set ibb up"
	for verb in netdev_setup netdev_init; do
		fabric_fail b "$verb" 1
		refused memory host_ip b "link add link ibb name child type ipoib pkey 0x8001"
	done
	fabric_fail b attach_mcast 1
	host_ip b "link set ibb up"
	wait_between b c
	expect_counter b verbs_failed 4
	expect_counter b live_netdev 1
	no_violations
}

# Adapter a is removed under the driver, and then the driver unloads from b.
everything_is_given_back()
{
	local hca

	hosts
	DMA=virtual fresh_adapter personality=hfi1
	host_attach a
	wait_for has_carrier a
	host_ip a "link add link iba name child type ipoib pkey 0x8001" "link set child up"
	fabric_remove a
	rmmod "$DRIVER"
	fabric_audit b
	for hca in a b; do
		expect_counter "$hca" live_mcast 0
		expect_counter "$hca" live_unrung 0
	done
	fabric_verdict a b c
}

run_fabric_cases options_are_checked batch_waits_for_its_last_packet order_is_checked \
	sends_are_checked pkey_index_goes_stale faults_reach_the_netdev forgotten_netdev_is_a_leak \
	hfi1_needs_its_clients_qp hfi1_fills_its_queue full_hfi1_queue_rings_no_doorbell \
	"stop_in_flight "{sends,completions} carries_traffic hfi1_leaves_multicast_to_the_qp \
	children_work survives_faults everything_is_given_back
