/* SPDX-License-Identifier: GPL-2.0 */
/* Stands in for what only ib_hwsim needs of Linux 7.3, as rust/backport does for the driver. */

#include <linux/hrtimer.h>

#ifdef LACKS_HRTIMER_SETUP
#define hrtimer_setup(timer, handler, clock, mode) \
	(hrtimer_init(timer, clock, mode), (timer)->function = (handler))
#endif

#ifdef LACKS_US_TO_KTIME
#define us_to_ktime(us) ns_to_ktime((u64)(us) * NSEC_PER_USEC)
#endif

#ifdef LACKS_ALLOC_DEVICE_NET
#define _ib_alloc_device(size, net) _ib_alloc_device(size)
#endif

#ifdef LACKS_LARGE_KMALLOC
/* The pages of a large kmalloc() have a count on such a kernel. */
#define PageLargeKmalloc(page) false
#endif
