// SPDX-License-Identifier: GPL-2.0

//! Requests to the subnet administrator (SA): path record queries and multicast joins.
//!
//! An interface has a [`resolver`] for each of its two route caches. One makes the queries of
//! [`path`], and the other the joins of [`multicast`]. The join of the [`broadcast`] group comes
//! before both, and belongs to the interface's state machine.

pub(crate) mod broadcast;
pub(crate) mod multicast;
pub(crate) mod path;
pub(crate) mod request;
pub(crate) mod resolver;
