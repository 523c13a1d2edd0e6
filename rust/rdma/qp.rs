// SPDX-License-Identifier: GPL-2.0

//! QPs that carry a net device's packets, over UD or RC.
//!
//! A QP comes in four parts, so that each context owns what it uses and the data path needs no lock
//! of its own:
//!
//! - [`QueuePair`] changes the QP's state. Its type parameter is the state last commanded.
//! - [`Sender`] posts sends.
//! - [`Reaper`] polls the send CQ.
//! - [`Receiver`] posts receives and polls the receive CQ.
//!
//! The send queue and the receive queue each have a [shutter](support::shutter). Posting takes a
//! permit from it, and it is open only in states in which posting is legal. The only way back to
//! RESET leads through [`QueuePair::drain`], which borrows the other three parts, the [`QpParts`].
//!
//! The parts share the QP, its two CQs and the rings that track its work requests. Dropping the
//! last part sleeps: it drains the QP if need be, destroys the QP, and only then frees the buffers.
//! All QPs of an [`Srq`] share its receive CQ.

mod attachment;
mod buffers;
mod cq;
mod events;
mod frame;
mod inner;
mod objects;
mod queue_pair;
mod receive;
mod send;
mod srq;

pub use attachment::{
    Attacher,
    Attachment, //
};
pub use buffers::{
    Buffers,
    RecvLayout, //
};
pub use events::Events;
pub use frame::Frame;
pub use inner::Interrupt;
pub use queue_pair::{
    state,
    Config,
    Drain,
    QpParts,
    QueuePair,
    Transport, //
};
pub use receive::{
    Arrival,
    QpId,
    ReceivePermit,
    Receiver, //
};
pub use send::{
    Destination,
    Offload,
    Reaped,
    Reaper,
    Segments,
    SendPermit,
    Sender, //
};
pub use srq::Srq;
