// SPDX-License-Identifier: GPL-2.0

#include <linux/module.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_cm.h>
#include <rdma/ib_sa.h>
#include <rdma/ib_verbs.h>

const gfp_t SHIM_GFP_NOIO = GFP_NOIO;

/* The build IDs of ib_core and ib_cm, between commas. Empty for the kernel's own modules. */
#ifndef RDMA_BUILD_IDS
#define RDMA_BUILD_IDS ""
#endif
MODULE_INFO(rdma_build_ids, RDMA_BUILD_IDS);

const char *shim_rdma_build_ids(void)
{
	return RDMA_BUILD_IDS;
}

/*
 * Looks among the siblings of @user in /sys/module, as find_module() is not exported. Returns NULL
 * if that code is built in. @user must import from the module, which keeps that loaded.
 */
struct module *shim_module_used_by(struct module *user, const char *name)
{
	struct kobject *found = user ? kset_find_obj(user->mkobj.kobj.kset, name) : NULL;
	struct module *module = found ? container_of(found, struct module_kobject, kobj)->mod : NULL;

	kobject_put(found);
	return module;
}

bool shim_module_is_out_of_tree(const struct module *module)
{
	return test_bit(TAINT_OOT_MODULE, &module->taints);
}

const u8 *shim_module_read_only_data(const struct module *module, size_t *len)
{
	*len = module->mem[MOD_RODATA].size;
	return module->mem[MOD_RODATA].base;
}

/* The table of pending SA queries. Rust cannot initialize the lock of a static XArray. */
struct xarray *shim_sa_queries(void)
{
	static DEFINE_XARRAY(queries);

	return &queries;
}

bool shim_rdma_protocol_ib(const struct ib_device *device, u32 port)
{
	return rdma_protocol_ib(device, port);
}

bool shim_rdma_cap_ib_switch(const struct ib_device *device)
{
	return rdma_cap_ib_switch(device);
}

bool shim_rdma_cap_opa_ah(struct ib_device *device, u32 port)
{
	return rdma_cap_opa_ah(device, port);
}

void shim_rdma_ah_init_local(struct rdma_ah_attr *attr, struct ib_device *device, u32 port,
			     u32 lid, u8 sl)
{
	attr->type = rdma_ah_find_type(device, port);
	rdma_ah_set_port_num(attr, port);
	rdma_ah_set_dlid(attr, lid);
	rdma_ah_set_sl(attr, sl);
}

struct net *shim_rdma_dev_net(struct ib_device *device)
{
	return rdma_dev_net(device);
}

const char *shim_dev_name(const struct device *dev)
{
	return dev_name(dev);
}

int shim_ibdev_to_node(struct ib_device *device)
{
	return ibdev_to_node(device);
}

int shim_rdma_mtu_from_attr(struct ib_device *device, u32 port,
			    struct ib_port_attr *attr)
{
	return rdma_mtu_from_attr(device, port, attr);
}

int shim_rdma_mtu_enum_to_int(struct ib_device *device, u32 port, int mtu)
{
	return rdma_mtu_enum_to_int(device, port, mtu);
}

__be32 shim_sa_path_get_dlid(struct sa_path_rec *rec)
{
	return sa_path_get_dlid(rec);
}

int shim_ib_post_send(struct ib_qp *qp, const struct ib_send_wr *wr,
		      const struct ib_send_wr **bad_wr)
{
	return ib_post_send(qp, wr, bad_wr);
}

int shim_ib_post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr,
		      const struct ib_recv_wr **bad_wr)
{
	return ib_post_recv(qp, wr, bad_wr);
}

struct ib_srq *shim_ib_create_srq(struct ib_pd *pd,
				  struct ib_srq_init_attr *attr)
{
	return ib_create_srq(pd, attr);
}

int shim_ib_post_srq_recv(struct ib_srq *srq, const struct ib_recv_wr *wr,
			  const struct ib_recv_wr **bad_wr)
{
	return ib_post_srq_recv(srq, wr, bad_wr);
}

int shim_ib_poll_cq(struct ib_cq *cq, int num_entries, struct ib_wc *wc)
{
	return ib_poll_cq(cq, num_entries, wc);
}

int shim_ib_req_notify_cq(struct ib_cq *cq, enum ib_cq_notify_flags flags)
{
	return ib_req_notify_cq(cq, flags);
}

u64 shim_ib_dma_map_single(struct ib_device *device, void *addr, size_t size,
			   enum dma_data_direction dir)
{
	return ib_dma_map_single(device, addr, size, dir);
}

u64 shim_ib_dma_map_page(struct ib_device *device, struct page *page,
			 unsigned long offset, size_t size,
			 enum dma_data_direction dir)
{
	return ib_dma_map_page(device, page, offset, size, dir);
}

int shim_ib_dma_mapping_error(struct ib_device *device, u64 addr)
{
	return ib_dma_mapping_error(device, addr);
}

void shim_ib_dma_unmap_single(struct ib_device *device, u64 addr, size_t size,
			      enum dma_data_direction dir)
{
	ib_dma_unmap_single(device, addr, size, dir);
}

void shim_ib_dma_unmap_page(struct ib_device *device, u64 addr, size_t size,
			    enum dma_data_direction dir)
{
	ib_dma_unmap_page(device, addr, size, dir);
}

void shim_ib_dma_sync_single_for_cpu(struct ib_device *device, u64 addr,
				     size_t size, enum dma_data_direction dir)
{
	ib_dma_sync_single_for_cpu(device, addr, size, dir);
}

void shim_ib_dma_sync_single_for_device(struct ib_device *device, u64 addr,
					size_t size,
					enum dma_data_direction dir)
{
	ib_dma_sync_single_for_device(device, addr, size, dir);
}
