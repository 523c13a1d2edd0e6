# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Many children of one interface, named child1, child2, ..., in their parent's partition.

# children_add HOST COUNT: they are up, and without IPv6, so that they send nothing.
children_add()
{
	local child commands=()

	for ((child = 1; child <= $2; child++)); do
		commands+=("link add link ib$1 name child$child up type ipoib")
	done
	on "$1" sh -c 'echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6'
	host_ip "$1" "${commands[@]}"
	on "$1" sh -c 'echo 0 >/proc/sys/net/ipv6/conf/default/disable_ipv6'
}

# child_read HOST NUMBER FILE: sets REPLY to a sysfs attribute.
child_read()
{
	read -r REPLY <"$HOSTS_RUN/$1/class/net/child$2/$3"
}

# children_are HOST COUNT FILE VALUE
children_are()
{
	local child REPLY

	for ((child = $2; child > 0; child--)); do
		child_read "$1" $child "$3" && [[ $REPLY == "$4" ]] || return
	done
}

# children_have_carrier HOST COUNT
children_have_carrier()
{
	children_are "$1" "$2" operstate up
}
