// SPDX-License-Identifier: GPL-2.0

#include <rdma/ib_cache.h>
#include <rdma/ib_sa.h>
#include <rdma/ib_verbs.h>
