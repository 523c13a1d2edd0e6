#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# `make acceptance`, as on hardware. The node under test is the initial namespace,
# with adapter a. The peer is host b, whose sshd is reached over a veth pair.

# shellcheck source=lib/driver.sh
. "$(dirname "$0")/lib/driver.sh"

SSH_RUN=/tmp/acceptance

sshd_listens()
{
	[[ -n $(on b ss -Hltn 'sport = 22') ]]
}

sshd_start()
{
	if [[ ! -d $SSH_RUN ]]; then
		mkdir -p "$SSH_RUN" /run/sshd ~/.ssh
		ssh-keygen -q -t ed25519 -N '' -f "$SSH_RUN/key"
		# The default key exchange takes seconds in an emulated guest.
		printf '%s\n' 'Host peer' 'HostName 198.51.100.2' "IdentityFile $SSH_RUN/key" \
			'KexAlgorithms curve25519-sha256' >~/.ssh/config
		echo "198.51.100.2 $(<"$SSH_RUN/key.pub")" >~/.ssh/known_hosts
	fi
	ip link add admin up type veth peer name admin netns b
	# Also after a failure: it would take the multicast of later scripts.
	trap 'ip link del admin' EXIT
	ip address add 198.51.100.1/24 dev admin
	host_ip b "link set admin up" "address add 198.51.100.2/24 dev admin"
	background_on b /usr/sbin/sshd -De -f /dev/null -h "$SSH_RUN/key" -o StrictModes=no \
		-o ListenAddress=198.51.100.2 -o "AuthorizedKeysFile=$SSH_RUN/key.pub"
	wait_for sshd_listens
}

# Both ends share a kernel, so a change of drivers takes away the peer's interface too.
keep_peer_attached()
{
	set +e
	trap - ERR
	while sleep 0.2; do
		[[ -e $HOSTS_RUN/b/class/net/ibb ]] || ! netdev_of b 1 || host_attach b
	done 2>/dev/null
}

# node_start DRIVER: with settings that a reload would lose.
node_start()
{
	rust_only "is only the comparison"
	[[ ${KERNEL:-} != debug ]] || skip "the debug kernel is too slow for ssh and Python"
	from_scratch
	echo a b sm >"$HOSTS_RUN/exempt"
	modprobe "$1" send_queue_size=256
	host_attach b
	wait_for netdev_of a 1
	# Any less, and the peer's largest packets would not fit mlx5's buffers.
	ip -batch - <<-END
		link set $NETDEV name fabric0 mtu 2030 txqueuelen 300 up
		address add ${IPV4[a]}/24 dev fabric0
		address add ${IPV6[a]}/64 dev fabric0 nodad
		route add 203.0.113.0/24 via ${IPV4[b]} metric 7
		route add 2001:db8:1::/64 via ${IPV6[b]} table 9
	END
	echo 2 >/proc/sys/net/ipv4/conf/fabric0/arp_ignore
	ethtool -K fabric0 gro off
	wait_for ping -nq -c1 -W1 "${IPV4[b]}"
	sshd_start
	background keep_peer_attached
	REPORT=$CASE_DIR/report
}

# Written apart from the tool's own idea of what there is to restore.
node_state()
{
	grep -r . /sys/module/ib_ipoib*/parameters /proc/sys/net/ipv4/conf/fabric0 \
		/sys/class/net/fabric0/{mode,mtu,flags,tx_queue_len} | sort
	ip -brief address show dev fabric0 scope global | cut -c30-
	ip route show table all | grep -v 'proto kernel' | sed 's/linkdown //'
	ethtool -k fabric0
	ethtool -c fabric0 2>&1 || true
	ethtool -g fabric0 2>&1 || true
	ethtool -l fabric0 2>&1 || true
}

acceptance()
{
	make -s -C /src acceptance NETIF=fabric0 PEER=peer SECONDS=1 "REPORT=$REPORT" "$@"
}

# expect_reported REGEX
expect_reported()
{
	grep -qE "$1" "$REPORT" || fail "the report has no '$1'"
}

# expect_refusal REGEX SETTING...
expect_refusal()
{
	refused "$1" acceptance "${@:2}"
}

refuses_and_changes_nothing()
{
	local changes

	node_start ib_ipoib_rs
	changes=$(</sys/class/net/fabric0/carrier_changes)
	expect_refusal 'must be an IPoIB' "NETIF=\$(shell touch $CASE_DIR/ran)\`touch $CASE_DIR/ran\`"
	expect_refusal 'PEER must be' "PEER=-oProxyCommand=touch $CASE_DIR/ran" YES=1
	expect_refusal 'WARNING: this takes fabric0 down.*nothing was changed' <<<n
	expect_failure test -e "$CASE_DIR/ran" -o -e "$REPORT"
	expect_eq "$(</sys/class/net/fabric0/carrier_changes)" "$changes" "the changes of carrier"
}

# passes_and_restores DRIVER [SETTING...]: the node is found with that driver.
passes_and_restores()
{
	local before

	node_start "$1"
	before=$(node_state)
	acceptance "${@:2}" <<<' Yes'
	grep -E '^(skipped|[0-9]+ passed)' "$REPORT" | sed 's/^/NOTE: /'
	diff <(echo "$before") <(node_state)
	expect_reported '^passed +down and up'
	expect_reported '^ +ib_ipoib_rs +ib_ipoib$'
	expect_reported '^TCP receive, CPU s/GB( +[0-9]+\.[0-9]+){2}$'
	expect_reported "^[0-9]+ passed, 0 failed"
	(($# == 1)) || expect_reported "^passed +the kernel's stats.py"
	wait_for ping -nq -c1 -W1 "${IPV4[b]}"
}

has_mtu()
{
	[[ -e /sys/class/net/fabric0 && $(</sys/class/net/fabric0/mtu) == "$1" ]]
}

# It has changed both the driver and the MTU by then.
restores_when_hung_up()
{
	local before tool

	node_start ib_ipoib
	before=$(node_state)
	NETIF=fabric0 PEER=peer YES=1 REPORT=$REPORT /src/tools/acceptance/acceptance.py &
	tool=$!
	fabric_until $((90 * SLACK)) has_mtu 1500
	kill -HUP "$tool"
	expect_failure wait "$tool"
	expect_reported '^Interrupted'
	diff <(echo "$before") <(node_state)
}

spares_a_child()
{
	node_start ib_ipoib
	ip link add link fabric0 name blue type ipoib pkey 0x8001
	expect_refusal 'the child blue would be lost' YES=1
}

run_driver_cases refuses_and_changes_nothing "passes_and_restores ib_ipoib_rs" \
	"$(only_full "passes_and_restores ib_ipoib KERNEL_SOURCE=$KERNEL_DIR/source")" \
	"$(only_full restores_when_hung_up)" "$(only_full spares_a_child)"
