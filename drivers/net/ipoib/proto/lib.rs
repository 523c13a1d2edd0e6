// SPDX-License-Identifier: GPL-2.0

//! Wire formats and state machines.
