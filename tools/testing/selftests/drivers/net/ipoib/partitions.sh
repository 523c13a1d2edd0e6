#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Which key of its partition a parent uses, and the scope of the partition's groups.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"

# Adds partitions to the subnet. In 0x21 only a is a full member. The broadcast groups of 5
# and 6 have site scope, and there are none of link scope.
start()
{
	# OpenSM 3.3 gives the group of the flag `ipoib` link scope, whatever the flag `scope` says.
	local site='mgid=ff15:401b::ffff:ffff,scope=5,Q_Key=0xb1b'

	from_scratch
	subnet_partitions "Tenant=0x0021, ipoib : ALL=limited, $(fabric_port_guid a)=full;" \
		'Site=0x0005 :' "$site" 'ALL=full;' 'Campus=0x0006 :' "$site" 'ALL=full;'
	wait_for grep -qx 0x8006 /sys/class/infiniband/b/ports/1/pkeys/{1..5}
}

# use_keys HCA KEY...: the start of the table. It has the default key next, and then no other.
use_keys()
{
	local index keys=("${@:2}" 0xffff) entries=()

	for index in {0..5}; do
		entries+=("$index=${keys[index]:-0}")
	done
	fabric_pkey "$1" 1 "${entries[@]}"
}

parent_prefers_the_full_key()
{
	start
	use_keys a 0x0021 0x8021
	use_keys b 0x0021
	hosts_start
	expect_traffic
}

# set_broadcast HOST OFFSET DIGITS: replaces those in the text of its broadcast address.
set_broadcast()
{
	link_read "$1" broadcast
	host_ip "$1" "link set ib$1 broadcast ${REPLY:0:$2}$3${REPLY:$2 + ${#3}}"
}

# expect_site_scope PKEY-BYTES
expect_site_scope()
{
	local host

	for host in a b; do
		wait_for link_is $host broadcast "00:ff:ff:ff:ff:15:40:1b:$1:*"
		wait_for has_carrier $host
		host_ip $host "neigh flush dev ib$host"
	done
	expect_traffic
	host_ip a "route replace 224.0.0.0/4 dev iba"
	reaches a b 239.1.2.3
	reaches a b ff05::1234
	[[ $DRIVER == ib_ipoib_rs ]] || return 0
	debugfs_has ibb_mcg "GID: ff15:401b:${1/:/}:0:0:0:ffff:ffff"
	expect_failure debugfs_has ibb_mcg 'GID: ff12'
}

# scope_is_set_while up|down
scope_is_set_while()
{
	local host

	[[ $1 == down ]] || rust_only "joins the new group only at the next link up"
	start
	modprobe "$DRIVER"
	for host in a b; do
		use_keys $host 0x8005
		host_attach $host
	done
	host_ip b "address add 239.1.2.3/32 dev ibb autojoin" "address add ff05::1234/128 dev ibb autojoin"
	for host in a b; do
		wait_for link_is $host broadcast '*:40:1b:80:05:*'
		host_ip $host "link set ib$host $1"
		set_broadcast $host 15 15
		host_ip $host "link set ib$host up"
	done
	expect_site_scope 80:05
	[[ $1 == up ]] || return 0

	link_flap b
	expect_site_scope 80:05
	use_keys a 0x8006
	use_keys b 0x8006
	expect_site_scope 80:06
}

rest_of_the_broadcast_address_is_put_back()
{
	local own change

	rust_only "takes any address"
	connected
	link_read a broadcast
	own=$REPLY
	# The QPN, the flags beside the scope, the signature, the P_Key and the group.
	for change in '9 fe' '15 02' '18 60' '24 80:01' '57 fe'; do
		# shellcheck disable=SC2086 # two words
		set_broadcast a $change
		wait_for link_is a broadcast "$own"
	done
	log_has 'iba: only the scope of the broadcast address can be changed'
	host_ip a "neigh flush dev iba"
	expect_traffic
}

pkey_becomes_valid_at_any_moment()
{
	local delay

	connected
	for delay in $(scaled '0 0.02 0.1' "$(echo 0.0{0..9} 0.{1..5})"); do
		host_ip a "link set iba down"
		use_partition a 0
		background_on a ip link set iba up
		wait_for link_is a flags 0x1003
		sleep "$delay"
		fabric_pkey a 1 sm
		wait $!
		wait_for in_partition a ff:ff
		wait_connected
	done
}

run_driver_cases rest_of_the_broadcast_address_is_put_back parent_prefers_the_full_key \
	"scope_is_set_while "{down,up} \
	pkey_becomes_valid_at_any_moment
