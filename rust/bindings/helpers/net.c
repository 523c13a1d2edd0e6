// SPDX-License-Identifier: GPL-2.0

#include <linux/dim.h>
#include <linux/etherdevice.h>
#include <linux/ethtool.h>
#include <linux/icmpv6.h>
#include <linux/if_arp.h>
#include <linux/inetdevice.h>
#include <linux/netdevice.h>
#include <linux/rtnetlink.h>
#include <linux/skbuff.h>
#include <linux/tcp.h>
#include <net/addrconf.h>
#include <net/dst_metadata.h>
#include <net/gso.h>
#include <net/icmp.h>
#include <net/ip.h>
#include <net/ip6_route.h>
#include <net/netdev_lock.h>
#include <net/netdev_queues.h>
#include <net/page_pool/helpers.h>
#include <net/rtnetlink.h>
#include <net/sock.h>

const netdev_features_t SHIM_NETIF_F_SG = NETIF_F_SG;
const netdev_features_t SHIM_NETIF_F_HIGHDMA = NETIF_F_HIGHDMA;
const netdev_features_t SHIM_NETIF_F_VLAN_CHALLENGED = NETIF_F_VLAN_CHALLENGED;
const netdev_features_t SHIM_NETIF_F_GRO = NETIF_F_GRO;
const netdev_features_t SHIM_NETIF_F_HW_CSUM = NETIF_F_HW_CSUM;
const netdev_features_t SHIM_NETIF_F_RXCSUM = NETIF_F_RXCSUM;
const netdev_features_t SHIM_NETIF_F_TCP_UDP_CSUM = NETIF_F_IP_CSUM | NETIF_F_IPV6_CSUM;
const netdev_features_t SHIM_NETIF_F_PLAIN_TSO = NETIF_F_TSO | NETIF_F_TSO6;
const netdev_features_t SHIM_NETIF_F_GSO_MASK = NETIF_F_GSO_MASK;
const u32 SHIM_ETHTOOL_COALESCE_PACING = ETHTOOL_COALESCE_USECS | ETHTOOL_COALESCE_MAX_FRAMES |
					 ETHTOOL_COALESCE_USE_ADAPTIVE;
const u32 SHIM_ETHTOOL_OP_NEEDS_RTNL_FOR_LINK = ETHTOOL_OP_NEEDS_RTNL_GLINK;
const unsigned int SHIM_GSO_MAX_SIZE = GSO_MAX_SIZE;
const unsigned int SHIM_SKB_ALIGNMENT = SMP_CACHE_BYTES;
const gfp_t SHIM_GFP_WITHOUT_OOM_KILL = GFP_KERNEL | __GFP_RETRY_MAYFAIL | __GFP_NOWARN;
const unsigned int SHIM_PP_FLAG_DMA_MAP = PP_FLAG_DMA_MAP;
const unsigned int SHIM_PP_FLAG_DMA_SYNC_DEV = PP_FLAG_DMA_SYNC_DEV;

/* An SkBuff owns the only reference to its packet, so pktgen must not share any. */
void shim_ether_setup_unshared(struct net_device *dev)
{
	ether_setup(dev);
	dev->priv_flags &= ~IFF_TX_SKB_SHARING;
}

void shim_eth_hw_addr_random(struct net_device *dev)
{
	eth_hw_addr_random(dev);
}

struct net *shim_dev_net(const struct net_device *dev)
{
	return dev_net(dev);
}

struct net_device *shim_first_loopback_dev(void)
{
	return init_net.loopback_dev;
}

void shim_dev_net_set(struct net_device *dev, struct net *net)
{
	dev_net_set(dev, net);
}

void shim_dev_hold(struct net_device *dev)
{
	dev_hold(dev);
}

void shim_dev_put(struct net_device *dev)
{
	dev_put(dev);
}

void shim_netdev_lock(struct net_device *dev)
{
	netdev_lock(dev);
}

void shim_netdev_unlock(struct net_device *dev)
{
	netdev_unlock(dev);
}

bool shim_netdev_need_ops_lock(const struct net_device *dev)
{
	return netdev_need_ops_lock(dev);
}

void shim_netif_tx_wake_all_queues(struct net_device *dev)
{
	netif_tx_wake_all_queues(dev);
}

void shim_netdev_xmit_set_more(bool more)
{
	netdev_xmit_set_more(more);
}

