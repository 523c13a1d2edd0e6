// SPDX-License-Identifier: GPL-2.0
/* The C side of the runtime. This file is also the input of bindgen. */

/* Rust declares the helpers, so C has no use for prototypes. */
#pragma GCC diagnostic ignored "-Wmissing-declarations"
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

#include <linux/blk_types.h>
#include <linux/blkdev.h>
#include <linux/cpu.h>
#include <linux/cred.h>
#include <linux/debugfs.h>
#include <linux/device.h>
#include <linux/errname.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/netdevice.h>
#include <linux/pid_namespace.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

const size_t SHIM_ARCH_KMALLOC_MINALIGN = ARCH_KMALLOC_MINALIGN;
const size_t SHIM_PAGE_SIZE = PAGE_SIZE;
const gfp_t SHIM_GFP_ATOMIC = GFP_ATOMIC;
const gfp_t SHIM_GFP_KERNEL = GFP_KERNEL;
const gfp_t SHIM_GFP_KERNEL_ACCOUNT = GFP_KERNEL_ACCOUNT;
const gfp_t SHIM_GFP_NOWAIT = GFP_NOWAIT;
const gfp_t SHIM___GFP_HIGHMEM = ___GFP_HIGHMEM;
const gfp_t SHIM___GFP_NOWARN = ___GFP_NOWARN;
const gfp_t SHIM___GFP_ZERO = __GFP_ZERO;

#ifndef CONFIG_SYMBOLIC_ERRNAME
/* It is an inline function then. */
const char *shim_errname(int error)
{
	return errname(error);
}
#endif

/* Never defined, as not every kernel exports vrealloc(). A VBox or a VVec thus fails to link. */
void *rust_helper_vrealloc_node_align(const void *p, size_t size, unsigned long align, gfp_t flags,
				      int node);

/*
 * Rust hands its text to the kernel as "%pA". A kernel without Rust has no such format, and one with
 * Rust expects the layout of its own compiler. So these shims format the text in the module.
 */

#define LONGEST_LINE 512

char *rust_fmt_argument(char *buf, char *end, const void *arguments);

static char *format_line(char line[LONGEST_LINE], const void *arguments)
{
	char *last = line + LONGEST_LINE - 1;
	char *end = rust_fmt_argument(line, last, arguments);

	*min(end, last) = '\0';
	return line;
}

/* Rust passes a level of two bytes, and then "%s: %pA" or "%pA". */
int shim__printk(const char *format, ...)
{
	const char *name = NULL;
	char line[LONGEST_LINE];
	va_list list;

	va_start(list, format);
	if (format[3] == 's')
		name = va_arg(list, const char *);
	format_line(line, va_arg(list, const void *));
	va_end(list);
	return _printk("%.2s%s%s%s", format, name ?: "", name ? ": " : "", line);
}

void shim_netdev_info(const struct net_device *dev, const char *format, const void *arguments)
{
	char line[LONGEST_LINE];

	netdev_info(dev, "%s\n", format_line(line, arguments));
}

void shim_netdev_warn(const struct net_device *dev, const char *format, const void *arguments)
{
	char line[LONGEST_LINE];

	netdev_warn(dev, "%s\n", format_line(line, arguments));
}

void shim_seq_printf(struct seq_file *file, const char *format, const void *arguments)
{
	char *start;
	size_t room = seq_get_buf(file, &start);
	size_t len = rust_fmt_argument(start, start + room, arguments) - start;

	seq_commit(file, len < room ? len : -1);
}

#include "backport/shims.c"

/* The helpers of Linux 7.3 that the chosen modules of the `kernel` crate need. */
#define __rust_helper
#include <atomic.c>
#include <atomic_ext.c>
#include <barrier.c>
#include <bug.c>
#include <completion.c>
#include <cpu.c>
#include <err.c>
#include <interrupt.c>
#include <mutex.c>
#include <page.c>
#include <pid_namespace.c>
#include <rbtree.c>
#include <rcu.c>
#include <refcount.c>
#include <signal.c>
#include <slab.c>
#include <spinlock.c>
#include <string.c>
#include <sync.c>
#include <task.c>
#include <time.c>
#include <uaccess.c>
#include <wait.c>
#include <workqueue.c>
#include <xarray.c>
