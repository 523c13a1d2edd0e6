// SPDX-License-Identifier: GPL-2.0
/* Shims for inline functions and macros. This file is also the input of bindgen. */

#include <linux/dma-direct.h>
#include <linux/hrtimer.h>
#include <linux/interrupt.h>
#include <linux/irq_work.h>
#include <linux/mm.h>
#include <linux/platform_device.h>
#include <net/checksum.h>
#include <net/net_namespace.h>
#include <net/netdev_lock.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_sa.h>
#include <rdma/ib_verbs.h>

/* Rust declares the shims, so C has no use for prototypes. */
#pragma GCC diagnostic ignored "-Wmissing-declarations"
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

static const u32 SHIM_PORT_IBA_IB __maybe_unused = RDMA_CORE_PORT_IBA_IB;
static const u32 SHIM_PORT_OPA __maybe_unused = RDMA_CORE_PORT_INTEL_OPA | RDMA_CORE_CAP_OPA_AH;
static const u32 SHIM_OPA_MAD_SIZE __maybe_unused = OPA_MGMT_MAD_SIZE;
static const u32 SHIM_PORT_RAW_PACKET __maybe_unused = RDMA_CORE_PORT_RAW_PACKET;
static const int SHIM_VF_NODE_GUID __maybe_unused = IFLA_VF_IB_NODE_GUID;
static const int SHIM_VF_PORT_GUID __maybe_unused = IFLA_VF_IB_PORT_GUID;
static const int SHIM_VF_LINK_STATES __maybe_unused = __IFLA_VF_LINK_STATE_MAX;

struct ib_device *shim_ib_alloc_device(size_t size, struct platform_device *parent)
{
	struct ib_device *device = _ib_alloc_device(size, &init_net);

	if (device)
		device->dev.parent = &parent->dev;
	return device;
}

struct platform_device *shim_platform_device_register_simple(int id)
{
	return platform_device_register_simple(KBUILD_MODNAME, id, NULL, 0);
}

struct device *shim_platform_dev(struct platform_device *pdev)
{
	return &pdev->dev;
}

int shim_platform_set_dma_mask(struct platform_device *pdev, u64 mask)
{
	return dma_set_mask_and_coherent(&pdev->dev, mask);
}

void *shim_dma_to_virt(struct device *dev, dma_addr_t addr)
{
	phys_addr_t phys = dma_to_phys(dev, addr);

	return pfn_valid(PHYS_PFN(phys)) ? phys_to_virt(phys) : NULL;
}

bool shim_virt_addr_valid(const void *addr)
{
	return virt_addr_valid(addr);
}

/* The allocators behind kmalloc() keep their pages' counts frozen at zero. */
bool shim_page_in_use(const void *addr)
{
	const struct page *page = virt_to_head_page(addr);

	return page_ref_count(page) || PageSlab(page) || PageLargeKmalloc(page);
}

u32 shim_csum_partial(const void *bytes, int len)
{
	return (__force u32)csum_partial(bytes, len, 0);
}

void shim_init_irq_work(struct irq_work *work, void (*func)(struct irq_work *))
{
	init_irq_work(work, func);
}

void shim_tasklet_schedule(struct tasklet_struct *tasklet)
{
	tasklet_schedule(tasklet);
}

void shim_hrtimer_prepare(struct hrtimer *timer, enum hrtimer_restart (*handler)(struct hrtimer *))
{
	hrtimer_setup(timer, handler, CLOCK_MONOTONIC, HRTIMER_MODE_REL);
}

void shim_hrtimer_start(struct hrtimer *timer, u32 usecs)
{
	hrtimer_start(timer, us_to_ktime(usecs), HRTIMER_MODE_REL);
}

/* Net devices and their packets. */

unsigned int shim_num_online_cpus(void)
{
	return num_online_cpus();
}

bool shim_netdev_is_locked_here(struct net_device *dev)
{
#ifdef LACKS_INSTANCE_LOCK
	return false;
#else
	/* The low bits of the owner are flags. */
	return (atomic_long_read(&dev->lock.owner) & ~7UL) == (unsigned long)current;
#endif
}

void shim_netdev_lock(struct net_device *dev)
{
	netdev_lock(dev);
}

void shim_netdev_unlock(struct net_device *dev)
{
	netdev_unlock(dev);
}

void shim_netdev_use_tstats(struct net_device *dev)
{
	dev->pcpu_stat_type = NETDEV_PCPU_STAT_TSTATS;
}

void shim_dev_sw_netstats_add(struct net_device *dev, bool sent, unsigned int len)
{
	if (sent)
		dev_sw_netstats_tx_add(dev, 1, len);
	else
		dev_sw_netstats_rx_add(dev, len);
}

