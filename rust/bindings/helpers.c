// SPDX-License-Identifier: GPL-2.0
/*
 * Shims for the inline functions and macros that Rust cannot call. This file is
 * also the input of bindgen.
 */

/* Rust declares the shims, so C has no use for prototypes. */
#pragma GCC diagnostic ignored "-Wmissing-declarations"
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

#include "helpers/net.c"
#include "helpers/rdma.c"
#include "helpers/support.c"
#include "helpers/trace.c"
