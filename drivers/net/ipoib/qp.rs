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
//! NAPI reposts receive buffers on any CPU, at any time, without a lock. So each of a QP's two
//! queues has a *shutter* (`rust/shutter`): an atomic count of the posts under way, with a sentinel
//! bit that means shut. `enter` returns a permit unless the shutter is shut, and only a permit can
//! post.
//!
//! # Why the rules hold
//!
//! [`reset::stop`] takes steps 1 to 4, and [`reset::start`] and [`reset::connect`] step 5. Each
//! step consumes the typestate that the previous one returned, so no other order compiles.
//!
//! 1. **Shut both shutters.** Shutting sets the sentinel and sleeps until the count is zero. After
//!    that no post is under way, and none can start: the repost in `ReceiveManager::post` is
//!    refused, and leaves its buffers in the ring.
//! 2. **Take the parts back.** NAPI and the transmit path give up the QP's receiver, sender and
//!    reaper. After that only the resetting thread polls the CQs or touches the rings.
//! 3. **Move to ERR, and drain.** The adapter completes every posted work request, as a flush if
//!    need be. By step 1 no new one can follow, so the drain (`QpInner::drain` in
//!    `rust/rdma/qp/inner.rs`) waits until both rings are empty. After that the adapter owns no
//!    buffer.
//! 4. **Move to RESET, and then free the buffers.** If the adapter misses the drain's deadline, the
//!    move to RESET is what takes the buffers from it. If that move fails too, the QP is destroyed;
//!    and if it cannot be destroyed, its buffers are leaked rather than freed.
//! 5. **Move to INIT, and only then open the receive shutter.** The receive queue is filled, and
//!    the QP goes through RTR to RTS, where the send shutter opens.
//!
//! The shutters are shut from step 1 to step 5, which includes all of the time in RESET. That is
//! the first rule. Buffers are freed on their completion, or in step 4. That is the second.

pub(crate) mod offload;
pub(crate) mod recv;
pub(crate) mod reset;
pub(crate) mod send;
