// SPDX-License-Identifier: GPL-2.0

//! The consumer's side of the RDMA core: adapters, queue pairs, the connection
//! manager and the subnet administrator.
//!
//! Each object holds a handle to what it was made from, and an owner that is
//! dropped waits for its handles. So nothing outlives its protection domain, and
//! no verb can be called once the core has been told that an adapter is let go.

pub mod ah;
pub mod client;
pub mod cm;
pub mod device;
mod dma;
pub mod event;
pub mod ipoib;
pub mod pd;
pub mod qp;
pub mod sa;
mod sriov;

pub use ah::AddressHandle;
pub use device::{
    Device,
    Port, //
};

/// A global identifier, in wire order.
pub type Gid = [u8; 16];

const __LOG_PREFIX: &[u8] = b"rdma\0";
