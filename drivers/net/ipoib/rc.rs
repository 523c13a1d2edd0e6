// SPDX-License-Identifier: GPL-2.0

//! TODO

pub(crate) mod pending;
pub(crate) mod rx;
pub(crate) mod tx;
