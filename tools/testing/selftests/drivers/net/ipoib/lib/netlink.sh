# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What netlink says of an interface.

# expect_settings HOST DEVICE PKEY MODE UMCAST MTU
expect_settings()
{
	expect_match "$(on "$1" ip -d link show "$2")" \
		" mtu $6 .*ipoib +pkey +$3 +mode +$4 +umcast +0*$5 " "$2"
}
