// SPDX-License-Identifier: GPL-2.0
/* Shims for inline functions and macros. This file is also the input of bindgen. */

#include <linux/dma-direct.h>
#include <linux/ethtool.h>
#include <linux/hrtimer.h>
#include <linux/interrupt.h>
#include <linux/irq_work.h>
#include <linux/mm.h>
#include <linux/platform_device.h>
#include <linux/tcp.h>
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
static const u32 SHIM_PORT_RAW_PACKET __maybe_unused = RDMA_CORE_PORT_RAW_PACKET;
static const int SHIM_VF_NODE_GUID __maybe_unused = IFLA_VF_IB_NODE_GUID;
static const int SHIM_VF_PORT_GUID __maybe_unused = IFLA_VF_IB_PORT_GUID;
static const int SHIM_VF_LINK_STATES __maybe_unused = __IFLA_VF_LINK_STATE_MAX;
static const int SHIM_ETH_SS_STATS __maybe_unused = ETH_SS_STATS;
static const u64 SHIM_NETIF_F_RXCSUM __maybe_unused = NETIF_F_RXCSUM;
static const u64 SHIM_NETIF_F_RXHASH __maybe_unused = NETIF_F_RXHASH;
static const u64 SHIM_NETIF_F_MLX5 __maybe_unused =
	NETIF_F_SG | NETIF_F_IP_CSUM | NETIF_F_IPV6_CSUM | NETIF_F_TSO | NETIF_F_TSO6 |
	NETIF_F_GRO | NETIF_F_RXCSUM | NETIF_F_RXHASH;
static const u32 SHIM_ETHTOOL_COALESCE_MLX5 __maybe_unused =
	ETHTOOL_COALESCE_USECS | ETHTOOL_COALESCE_MAX_FRAMES | ETHTOOL_COALESCE_USE_ADAPTIVE;
static const u32 SHIM_ETHTOOL_CHILD_NEEDS_RTNL __maybe_unused = ETHTOOL_OP_NEEDS_RTNL_GLINK;
static const u32 SHIM_ETHTOOL_PARENT_NEEDS_RTNL __maybe_unused =
	ETHTOOL_OP_NEEDS_RTNL_GLINK | ETHTOOL_OP_NEEDS_RTNL_SCHANNELS |
	ETHTOOL_OP_NEEDS_RTNL_SRINGPARAM;
static const u32 SHIM_SOF_TIMESTAMPING_MLX5 __maybe_unused =
	SOF_TIMESTAMPING_TX_HARDWARE | SOF_TIMESTAMPING_TX_SOFTWARE |
	SOF_TIMESTAMPING_RX_HARDWARE | SOF_TIMESTAMPING_RAW_HARDWARE;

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

void shim_hrtimer_start(struct hrtimer *timer, u32 usecs)
{
	hrtimer_start(timer, us_to_ktime(usecs), HRTIMER_MODE_REL);
}

/* Net devices and their packets. */

unsigned int shim_num_online_cpus(void)
{
	return num_online_cpus();
}

/* The low bits of the owner are flags. */
bool shim_mutex_is_mine(struct mutex *lock)
{
	return (atomic_long_read(&lock->owner) & ~7UL) == (unsigned long)current;
}

void shim_netdev_lock(struct net_device *dev)
{
	netdev_lock(dev);
}

void shim_netdev_unlock(struct net_device *dev)
{
	netdev_unlock(dev);
}

void shim_netdev_lockdep_set_classes(struct net_device *dev)
{
	netdev_lockdep_set_classes(dev);
}

struct net *shim_dev_net(struct net_device *dev)
{
	return dev_net(dev);
}

void shim_dev_put(struct net_device *dev)
{
	dev_put(dev);
}

bool shim_netif_carrier_ok(struct net_device *dev)
{
	return netif_carrier_ok(dev);
}

void shim_netif_tx_disable(struct net_device *dev)
{
	netif_tx_disable(dev);
}

void shim_netif_tx_start_all_queues(struct net_device *dev)
{
	netif_tx_start_all_queues(dev);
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

bool shim_netdev_tx_sent_queue(struct netdev_queue *queue, unsigned int bytes, bool more)
{
	return __netdev_tx_sent_queue(queue, bytes, more);
}

void shim_netdev_tx_completed_queue(struct netdev_queue *queue, unsigned int packets,
				    unsigned int bytes)
{
	netdev_tx_completed_queue(queue, packets, bytes);
}

void shim_netdev_tx_reset_queue(struct netdev_queue *queue)
{
	netdev_tx_reset_queue(queue);
}

void shim_netif_napi_add_config_locked(struct net_device *dev, struct napi_struct *napi,
				       int (*poll)(struct napi_struct *, int), int index)
{
	netif_napi_add_config_locked(dev, napi, poll, index);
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

void shim_napi_gro_receive(struct napi_struct *napi, struct sk_buff *skb)
{
	napi_gro_receive(napi, skb);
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

/* Zero if the TCP header is not in the linear part. */
unsigned int shim_skb_tcp_all_headers(struct sk_buff *skb)
{
	if (!skb_transport_header_was_set(skb) || skb_transport_offset(skb) < 0 ||
	    skb_transport_offset(skb) + sizeof(struct tcphdr) > skb_headlen(skb))
		return 0;
	return skb_tcp_all_headers(skb);
}

void shim_skb_tx_timestamps(struct sk_buff *skb)
{
	if (skb_shinfo(skb)->tx_flags & SKBTX_HW_TSTAMP)
		skb_shinfo(skb)->tx_flags |= SKBTX_IN_PROGRESS;
	skb_tx_timestamp(skb);
}

void shim_skb_tstamp_tx_now(struct sk_buff *skb)
{
	if (skb_shinfo(skb)->tx_flags & SKBTX_HW_TSTAMP)
		skb_tstamp_tx(skb, &(struct skb_shared_hwtstamps){ .hwtstamp = ktime_get_real() });
}

void shim_skb_hwtstamp_now(struct sk_buff *skb)
{
	skb_hwtstamps(skb)->hwtstamp = ktime_get_real();
}

void shim_skb_classify(struct sk_buff *skb, __be16 protocol, u8 type)
{
	skb->protocol = protocol;
	skb->pkt_type = type;
}

void shim_skb_set_csum_complete(struct sk_buff *skb, u32 sum)
{
	skb->ip_summed = CHECKSUM_COMPLETE;
	skb->csum = (__force __wsum)sum;
}

void shim_skb_set_hash(struct sk_buff *skb, u32 hash, bool has_ports)
{
	skb_set_hash(skb, hash, has_ports ? PKT_HASH_TYPE_L4 : PKT_HASH_TYPE_L3);
}

void shim_skb_record_rx_queue(struct sk_buff *skb, u16 queue)
{
	skb_record_rx_queue(skb, queue);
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
