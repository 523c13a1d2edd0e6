// SPDX-License-Identifier: GPL-2.0

//! What every other layer uses: parameters, time, counters, and the adapter and its ports.

pub(crate) mod clock;
pub(crate) mod events;
pub(crate) mod hca;
pub(crate) mod params;
pub(crate) mod port;
pub(crate) mod port_state;
pub(crate) mod schedule;
pub(crate) mod slots;
pub(crate) mod stats;
