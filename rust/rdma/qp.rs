// SPDX-License-Identifier: GPL-2.0

//! Queue pairs that carry a net device's packets, as datagrams or over a connection.
//!
//! A queue pair comes in four parts, so that each context owns what it uses and
//! the data path needs no lock of its own:
//!
//! - [`QueuePair`] changes its state. Its type is the state last commanded.
//! - [`Sender`] posts sends.
//! - [`Reaper`] takes their completions.
//! - [`Receiver`] posts receives and takes their completions.
//!
//! Posting takes a permit from that queue's shutter, and only a state in which
//! posting is legal has it open. The way back to RESET leads through
//! [`QueuePair::drain`], which needs the other three parts back.
//!
//! The parts share the adapter's objects and the rings. Dropping the last part
//! sleeps: it drains the queues if need be, destroys the objects, and only then
//! frees the buffers.

mod attachment;
mod buffers;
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
pub use frame::Frame;
pub use inner::Interrupt;
pub use objects::Events;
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
