// SPDX-License-Identifier: GPL-2.0

//! TODO

pub(crate) mod offload;
pub(crate) mod recv;
pub(crate) mod reset;
pub(crate) mod send;