void shim_dev_stats_inc_tx_errors(struct net_device *dev, bool dropped)
{
	DEV_STATS_INC(dev, tx_errors);
	DEV_STATS_ADD(dev, tx_dropped, dropped);
}

bool shim_netif_tx_owned_here(struct netdev_queue *queue)
{
	return netif_tx_owned(queue, raw_smp_processor_id());
}

void shim_netif_tx_stop_queue(struct netdev_queue *queue)
{
	netif_tx_stop_queue(queue);
}

bool shim_netdev_xmit_more(void)
{
	return netdev_xmit_more();
}

void shim_netif_napi_add_tx_locked(struct net_device *dev, struct napi_struct *napi,
				   int (*poll)(struct napi_struct *, int))
{
	set_bit(NAPI_STATE_NO_BUSY_POLL, &napi->state);
	netif_napi_add_locked(dev, napi, poll);
}

void shim_napi_schedule(struct napi_struct *napi)
{
	napi_schedule(napi);
}

struct sk_buff *shim_netdev_alloc_skb(struct net_device *dev, unsigned int len)
{
	return __netdev_alloc_skb(dev, len, GFP_ATOMIC | __GFP_NOWARN);
}

void shim_dev_kfree_skb_any(struct sk_buff *skb)
{
	dev_kfree_skb_any(skb);
}

struct skb_shared_info *shim_skb_shinfo(struct sk_buff *skb)
{
	return skb_shinfo(skb);
}

void *shim_skb_frag_address_safe(const skb_frag_t *frag)
{
	return skb_frag_address_safe(frag);
}

bool shim_skb_csum_is_partial(struct sk_buff *skb)
{
	return skb->ip_summed == CHECKSUM_PARTIAL;
}

void shim_skb_classify(struct sk_buff *skb, __be16 protocol, u8 type)
{
	skb->protocol = protocol;
	skb->pkt_type = type;
}

/* The client's side of the verbs, for provoking the checker. */

struct ib_pd *shim_ib_alloc_pd(struct ib_device *device)
{
	return ib_alloc_pd(device, 0);
}

int shim_ib_post_send(struct ib_qp *qp, const struct ib_send_wr *wr, const struct ib_send_wr **bad)
{
	return ib_post_send(qp, wr, bad);
}

int shim_ib_post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr, const struct ib_recv_wr **bad)
{
	return ib_post_recv(qp, wr, bad);
}

struct ib_srq *shim_ib_create_srq(struct ib_pd *pd, struct ib_srq_init_attr *attr)
{
	return ib_create_srq(pd, attr);
}

int shim_ib_post_srq_recv(struct ib_srq *srq, const struct ib_recv_wr *wr,
			  const struct ib_recv_wr **bad)
{
	return ib_post_srq_recv(srq, wr, bad);
}

int shim_ib_poll_cq(struct ib_cq *cq, struct ib_wc *wc)
{
	return ib_poll_cq(cq, 1, wc);
}

int shim_ib_req_notify_cq(struct ib_cq *cq)
{
	return ib_req_notify_cq(cq, IB_CQ_NEXT_COMP);
}

void shim_netif_tx_lock_bh(struct netdev_queue *queue, bool more)
{
	__netif_tx_lock_bh(queue);
	netdev_xmit_set_more(more);
}

void shim_netif_tx_unlock_bh(struct netdev_queue *queue)
{
	__netif_tx_unlock_bh(queue);
}

bool shim_in_hardirq(void)
{
	return in_hardirq();
}

void *shim_get_zeroed_pages(unsigned int order)
{
	return (void *)__get_free_pages(GFP_KERNEL | __GFP_ZERO, order);
}

u64 shim_ib_dma_map(struct ib_device *device, void *addr, size_t size)
{
	u64 dma = ib_dma_map_single(device, addr, size, DMA_BIDIRECTIONAL);

	return ib_dma_mapping_error(device, dma) ? 0 : dma;
}

void shim_ib_dma_unmap(struct ib_device *device, u64 addr, size_t size)
{
	ib_dma_unmap_single(device, addr, size, DMA_BIDIRECTIONAL);
}

void shim_ib_dma_sync_for_cpu(struct ib_device *device, u64 addr, size_t size)
{
	ib_dma_sync_single_for_cpu(device, addr, size, DMA_BIDIRECTIONAL);
}

void shim_ib_dma_sync_for_device(struct ib_device *device, u64 addr, size_t size)
{
	ib_dma_sync_single_for_device(device, addr, size, DMA_BIDIRECTIONAL);
}
