// SPDX-License-Identifier: GPL-2.0

//! QPs, their work queues, SRQs and CQs. Each knows its own state, and nothing of its adapter.

pub(crate) mod cq;
pub(crate) mod qp;
pub(crate) mod rc;
mod receive_count;
pub(crate) mod wq;