void shim_netif_tx_disable(struct net_device *dev)
{
	netif_tx_disable(dev);
}

bool shim_netif_is_l3_master(const struct net_device *dev)
{
	return netif_is_l3_master(dev);
}

bool shim_dev_has_ipv4(struct net_device *dev, __be32 addr)
{
	struct in_device *in_dev = __in_dev_get_rcu(dev);

	return in_dev && inet_confirm_addr(dev_net(dev), in_dev, 0, addr, RT_SCOPE_HOST);
}

bool shim_dev_has_ipv6(struct net_device *dev, const struct in6_addr *addr)
{
	return IS_ENABLED(CONFIG_IPV6) && ipv6_chk_addr(dev_net(dev), addr, dev, 1);
}

bool shim_netif_carrier_ok(const struct net_device *dev)
{
	return netif_carrier_ok(dev);
}

void shim_netif_addr_lock_bh(struct net_device *dev)
{
	netif_addr_lock_bh(dev);
}

void shim_netif_addr_unlock_bh(struct net_device *dev)
{
	netif_addr_unlock_bh(dev);
}

int shim_restart_syscall(void)
{
	return restart_syscall();
}

void shim_local_bh_disable(void)
{
	local_bh_disable();
}

void shim_local_bh_enable(void)
{
	local_bh_enable();
}

bool shim_netdev_xmit_more(void)
{
	return netdev_xmit_more();
}

void shim_netif_tx_lock_queue(struct netdev_queue *txq)
{
	__netif_tx_lock(txq, smp_processor_id());
}

void shim_netif_tx_unlock_queue(struct netdev_queue *txq)
{
	__netif_tx_unlock(txq);
}

void shim_netif_tx_stop_queue(struct netdev_queue *txq)
{
	netif_tx_stop_queue(txq);
}

bool shim_netif_tx_queue_stopped(const struct netdev_queue *txq)
{
	return netif_tx_queue_stopped(txq);
}

void shim_netdev_tx_sent_queue(struct netdev_queue *txq, unsigned int bytes)
{
	netdev_tx_sent_queue(txq, bytes);
}

void shim_netdev_tx_completed_queue(struct netdev_queue *txq, unsigned int pkts,
				    unsigned int bytes)
{
	netdev_tx_completed_queue(txq, pkts, bytes);
}

void shim_netdev_tx_reset_queue(struct netdev_queue *txq)
{
	netdev_tx_reset_queue(txq);
}

bool shim_netif_tx_owned_here(struct netdev_queue *txq)
{
	return netif_tx_owned(txq, smp_processor_id());
}

void shim_netif_napi_add_config_locked(struct net_device *dev, struct napi_struct *napi,
				       int (*poll)(struct napi_struct *, int), int index)
{
	netif_napi_add_config_locked(dev, napi, poll, index);
}

void shim_netif_napi_add_locked(struct net_device *dev, struct napi_struct *napi,
				int (*poll)(struct napi_struct *, int))
{
	netif_napi_add_locked(dev, napi, poll);
}

void shim_dim_update_sample(u16 events, u64 packets, u64 bytes,
			    struct dim_sample *sample)
{
	dim_update_sample(events, packets, bytes, sample);
}

void shim_skb_tx_timestamp(struct sk_buff *skb)
{
	skb_tx_timestamp(skb);
}

void shim_napi_schedule(struct napi_struct *napi)
{
	napi_schedule(napi);
}

void shim_napi_gro_receive(struct napi_struct *napi, struct sk_buff *skb)
{
	napi_gro_receive(napi, skb);
}

void shim_dev_kfree_skb_any(struct sk_buff *skb)
{
	dev_kfree_skb_any(skb);
}

bool shim_pskb_may_pull(struct sk_buff *skb, unsigned int len)
{
	return pskb_may_pull(skb, len);
}

int shim_skb_linearize(struct sk_buff *skb)
{
	return skb_linearize(skb);
}

int shim_skb_unclone(struct sk_buff *skb)
{
	return skb_unclone(skb, GFP_ATOMIC | __GFP_NOWARN);
}

int shim_skb_tcp_all_headers(const struct sk_buff *skb)
{
	return skb_tcp_all_headers(skb);
}

u32 shim_skb_get_hash(struct sk_buff *skb)
{
	return skb_get_hash(skb);
}

void shim_skb_orphan(struct sk_buff *skb)
{
	skb_orphan(skb);
}

