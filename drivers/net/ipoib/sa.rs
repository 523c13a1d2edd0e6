// SPDX-License-Identifier: GPL-2.0

//! TODO

pub(crate) mod broadcast;
pub(crate) mod multicast;
pub(crate) mod path;
pub(crate) mod request;
pub(crate) mod resolver;
