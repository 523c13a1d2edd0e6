/* SPDX-License-Identifier: GPL-2.0 */

#undef TRACE_SYSTEM
#define TRACE_SYSTEM ipoib

#if !defined(_IPOIB_RS_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define _IPOIB_RS_TRACE_H

#include <linux/tracepoint.h>

TRACE_EVENT(ipoib_qp_state,
	TP_PROTO(u32 qpn, const char *state, int err),
	TP_ARGS(qpn, state, err),
	TP_STRUCT__entry(
		__field(u32, qpn)
		__string(state, state)
		__field(int, err)
	),
	TP_fast_assign(
		__entry->qpn = qpn;
		__assign_str(state);
		__entry->err = err;
	),
	TP_printk("qpn=0x%06x state=%s err=%d", __entry->qpn, __get_str(state), __entry->err)
);

TRACE_EVENT(ipoib_shutter,
	TP_PROTO(u32 qpn, const char *gate, bool open),
	TP_ARGS(qpn, gate, open),
	TP_STRUCT__entry(
		__field(u32, qpn)
		__string(gate, gate)
		__field(bool, open)
	),
	TP_fast_assign(
		__entry->qpn = qpn;
		__assign_str(gate);
		__entry->open = open;
	),
	TP_printk("qpn=0x%06x %s %s", __entry->qpn, __get_str(gate),
		  __entry->open ? "open" : "shut")
);

DECLARE_EVENT_CLASS(ipoib_destination,
	TP_PROTO(const struct net_device *dev, const u8 *gid, const char *event),
	TP_ARGS(dev, gid, event),
	TP_STRUCT__entry(
		__array(char, dev, IFNAMSIZ)
		__array(u8, gid, 16)
		__string(event, event)
	),
	TP_fast_assign(
		strscpy_pad(__entry->dev, dev->name, IFNAMSIZ);
		memcpy(__entry->gid, gid, 16);
		__assign_str(event);
	),
	TP_printk("dev=%s gid=%pI6c %s", __entry->dev, __entry->gid, __get_str(event))
);

DEFINE_EVENT(ipoib_destination, ipoib_join,
	TP_PROTO(const struct net_device *dev, const u8 *gid, const char *event),
	TP_ARGS(dev, gid, event)
);

DEFINE_EVENT(ipoib_destination, ipoib_path,
	TP_PROTO(const struct net_device *dev, const u8 *gid, const char *event),
	TP_ARGS(dev, gid, event)
);

DEFINE_EVENT(ipoib_destination, ipoib_connection,
	TP_PROTO(const struct net_device *dev, const u8 *gid, const char *event),
	TP_ARGS(dev, gid, event)
);

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH helpers
#define TRACE_INCLUDE_FILE trace
#include <trace/define_trace.h>
