// SPDX-License-Identifier: GPL-2.0
/* Stands in for the functions of Linux 7.3 that the kernel lacks. Rust calls `shim_x` for `x`. */

#include <linux/debugfs.h>
#include <linux/dim.h>
#include <net/gso.h>
#include <net/ipv6.h>
#include <net/page_pool/types.h>

#ifdef LACKS_INTERRUPT_DISABLE
/* These sections nest, and may end in any order. */
static DEFINE_PER_CPU(unsigned long, disabled_flags);
static DEFINE_PER_CPU(unsigned int, disabled_depth);

void backport_interrupt_disable(void)
{
	unsigned long flags;

	/* A task that is woken meanwhile can then run as soon as interrupts are back. */
	preempt_disable();
	local_irq_save(flags);
	if (__this_cpu_inc_return(disabled_depth) == 1)
		__this_cpu_write(disabled_flags, flags);
}

void backport_interrupt_enable(void)
{
	if (!__this_cpu_dec_return(disabled_depth))
		local_irq_restore(__this_cpu_read(disabled_flags));
	preempt_enable();
}
#endif

#ifdef LACKS_TIMER_INIT_KEY
void shim_timer_init_key(struct timer_list *timer, void (*func)(struct timer_list *),
			 unsigned int flags, const char *name, struct lock_class_key *key)
{
	init_timer_key(timer, func, flags, name, key);
}
#endif

#ifdef LACKS_DEBUGFS_FILE_FULL
struct dentry *shim_debugfs_create_file_full(const char *name, umode_t mode, struct dentry *parent,
					     void *data, const void *aux,
					     const struct file_operations *fops)
{
	return debugfs_create_file(name, mode, parent, data, fops);
}
#endif

#ifdef LACKS_INSTANCE_LOCK
void shim_napi_enable_locked(struct napi_struct *napi)
{
	napi_enable(napi);
}

void shim_napi_disable_locked(struct napi_struct *napi)
{
	napi_disable(napi);
}

void shim___netif_napi_del_locked(struct napi_struct *napi)
{
	__netif_napi_del(napi);
}

/*
 * A pool can be made without RTNL, and then nothing orders that with its device's unregistration. So
 * each is listed as the loopback device's, like a pool that has outlived its own.
 */
struct page_pool *shim_page_pool_create(const struct page_pool_params *params)
{
	struct page_pool_params parked = *params;

	parked.netdev = init_net.loopback_dev;
	return page_pool_create(&parked);
}
#endif

#ifdef LACKS_PLAIN_BIG_TCP
/* The stack counts the jumbo header of a BIG TCP packet, which its segments do not get. */
bool shim_skb_gso_validate_mac_len(const struct sk_buff *skb, unsigned int len)
{
	if (ipv6_has_hopopt_jumbo(skb))
		len += sizeof(struct hop_jumbo_hdr);
	return skb_gso_validate_mac_len(skb, len);
}
#endif

#ifdef LACKS_DIM_BY_POINTER
void shim_net_dim(struct dim *dim, const struct dim_sample *sample)
{
	net_dim(dim, *sample);
}
#endif

#ifdef LACKS_SPEED_INFO_TYPE
struct ib_port_speed_info {
	/* In units of 100 Mb/s. */
	int rate;
};
#endif

#ifdef LACKS_SPEED_INFO
int shim_ib_port_attr_to_speed_info(struct ib_port_attr *attr, struct ib_port_speed_info *info)
{
	/* SDR, DDR, QDR, FDR10, FDR, EDR, HDR, NDR and XDR. */
	static const int lanes[] = { 25, 50, 100, 100, 140, 250, 500, 1000, 2000 };
	unsigned int speed = ffs(attr->active_speed) - 1;

	info->rate = lanes[speed < ARRAY_SIZE(lanes) ? speed : 0] *
		     ib_width_enum_to_int(attr->active_width);
	return info->rate < 0 ? -EINVAL : 0;
}
#endif
