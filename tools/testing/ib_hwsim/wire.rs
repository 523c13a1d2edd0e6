// SPDX-License-Identifier: GPL-2.0

//! What travels on a link: UD packets, MADs and SMPs, and the offloads that rewrite a packet.

pub(crate) mod mad;
pub(crate) mod offload;
pub(crate) mod packet;
pub(crate) mod smp;
