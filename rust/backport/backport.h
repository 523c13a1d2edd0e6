/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Stands in for the macros and inline functions of Linux 7.3 that the kernel lacks. Every C file gets
 * this first. The kernel's headers come before the macros, so that a macro can also hide a feature.
 */

#include <linux/ethtool.h>
#include <linux/netdevice.h>
#include <linux/rhashtable.h>
#include <linux/slab.h>
#include <linux/spinlock.h>
#include <rdma/ib_verbs.h>

#include "lacks.h"

#ifndef EFSBADCRC
#define EFSBADCRC EBADMSG
#define EFSCORRUPTED EUCLEAN
#endif
#ifndef EFTYPE
#define EFTYPE 134
#endif

#ifdef LACKS_REALLOC_NODE_ALIGN
/* The node is a hint. Rust pads the size, so kmalloc aligns; vmalloc does so up to a page. */
#define krealloc_node_align(p, size, align, flags, node) krealloc(p, size, flags)
#define kvrealloc_node_align(p, size, align, flags, node) \
	((size) && (align) > PAGE_SIZE ? NULL : kvrealloc(p, size, flags))
#endif

#ifdef LACKS_INTERRUPT_DISABLE
void backport_interrupt_disable(void);
void backport_interrupt_enable(void);

#undef local_interrupt_disable
#undef local_interrupt_enable
#define local_interrupt_disable backport_interrupt_disable
#define local_interrupt_enable backport_interrupt_enable
#define spin_lock_irq_disable(lock) (local_interrupt_disable(), spin_lock(lock))
#define spin_unlock_irq_enable(lock) (spin_unlock(lock), local_interrupt_enable())
#define spin_trylock_irq_disable(lock) \
	(local_interrupt_disable(), spin_trylock(lock) || (local_interrupt_enable(), 0))
#endif

#if defined(CONFIG_PROVE_RCU) && !defined(rcu_dereference_all)
/* A grace period waits for bottom halves too, but this kernel's rhashtable does not tell lockdep so. */
#define rhashtable_lookup(table, key, params) ({ guard(rcu)(); rhashtable_lookup(table, key, params); })
#endif

#ifdef LACKS_LOOKUP_LIKELY
#define rhashtable_lookup_likely rhashtable_lookup
#endif

#ifdef LACKS_INSTANCE_LOCK
/* RTNL does the work of the instance lock. Whoever takes that lock holds RTNL, but see page pools. */
#define netdev_lock(dev) ((void)0)
#define netdev_unlock(dev) ((void)0)
#define netdev_need_ops_lock(dev) false
#define netif_napi_add_locked netif_napi_add
#define netif_napi_add_config_locked(dev, napi, poll, index) netif_napi_add(dev, napi, poll)
#endif

#ifdef LACKS_TX_OWNED
#define netif_tx_owned(txq, cpu) (READ_ONCE((txq)->xmit_lock_owner) == (cpu))
#endif

#if defined(LACKS_OP_NEEDS_RTNL) && !defined(ETHTOOL_OP_NEEDS_RTNL_GLINK)
#define ETHTOOL_OP_NEEDS_RTNL_GLINK 0
#endif

#ifdef LACKS_NMDESC
#define pp_page_to_nmdesc(page) (page)
#endif

#ifdef LACKS_RDMA_DEV_NET
#define rdma_dev_net(device) read_pnet(&(device)->coredev.rdma_net)
#endif
