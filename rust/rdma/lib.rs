// SPDX-License-Identifier: GPL-2.0

//! InfiniBand verbs for a network device, with clients of the CM and the SA.
//!
//! This crate is the part of the RDMA core's consumer API that IP over InfiniBand needs. It sends
//! `sk_buff`s on UD and RC QPs, and receives into page pools under NAPI. It is not a general verbs
//! layer, and not one for storage: it has no memory regions, no RDMA reads or writes, no atomics
//! and no `rdma_cm` IDs.
//!
//! # Examples
//!
//! Bringing up a UD QP, and sending one packet:
//!
//! ```ignore
//! let pd = ProtectionDomain::new(port.device(), module, c"example")?;
//! let layout = RecvLayout { depth: 256, max_message: 4096, header_len: 4 };
//! let config = Config { port, send_depth: 128, vector: 0, transport: Transport::Ud(layout) };
//! let (qp, mut parts) = QueuePair::new(&pd.handle(), &config, events)?;
//! parts.alloc_send_ring(128)?;
//! parts.receiver.alloc_buffers(netdev, 256..=256)?;
//!
//! // Each transition consumes the QP and returns it with the type of its new state.
//! let qp = qp.init(pkey_index, qkey)?;
//! parts.receiver.enter().map_err(|_| EBUSY)?.post()?;
//! let qp = qp.ready_to_receive(&mut parts.receiver)?.ready_to_send()?;
//!
//! // The send ring owns the packet, and a reference to the AH, until the send has completed.
//! let to = Destination { handle: &ah, qpn, qkey };
//! parts.sender.stage(skb, 0, Some(&to), Offload::None)?;
//! parts.sender.enter().map_err(|_| EBUSY)?.post()?;
//! ```
//!
//! # Lifetimes
//!
//! Each object holds a counted reference to what it was created from, and an owner that is dropped
//! waits for those references. So nothing outlives its PD, and no verb can be called on an adapter
//! once the client's `remove` callback has returned.
//!
//! # Terms
//!
//! - *Adapter*: an HCA. Its driver, such as mlx5 or hfi1, is the *provider*.
//! - *The core*: the kernel's RDMA core, in `drivers/infiniband/core`.
//! - *QP*, *CQ*, *SRQ*: queue pair, completion queue, shared receive queue.
//! - *UD*, *RC*: the unreliable datagram and reliable connection transports.
//! - *PD*, *AH*: protection domain, address handle.
//! - *SGE*, *GRH*, *SL*: scatter/gather element, global route header, service level.
//! - *SA*, *CM*: subnet administrator, connection manager.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

pub mod ah;
pub mod client;
pub mod cm;
mod core_check;
pub mod device;
mod dma;
pub mod event;
pub mod ipoib;
pub mod pd;
pub mod qp;
pub mod sa;
mod sriov;

pub use ah::AddressHandle;
pub use core_check::check_core;
pub use device::{
    Device,
    Port, //
};

/// A global identifier (GID) in wire order: the bytes of
/// [`union ib_gid`](srctree/include/rdma/ib_verbs.h).
pub type Gid = [u8; 16];

const __LOG_PREFIX: &[u8] = b"rdma\0";
