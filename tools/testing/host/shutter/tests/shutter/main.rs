// SPDX-License-Identifier: GPL-2.0

//! Tests of the shutter. Loom runs each scenario in the orders that its threads can take, and
//! fails it on a data race or a deadlock as well as on an assertion.

mod gate;
mod guarded;
mod limits;
mod old_faults;
mod queue_pair;
mod word;
