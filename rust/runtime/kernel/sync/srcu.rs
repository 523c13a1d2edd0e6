// SPDX-License-Identifier: GPL-2.0

//! Not built, but `sync.rs` exports the name.

pub enum Srcu {}
