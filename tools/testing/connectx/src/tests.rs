// SPDX-License-Identifier: GPL-2.0

//! Tests that drive the model as mlx5 does, in virtual time.

mod checker;
mod control;
mod firmware;
mod garbage;
mod offload;
mod rig;
mod steering;
mod subnet;
mod transport;
mod vfio;
