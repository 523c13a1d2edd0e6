// SPDX-License-Identifier: GPL-2.0

//! The data path of connected mode (RFC 4755): unicast over RC QPs.
//!
//! Sending puts a peer's packets in its [`outbox`], of which each sending channel has its own
//! ([`tx`]). Each channel's NAPI poll receives from some of the connections ([`rx`]). Each connection
//! has a slot, by which these, the interrupts and the CM worker tell each other of work
//! ([`pending`]).

pub(crate) mod outbox;
pub(crate) mod pending;
pub(crate) mod rx;
pub(crate) mod tx;