bool shim_skb_has_tcp_socket(const struct sk_buff *skb)
{
	return skb->sk && sk_fullsock(skb->sk) && sk_is_tcp(skb->sk);
}

struct sk_buff *shim_alloc_zeroed_skb(unsigned int len)
{
	struct sk_buff *skb = alloc_skb(len, GFP_ATOMIC | __GFP_NOWARN);

	if (skb)
		skb_put_zero(skb, len);
	return skb;
}

struct sk_buff *shim_skb_get(struct sk_buff *skb)
{
	return skb_get(skb);
}

bool shim_skb_shared(const struct sk_buff *skb)
{
	return skb_shared(skb);
}

void shim_skb_dst_drop(struct sk_buff *skb)
{
	skb_dst_drop(skb);
}

void shim_nf_reset_ct(struct sk_buff *skb)
{
	nf_reset_ct(skb);
}

void shim_skb_mark_for_recycle(struct sk_buff *skb)
{
	skb_mark_for_recycle(skb);
}

void *shim_page_pool_dev_alloc_va(struct page_pool *pool, unsigned int *size)
{
	return page_pool_dev_alloc_va(pool, size);
}

void shim_page_pool_free_va(struct page_pool *pool, void *va)
{
	page_pool_free_va(pool, va, false);
}

void shim_skb_add_rx_frag(struct sk_buff *skb, int i, struct page *page,
			  int off, int size, unsigned int truesize)
{
	skb_add_rx_frag(skb, i, page, off, size, truesize);
}

struct page *shim_skb_frag_page(const skb_frag_t *frag)
{
	return skb_frag_page(frag);
}

bool shim_pskb_network_may_pull(struct sk_buff *skb, unsigned int len)
{
	return pskb_network_may_pull(skb, len);
}

/* Replaces the packet's dst with the route to its IPv4 destination through dev, if there is one. */
void shim_skb_route_ipv4(struct sk_buff *skb, struct net_device *dev)
{
	struct flowi4 flow = {
		.daddr = ip_hdr(skb)->daddr,
		.flowi4_mark = skb->mark,
		.flowi4_oif = dev->ifindex,
	};
	struct rtable *route = ip_route_output_key(dev_net(dev), &flow);

	skb_dst_drop(skb);
	if (!IS_ERR(route))
		skb_dst_set(skb, &route->dst);
}

/* Replaces the packet's dst with the route to its IPv6 destination through dev, if there is one. */
void shim_skb_route_ipv6(struct sk_buff *skb, struct net_device *dev)
{
	skb_dst_drop(skb);
#if IS_ENABLED(CONFIG_IPV6)
	struct flowi6 flow = {
		.daddr = ipv6_hdr(skb)->daddr,
		.saddr = ipv6_hdr(skb)->saddr,
		.flowi6_mark = skb->mark,
		.flowi6_oif = dev->ifindex,
	};
	struct dst_entry *route = ip6_route_output(dev_net(dev), NULL, &flow);

	if (route->error)
		dst_release(route);
	else
		skb_dst_set(skb, route);
#endif
}

void shim_skb_dst_update_pmtu_no_confirm(struct sk_buff *skb, u32 mtu)
{
	skb_dst_update_pmtu_no_confirm(skb, mtu);
}

void shim_icmp_ndo_send(struct sk_buff *skb, int type, int code, __be32 info)
{
	icmp_ndo_send(skb, type, code, info);
}

void shim_icmpv6_ndo_send(struct sk_buff *skb, u8 type, u8 code, u32 info)
{
	icmpv6_ndo_send(skb, type, code, info);
}

dma_addr_t shim_page_pool_get_dma_addr(const struct page *page)
{
	return page_pool_get_dma_addr(page);
}

struct page *shim_page_pool_ring_consume(struct page_pool *pool)
{
	return ptr_ring_consume_bh(&pool->ring);
}

bool shim_is_online_node(int node)
{
	return node >= 0 && node < nr_node_ids && node_online(node);
}

void shim_get_page(struct page *page)
{
	get_page(page);
}

void shim_put_page(struct page *page)
{
	put_page(page);
}

void shim_page_pool_put_full_page(struct page *page)
{
	page_pool_put_full_page(pp_page_to_nmdesc(page)->pp, page, false);
}

void *shim_page_address(const struct page *page)
{
	return page_address(page);
}
