// SPDX-License-Identifier: GPL-2.0

//! What is specific to IP over InfiniBand (IPoIB): a provider's own data path, and tracepoints.

pub mod netdev;
pub mod trace;
