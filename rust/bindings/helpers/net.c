// SPDX-License-Identifier: GPL-2.0

#include <linux/ethtool.h>
#include <linux/if_arp.h>
#include <linux/netdevice.h>
#include <linux/rtnetlink.h>
#include <linux/skbuff.h>
#include <net/page_pool/helpers.h>
#include <net/rtnetlink.h>
