// SPDX-License-Identifier: GPL-2.0

//! The core of the driver: the receive manager ([`recv`]) and the reset ([`reset`]). UD QPs and RC
//! QPs share both.
//!
//! Two rules must hold while a QP is taken through RESET and back to RTS:
//!
//! - Nothing is posted to a QP in RESET. The verbs forbid it, and providers differ in what they
//!   then do.
//! - No buffer is freed while the adapter owns it, since the adapter would go on using the memory.
//!
//! NAPI reposts receive buffers on any CPU, at any time, and takes no lock that a reset holds. So
//! each of a QP's two queues has a *shutter* (`rust/shutter`): an atomic count of the posts under
//! way, with a sentinel bit that means shut. `enter` returns a permit unless the shutter is shut,
//! and only a permit can post.
//!
//! # Why the rules hold
//!
//! [`reset::stop`] takes steps 1 to 4, and [`reset::start`] step 5. Each move of the QP consumes
//! the typestate that the previous one returned, and the drain borrows all of the QP's parts, so no
//! unsafe order compiles.
//!
//! 1. **Shut both shutters.** Shutting sets the sentinel and sleeps until the count is zero. After
//!    that no post to the QP is under way, and none can start: `ReceiveManager::repost` is refused,
//!    and leaves its buffers in the ring.
//! 2. **Take the parts back.** NAPI gives up the QP's receiver and reaper; the transmit path has
//!    already given up the sender. After that only the resetting thread polls the CQs or touches
//!    the rings.
//! 3. **Move to ERR, and drain.** The adapter completes the posted work requests, as flushes if
//!    need be. By step 1 no new one can follow, so the drain (`QpInner::drain` in
//!    `rust/rdma/qp/inner.rs`) waits until every receive and every signalled send has completed.
//! 4. **Move to RESET, and then free the remaining buffers.** RESET takes from the adapter whatever
//!    it still has: the unsignalled start of a refused chain, or anything after a drain that missed
//!    its deadline. If that move fails, the QP is destroyed; and if it cannot be destroyed, its
//!    buffers are leaked rather than freed.
//! 5. **Move to INIT, and only then open the receive shutter.** The receive queue is filled, and
//!    the QP goes through RTR to RTS, where the send shutter opens.
//!
//! The shutters are shut from step 1 to step 5, which includes all of the time in RESET. That is
//! the first rule. Buffers are freed on their completion, or in step 4. That is the second.
//!
//! # Connections
//!
//! An RC QP is destroyed after step 4, and a new one starts with step 5: it is made in INIT, and
//! [`reset::connect`] does the rest.
//!
//! If the QP receives from an SRQ, the buffers belong to that. The SRQ has a shutter of its own,
//! which stays open for the other QPs, and it frees its buffers only when it is destroyed. The
//! drain then waits until the adapter reports that the QP has taken its last buffer.

pub(crate) mod offload;
pub(crate) mod recv;
pub(crate) mod reset;
pub(crate) mod send;
