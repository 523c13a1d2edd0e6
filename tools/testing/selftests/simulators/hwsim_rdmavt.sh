#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Where the fabric's verbs differ between rdmavt (virtual DMA) and mlx4 (real DMA),
# under the test client and then under the C driver.

# shellcheck source=lib/hwsim.sh
. "$(dirname "$0")/lib/hwsim.sh"

# The first datagram has rdmavt count 24 receives. After the reset there is only one.
# receive_count_survives_a_reset DMA [VIOLATION]
receive_count_survives_a_reset()
{
	DMA=$1 fresh_adapter
	client deep open init rtr short recv=8 short recv=8 short recv=8
	fabric_inject a 1 00
	client err
	wait_completions 24
	client poll reset init short recv rtr
	fabric_inject a 1 00
	expect_violations a
	fabric_inject a 1 00
	expect_counter a drop_no_buffer 1
	expect_violations a "${@:2}"
}

# completions_after_a_reset DMA
completions_after_a_reset()
{
	DMA=$1 ready recv err
	wait_completions 1
	client reset init recv poll
	case $1 in
	virtual) expect_transcript "recv WR flushed" ;;
	real) expect_transcript ;;
	esac
	expect_match "$(fabric_show a qps)" 'state INIT sends 0 recvs 1'
}

attaching_in_reset()
{
	DMA=real fresh_adapter
	client open attach
	DMA=virtual fresh_adapter
	refused Invalid client open attach
	client init attach
}

# The port is down, so the send runs out of retries.
# last_wqe_after_a_failed_send DMA COUNT
last_wqe_after_a_failed_send()
{
	DMA=$1 fresh_adapter
	client srq open init rtr rts send
	wait_completions 1
	# The event would come before the flush of this send has interrupted.
	client poll err arm send
	wait_for events_are 1 0 0
	client poll last_wqe reset
	expect_transcript "send WR flushed" "last_wqe $2"
	expect_violations a
}

# congested_send_is_read_late DMA
congested_send_is_read_late()
{
	DMA=$1 ready
	fabric_ctl congest a 1
	client send
	wait_completions 1
	fabric_ctl congest a 0
	client poll send scribble poll
	expect_transcript "send success"
	fabric_ctl congest a none
	wait_completions 2
	client poll
	expect_transcript "send local protection error"
	expect_violations a buffer_released=1
}

omni_path_verbs_stop_at_8192()
{
	DMA=virtual fresh_adapter personality=hfi1 opa=on
	refused Invalid client open init rtr rts long send
	expect_counter a drop_too_long 1
	client send
	wait_completions 1
}

# c_hosts OPTION...: the C driver runs on adapters a and b, which have these options.
c_hosts()
{
	local hca

	[[ ! -d /sys/module/$DRIVER ]] || rmmod "$DRIVER"
	[[ -d $FABRIC_DIR ]] || fabric_load
	if [[ ! -d $FABRIC_DIR/sm ]]; then
		subnet_partitions
		fabric_add sm
		fabric_sm_start sm
	fi
	for hca in a b; do
		[[ ! -e /sys/class/infiniband/$hca ]] || fabric_remove "$hca"
		fabric_add "$hca" "$@"
		fabric_clear "$hca"
	done
}

other_sl_overtakes()
{
	local unicast

	c_hosts dma=virtual
	fabric_ctl path_sl a 1 1
	hosts_start
	wait_connected
	fabric_ctl congest a 1
	counter_read a send_wrs
	traffic udp from=a to=b "address=${IPV4[b]}" count=8 &
	unicast=$!
	wait_for counter_is a send_wrs -ge $((REPLY + 8))
	traffic udp from=a to=b address=192.0.2.255 count=8
	expect_failure fabric_process_gone "$unicast"
	fabric_ctl congest a none
	wait "$unicast"
	expect_violations a
}

omni_path_groups_have_10240()
{
	c_hosts personality=hfi1 opa=on
	use_partition a 0x8002
	use_partition b 0x8002
	hosts_start
	wait_for link_is a mtu 10236
	wait_for link_is b mtu 10236
	wait_connected
	traffic udp from=a to=b "address=${IPV4[b]}" count=8 size=10208
	expect_violations a
}

flow_steering_marks_the_qp()
{
	c_hosts dma=real
	fabric_remove a
	fabric_add a dma=real steering=on
	hosts_start
	expect_match "$(fabric_show a qps)" ' netif'
	expect_failure grep netif "$FABRIC_DIR/b/qps"
}

run_fabric_cases "receive_count_survives_a_reset "{real,"virtual stale_recv_count=1"} \
	"completions_after_a_reset "{real,virtual} attaching_in_reset \
	"last_wqe_after_a_failed_send "{"real 1","virtual 0"} \
	"congested_send_is_read_late "{real,virtual} omni_path_verbs_stop_at_8192 \
	other_sl_overtakes omni_path_groups_have_10240 flow_steering_marks_the_qp
