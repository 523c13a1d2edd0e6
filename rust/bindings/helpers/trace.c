// SPDX-License-Identifier: GPL-2.0

#include <linux/netdevice.h>

#ifndef __BINDGEN__
#define CREATE_TRACE_POINTS
#endif
#include "trace.h"

void shim_trace_ipoib_qp_state(u32 qpn, const char *state, int err)
{
	trace_ipoib_qp_state(qpn, state, err);
}

void shim_trace_ipoib_shutter(u32 qpn, const char *gate, bool open)
{
	trace_ipoib_shutter(qpn, gate, open);
}

void shim_trace_ipoib_join(const struct net_device *dev, const u8 *gid, const char *event)
{
	trace_ipoib_join(dev, gid, event);
}

void shim_trace_ipoib_path(const struct net_device *dev, const u8 *gid, const char *event)
{
	trace_ipoib_path(dev, gid, event);
}

void shim_trace_ipoib_connection(const struct net_device *dev, const u8 *gid, const char *event)
{
	trace_ipoib_connection(dev, gid, event);
}
