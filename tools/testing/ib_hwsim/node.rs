// SPDX-License-Identifier: GPL-2.0

//! The subnet as its manager sees it: ports, the agent that answers SMPs, and the switch.

pub(crate) mod port;
pub(crate) mod sma;
pub(crate) mod switch;
