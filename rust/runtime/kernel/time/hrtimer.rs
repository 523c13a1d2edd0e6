// SPDX-License-Identifier: GPL-2.0

//! Not built: the C interface differs between kernels, and the driver has no use for it.
