// SPDX-License-Identifier: GPL-2.0

/* The shims of the crates that the sample links, without those for RDMA. */

/* Rust declares the shims, so C has no use for prototypes. */
#pragma GCC diagnostic ignored "-Wmissing-declarations"
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

#include "../../rust/bindings/helpers/net.c"
#include "../../rust/bindings/helpers/support.c"
